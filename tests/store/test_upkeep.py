import json
import socket
import time
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa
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
    monkeypatch.setattr(maintenance, "_TURN_BYTES", 20 * 10**6)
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
    with pytest.warns(CompactionWarning, match="Version 32 is committed"):
        trickle(store, 1)


def test_upkeep_erases_deleted_rows_and_dropped_columns_from_the_disk(store):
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
    with pytest.raises(StoreError, match="not a grace period"):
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
    for name in ("12", "../x", "a@b"):
        with pytest.raises(StoreError, match="cannot be called"):
            store.snapshot(name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key": []}, "needs a key"),
        ({"key": [1]}, "Cannot use key=1"),
        ({"buckets": 0}, "give 1 to 1,024"),
        ({"partition_by": "id"}, "named twice"),
    ],
)
def test_bad_settings(create, settings, message):
    with pytest.raises(StoreError, match=message):
        create(**settings)


def test_creating_replaces_nothing(store, catalog):
    same = {"key": "id", "partition_by": "hour", "catalog": catalog}
    with pytest.raises(StoreError, match="is a store already"):
        aq.SampleStore.create(store.path, **same)
    assert aq.SampleStore.create(store.path, **same, exist_ok=True).version == 2
    with pytest.raises(StoreError, match="has buckets=1, not 2"):
        aq.SampleStore.create(store.path, **same, buckets=2, exist_ok=True)
    with pytest.raises(StoreError, match="new or empty folder"):
        aq.SampleStore.create(store.path.parent, **same)


def test_a_later_format_and_a_lost_catalog_are_refused(tmp_path):
    aq.SampleStore.create(tmp_path, key="id")
    (tmp_path / "aliquot-catalog.sqlite").unlink()
    with pytest.raises(StoreError, match="Cannot use the catalog"):
        aq.SampleStore.open(tmp_path).vacuum(grace="0")
    (tmp_path / "aliquot-store.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(StoreError, match=r"format version 2.*Upgrade"):
        aq.SampleStore.open(tmp_path)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_a_password(tmp_path, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError) as raised:
            aq.SampleStore.create(
                tmp_path, key="id", catalog=url.format(port=closed.getsockname()[1])
            )
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None
    assert aq.SampleStore.create(tmp_path, key="id").version == 0


def test_a_password_is_needed_and_no_file_holds_it(store, catalog, monkeypatch):
    if not (password := catalog and sa.make_url(catalog).password):
        pytest.skip("needs a PostgreSQL URL with a password")
    for path in filter(lambda path: path.is_file(), store.path.rglob("*")):
        assert password.encode() not in path.read_bytes()
    assert password not in repr((store, store.spec, store.__reduce__()))
    monkeypatch.delenv("PGPASSWORD")
    assert aq.SampleStore.open(store.path, catalog=catalog).version == 2
    with pytest.raises(StoreError, match="give a password in PGPASSWORD"):
        aq.SampleStore.open(store.path).scan()
