"""Aliquot's default model beside scikit-learn's and LightGBM's, trained on every row."""

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import r2_score, roc_auc_score

import aliquot as aq
import aliquot.api.models
from aliquot import demo
from aliquot.engine.formatting import format_share
from aliquot.models.learners import MODELS
from benchmarks.harness import WORK, Line, faster, no_slower, race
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


def parts(name, make):
    train, test = (WORK / f"{name}-{part}.parquet" for part in ("train", "test"))
    if not test.exists():
        for rows, path in zip(make(), (train, test), strict=True):
            rows.write_parquet(path, mkdir=True)
    return train, test


def generated(make):
    def frames():
        x, y = make(ROWS + TEST_ROWS)
        frame = pl.DataFrame(x).with_columns(y=y)
        return frame[:ROWS], frame[ROWS:]

    return parts(make.__name__, frames)


def encoded(rows, held):
    """The features that Aliquot makes: text as its 250 commonest categories, and a time's parts."""
    categories = [
        pl.col(name).cast(pl.Enum(counts[name][:250]), strict=False).to_physical()
        for name in rows.select(cs.string()).columns
        for counts in [rows[name].drop_nulls().value_counts(sort=True)]
    ] + [
        getattr(pl.col(name).dt, part)().alias(f"{name} {part}")
        for name in rows.select(cs.datetime()).columns
        for part in ("month", "weekday", "hour")
    ]
    numbers = (~cs.string() - cs.by_name("y")).to_physical()
    x, new = (own.select(*categories, numbers).to_numpy() for own in (rows, held))
    return x, new, list(range(len(categories)))


def on_everything(folder, train, test, model):
    """A peer with both cores and its default learning rate, from the Parquet file to its score."""
    rows, held = pl.read_parquet(train), pl.read_parquet(test)
    (x, new, places), is_regression = encoded(rows, held), rows["y"].dtype.is_float()
    if model == "lightgbm":
        kind = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
        fitted = kind(verbose=-1).fit(x, rows["y"].to_numpy(), categorical_feature=places)
    else:
        estimator = clone(MODELS[model][is_regression])
        estimator.set_params(**{"categorical_features": places} if places else {})
        fitted = estimator.fit(x, rows["y"].to_numpy())
    if is_regression:
        return r2_score(held["y"], fitted.predict(new))
    return roc_auc_score(held["y"], fitted.predict_proba(new)[:, 1])


def ensemble(folder, dataset, test, options):
    trained = aq.open(dataset).train("y", test=test, **options)
    return trained.score.value, trained.metric, trained.rows_used / trained.report.table_rows


def compare(name, files, model="boosting", *, is_smooth=False, **options):
    theirs, light, ours = race(
        (on_everything, *files, model),
        (on_everything, *files, "lightgbm"),
        (ensemble, blocks(files[0]).path, files[1], {"model": model, **options}),
    )
    (score, metric, used), whole = ours.result, theirs.result
    work = f"{name}, {model}: {metric} {score:.4f} from {format_share(used)} of the rows"
    judge, aim = (faster, 5) if is_smooth else (no_slower, 1.5)
    line = judge(work, ours, f"scikit-learn on all rows, {whole:.4f}", theirs, aim=aim)
    is_met = line.is_met and score >= whole - 0.01 * abs(whole)
    yield Line(work, ours, line.peer, line.outcome, f"{line.aim}, within 1%", is_met)
    yield faster("the same", ours, f"LightGBM's defaults, {light.result:.4f}", light)


def smooth():
    """5M rows x 20, default settings, scored on the same 100,000 other rows."""
    yield from compare("linear", generated(linear), "linear", is_smooth=True)
    yield from compare("friedman", generated(friedman), is_smooth=True)
    yield from compare("classification", generated(classification), is_smooth=True)


def deep():
    """The same, on a table of four-way interactions."""
    yield from compare("interactions", generated(interactions))


def flights():
    """The arrival delay of 327,346 flights from what is known before departure. A fifth are tested."""
    later = ["dep_time", "dep_delay", "arr_time", "air_time", "arr_delay"]
    rows = aq.scan(demo.flights()).with_columns(y=pl.col("arr_delay").cast(float)).drop(later)
    rows = rows.drop_nulls("y").collect().sample(fraction=1, shuffle=True, seed=0)
    cut = rows.height * 4 // 5
    yield from compare("flights", parts("flights", lambda: (rows[:cut], rows[cut:])))
    rows = rows.sort("time_hour", maintain_order=True)
    latest = parts("flights-by-time", lambda: (rows[:cut], rows[cut:]))
    yield from compare("the latest flights", latest, time="time_hour")


BENCHMARKS = [smooth, deep, flights]
