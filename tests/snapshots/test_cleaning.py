"""Quality, suggestions, rules and the gate."""

import tomllib
from pathlib import Path

import polars as pl
import pytest
from tests.snapshots.pinning import (
    attributes,
    check_views,
    is_refused,
    parsed,
    rows,
    signatures,
    summary,
    written,
)

import aliquot as aq

AS_NUMBER = {"do": "cast", "column": "weight", "to": "number"}
RULES = {
    "mark_missing": [{"do": "mark_missing", "columns": ["temp", "price"], "values": [-999]}],
    "cast": [
        AS_NUMBER,
        {"do": "cast", "column": "temp", "to": "integer"},
        {"do": "cast", "column": "day", "to": "text"},
    ],
    "text": [
        {"do": "trim", "column": "city"},
        {"do": "case", "column": "city", "to": "upper"},
        {"do": "map", "column": "city", "mapping": {"PUNE": "Poona"}},
        {"do": "replace", "column": "weight", "pattern": r"(\d+)kg", "replacement": "$1"},
    ],
    "clip": [
        {"do": "clip", "column": "temp", "min": 0, "max": 25},
        {"do": "clip", "column": "price", "outliers": "tukey"},
    ],
    "check": [
        {"do": "check", "column": "weight", "min": 55, "max": 90},
        {"do": "check", "column": "city", "allowed": ["Oslo", "Lima"], "on_fail": "blank"},
        {"do": "check", "column": "zip", "pattern": "^000[0-2].$", "on_fail": "drop"},
        {"do": "check", "column": "price", "outliers": "mad", "on_fail": "blank"},
    ],
    "fill": [
        AS_NUMBER,
        {"do": "fill", "column": "weight", "strategy": "mean"},
        {"do": "fill", "column": "city", "strategy": "mode"},
        {"do": "fill", "column": "paid", "value": False},
    ],
    "rows": [
        {"do": "drop_duplicates"},
        {"do": "filter", "where": "temp > 10"},
        {"do": "drop_duplicates", "columns": ["zip", "city"]},
    ],
    "columns": [
        {"do": "drop_columns", "columns": ["currency"]},
        {"do": "rename", "column": "zip", "to": "code"},
    ],
}


def saved(rules):
    rules.save("saved.toml", overwrite=True)
    return tomllib.loads(Path("saved.toml").read_text())


def test_signatures(pin, datasets):
    ds = datasets["odd"]
    pin.at_least(
        signatures(ds, "quality gate suggestions clean effect write", "Dataset.")
        | signatures(aq, "clean")
        | signatures(ds.quality(), "examples")
        | signatures(aq.Rules([]), "add save load")
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("dirty", {}, id="dirty"),
        pytest.param("odd", {}, id="odd"),
        pytest.param("wide", {}, id="wide"),
        pytest.param("typed", {"fraction": 0.1, "seed": 1}, id="sampled"),
        pytest.param(
            "typed", {"abs_error": 0.02, "outliers": "tukey", "confidence": 0.9}, id="tukey"
        ),
        pytest.param("dirty", {"outliers": "mad"}, id="mad"),
    ],
)
def test_quality(pin, datasets, name, options):
    quality = datasets[name].quality(**options)
    pin({"frame": quality.to_frame(), "json": parsed(quality)})


def test_examples(pin, datasets):
    quality = datasets["dirty"].quality()
    check_views(quality)
    cases = [("weight", "error"), ("weight", "missing"), ("price", "outlier"), ("temp", "outlier")]
    pin({" ".join(case): quality.examples(*case, limit=5) for case in cases})


@pytest.mark.parametrize("name", ["dirty", "typed", "wide", "odd"])
def test_suggestions(pin, datasets, name):
    suggestions = datasets[name].suggestions(duplicates=True)
    check_views(suggestions)
    pin({"frame": suggestions.to_frame(), "rules": saved(suggestions.rules)})


@pytest.mark.parametrize("case", RULES)
def test_rules(pin, datasets, case):
    cleaned = datasets["dirty"].clean(aq.Rules(RULES[case]))
    pin(
        attributes(cleaned, "n_rows columns")
        | {
            "rows": rows(cleaned.scan()),
            "effect": cleaned.effect().to_frame(),
            "rules": saved(cleaned.rules),
        }
    )


def test_a_cleaned_dataset(pin, tables, datasets):
    ds, rules = datasets["dirty"], aq.Rules.load(tables["rules"])
    cleaned = ds.clean(rules.add(do="case", column="city", to="title"))
    check_views(cleaned.effect())
    pin(
        {
            "block": rows(cleaned.block(0)),
            "estimate": cleaned.estimate("mean", "temp", by="city").to_frame(),
            "profile": parsed(cleaned.profile()),
            "quality before": summary(ds.quality(rules).to_frame()),
            "quality after": summary(cleaned.quality().to_frame()),
        }
    )


def test_a_sampled_cleaned_dataset(pin, datasets):
    rules = aq.Rules([{"do": "clip", "column": "loss", "max": 500}]).add(
        do="filter", where="size > 45"
    )
    cleaned = datasets["typed"].clean(rules)
    pin(
        {
            "effect": cleaned.effect().to_frame(),
            "estimate": cleaned.estimate("mean", "loss", fraction=0.1).to_frame(),
            "n_rows": cleaned.n_rows,
        }
    )


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv", ".aq"])
def test_write(pin, tables, datasets, suffix):
    cleaned = datasets["dirty"].clean(tables["rules"])
    result = cleaned.write(f"clean{suffix}")
    check_views(result)
    assert is_refused(cleaned.write, f"clean{suffix}")
    (dropped,) = Path().glob("clean.dropped.*")
    pin(
        {
            "frame": result.to_frame(),
            "json": parsed(result),
            "rows": rows(aq.scan("clean.aq")) if suffix == ".aq" else written(f"clean{suffix}"),
            dropped.name: rows(aq.scan(dropped).select(pl.exclude("reason"))),
        }
    )


def test_clean_a_file(pin, tables):
    result = aq.clean(tables["dirty"], "clean.parquet", aq.Rules(RULES["text"]), missing=["NA"])
    pin(
        {
            "json": parsed(result),
            "rows": written("clean.parquet"),
            "read": rows(aq.scan("clean.parquet")),
        }
    )


@pytest.mark.parametrize(
    ("name", "threshold"),
    [
        pytest.param("dirty", "max_error = 0.001\nmin_valid_rows = 0.9", id="fails"),
        pytest.param(
            "typed", 'max_missing = 0.5\nmax_outlier = 0.5\ncolumns = ["wait", "loss"]', id="passes"
        ),
    ],
)
def test_gate(pin, datasets, write, name, threshold):
    verdict = datasets[name].gate(write(f"version = 1\n[[threshold]]\n{threshold}\n", "gate.toml"))
    check_views(verdict)
    pin({"passed": verdict.passed, "frame": verdict.to_frame(), "json": parsed(verdict)})
