from datetime import date, datetime, timedelta
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import aliquot as aq
from aliquot.splitting import assignment, groups
from aliquot.splitting.config import SplitConfig
from aliquot.splitting.keys import Keys

few = settings(max_examples=20)
seeds = st.integers(0, 2**63 - 1)
sizes = st.lists(st.integers(1, 5), min_size=2, max_size=4).map(
    lambda weights: {f"p{i}": weight / sum(weights) for i, weight in enumerate(weights)}
)


def cells(values, fewest=40):
    return st.lists(st.none() | values, min_size=fewest, max_size=120)


def table(**columns):
    return pl.DataFrame(columns).with_row_index("id")


def assert_partition(frame, parts):
    assert pl.concat(parts.values()).sort("id").equals(frame)
    assert all(part["id"].is_sorted() for part in parts.values())


def assert_exact(frame, parts, sizes):
    assert_partition(frame, parts)
    assert all(abs(parts[name].height - frame.height * size) < 1 for name, size in sizes.items())


def assert_apart(parts, name):
    for one, other in combinations(parts.values(), 2):
        assert not set(one[name].drop_nulls()) & set(other[name])


@few
@given(st.integers(20, 200), sizes, seeds)
def test_plain_parts_are_exact_in_every_partition(split, short_partitions, rows, sizes, seed):
    frame = table(x=[7] * rows)
    result, parts = split(frame, sizes=sizes, seed=seed)
    assert_exact(frame, parts, sizes)
    for partition, _, name, quota, count in result.apportioning().iter_rows():
        assert count == (parts[name]["id"] // 16 == partition).sum()
        assert abs(count - quota) < 1


def test_every_row_is_equally_likely_in_each_part(short_partitions):
    keys, hits = Keys(None, None, [35]), np.zeros((35, 3))
    for seed in range(1500):
        assigned = assignment.assign_randomly(
            keys, SplitConfig(sizes={"a": 0.7, "b": 0.2, "c": 0.1}, seed=seed)
        )
        hits[np.arange(35), np.concatenate(list(assigned.labels()))] += 1
    assert chisquare(hits).pvalue.min() > 0.001


def test_folds(split):
    result, parts = split(frame := table(x=range(103)), folds=5)
    assert_partition(frame, parts)
    assert list(result.sizes.values()) == [21, 21, 21, 20, 20]
    assert result.scan("fold-1", "fold-5").collect().height == 41


@few
@given(cells(st.integers(0, 9)), sizes, seeds)
def test_each_stratum_is_within_a_row_of_its_share(split, short_partitions, labels, sizes, seed):
    frame = table(y=pl.Series(labels, dtype=pl.Int64), odd=np.arange(len(labels)) % 2 == 1)
    _, parts = split(frame, sizes=sizes, stratify=["y", "odd"], seed=seed)
    assert_exact(frame, parts, sizes)
    for _, stratum in frame.group_by("y", "odd"):
        for name, size in sizes.items():
            count = len(set(stratum["id"]) & set(parts[name]["id"]))
            assert abs(count - stratum.height * Fraction(size)) <= 1


@pytest.mark.parametrize("seed", range(6))
def test_a_class_of_one_row_goes_to_the_largest_part(split, seed):
    sizes = {"test": 0.4, "train": 0.6}
    result, parts = split(table(y=[0, 0, 1, 1, 2]), stratify="y", sizes=sizes, seed=seed)
    assert parts["train"]["y"].to_list() == [0, 1, 2]
    assert "only one row of class '2'" in result.notes[0]


def test_sizes_stay_exact_when_every_class_is_one_row(split):
    result, _ = split(table(y=np.linspace(0, 1, 100)), stratify="y")
    assert result.sizes == {"train": 80, "test": 20}
    assert "except 20" in result.notes[0]
    assert "bins" in result.notes[0]


def test_an_absent_class_is_noted_and_a_minimum_mends_it(split):
    frame, sizes = table(y=[0] * 98 + [1] * 2), {"train": 0.95, "test": 0.05}
    result, parts = split(frame, stratify="y", sizes=sizes)
    assert parts["test"]["y"].sum() == 0
    assert "'test' has no row of class '1'" in result.notes[0]
    result, parts = split(frame, stratify="y", sizes=sizes, min_per_class=1)
    assert (parts["test"]["y"].sum(), parts["test"].height, result.notes) == (1, 5, [])


def test_a_minimum_takes_its_rows_from_the_large_classes(split):
    frame = table(y=np.repeat(np.arange(7), [900, 50, 10, 10, 10, 15, 5]))
    result, parts = split(frame, stratify="y", sizes={"a": 0.9, "b": 0.1}, min_per_class=4)
    counts = np.bincount(parts["b"]["y"], minlength=7)
    assert (counts.sum(), counts[2:6].tolist()) == (100, [4, 4, 4, 4])
    assert counts[1] >= 4
    assert "too few rows of class '6'" in result.notes[0]


def test_a_number_is_cut_at_its_exact_quantiles_and_a_label_is_not_cut(split):
    price = np.random.default_rng(0).normal(size=1000)
    frame = table(price=price, rare=(np.arange(1000) >= 20).astype(int))
    _, parts = split(frame, stratify="price", bins=10)
    edges = np.quantile(price, np.arange(1, 10) / 10, method="lower")
    assert np.bincount(np.searchsorted(edges, parts["test"]["price"])).tolist() == [20] * 10
    assert (split(frame, stratify="rare", bins=10)[1]["test"]["rare"] == 0).sum() == 4


@few
@given(cells(st.text("ab é", max_size=12).map("g{}".format)), sizes, seeds, st.booleans())
def test_no_group_is_in_two_parts(split, short_partitions, users, sizes, seed, stratified):
    users = [*users, *"ABCD"]
    frame = table(user=users, y=np.arange(len(users)) % 3)
    _, parts = split(frame, sizes=sizes, group="user", seed=seed, stratify=["y"] * stratified)
    assert_partition(frame, parts)
    assert_apart(parts, "user")
    assert all(part.height for part in parts.values())


def test_more_groups_than_units(split, monkeypatch):
    monkeypatch.setattr(groups, "_UNIT_BITS", 8)
    users = np.random.default_rng(0).integers(5000, size=20_000)
    result, parts = split(table(user=users, y=users % 7 == 0), group="user", stratify="y")
    assert_apart(parts, "user")
    assert result.sizes["test"] == 4000
    assert parts["test"]["y"].sum() == pytest.approx((users % 7 == 0).sum() / 5, abs=2)


@pytest.mark.parametrize(("name", "points"), [("tailnum", 0.1), ("dest", 1)])
def test_grouped_flights_land_near_the_request(split, flights_frame, name, points):
    _, parts = split(flights_frame.select(name), group=name)
    assert 100 * parts["test"].height / flights_frame.height == pytest.approx(20, abs=points)
    assert not set(parts["test"][name]) & set(parts["train"][name]) - {"NA", None}


def test_rows_without_a_group_are_not_one_group(split):
    result, parts = split(table(user=[None] * 90 + ["a"] * 10), group="user")
    assert result.sizes == {"train": 80, "test": 20}
    assert all(part["user"].has_nulls() for part in parts.values())


def test_a_word_among_numbers_is_a_group_like_any_other(split, write):
    source = write("user\n" + "".join(f"{n}\n" for n in range(400)) + "A7\n" * 30)
    result, parts = split(source, group="user", folds=4)
    assert_apart(parts, "user")
    assert result.report.passed


def test_a_miss_that_the_groups_force_is_noted(split):
    result, _ = split(table(user=["a"] * 95 + ["b"] * 3 + ["c"] * 2), group="user")
    assert result.sizes == {"train": 95, "test": 5}
    assert "largest group holds 95%" in result.notes[0]


@pytest.mark.parametrize("group", [None, "user"])
def test_identical_rows_are_all_kept_and_can_be_kept_together(split, group):
    frame = pl.DataFrame({"x": np.arange(300) % 50, "user": [None, "a", None, "b", None] * 60})
    result, parts = split(frame, group=group)
    assert pl.concat(parts.values()).sort("x").equals(frame.sort("x"))
    assert result.report.leaks[0].kind == "identical rows"
    result, parts = split(frame, group=group, duplicates_together=True)
    assert_apart(parts, "x")
    assert result.report.passed


@few
@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=30, max_size=60, unique=True)
    | st.lists(st.floats(-1e300, 1e300), min_size=30, max_size=60, unique=True),
    sizes,
)
def test_parts_follow_each_other_in_time(split, short_partitions, times, sizes):
    _, parts = split(frame := table(t=times), time="t", sizes=sizes)
    assert_exact(frame, parts, sizes)
    for earlier, later in pairwise(sizes):
        assert parts[earlier]["t"].max() < parts[later]["t"].min()


