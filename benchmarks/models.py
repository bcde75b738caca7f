"""Block ensembles beside the same scikit-learn model trained on every row."""

from dataclasses import replace

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import r2_score, roc_auc_score

import aliquot as aq
import aliquot.models.training
from aliquot import demo
from aliquot.engine.formatting import format_share
from aliquot.models.learners import MODELS
from benchmarks.harness import WORK, faster, race
from benchmarks.inputs import blocks

ROWS, TEST_ROWS, WIDTH = 5_000_000, 100_000, 20


def linear(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, WIDTH))
    return x, x @ rng.normal(size=WIDTH) + rng.logistic(size=rows) > 0


def friedman(rows):
    return make_friedman1(rows, WIDTH, noise=1, random_state=0)


def classification(rows):
    return make_classification(rows, WIDTH, n_informative=10, random_state=0)


def interactions(rows):
    """Thirty rules, each the product of four thresholds: no feature tells much by itself."""
    rng = np.random.default_rng(0)
    x, y = rng.random((rows, WIDTH)), rng.normal(size=rows)
    for _ in range(30):
        sides = x[:, rng.choice(WIDTH, 4, replace=False)] > rng.uniform(0.3, 0.7, 4)
        y += rng.normal() * np.where(sides, 1, -1).prod(axis=1)
    return x, y


def parts(make):
    train, test = (WORK / f"{make.__name__}-{part}.parquet" for part in ("train", "test"))
    if not test.exists():
        x, y = make(ROWS + TEST_ROWS)
        frame = pl.DataFrame(x).with_columns(y=y)
        frame[:ROWS].write_parquet(train, mkdir=True)
        frame[ROWS:].write_parquet(test)
    return train, test


def on_everything(folder, train, test, model):
    """Plain scikit-learn with both cores, from the Parquet file to its score."""
    rows, held = pl.read_parquet(train), pl.read_parquet(test)
    is_regression = rows["y"].dtype.is_float()
    fitted = clone(MODELS[model][is_regression]).fit(
        rows.drop("y").to_numpy(), rows["y"].to_numpy()
    )
    x, y = held.drop("y").to_numpy(), held["y"].to_numpy()
    if is_regression:
        return r2_score(y, fitted.predict(x))
    return roc_auc_score(y, fitted.predict_proba(x)[:, 1])


def ensemble(folder, dataset, test, model):
    trained = aq.open(dataset).train("y", model=model, test=test)
    return trained.score.value, trained.metric, trained.rows_used


def compare(make, model):
    train, test = parts(make)
    theirs, ours = race(
        (on_everything, train, test, model), (ensemble, blocks(train).path, test, model)
    )
    whole, (score, metric, used) = theirs.result, ours.result
    work = f"{make.__name__}, {model}: {metric} {score:.4f} from {format_share(used / ROWS)} of 5M rows"
    line = faster(work, ours, f"all rows, {whole:.4f}", theirs, aim=5)
    return replace(line, aim="5x, within 1%", is_met=line.is_met and score >= 0.99 * whole)


def smooth():
    """5M rows x 20, default settings, scored on the same 100,000 other rows."""
    yield compare(linear, "linear")
    yield compare(friedman, "boosting")
    yield compare(classification, "boosting")


def deep():
    """The same, on a table of four-way interactions."""
    yield compare(interactions, "boosting")


def flights():
    """The arrival delay of 336,776 flights from what is known before departure, by boosting."""
    dataset = aq.partition(demo.flights(), WORK / "flights.aq", overwrite=True)
    later = ["dep_time", "dep_delay", "arr_time", "air_time"]
    for held_out, options in {"Random rows": {}, "Latest rows": {"time": "time_hour"}}.items():
        model = dataset.train("arr_delay", drop=later, **options).with_reference()
        single = model.report.reference
        used = format_share(model.rows_used / dataset.n_rows)
        work = f"flights, tested on {held_out.lower()}: r2 {model.score.value:.3f} from {used}"
        yield faster(
            work, model.report.seconds, f"all rows, {single.score.value:.3f}", single.seconds
        )


BENCHMARKS = [smooth, deep, flights]
