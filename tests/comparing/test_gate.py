"""Thresholds drafted from a good month pass the next good one, and name each breach of a bad one."""

import polars as pl
import pytest

import aliquot as aq
from commands import aliquot
from months import bad_month, month


@pytest.fixture
def drafted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    march = month(3).with_columns(pl.col("city").replace("Oslo", "Oslo "))
    march.write_csv("march.csv")
    (tmp_path / "rules.toml").write_text(aliquot("quality", "march.csv", "--suggest").out)
    return lambda table: aliquot("quality", table, "--rules", "rules.toml")


def test_a_draft_passes_good_months_and_names_each_breach(drafted, tmp_path):
    month(5).write_parquet("may.parquet")
    assert drafted("may.parquet").code == 0
    bad_month(900).drop("city").with_columns(email=1).write_csv("april.csv")
    failed = drafted("april.csv")
    assert failed.code == 1
    for breach in [
        "city: the column is absent.",
        "riders: the column is absent.",
        "email: the type is integer, not text.",
        "The rule to trim spaces in city cannot run",
        "Rows: 900 are too few; the limit is 1,000.",
        "trip_id: the key is not unique, with 1 repeat from source row 9 on.",
        "tip: at least 2% missing",
        "tip: at least 2% error",
        "fare: drift of 0.3",
    ]:
        assert breach in failed.out
    (tmp_path / "june").mkdir()
    assert (drafted("june").code, drafted("july/*.csv").code, drafted("july.csv").code) == (1, 1, 2)


def test_a_draft_lets_times_move_on_but_no_amount_and_no_column_go_empty():
    def table(number):
        return month(number, 500).select(
            created_at=1_700_000_000 + pl.col("trip_id"),
            price_per_day="fare",
            shipped=pl.when(pl.col("tip") > 0.02).then("day"),
            promo=pl.when(pl.col("tip") > 0.9).then(pl.col("trip_id").cast(str) + "p"),
            month=number,
            wait_time=pl.col("riders").cast(pl.Int8),
        )

    gate = (march := aq.open(table(3))).expectations()
    assert aq.open(table(4)).gate(gate, reference=march).breaches == []
    bad = table(4).with_columns(pl.col("price_per_day") * 100, shipped=None, promo=None)
    failed = aq.open(bad).gate(gate, reference=march).to_frame().filter(passed=False)
    assert set(failed["column"]) == {"price_per_day", "shipped", "promo"}