@pytest.mark.parametrize(("share", "rows"), [(0.76, 80), (0.74, 70)])
def test_a_moment_stays_whole_on_the_nearer_side(split, share, rows):
    frame = table(t=[date(2024, 1, 1 + i % 10) for i in range(100)])
    assert split(frame, time="t", sizes={"a": share, "b": 1 - share})[0].sizes["a"] == rows


@pytest.mark.parametrize("gap", ["2d", "48h", timedelta(days=2)])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "UTC")])
def test_a_gap_and_rows_without_a_time_are_set_aside(split, gap, dtype):
    days = pl.Series([datetime(2024, 1, day) for day in range(1, 11)] + [None]).cast(dtype)
    result, parts = split(frame := table(t=days), time="t", gap=gap)
    assert_partition(frame, parts)
    assert parts["left_out"]["id"].to_list() == [6, 7, 10]
    assert (result.sizes, result.manifest.left_out) == ({"train": 6, "test": 2}, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"a": 0.8, "b": 0.3}}, r"0.8 \+ 0.3 is 1.1"),
        ({"sizes": {"a": 80, "b": 20}}, "'a' is 80"),
        ({"sizes": {"a": 0.99, "b": 0.01}}, "'b' would be empty: 0.01 of 10 rows is 0.1"),
        ({"sizes": {"a": 1.0}}, "names 1"),
        ({"sizes": {"../a": 0.5, "b": 0.5}}, "cannot name"),
        ({"sizes": {"a": 0.5, "A": 0.5}}, "'A' is taken"),
        ({"sizes": 0.2}, "sizes is 0.2"),
        ({"folds": 11}, "of 10 rows"),
        ({"folds": 2, "sizes": {"a": 0.5, "b": 0.5}}, "not both"),
        ({"seed": -1}, "seed is -1"),
        ({"format": "xml"}, "format is 'xml'"),
        ({"stratify": "wrod"}, "The columns are 'word'"),
        ({"stratify": "word", "bins": 3}, "none in 'word'"),
        ({"stratify": "y", "min_per_class": 2}, "2 rows, and 2 of each of 2 classes make 4"),
        ({"bins": 3}, "applies to stratify"),
        ({"group": "y", "folds": 3}, "2 groups cannot fill 3 parts"),
        ({"time": "id", "group": "y"}, "group cannot be used"),
        ({"time": "word"}, "'word' is text"),
        ({"time": "y", "folds": 5}, "have the same 'y'"),
        ({"time": "id", "gap": "7d"}, "plain number"),
        ({"time": "id", "gap": 100}, "leaves nothing of 'train'"),
        ({"time": "id", "gap": "-1"}, "The gap is '-1'"),
        ({"blocks": True}, "Partition it first"),
    ],
)
def test_the_impossible_is_refused_with_its_values(tmp_path, options, message):
    with pytest.raises(aq.AliquotError, match=message):
        aq.split(table(y=[0, 1] * 5, word=["w"] * 10), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
