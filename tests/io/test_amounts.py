"""Money, percentages and accounting negatives are numbers, and what is ambiguous is not guessed."""

from collections import Counter
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from aliquot.io.inference import MatchCounts


@pytest.fixture
def column(read):
    """The parsed cells and the notes of a column, whose stored cells must be the text."""

    def column(cells, separator="\t", size=2**16, **options):
        lines = "".join(f'r{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))
        frame, reader = read(f"id{separator}x\n{lines}", size=size, **options)
        assert frame["x"].to_list() == cells
        return reader.schema["x"].parse(frame["x"]).to_list(), " ".join(reader.notes)

    return column


@pytest.mark.parametrize("size", [16, 2**16])
@pytest.mark.parametrize(
    "amounts",
    [
        {"$4.99": 4.99, "-$45.00": -45.0, "$-2": -2.0, "$1,299.00": 1299.0, "NA": None},
        {"2,400.00": 2400.0, "(1,234.50)": -1234.5, "(75.00)": -75.0},
        {" $ 1,200.50 ": 1200.5, " $ (3.25)": -3.25, "($4)": -4.0, " $ -   ": 0.0},
        {"1.234,50 €": 1234.5, "-0,5\u00a0€": -0.5, "7": 7.0},
        {"1.234,50-": -1234.5, "20,00": 20.0},
        {"CHF 1'250.50": 1250.5, "CHF 3": 3.0},
        {"Rs. 1,23,456": 123456, "Rs.5": 5},
        {"R$ 4,99": 4.99, "R$ 12,00": 12.0},
        {"£1,299": 1299, "£5": 5},
        {"12%": 12.0, "0": 0.0, "7.5 %": 7.5, "-3%": -3.0, "(2%)": -2.0, "0%": 0.0},
        {"\uff12\uff19\uff14": 294, "17": 17, "\uff0d\uff15": -5},
        {"\u0664\u0662": 42, "\u0667": 7},
        {"$1234567890123456.78": Decimal("1234567890123456.78"), "($0.01)": Decimal("-0.01")},
    ],
)
def test_amounts_are_numbers(column, amounts, size):
    values, _ = column(list(amounts), size=size)
    assert values == list(amounts.values())
    assert list(map(type, values)) == list(map(type, amounts.values()))


@pytest.mark.parametrize("zeros", [95, 20_000])
def test_a_few_prices_among_zeros_count(write, shuffled, zeros):
    dataset = shuffled(write("price\n" + "0\n" * zeros + "$4.99\n" * 5))
    assert dataset.estimate("sum", "price").value == pytest.approx(24.95)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["$5"] * 30 + ["€5"], "mixes $ and €"),
        (["0"] * 30 + ["$5", "5%"], "mixes $ and %"),
        (["85%", "0.5", "12%"], "percentages and plain numbers"),
        (["(212)", "(415)"], "negative"),
        (["2.500 €", "980 €"], "option decimal"),
        (["2.500", "800"], "option decimal"),
        (["0"] * 30 + ["12kg", "3kg"], ""),
        (["2-", "1-", "3+", "4"], ""),
        (["$007", "$012"], "keep every digit"),
        (["A$AP", "50% off", "$5 to $9"], ""),
    ],
)
def test_what_cannot_be_added_up_stays_text(column, cells, reason):
    values, notes = column(cells, ",", size=64)
    assert values == cells
    assert reason in notes


def test_other_units_are_errors_in_a_column_of_numbers(column):
    assert column(["$5", "€7", "$1"], types={"x": "integer"})[0] == [5, None, 1]
    values, notes = column(["0.5"] * 20 + ["85%"])
    assert values[-2:] == [0.5, None]
    assert "1 cell of another kind" in notes


def test_another_column_settles_the_mark_in_amounts(read):
    frame, reader = read("rent;area\n2.500 €;85,99\n980 €;27,5\n")
    assert reader.schema.parse(frame)["rent"].to_list() == [2500, 980]
    assert "'2.500 €' is 2500" in reader.notes[0]


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.integers(16, 200))
def test_cents_survive_any_cut(column, cents, size):
    cells = [f"(${-n / 100:,.2f})" if n < 0 else f"${n / 100:,.2f}" if n else "0" for n in cents]
    assert column([*cells, "$0.10"], size=size)[0] == [n / 100 for n in [*cents, 10]]


def test_counts_of_units_are_plain_data():
    counts, adapter = (
        MatchCounts(2, units=Counter("$$"), has_bare_number=True),
        TypeAdapter(MatchCounts),
    )
    assert adapter.validate_json(adapter.dump_json(counts)) == counts


@pytest.mark.parametrize(
    ("cells", "advice", "first"),
    [
        (["25-Jan-23", "03-Mar-23"], "%d-%b-%y", date(2023, 1, 25)),
        (["3/28/24", "12/1/24", "NA"], "%m/%d/%y", date(2024, 3, 28)),
        (["31.01.99", "01.02.98"], "%d.%m.%y", date(1999, 1, 31)),
        (["March 5, 21", "May 17, 22"], "%B %d, %y", date(2021, 3, 5)),
    ],
)
def test_two_digit_years_get_the_format_that_fits(read, cells, advice, first):
    content = "id\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)
    assert f"date_format, such as {advice}" in read(content)[1].notes[0]
    assert read(content, date_format=advice)[0]["x"][0] == first


def test_a_placeholder_after_a_space_is_missing(read):
    frame, reader = read("n,k,sector,m\n" + "1,5, Retail,7\n" * 6000 + "2,5, ?,8\n3,5, N/A,9\n")
    assert reader.schema.parse(frame)["sector"].null_count() == 2
    assert frame["sector"][-2] == " ?"


@pytest.mark.parametrize("prefix", ["SAR-", "TL", "Rs"])
def test_codes_that_start_like_a_currency_stay_text(read, prefix):
    frame, reader = read(f"id,n\n{prefix}101,1\n{prefix}102,2\n")
    assert reader.schema.parse(frame)["id"].to_list() == [f"{prefix}101", f"{prefix}102"]
    assert "may be codes" in reader.notes[0]
