from datetime import date, datetime
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import aliquot as aq
from aliquot.splitting import report

rows = st.lists(
    st.tuples(st.none() | st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=25
)


@settings(max_examples=20)
@given(st.lists(rows, min_size=2, max_size=3))
def test_leaks_are_counted_exactly(monkeypatch, tables):
    monkeypatch.setattr(report, "_BYTES_A_ROW", 10**8)
    schema = {"user": pl.Int64, "t": pl.Int64}
    parts = {str(n): pl.DataFrame(own, schema, orient="row") for n, own in enumerate(tables)}
    found = aq.check_split(parts, group="user", time="t")
    counts = {(check.kind, int(check.part)): check.rows for check in found.checks}
    for n, own in enumerate(tables):
        earlier = [row for table in tables[:n] for row in table]
        others = earlier + [row for table in tables[n + 1 :] for row in table]
        users, end = {u for u, _ in others} - {None}, max((t for _, t in earlier), default=-1)
        assert counts["identical rows", n] == sum(row in others for row in own)
        assert counts["shared groups", n] == sum(user in users for user, _ in own)
        assert counts["overlapping time", n] == sum(t <= end for _, t in own)
    assert found.passed == (not any(counts.values()))


def sample(seed, rows, shift=0.0, chances=(0.5, 0.3, 0.2)):
    rng = np.random.default_rng(seed)
    moved = {
        "x": rng.normal(shift, size=rows),
        "word": rng.choice(["a", "b", "c"], rows, p=chances),
    }
    return pl.DataFrame({**moved, "same": rng.exponential(size=rows)})


def test_distances_are_the_textbook_ones():
    old, new = sample(0, 3000), sample(1, 1000, 0.5, (0.2, 0.3, 0.5))
    found = aq.check_split({"old": old, "new": new})
    distances = {drift.column: drift.distance for drift in found.drift}
    gaps = [abs((old["word"] == w).mean() - (new["word"] == w).mean()) for w in "abc"]
    assert distances["x"].value == pytest.approx(ks_2samp(old["x"], new["x"]).statistic)
    assert distances["word"].value == pytest.approx(sum(gaps) / 2)
    assert all(distance.exact for distance in distances.values())
    assert found.drifting == found.to_frame().filter("drifts")["column"].to_list() == ["word", "x"]


def test_a_sampled_distance_is_marked_and_bounded(monkeypatch):
    monkeypatch.setattr(report, "_SAMPLE_ROWS", 2000)
    old, new = sample(0, 30_000), sample(1, 10_000, 0.3)
    distance = aq.check_split({"old": old, "new": new}).drift[0].distance
    assert not distance.exact
    assert 0 < distance.low < ks_2samp(old["x"], new["x"]).statistic < distance.high


def test_small_random_parts_do_not_drift():
    pairs = ({"a": sample(seed, 240), "b": sample(seed + 99, 60)} for seed in range(15))
    assert not any(aq.check_split(pair).drifting for pair in pairs)


def test_missing_cells_drift_too():
    old = sample(0, 500)
    new = old.with_columns(x=pl.when(pl.col("same") > 1).then("x"))
    assert aq.check_split({"old": old, "new": new}).drifting == ["x"]


def test_balance_counts_every_class_in_every_part():
    parts = {"a": pl.DataFrame({"y": ["x", "x", None, "z"]}), "b": pl.DataFrame({"y": ["x"] * 2})}
    assert aq.check_split(parts, stratify="y").balance.rows() == [
        *[("x", "a", 2, 0.5), ("x", "b", 2, 1.0), ("z", "a", 1, 0.25), ("z", "b", 0, 0.0)],
        *[("(missing)", "a", 1, 0.25), ("(missing)", "b", 0, 0.0)],
    ]


def test_parts_may_differ_in_format_and_in_columns(write, shuffled):
    train = pl.DataFrame({"n": [1.0, 2.5, 3.0], "s": ["a", "b", "c"], "label": [0, 1, 0]})
    found = aq.check_split({"train": shuffled(train), "test": write("s,n\na,1\nd,4\n")})
    assert [(leak.part, leak.rows) for leak in found.leaks] == [("train", 1), ("test", 1)]
    assert "'label'" in found.notes[0]
    with pytest.raises(aq.AliquotError, match="no column in common"):
        aq.check_split({"a": train, "b": pl.DataFrame({"other": [1]})})


@pytest.mark.parametrize("shift", [1, 61, 101])
def test_codes_that_all_differ_are_as_far_apart_as_can_be(shift):
    old, new = (2 * np.random.default_rng(seed).integers(500, size=50_000) for seed in (0, 1))
    parts = {"old": pl.DataFrame({"x": old}), "new": pl.DataFrame({"x": new + shift})}
    assert aq.check_split(parts).drift[0].distance.value == pytest.approx(1)


def words(prefix, values, rows):
    return pl.DataFrame({"w": [f"{prefix}{i % values}" for i in range(rows)]})


@pytest.mark.parametrize(
    ("old", "new", "distance"),
    [
        (words("a", 200, 2000), words("b", 200, 2000), 1),
        (words("a", 1000, 2000), words("b", 1000, 2000), 1),
        (words("a", 2000, 40_000), words("b", 100, 100), 1),
        (words("a", 200, 4000), pl.concat([words("a", 100, 2000), words("b", 100, 2000)]), 0.5),
        (*(pl.DataFrame({"w": np.arange(2000) % 200 * 2 + odd}) for odd in (0, 1)), 1),
        (*(pl.DataFrame({"w": [0.0] * 4600 + [top] * 400}) for top in (1.5, 99.5)), 0.08),
    ],
)
def test_columns_of_many_values_drift(old, new, distance):
    found = aq.check_split({"old": old, "new": new})
    assert found.drifting == ["w"]
    assert found.drift[0].distance.value == pytest.approx(distance, abs=0.1)


@pytest.mark.parametrize("held_out", [30, 400, 2000])
def test_two_samples_of_many_values_do_not_drift(held_out):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        codes = {str(n): rng.integers(n, size=4000) for n in (12, 200, 2000, 10**5)}
        codes |= {"zipf": rng.zipf(1.2, 4000), "unique": rng.permutation(4000)}
        table = pl.DataFrame(codes).with_columns((pl.all().cast(str) + "x").name.suffix("w"))
        assert not aq.check_split({"a": table[held_out:], "b": table[:held_out]}).drifting


@pytest.mark.parametrize(
    "spellings",
    [
        [[1.0, 70.0], [1, 70], [Decimal("1.00"), Decimal("70.00")], ["1", "7e1"]],
        [[0.1, 2.5], pl.Series([0.1, 2.5], dtype=pl.Float32), ["0.10", "2.5"]],
        [[1e17, 1e-7], ["100000000000000000", "0.0000001"]],
        [[3, 4], pl.Series(["3", "4"], dtype=pl.Categorical)],
        [[True, False], ["True", "FALSE"], [1, 0]],
        [
            [date(2024, 1, 2), date(2024, 3, 4)],
            [datetime(2024, 1, 2), datetime(2024, 3, 4)],
            ["2024-01-02", "2024-03-04T00:00:00"],
        ],
    ],
)
def test_a_group_is_the_same_in_any_type(spellings):
    for one, other in combinations(map(pl.Series, spellings), 2):
        is_text = other.dtype == pl.String
        other = pl.concat([other, pl.Series(["x", "y", "z"])]) if is_text else other
        parts = {"a": one.to_frame("g"), "b": other.to_frame("g")}
        assert [leak.rows for leak in aq.check_split(parts, group="g").leaks] == [2] * 4


def test_files_match_groups_by_value_and_keep_others_apart(write):
    floats = write("g,day\n1.0,25/12/2024\n42.0,26/12/2024\n2.5,27/12/2024\n", "a.csv")
    text = write("g,day\n1,2024-12-25\n042,never\nA7,later\nB8,soon\n", "b.csv")
    for group in ("g", "day"):
        found = aq.check_split({"a": floats, "b": text}, group=group)
        assert [leak.rows for leak in found.leaks] == [1] * 4
    versions = {v: pl.DataFrame({"g": [v, f"a{v}", f"b{v}"]}) for v in ("1.1", "1.10")}
    assert aq.check_split(versions, group="g").passed
