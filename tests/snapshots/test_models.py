"""Training, saving and predicting."""

import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB
from tests.snapshots.pinning import attributes, check_views, is_refused, parsed, signatures

import aliquot as aq
from aliquot.api import models

TOLERANCE = 1e-3
"""Solvers stop at slightly different points on different processors."""
SMALL = {"member_rows": 1000, "fraction": 0.2}
TRAININGS = {
    "boosting": ("churned", {"params": {"max_iter": 8}}),
    "linear": (
        "spend",
        {"model": "linear", "drop": ["at", "loss"], "group": "user", "metric": "rmse"},
    ),
    "logistic": (
        "churned",
        {"model": "logistic", "features": ["size", "wait"], "time": "at", "confidence": 0.9},
    ),
    "tree": (
        "region",
        {
            "model": "tree",
            "params": {"max_depth": 3},
            "task": "classification",
            "metric": "log_loss",
        },
    ),
    "forest": (
        "spend",
        {"model": "forest", "params": {"n_estimators": 3, "max_depth": 4}, "batch": 3, "seed": 2},
    ),
    "estimator": (
        "churned",
        {"model": GaussianNB(), "features": ["size", "spend"], "tolerance": 0},
    ),
}


def outcome(model):
    return attributes(model, "score baseline rows_used notes") | {
        "frame": model.to_frame(),
        "curve": model.curve.to_frame(),
        "json": parsed(model),
    }


@pytest.fixture
def linear(datasets):
    return datasets["typed"].train(
        "spend", model="linear", features=["size", "wait", "region"], **SMALL
    )


def test_signatures(pin, datasets, linear):
    pin.at_least(
        signatures(datasets["odd"], "train")
        | signatures(aq, "load_model")
        | signatures(models, "write_predictions")
        | signatures(linear, "predict save importance confusion residuals with_reference")
    )


@pytest.mark.parametrize("case", TRAININGS)
def test_train(pin, tables, datasets, case):
    target, options = TRAININGS[case]
    model = datasets["typed"].train(target, **SMALL, **options)
    errors = model.residuals() if target == "spend" else model.confusion()
    predictions = model.predict(pl.read_parquet(tables["typed"]).head(5), keep=["user"])
    found = {"scores": model.scores, "errors": errors, "predictions": predictions}
    pin(outcome(model) | found, tolerance=TOLERANCE)


def test_importance_and_reference(pin, linear):
    check_views(linear)
    check_views(linear.curve)
    with_reference = linear.with_reference()
    assert with_reference.report.reference
    pin({"importance": linear.importance(), "json": parsed(with_reference)}, tolerance=TOLERANCE)


def test_watch_ends_training(pin, datasets):
    model = datasets["typed"].train(
        "spend",
        model="linear",
        features=["size"],
        member_rows=500,
        tolerance=0,
        watch=lambda curve: curve.to_frame().height >= 2,
    )
    pin(outcome(model), tolerance=TOLERANCE)


def test_a_test_table_and_sparse_rows(pin, tables):
    for name, part in {"train": tables["wide"].head(300), "test": tables["wide"].tail(100)}.items():
        aq.to_sparse(part, target="label", missing_as="zero").save(f"{name}.npz")
    ds = aq.partition("train.npz", "train.aq", block_rows=30)
    model = ds.train("label", model="logistic", test="test.npz")
    pin(outcome(model) | {"predictions": model.predict("test.npz")}, tolerance=TOLERANCE)


def test_a_saved_model_keeps_its_rules(pin, tables, datasets):
    cleaned = datasets["dirty"].clean(tables["rules"])
    cleaned.train("price", model="linear", features=["weight", "temp", "city", "day"]).save(
        "model.aqm"
    )
    model = aq.load_model("model.aqm")
    assert is_refused(model.save, "model.aqm")
    counts = [
        models.write_predictions(model, tables["dirty"], name, keep=["parcel"])
        for name in ("out.parquet", "out.csv")
    ]
    found = {
        "predictions": model.predict(tables["dirty"]),
        "counts": counts,
        "parquet": pl.read_parquet("out.parquet"),
        "csv": pl.read_csv("out.csv"),
    }
    pin(outcome(model) | found, tolerance=TOLERANCE)
