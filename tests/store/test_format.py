"""version_1/ was written by release 0.1.0, and must never be written again.

It holds a base, deltas of every kind, event times, a widened and a dropped column, and a snapshot.
"""

import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import aliquot as aq

FIRST, SECOND = date(2024, 1, 1), date(2024, 1, 2)
LATEST = [
    ("a", FIRST, 1.0, 20, True),
    ("c", FIRST, 3.5, None, None),
    ("d", SECOND, 4.0, 20, False),
    ("e", SECOND, None, None, None),
]
LABELLED = [
    ("a", FIRST, 1, "gone", 20, True),
    ("b", FIRST, 2, "gone", None, None),
    ("c", FIRST, 3, "gone", None, None),
    ("d", SECOND, 4, "gone", 20, False),
    ("e", SECOND, 5, "gone", None, None),
]


@pytest.fixture
def old(tmp_path):
    return aq.SampleStore.open(shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "s"))


def rows(store, version=None):
    return sorted(store.scan(version=version).collect().rows())


def test_a_store_of_the_first_release_reads_right(old):
    assert (rows(old), rows(old, "labelled")) == (LATEST, LABELLED)
    assert [old.get(row[0]).rows() for row in LATEST] == [[row] for row in LATEST]
    assert (old.at(3).n_rows, old.verify()) == (4, 5)


def test_it_takes_upserts_and_maintenance(old):
    assert old.upsert(pl.DataFrame({"id": ["a"]}), batch_id="features").is_replay
    old.upsert(
        pl.DataFrame({"id": ["a", "c", "d"], "at": [10, 10, 30], "label": [False, True, True]})
    )
    expected = [LATEST[0], ("c", FIRST, 3.5, 10, True), ("d", SECOND, 4.0, 30, True), LATEST[3]]
    assert rows(old) == expected
    assert old.compact().partitions == 2
    assert old.vacuum(grace="0").files == 3
    assert (rows(old), rows(old, "labelled")) == (expected, LABELLED)
