"""Rules keep every digit of long integers, decimals and nanoseconds, which floats would lose."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_series_equal

import aliquot as aq
from aliquot.errors import RuleError
from samples import in_source_order

KINDS = {
    "Int64": (2**60, pl.Int64),
    "negative": (-(2**62), pl.Int64),
    "UInt64": (2**63 + 2**60, pl.UInt64),
    "whole decimal": (2**100, pl.Decimal(38, 0)),
    "decimal": (10**24, pl.Decimal(38, 2)),
    "nanoseconds": (1_700_000_000 * 10**9, pl.Datetime("ns")),
    "zoned": (1_700_000_000 * 10**9, pl.Datetime("ns", "Asia/Kolkata")),
    "microseconds": (2**57, pl.Datetime("us")),
}


def column(kind, offsets):
    """Values that lie some of the type's smallest steps from a large one."""
    origin, dtype = KINDS[kind]
    ticks = [None if offset is None else origin + offset for offset in offsets]
    if dtype == pl.Decimal:
        return pl.Series("x", [tick and Decimal(f"{tick}e-{dtype.scale}") for tick in ticks], dtype)
    return pl.Series("x", ticks, dtype if dtype.is_integer() else pl.Int64).cast(dtype)


@pytest.fixture
def cleaned(shuffled):
    def cleaned(cells, **rule):
        dataset = shuffled(cells.to_frame("x"))
        learned = dataset.clean(aq.Rules().add(column="x", **rule)).rules
        return in_source_order(dataset.clean(aq.Rules.parse(learned.to_toml())))["x"]

    return cleaned


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("strategy", "filling"), [("median", 3), ("mean", 5), ("mode", 1)])
def test_a_learned_value(cleaned, kind, strategy, filling):
    offsets = [1, 1, 3, 7, 13]
    filled = cleaned(column(kind, [*offsets, None]), do="fill", strategy=strategy)
    assert_series_equal(filled, column(kind, [*offsets, filling]), check_exact=True)


def test_a_median_between_long_integers_is_one_of_them(cleaned):
    assert cleaned(column("Int64", [1, 2, None]), do="fill", strategy="median")[-1] == 2**60 + 2


def test_a_value_that_needs_floats_is_refused(cleaned):
    with pytest.raises(RuleError, match="would round"):
        cleaned(column("Int64", [1, None]), do="fill", value=0.5)


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("Int64", 2**60),
        ("Int64", 2.0**60),
        ("UInt64", 2.0**63 + 2.0**60),
        ("whole decimal", 2**100),
        ("decimal", 10**22),
        ("decimal", 1e22),
        ("nanoseconds", datetime(2023, 11, 14, 22, 13, 20)),
        ("zoned", datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)),
    ],
)
@pytest.mark.parametrize(
    ("rule", "field", "expected"),
    [
        ({"do": "clip"}, "max", [-1, 0, 0]),
        ({"do": "check", "on_fail": "blank"}, "min", [None, 0, 1]),
        ({"do": "mark_missing"}, "values", [-1, None, 1]),
    ],
)
def test_a_given_value(cleaned, kind, limit, rule, field, expected):
    given = {field: [limit] if field == "values" else limit}
    found = cleaned(column(kind, [-1, 0, 1]), **rule, **given)
    assert_series_equal(found, column(kind, expected), check_exact=True)


def test_a_limit_between_two_ticks_or_beyond_the_last(cleaned):
    cells = pl.Series([0, 1]).cast(pl.Datetime("ms"))
    between = datetime(1970, 1, 1, microsecond=500)
    assert cleaned(cells, do="check", min=between, on_fail="drop").to_physical().to_list() == [1]
    cells = column("nanoseconds", [1, 2])
    assert cleaned(cells, do="clip", min=date(1000, 1, 1), max=date(9999, 1, 1)).equals(cells)
    with pytest.raises(RuleError, match="cannot hold"):
        cleaned(cells, do="fill", value=date(9999, 1, 1))


@pytest.mark.parametrize("kind", ["Int64", "UInt64", "whole decimal", "nanoseconds"])
def test_outlier_bounds(cleaned, shuffled, kind):
    cells = column(kind, [*range(9), 99])
    checked = cleaned(cells, do="check", outliers="tukey", on_fail="drop")
    assert_series_equal(checked, cells.head(9), check_exact=True)
    assert shuffled(cells.to_frame()).quality(outliers="tukey").to_frame()["outlier"].item() == 0.1
    if kind != "nanoseconds":
        clipped = cleaned(cells, do="clip", outliers="tukey")
        assert_series_equal(clipped, column(kind, [*range(9), 13]), check_exact=True)


def test_a_long_decimals_outlier_bounds_are_rounded_outwards(cleaned):
    clipped = cleaned(column("decimal", [*range(9), 999]), do="clip", outliers="tukey")
    assert_series_equal(clipped, column("decimal", [*range(9), 100]), check_exact=True)


def test_a_long_sentinel_value_is_suggested_with_all_its_digits(shuffled):
    dataset = shuffled(pl.DataFrame({"x": [*range(100), *[2**63 - 1] * 9]}))
    rules = dataset.suggestions(duplicates=False).rules
    assert dataset.clean(rules).scan().collect()["x"].max() == 99
