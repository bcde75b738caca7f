import time
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.store import maintenance
from aliquot.store.spec import CompactionWarning, StoreError


def names(store):
    return {path.name for path in (store.path / "data").iterdir()}


def trickle(store, commits):
    for i in range(commits):
        store.upsert(pl.DataFrame({"id": [i], "v": [i]}))


def test_compaction_changes_no_version(store):
    before = store.scan().collect()
    assert store.compact(partitions=[1]) == maintenance.Compaction(2, 1, 2, 1)
    assert store.compact().partitions == 1
    assert store.compact().partitions == 0
    assert_frame_equal(store.scan().collect(), before)
    assert_frame_equal(store.scan(version=1).collect(), before.drop("y"))


def test_a_commit_during_a_compaction_still_wins(store):
    late = pl.DataFrame({"id": ["a", "d"], "x": [-1, -4]})
    store.compact(progress=lambda _, done: done or store.upsert(late))
    assert store.scan().collect()["x"].to_list() == [-1, 2, 3, -4]


def test_compaction_happens_by_itself_and_keeps_only_its_latest_base(create):
    store = create()
    trickle(store, 70)
    assert store.files().height < maintenance.FEWEST_RUNS
    assert sum("base" in name for name in names(store)) == 1
    assert store.at(40).n_rows == 40
    trickle(aq.SampleStore.open(store.path, auto_compact=False), 40)
    assert store.files().height > 40


def test_a_writer_compacts_a_few_partitions_at_a_time(create, monkeypatch):
    monkeypatch.setattr(maintenance, "_ROUND_BYTES", 20 * 10**6)
    store, compacted = create(partition_by="hour"), []
    for i in range(40):
        store.upsert(pl.DataFrame({"id": i, "hour": range(3)}))
        if i in (31, 39):
            compacted.append(
                store.files().filter(kind="base", version=i + 1)["partition"].to_list()
            )
    assert compacted == [["0", "1"], ["2"]]


def test_a_failed_compaction_does_not_fail_its_commit(create):
    store = create()
    trickle(store, maintenance.FEWEST_RUNS - 1)
    (store.path / "data" / min(names(store))).unlink()
    with pytest.warns(CompactionWarning, match="Version 32 is committed") as caught:
        trickle(store, 1)
    assert caught[0].filename == __file__


def test_compaction_and_vacuum_erase_deleted_rows_and_dropped_columns_from_the_disk(store):
    store.delete(["c", "d"])
    store.compact()
    store.drop_columns("x")
    store.compact()
    store.vacuum(grace="0")
    (name,) = names(store)
    stored = pl.read_parquet(store.path / "data" / name)
    assert stored.to_dict(as_series=False) == {"id": ["a", "b"], "y": [True, None], "hour": [1, 1]}


def test_vacuum_respects_the_grace_period(store, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 7200)
    store.compact()
    assert store.vacuum().oldest_version == 0
    assert store.vacuum(grace="1h").files == 0  # The files were replaced only now.
    monkeypatch.setattr(time, "time", lambda: now + 14400)
    result = store.vacuum(grace=timedelta(hours=1))
    assert (result.files, result.oldest_version) == (2, 2)
    with pytest.raises(StoreError, match="Version 1 was vacuumed away"):
        store.at(1)
    with pytest.raises(aq.AliquotError, match=r"grace is .* must be a period"):
        store.vacuum(grace="-1d")


def test_vacuum_spares_readers_writers_snapshots_and_strangers(store):
    (store.path / "data" / "mine.parquet").write_text("mine")
    store.snapshot("first", version=1)
    reader = store.scan()
    store.compact()

    def slow():
        yield pl.DataFrame({"id": ["e"], "hour": [3]})
        assert store.vacuum(grace="0").files == 0

    store.upsert(slow())
    assert (reader.collect()["y"].count(), store.scan().collect().height) == (2, 5)
    del reader
    assert store.vacuum(grace="0").files == 1
    assert store.scan(version="first").collect().width == 3
    store.drop_snapshot("first")
    assert store.vacuum(grace="0").files == 1
    assert "mine.parquet" in names(store)


def test_a_snapshot_never_moves(store):
    assert store.snapshot("a").version == store.snapshot("a").version == 2
    with pytest.raises(StoreError, match="never moves"):
        store.snapshot("a", version=1)
    for name in ("12", "../x", "a@b", "a\n"):
        with pytest.raises(aq.AliquotError, match="must be a letter and then"):
            store.snapshot(name)