def test_keys_and_rows_are_exact_in_a_sample_under_rules(shuffled, tmp_path):
    rows = pl.DataFrame({"order": [n // 2 for n in range(4000)] + [7], "line": [0, 1] * 2000 + [1]})
    rows.write_parquet(path := tmp_path / "rows.parquet")
    sample = shuffled(path, keep=100)
    gate = aq.Rules([], [{"unique_key": ["order", "line"], "max_rows": 4000}])
    assert sample.gate(gate).to_frame()["at_least"].to_list() == [4001, 1]
    assert sample.filter('"order" != 7').gate(gate).passed


def test_drift_must_be_over_the_limit_and_beyond_chance():
    def passes(limit, rows):
        before, after = (pl.DataFrame({"x": range(at, at + rows)}) for at in (0, rows // 5))
        return aq.open(after).gate(aq.Rules([], [{"max_drift": limit}]), reference=before).passed

    assert (passes(0.19, 1000), passes(0.2, 1000), passes(0.1, 10)) == (False, True, True)


def test_a_reference_is_read_and_cleaned_like_the_table(write):
    path = write("x\n" + "1,5\n2,5\n" * 50)
    doubled = aq.open(path, separator=";", decimal=",").clean(
        aq.Rules().add(do="derive", column="x", sql="2 * x")
    )
    assert doubled.gate(aq.Rules([], [{"max_drift": 0, "reference": str(path)}])).passed


@pytest.mark.parametrize(
    ("threshold", "words"),
    [
        ({"max_drift": 0.1}, "needs a reference"),
        ({"max_drift": 0.1, "reference": "sqlite:///a.db?table=t"}, "must be a path"),
        ({"max_drift": 0.1, "reference": "no-such.csv"}, "reference cannot be read"),
        ({"reference": "a.csv"}, "needs a max_drift"),
        ({"min_rows": 5, "max_rows": 4}, "above max_rows"),
        ({"unique_key": ["y"]}, "field unique_key: There is no column 'y'"),
        ({"types": {"x": "float"}}, "field types"),
    ],
)
def test_a_mistake_in_a_threshold_is_an_error_and_no_breach(flights, threshold, words):
    with pytest.raises(aq.AliquotError, match=words):
        flights.gate(aq.Rules([], [threshold]))


def failing(table, gate, reference):
    found = aq.open(table).gate(gate, reference=reference).to_frame().filter(passed=False)
    return set(found.select("column", "fault").rows())


def test_a_draft_checks_a_constant_before_it_is_dropped_but_no_batch_label():
    def table(number, currency="USD"):
        labels = {"part": pl.lit(f"trips_2024-0{number}"), "batch": number}
        return month(number, 300).select("fare", currency=pl.lit(currency), **labels)

    gate = (march := aq.open(table(3))).expectations(march.suggestions().rules)
    assert march.clean(gate).head().columns == ["fare"]
    assert not failing(table(4), gate, march)
    assert ("currency", "error") in failing(table(4, "JPY"), gate, march)


@pytest.mark.parametrize(
    ("dropped", "breach"),
    [([], ("trip_id", "duplicate keys")), (["trip_id"], (None, "duplicate rows"))],
)
def test_a_draft_allows_a_few_duplicates_but_no_second_load(dropped, breach):
    def table(number, twice):
        rows = month(number, 400).select("trip_id", "fare", "tip").drop(dropped)
        return pl.concat([rows, rows[:twice]])

    gate = (march := aq.open(table(3, 2))).expectations()
    assert not failing(table(4, 3), gate, march)
    assert failing(table(4, 300), gate, march) == {breach}


def test_a_draft_catches_small_shares_that_multiply_and_identifiers_that_collapse():
    def table(number, frauds):
        rows = month(number).select("fare", customer_id="email")
        return rows.with_columns(fraud=pl.int_range(pl.len()) < frauds)

    gate = (march := aq.open(table(3, 4))).expectations()
    assert not failing(table(4, 9), gate, march)
    bad = table(4, 90).with_columns(
        pl.col("fare") * (1 + 1e6 * pl.col("fraud")), customer_id=pl.lit("x")
    )
    expected = {("fraud", "ratio"), ("fare", "ratio"), ("customer_id", "too few values")}
    assert failing(bad, gate, march) >= expected
    found = aq.compare(march, bad, ignore="customer_id")
    assert [own.changes for own in found.columns.values()] == [("shares",)] * 2
    assert "'true' 0.2% → 4.5%" in repr(found)


def test_distinct_values_are_counted_exactly_in_a_sample(shuffled, tmp_path):
    pl.DataFrame({"x": [0] * 3000 + [1, 2]}).write_parquet(path := tmp_path / "rows.parquet")
    sample = shuffled(path, keep=100)
    assert [sample.gate(aq.Rules([], [{"min_distinct": n}])).passed for n in (3, 4)] == [
        True,
        False,
    ]


def test_a_first_column_is_no_key_if_it_is_unique_by_chance():
    def is_key(values):
        drafted = aq.open(pl.DataFrame({"first": values})).expectations()
        return any(own.unique_key for own in drafted.thresholds)

    amounts = pl.int_range(10**6, eager=True).sample(300, seed=0, shuffle=True)
    assert list(map(is_key, (amounts, amounts.sort(), amounts.rank("ordinal")))) == [
        False,
        True,
        True,
    ]


def test_a_users_own_thresholds_leave_the_other_columns_to_the_draft(tmp_path):
    rows = pl.DataFrame({"a": [1, 2, 3, 4] * 250, "b": ["x", "y"] * 500})
    rows.write_parquet(reference := tmp_path / "good.parquet")
    own = [{"required": ["a"]}, {"columns": ["a"], "max_drift": 0.5, "reference": str(reference)}]
    drafted = aq.open(reference).expectations(aq.Rules([], own))
    assert aq.open(rows).gate(drafted).passed
    assert "b: the column is absent" in str(aq.open(rows.drop("b")).gate(drafted))
    assert not aq.open(rows.with_columns(b=pl.lit("z"))).gate(drafted).passed
