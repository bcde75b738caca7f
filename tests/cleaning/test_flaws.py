"""Quality shows the dirt in valid cells, and its rules mend it."""

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot import demo
from commands import aliquot

ROWS = 20_000


@pytest.fixture(scope="module")
def dirty():
    rng = np.random.default_rng(0)
    kilos = pl.Series(rng.integers(1, 99, ROWS)).cast(pl.String)
    fare = rng.lognormal(2, 0.5, ROWS)
    rows = pl.DataFrame(
        {
            "id": np.arange(ROWS),
            "city": rng.choice(["Paris", "PARIS", "Lima", "Lima "], ROWS, p=[0.5, 0.1, 0.35, 0.05]),
            "weight": kilos.zip_with(pl.Series(rng.random(ROWS) > 0.15), kilos + "kg"),
            "paid": np.where(np.arange(ROWS) % 3000 == 7, -fare, fare),
            "temp": rng.normal(2, 1, ROWS),
            "seat": [f"{n}{'ABC'[n % 3]}" for n in rng.integers(1, 30, ROWS)],
            "code": [f"A{n}" for n in rng.integers(1, 30, ROWS)],
        }
    )
    return pl.concat([rows, rows[100:500]])


@pytest.fixture(scope="module")
def truth(dirty):
    return {
        ("stray spaces", "city"): (dirty["city"] == "Lima ").mean(),
        ("variants", "city"): (dirty["city"] == "PARIS").mean(),
        ("numbers with units", "weight"): dirty["weight"].str.ends_with("kg").mean(),
        ("negative values", "paid"): (dirty["paid"] < 0).mean(),
        ("duplicate rows", None): 400 / dirty.height,
    }


def test_a_small_table_gives_exact_shares_whole_rows_and_rules_that_mend(dirty, truth, shuffled):
    dataset = shuffled(dirty)
    flaws = (quality := dataset.quality()).flaws()
    assert {(f.kind, f.column): f.share.value for f in flaws} == pytest.approx(truth)
    for flaw in flaws:
        assert flaw.share.exact
        assert flaw.kind in repr(quality)
        assert flaw.examples.drop("source_row").equals(dirty[flaw.examples["source_row"]])
    assert "numbers with units" in dataset.suggestions().to_frame()["kind"]
    cleaned = dataset.clean(flaws.rules)
    assert not cleaned.quality().flaws()
    kilos = dirty[:ROWS]["weight"].str.strip_suffix("kg").cast(int).sum()
    assert cleaned.scan().collect()["weight"].sum() == kilos


def test_a_sample_gives_intervals_and_counts_duplicates_when_asked(dirty, truth, shuffled):
    quality = shuffled(dirty, keep=4000).quality()
    assert not quality.flaws().has_searched_duplicates
    assert {(flaw.kind, flaw.column) for flaw in quality.flaws()} == set(truth)
    for flaw in quality.flaws():
        assert flaw.share.low <= truth[flaw.kind, flaw.column] <= flaw.share.high
    assert quality.flaws(duplicates=True)[-1].share == aq.Figure.exactly(400 / dirty.height)


def test_a_lone_duplicate_is_fetched_from_the_source(dirty, shuffled):
    [flaw] = shuffled(dirty[: ROWS + 1]["id", "temp"], keep=500).quality().flaws(duplicates=True)
    assert flaw.examples["source_row", "id"].rows() == [(ROWS, 100)]


def test_an_unclear_decimal_mark_gets_no_rule(shuffled):
    [flaw] = shuffled(pl.DataFrame({"x": ["2.500 kg", "800", "12.000", "7"]})).quality().flaws()
    assert (flaw.kind, len(flaw.rules)) == ("numbers with units", 0)


def test_real_weather_has_no_flaw(shuffled):
    assert shuffled(demo.weather()).quality().flaws().to_frame()["kind"].to_list() == []


def test_the_command_prints_example_rows(write):
    printed = aliquot("quality", write('id,city\n1,Oslo\n2,"Lima "\n3,Pune\n'), "--flaws").out
    assert "trim spaces in city" in printed
    assert "33.3%" in printed


def test_many_towns_mixed_units_and_small_refunds_are_seen_and_mended(shuffled):
    rng, rows = np.random.default_rng(0), 4000
    towns = pl.Series([f"Town {n}" for n in rng.integers(800, size=rows)])
    frame = {
        "town": towns.zip_with(pl.Series(rng.random(rows) > 0.02), towns.str.to_uppercase()),
        "load": [f"{n} {'kg' if n % 2 else 'g'}" for n in rng.integers(1, 99, rows)],
        "total": np.where(np.arange(rows) % 500, rng.lognormal(2, 0.9, rows), -2.5),
        "profit": rng.normal(60, 25, rows),
    }
    dataset = shuffled(pl.DataFrame(frame))
    flaws = dataset.quality().flaws()
    assert [flaw.column for flaw in flaws] == ["town", "load", "total"]
    cleaned = dataset.clean(flaws.rules)
    assert not cleaned.quality().flaws()
    assert (cleaned.schema["load"], cleaned.schema["load_value"]) == (pl.String, pl.Float64)
