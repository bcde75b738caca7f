import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import aliquot as aq
from aliquot.split import leaks, report

rows = st.lists(
    st.tuples(st.none() | st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=25
)


@settings(max_examples=20)
@given(st.lists(rows, min_size=2, max_size=3))
def test_leaks_are_counted_exactly(monkeypatch, tables):
    monkeypatch.setattr(leaks, "_BYTES_A_ROW", 10**8)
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
