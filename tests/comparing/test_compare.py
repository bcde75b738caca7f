"""A comparison names what changed, the largest first, and nothing in two samples of one table."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from benchmarks import compare as benchmark
from scipy.stats import ks_2samp

import aliquot as aq
from commands import aliquot
from months import bad_month, month
from samples import every_type, odd_names


def test_it_names_each_change_with_the_largest_first():
    march, april = month(3), bad_month()
    found = aq.compare(march, april)
    assert [(name, found.columns[name].changes) for name in found.changed] == [
        ("zone", ("values", "new categories", "vanished categories")),
        ("trip_id", ("values",)),
        ("day", ("values",)),
        ("fare", ("values",)),
        ("tip", ("type", "missing")),
        ("city", ("new categories", "vanished categories")),
        ("riders", ("removed",)),
        ("toll", ("added",)),
    ]
    fare = found.to_frame().filter(column="fare")
    assert fare["distance"].item() == pytest.approx(ks_2samp(march["fare"], april["fare"])[0])
    assert found.categories.filter(column="city").select("change", "value", "share").rows() == [
        ("new", "Kyiv", (april["city"] == "Kyiv").mean()),
        ("vanished", "Pune", (march["city"] == "Pune").mean()),
    ]


@pytest.mark.parametrize(
    ("values", "change"),
    [([1, 3], 1), ([0.99, 4.99, 9.99], 0.5), (range(0, 600, 2), 1), (list("abcdefghijkl"), "x")],
)
def test_a_column_whose_values_all_changed_is_first(values, change):
    before = month(3, 600).with_columns(code=np.random.default_rng(0).choice(values, 600))
    after = month(4, 600).with_columns(pl.col("fare") * 5, code=before["code"] + change)
    assert aq.compare(before, after).to_frame().select("column", "distance").row(0) == ("code", 1)


def test_a_column_that_lost_all_its_values_is_first_and_keeps_its_type():
    found = aq.compare(month(3, 200), month(4, 200).with_columns(fare=None))
    assert (found.changed[0], found.columns["fare"].changes) == ("fare", ("values", "missing"))


@pytest.mark.slow
def test_two_samples_of_one_table_raise_no_alarm():
    table = benchmark.awkward(4000)
    assert not benchmark.alarms(table, (200, 200), range(3))
    assert not benchmark.alarms(table, (3000, 100), range(2))


def test_intervals_hold_and_are_narrow_for_integers_too(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.harness.WORK", tmp_path)
    found = benchmark.covered(benchmark.shifted(20_000), 8000, [0])
    assert found["holds"].min() == 1
    assert found["width"].max() < 0.15


def test_a_sample_knows_gaps_and_rare_categories_exactly(write, shuffled):
    rows = ["a,1", "b,2"] * 2500
    before = shuffled(write("\n".join(["k,n", *rows]), "a.csv"), keep=300)
    after = shuffled(write("\n".join(["k,n", *rows, "c,", *["a,x"] * 40]), "b.csv"), keep=300)
    found = aq.compare(before, after)
    assert (found.exact, found.rows_after.value, found.changed) == (False, 5041, ["n"])
    assert found.columns["n"].after.errors == aq.Figure.exactly(40 / 5041)
    assert found.categories.select("value", "significant").rows() == [("c", False)]


def test_values_are_compared_across_types():
    pairs = [
        ([1, 2], [1.0, 2.0]),
        (pl.Series([0.1, 2.5], dtype=pl.Float32), [Decimal("0.1"), Decimal("2.5")]),
        (pl.Series([1, 2], dtype=pl.UInt8), [1, 2]),
        ([True, False], [1, 0]),
        ([1.5, 2], ["1.50", " 2"]),
        ([date(2024, 1, 2), date(2024, 3, 4)], [datetime(2024, 1, 2), datetime(2024, 3, 4)]),
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), ["a", "b"]),
    ]
    before, after = (
        pl.DataFrame({str(n): own for n, own in enumerate(side)}, strict=False)
        for side in zip(*pairs, strict=True)
    )
    found = aq.compare(before, after)
    assert found.to_frame()["distance"].to_list() == [0] * len(pairs)
    assert sorted(found.changed) == ["0", "3", "4", "5"]


def test_any_columns_can_be_compared_and_shown():
    table = odd_names().with_columns(every_type(200))
    assert aq.compare(table, table).changed == []
    rotated = table.rename(
        dict(zip(table.columns, np.roll(table.columns, 1).tolist(), strict=True))
    )
    found = aq.compare(table, rotated)
    assert found.changed == json.loads(found.to_json())["changed"] != []
    assert "columns changed" in repr(found)
    assert aq.compare(table, table.clear()).changed == table.columns


def test_rules_learn_from_the_earlier_table_and_may_not_suit_the_later():
    rules = aq.Rules().add(do="fill", column="x", strategy="mean").add(do="trim", column="gone")
    before = pl.DataFrame({"x": [1.0, None] * 50, "gone": "a"})
    found = aq.compare(before, pl.DataFrame({"x": [9.0, None] * 50}), rules=rules)
    assert found.to_frame()["distance"].to_list() == [0.5, None]
    assert "trim spaces in gone cannot run" in found.notes[0]


@pytest.mark.slow
def test_the_command_writes_a_page_without_identifiers(tmp_path, shuffled):
    month(3).write_csv(march := tmp_path / "march.csv", separator=";")
    april = shuffled(month(4).with_columns(pl.col("email").str.replace("user\\d", "guest")))
    given = ("compare", march, april.path, "--separator", ";", "--ignore", "day")
    assert json.loads(aliquot(*given, "--json").out)["changed"] == ["email", "trip_id"]
    assert aliquot(*given, "--html", page := tmp_path / "page.html").code == 0
    assert "guest" not in page.read_text()
    assert "no column 'dy'" in aliquot(*given, "--ignore", "dy").err


def test_times_of_day_are_the_same_in_a_text_file(tmp_path):
    table = pl.DataFrame({"at": pl.Series(range(0, 10**13, 10**11 + 7)).cast(pl.Time)})
    table.write_csv(path := tmp_path / "times.csv")
    assert aq.compare(path, table).to_frame().select("changed", "distance").row(0) == (False, 0)
    assert aq.open(table).gate(aq.open(path).expectations()).passed


def test_many_repeated_numbers_that_all_changed_are_apart():
    before = pl.DataFrame({"x": np.random.default_rng(0).integers(2000, size=3000) * 1.0})
    assert aq.compare(before, before + 0.5).to_frame()["distance"].item() == 1
