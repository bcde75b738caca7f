"""Suggestions mend what is clear, and leave alone what could mean two things."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

import aliquot as aq
from aliquot.errors import RuleError


@pytest.fixture
def mended(shuffled):
    def mended(values, name="x"):
        dataset = shuffled(pl.DataFrame({name: values, "n": range(len(values))}))
        return dataset.clean(dataset.suggestions().rules).scan().sort("n").collect()[name].to_list()

    return mended


@pytest.mark.parametrize(
    "cells",
    [
        ["2.500", "800", "12.000"],
        ["2.500 kg", "800 kg", "12.000 kg"],
        ["$4", "€5", "$6"],
        ["0.5"] * 15 + ["85%"],
        ["0"] * 30 + ["$4", "€5"],
    ],
)
def test_unclear_numbers_stay_as_they_are(mended, cells):
    assert mended(cells) == cells


def test_a_zero_needs_no_unit(mended):
    assert mended(["0"] * 37 + ["12kg"] * 3) == [0] * 37 + [12] * 3


def test_amounts_among_plain_numbers_are_never_blanked(write, shuffled):
    dataset = shuffled(write("x,n\n" + "".join(f"0.{n},{n}\n" for n in range(1, 40)) + "85%,0\n"))
    assert not dataset.suggestions()


@pytest.mark.parametrize("first", [[], [{"do": "replace", "column": "x", "pattern": r"\$"}]])
def test_a_cast_reads_amounts(write, shuffled, first):
    rules = aq.Rules([*first, {"do": "cast", "column": "x", "to": "number"}])
    cleaned = shuffled(write("x,n\n$4,1\n$5,2\n$12,3\n")).clean(rules)
    assert cleaned.scan().sort("n").collect()["x"].to_list() == [4, 5, 12]


def test_formulas_are_unwrapped_and_keep_their_zeros(mended):
    assert mended(['="07179"', "94107", '="04099"']) == ["07179", "94107", "04099"]


@pytest.mark.parametrize(
    ("name", "number", "meant"),
    [
        ("created_at", 1_709_294_400, datetime(2024, 3, 1, 12, tzinfo=UTC)),
        ("eventTime", 1_709_294_400_123, datetime(2024, 3, 1, 12, 0, 0, 123_000, UTC)),
        ("order_date", 45_292, date(2024, 1, 1)),
        ("order_date", 45_292 + 7 / 24, datetime(2024, 1, 1, 7)),
        ("salary", 45_292, 45_292),
        ("time_id", 1_709_294_400, 1_709_294_400),
        ("date", 20_240_101, 20_240_101),
    ],
)
def test_numbers_that_stand_for_dates(mended, name, number, meant):
    assert mended([number, number + 1, None], name)[::2] == [meant, None]


def test_a_number_beyond_the_calendar_is_no_date(shuffled):
    rules = aq.Rules().add(do="cast", column="x", to="date", epoch="seconds")
    cleaned = shuffled(pl.DataFrame({"x": [-1.0, 1e300, 1e13]})).clean(rules)
    assert cleaned.scan().collect()["x"].drop_nulls().to_list() == [date(1969, 12, 31)]
    with pytest.raises(RuleError, match="date or datetime"):
        aq.Rules().add(do="cast", column="x", to="text", epoch="excel")


@pytest.mark.parametrize("code", [-99, -999, -9900, -9999, 99_999])
def test_a_sentinel_within_the_outlier_bounds(mended, code):
    values = [100 * (n * 37 % 160) for n in range(108)]
    assert mended(values + [code] * 12) == values + [None] * 12


@pytest.mark.parametrize(("last", "column"), [("34 kg", "x"), ("34 lb", "x_value")])
def test_a_few_units_among_numbers_are_extracted_as_their_flaw_is_mended(write, last, column):
    dataset = aq.open(write("\n".join(["x", *map(str, range(100)), "33 kg", last])))
    rules = dataset.suggestions().rules
    assert rules == dataset.quality().flaws().rules
    assert dataset.clean(rules).head(102)[column].sum() == sum(range(100)) + 33 + 34
