"""Block ensembles beside the same scikit-learn model trained on every row."""

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error

import aliquot as aq
import aliquot.models.training
from aliquot import demo
from aliquot.models.learners import MODELS
from aliquot.units import format_share
from benchmarks.harness import WORK, cold, duration, race, ratio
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
        answers = fitted.predict(x)
        return r2_score(y, answers), root_mean_squared_error(y, answers)
    return roc_auc_score(y, fitted.predict_proba(x)[:, 1]), None


def ensemble(folder, dataset, test, model):
    trained = aq.open(dataset).train("y", model=model, test=test)
    is_regression = trained.metric == "r2"
    rmse = root_mean_squared_error(*trained.residuals()[:, :2]) if is_regression else None
    return trained.score.value, rmse, trained.metric, trained.rows_used


def shuffle(folder, train):
    aq.partition(train, folder / "blocks")


def compare(make, model):
    train, test = parts(make)
    theirs, ours = race(
        (on_everything, train, test, model), (ensemble, blocks(train).path, test, model)
    )
    (whole, whole_rmse), (score, rmse, metric, used) = theirs.result, ours.result
    return {
        "Table, model": f"{make.__name__}, {model}",
        "All rows": f"{metric} {whole:.4f}; {theirs}",
        "Ensemble": f"{score:.4f}; {ours}",
        "Score": f"{score / whole - 1:+.2%}",
        "RMSE": f"{rmse / whole_rmse - 1:+.2%}" if rmse else "",
        "Rows used": format_share(used / ROWS),
        "Faster by": ratio(theirs.seconds, ours.seconds),
        "Shuffle, once": duration(cold(shuffle, train).seconds),
    }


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
        yield {
            "Test rows": held_out,
            "All rows": f"r2 {single.score}; {duration(single.seconds)}",
            "Ensemble": f"{model.score}; {duration(model.report.seconds)}",
            "Rows used": format_share(model.rows_used / dataset.n_rows),
        }


TABLES = [smooth, deep, flights]
