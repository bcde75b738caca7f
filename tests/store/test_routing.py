import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.store import files, key_index


def label(store, keys, value):
    return store.upsert(pl.DataFrame({"id": keys, "y": value}), skip_unknown=True)


def labelled(store, value):
    return store.scan().filter(y=value).select("id", "hour").collect().rows()


@pytest.mark.parametrize("collides", [False, True])
@pytest.mark.parametrize("scarce", [None, "KEY_BYTES", "HASH_BYTES"])
def test_a_writer_finds_keys_as_the_store_changes(store, monkeypatch, scarce, collides):
    if scarce:
        monkeypatch.setattr(key_index, scarce, 0)
    if collides:
        monkeypatch.setattr(
            key_index, "_hashes", lambda keys: np.arange(keys.height, dtype=np.uint64)
        )
    store.drop_columns("y")
    other = aq.SampleStore.open(store.path)
    assert label(store, ["d", "nobody", "a", "d"], 1).skipped == 1
    assert labelled(store, 1) == [("a", 1), ("d", 2)]
    other.delete(["a", "c"])
    other.upsert(pl.DataFrame({"id": ["a", "e"], "hour": 3}))
    for value in (2, 3):
        assert label(store, list("abcde"), value).skipped == 1
        assert labelled(store, value) == [("b", 1), ("d", 2), ("a", 3), ("e", 3)]
        other.compact(partitions=[1])


def test_a_writer_reads_each_files_keys_once(store, monkeypatch):
    label(store, ["a"], True)
    store.upsert(pl.DataFrame({"id": ["e"], "hour": 3}))
    seen, read = [], files.RunReader.read
    monkeypatch.setattr(files.RunReader, "read", lambda *a: seen.append(a[1].partition) or read(*a))
    for _ in range(3):
        assert label(store, ["b", "e"], True).rows == 2
    assert seen == ["[3]"]


def test_keys_are_found_after_their_type_widens(create):
    store = create(partition_by="hour")
    store.upsert(pl.DataFrame({"id": pl.Series([-1, 2], dtype=pl.Int8), "hour": 1}))
    for _ in range(2):
        assert label(store, pl.Series([-1], dtype=pl.Int8), 1).rows == 1
    assert label(store, [2**40, -1, 2], 2).skipped == 1
    assert labelled(store, 2) == [(-1, 1), (2, 1)]


def test_one_of_two_partition_columns_narrows_the_search(create):
    store = create(partition_by=["site", "hour"])
    store.upsert(pl.DataFrame({"id": 1, "site": ["x", "z"], "hour": [1, 2]}))
    store.upsert(pl.DataFrame({"id": [1], "site": ["z"], "y": 5}))
    assert store.get(1).rows() == [(1, "x", 1, None), (1, "z", 2, 5)]


def test_a_long_commit_finds_features_that_came_after_it_began(store):
    def labels():
        yield pl.DataFrame({"id": ["b"], "z": 1})
        store.upsert(pl.DataFrame({"id": ["e"], "hour": 3}))
        yield pl.DataFrame({"id": ["e"], "z": 1})

    assert store.upsert(labels()).rows == 2
    assert store.get("e", columns=["hour", "z"]).rows() == [(3, 1)]
