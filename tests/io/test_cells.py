"""Types are decided on all rows, and no value is lost."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st


@pytest.fixture
def column(read):
    def column(cells, separator="\t", **options):
        lines = "".join(f"{i}{separator}{cell}\n" for i, cell in enumerate(cells))
        frame, reader = read(f"id{separator}x\n{lines}", size=2**16, **options)
        return frame["x"], reader

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "N/A", "null", "?", "", " ", "NaN", "2"], [1, *[None] * 7, 2]),
        (["1.5", "NA", " 2 ", "-1e3", "+.5", "\u22122"], [1.5, None, 2.0, -1000.0, 0.5, -2.0]),
        (["1,234.50", "12,34,567", "7"], [1234.5, 1234567.0, 7.0]),
        (["1.234,50", "0,5", "7"], [1234.5, 0.5, 7.0]),
        (["1,234,567", "12"], [1234567, 12]),
        (["1 234", "12"], [1234, 12]),
        (["0", "-5", "0"], [0, -5, 0]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["9223372036854775806", "1"], [2**63 - 2, 1]),
        (["1.000000000000000000e+00", "0.1"], [1.0, 0.1]),
        (["31/01/2024", "01/02/2024", "?"], [date(2024, 1, 31), date(2024, 2, 1), None]),
        (["01/31/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 1, 2)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (
            ["2024/1/31", "31 Jan 2024", "2024-01-31", "January 31, 2024", "31-JAN-2024"],
            [date(2024, 1, 31)] * 5,
        ),
        (
            ["2024-01-31 13:05", "2024-01-31", "2024-01-31T01:02:03.5", "1/31/2024 1:05 PM"],
            [
                datetime(2024, 1, 31, 13, 5),
                datetime(2024, 1, 31),
                datetime(2024, 1, 31, 1, 2, 3, 500000),
                datetime(2024, 1, 31, 13, 5),
            ],
        ),
        (
            [
                "2024-01-31T10:00:00Z",
                "2024-01-31T15:30:00+05:30",
                "2024-01-31 05:00:00-0500",
                "2024-01-31 10:00:00 UTC",
            ],
            [datetime(2024, 1, 31, 10, tzinfo=UTC)] * 4,
        ),
    ],
)
def test_typed(column, cells, values):
    stored, _ = column(cells)
    assert stored.to_list() == values
    assert list(map(type, stored)) == list(map(type, values))


@pytest.mark.parametrize(
    "cells",
    [
        ["0870", "1234"],
        ["007", "1.5"],
        ["00", "1"],
        ["12345678901234567890", "12345678901234567891"],
        ["+4915112345678", "+4915112345679"],
        ["9007199254740993", "0.5"],
        ["0.12345678901234567890123", "0.5"],
        ["2024-01-31 00:00:00.123456789"],
        ["1e999", "1"],
        ["24-01-05", "23-12-31"],
        ["2024-02-30", "2024-02-31"],
    ],
)
def test_text_is_kept_where_a_type_would_change_it(column, cells):
    assert column(cells)[0].to_list() == cells


def test_a_late_fraction_makes_a_float_column(column):
    stored, _ = column([*range(50_000), "1.6"])
    assert stored.dtype == pl.Float64
    assert stored[-1] == 1.6


def test_a_late_leading_zero_goes_back_to_the_text(column):
    stored, _ = column(["1.50", *range(50_000), "007"])
    assert (stored[0], stored[-1]) == ("1.50", "007")


def test_a_column_that_starts_empty_is_typed(column):
    assert column([""] * 50_000 + ["3"])[0].dtype == pl.Int64


@pytest.mark.parametrize("misfit", ["11.0.1", "12kg"])
def test_a_late_misfit_is_kept_and_counts_as_an_error(column, shuffled, misfit):
    stored, reader = column([*range(50_000), "NA", misfit])
    assert stored[-2:].to_list() == ["NA", misfit]
    profile = shuffled(reader.source).profile()["x"]
    assert (profile.type, profile.count, profile.missing, profile.errors) == (
        "integer",
        50_000,
        1,
        1,
    )
    assert profile.mean == pytest.approx(24_999.5)


def test_nan_is_missing_and_infinity_an_error(column, shuffled):
    _, reader = column(["1", "NaN", "inf", "-Infinity", "2"])
    profile = shuffled(reader.source).profile()["x"]
    assert (profile.mean, profile.missing, profile.errors, profile.max) == (1.5, 1, 2, 2)


@pytest.mark.parametrize(
    ("cells", "missing"),
    [
        (["red", "NA", "green"], 1),
        (["DE", "FR", "NA", "US"], 0),
        (["EMEA", "NA"], 0),
        (["None", "Some"], 0),
    ],
)
def test_na_in_text_is_stored_and_missing_unless_plausible(column, shuffled, cells, missing):
    stored, reader = column(cells)
    assert stored.to_list() == cells
    assert shuffled(reader.source).profile()["x"].missing == missing


@pytest.mark.parametrize(
    ("cells", "option", "value"),
    [
        (["01/02/2024", "03/04/2024"], {"day_first": False}, date(2024, 1, 2)),
        (["1,234", "5,678"], {"decimal": ","}, 1.234),
        (["31/01/24", "01/02/24"], {"date_format": "%d/%m/%y"}, date(2024, 1, 31)),
    ],
)
def test_the_ambiguous_stays_text_with_a_note_that_names_the_option(column, cells, option, value):
    stored, reader = column(cells)
    assert stored.to_list() == cells
    assert next(iter(option)) in reader.notes[0]
    assert column(cells, **option)[0][0] == value


def test_a_clear_column_settles_the_decimal_mark_of_another(read):
    frame, _ = read("a;b\n1,5;1.234\n2,25;5.000\n")
    assert frame.rows() == [(1.5, 1234), (2.25, 5000)]


def test_options_override_types_and_placeholders(column):
    assert column(["1", "2"], types={"x": "text"})[0].to_list() == ["1", "2"]
    assert column(["1", "-"], missing=["-"])[0].to_list() == [1, None]
    stored, reader = column(["01", "02"], types={"x": "integer"})
    assert reader.schema["x"].parse(stored).to_list() == [1, 2]


@given(
    st.one_of(
        st.lists(st.integers(-(2**63), 2**63 - 2000), min_size=1),
        st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
        st.lists(st.dates(), min_size=1),
        st.lists(st.datetimes(), min_size=1),
    )
)
def test_what_python_prints_reads_back(column, values):
    stored, reader = column(values, header=True)
    assert reader.schema["x"].parse(stored).to_list() == values
