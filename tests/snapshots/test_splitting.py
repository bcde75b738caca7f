"""Splits of every kind, and their reports."""

import json
from pathlib import Path

import polars as pl
import pytest
from tests.snapshots.pinning import (
    attributes,
    check_views,
    in_brief,
    is_refused,
    parsed,
    rows,
    signatures,
    written,
)

import aliquot as aq

THREE = {"train": 0.6, "valid": 0.25, "test": 0.15}
KINDS = {
    "default": ("dirty", {}),
    "sizes": ("odd", {"sizes": THREE, "seed": 4}),
    "folds": ("wide", {"folds": 3, "stratify": "label"}),
    "stratify": (
        "typed",
        {"stratify": "region", "sizes": {"a": 0.99, "b": 0.01}, "min_per_class": 2},
    ),
    "bins": ("dirty", {"stratify": "price", "bins": 4}),
    "group": ("dirty", {"group": "zip", "sizes": THREE}),
    "stratified groups": ("dirty", {"group": "zip", "stratify": "paid"}),
    "duplicates": ("dirty", {"duplicates_together": True}),
    "time": ("dirty", {"time": "day", "gap": "7d"}),
    "key": ("dirty", {"key": ["zip", "city"], "seed": 1}),
    "coin": ("odd", {"coin": True}),
    "csv": ("dirty", {"format": "csv", "memory": "256MB"}),
}


def parts_of(split):
    return {name: rows(split.scan(name)) for name in split.sizes}


def report_of(report):
    return attributes(report, "sizes balance passed drifting") | {
        "leaks": len(report.leaks),
        "drift": len(report.drift),
        "json": parsed(report),
    }


def test_signatures(pin, tables):
    pin.at_least(
        signatures(aq, "split open_split split_batches check_split")
        | signatures(aq.split(tables["odd"], "out"), "scan repeat apportioning")
    )


@pytest.mark.parametrize("kind", KINDS)
def test_split(pin, tables, kind):
    name, options = KINDS[kind]
    split = aq.split(tables[name], "out", **options)
    folders = sorted(path for path in Path("out").iterdir() if path.is_dir())
    pin(
        attributes(split, "sizes notes")
        | {
            "parts": parts_of(split),
            "files": {path.name: written(path) for path in folders},
            "report": report_of(split.report),
        }
    )


def test_open_and_repeat(pin, tables):
    first = aq.split(tables["dirty"], "out", stratify="paid", seed=9)
    split = aq.open_split("out")
    assert parts_of(split.repeat("again")) == parts_of(first)
    assert is_refused(aq.split, tables["dirty"], "out")
    check_views(split)
    check_views(split.report)
    pin(
        {
            "frame": split.to_frame(),
            "json": parsed(split),
            "apportioning": split.apportioning(),
            "report": split.report.to_frame(),
            "rejects": pl.read_csv("out/_rejects.csv").drop("file"),
            "split.json": in_brief(json.loads(Path("out/split.json").read_text())),
        }
    )


def test_blocks(pin, datasets):
    split = aq.split(datasets["dirty"], "out", blocks=True, seed=2)
    pin({name: [ds.n_blocks, rows(ds.scan())] for name, ds in split.datasets.items()})


def test_a_cleaned_dataset(pin, tables, datasets):
    split = aq.split(datasets["dirty"].clean(tables["rules"]), "out")
    relearned = datasets["dirty"].clean("out/rules.toml")
    pin(parts_of(split) | {"with the saved rules": rows(relearned.scan())})


@pytest.mark.parametrize("key", ["x0", None])
def test_streams(pin, tables, key):
    frame = tables["wide"]
    batches = aq.split_batches(frame.iter_slices(250), key=key, sizes=THREE, seed=3)
    pin(
        {
            "batches": [{name: rows(part) for name, part in batch.items()} for batch in batches],
            "folder": parts_of(aq.split(frame.iter_slices(250), "out", key=key)),
        }
    )


def test_check_split(pin, tables):
    frame = pl.read_parquet(tables["typed"])
    parts = {
        "train": frame.head(2000),
        "test": frame.slice(1990, 800).with_columns(pl.col("size") + 5),
    }
    report = aq.check_split(parts, stratify="churned", group="user", time="at")
    pin(report_of(report) | {"frame": report.to_frame()})
