"""A store's files on S3. With ALIQUOT_TEST_CATALOG set, its catalog is also tried in PostgreSQL."""

import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa
from benchmarks import servers
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.errors import StorageError
from aliquot.io import storage
from aliquot.store import database as db
from aliquot.store import folder, leases
from aliquot.store.spec import StoreError
from commands import aliquot
from samples import every_type

POSTGRES = os.environ.get("ALIQUOT_TEST_CATALOG")


@pytest.fixture(params=["sqlite", "postgres"] if POSTGRES else ["sqlite"])
def catalog(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        return str(tmp_path / "catalog.sqlite")
    monkeypatch.setenv("PGPASSWORD", sa.make_url(POSTGRES).password or "")
    return POSTGRES


@pytest.fixture
def store(bucket, catalog):
    store = aq.SampleStore.create(bucket, key="id", partition_by="hour", catalog=catalog)
    store.upsert(pl.DataFrame({"id": list("abcd"), "hour": [1, 1, 2, 2], "x": [1, 2, 3, 4]}))
    store.upsert(pl.DataFrame({"id": ["a", "c"], "y": [True, False]}))
    return store


def objects(store):
    return set(storage.files_under(store.path / "data"))


def new_row(key):
    return pl.DataFrame({"id": [key], "hour": [3]})


def test_a_store_on_s3_does_what_one_on_a_disk_does(bucket, catalog, tmp_path):
    rows = every_type(3000).with_row_index("key").with_columns(part=pl.col("key") % 3)
    results = []
    for path, where in ((bucket, catalog), (tmp_path / "local", None)):
        aq.SampleStore.create(path, key="key", partition_by="part", buckets=2, catalog=where)
        store = aq.SampleStore.open(path)
        store.upsert(rows)
        store.upsert(rows[::3].select("key", label=pl.col("key") * 2))
        store.snapshot("before")
        store.delete([3, 4])
        seen = [store.scan().collect(), store.get([3, 6])]
        assert store.compact().partitions == 3
        assert store.vacuum(grace="0").files == 1
        seen += [store.scan().collect(), store.scan(version="before").collect(), store.get(6)]
        results.append([*seen, store.sql("select count(label) from data where part = 0")])
        assert pickle.loads(pickle.dumps(store)).verify() == 3
    for remote, local in zip(*results, strict=True):
        assert_frame_equal(remote, local)


def test_the_commands_take_a_url(bucket, catalog, write):
    url = f"{bucket}/samples"
    for words in (
        ("create", url, "--key=id", f"--catalog={catalog}"),
        ("upsert", url, write("id,x\n1,0.5\n2,1.5\n")),
        ("snapshot", url, "v1"),
        ("delete", url, 1),
        ("rows", f"{url}@v1", "--output", f"{bucket}/out.parquet"),
    ):
        assert aliquot("store", *words).code == 0
    assert json.loads(aliquot("store", "rows", url, "--json").out) == [{"id": 2, "x": 1.5}]
    assert [aq.scan(at).collect().height for at in (url, f"{url}@v1")] == [1, 2]
    assert aq.scan(f"{bucket}/out.parquet").collect().height == 2


def test_a_query_fetches_only_its_columns_and_partitions(bucket, catalog, fetched):
    store, rng = (
        aq.SampleStore.create(bucket, key="id", partition_by="h", catalog=catalog),
        np.random.default_rng(0),
    )
    features = {f"f{i}": rng.random(200_000) for i in range(10)}
    store.upsert(pl.DataFrame({"id": range(200_000), "h": np.arange(200_000) % 4, **features}))
    fetched.clear()
    assert store.sql("select max(f3) from data where h = 1").item() == features["f3"][1::4].max()
    assert sum(size for _, size in fetched) < store.files()["bytes"].sum() / 20


def test_workers_read_a_version_from_the_storage(bucket, catalog, dask, table, tmp_path):
    store = aq.SampleStore.create(f"{bucket}/s", key="id", buckets=2, catalog=catalog)
    store.upsert(table.drop("y"))
    store.upsert(table["id", "y"])
    version = pickle.loads(pickle.dumps(store.at()))
    there = aq.partition(version, f"{bucket}/t.aq", memory="50MB", scheduler=dask.address)
    here = aq.partition(store, tmp_path / "t.aq", memory="50MB")
    assert there.n_rows == table.height
    assert_frame_equal(there.block(0), here.block(0))


WRITER = """
import sys, polars as pl, aliquot as aq
url, catalog, name = sys.argv[1:]
store = aq.SampleStore.create(url, key="id", partition_by="hour", catalog=catalog, exist_ok=True)
for i in range(16):
    rows = pl.DataFrame({"id": [1, 2], "hour": [1, 2], f"{name}{i}": i})
    store.upsert(rows.drop("hour") if i % 2 else rows)
held = store.scan()
"""


def test_racing_writers_beside_maintenance_lose_no_cell(bucket, catalog):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, bucket, catalog, n]) for n in "abc"]
    store = aq.SampleStore.create(
        bucket, key="id", partition_by="hour", catalog=catalog, exist_ok=True
    )
    while any(writer.poll() is None for writer in writers):
        store.compact()
        store.vacuum(grace="0")
        time.sleep(0.05)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    expected = {f"{name}{i}": i for name in "abc" for i in range(16)}
    assert store.scan().drop("id", "hour").collect().to_dicts() == [expected] * 2
    store.compact()
    store.vacuum(grace="0")
    assert objects(store) == set(store.files()["file"])


def test_the_loser_of_a_race_to_create_leaves_the_winner_alone(
    bucket, catalog, tmp_path, monkeypatch
):
    make = folder._create

    def overtaken(*arguments):
        monkeypatch.setattr(folder, "_create", make)
        aq.SampleStore.create(bucket, key="id", catalog=tmp_path / "first.db").upsert(new_row("a"))
        return make(*arguments)

    monkeypatch.setattr(folder, "_create", overtaken)
    with pytest.raises(StoreError, match="is a store already"):
        aq.SampleStore.create(bucket, key="id", catalog=catalog)
    assert aq.SampleStore.open(bucket).at().n_rows == 1
    assert not (tmp_path / "catalog.sqlite").exists()


def test_a_catalog_must_be_named_new_and_the_stores_own(bucket, tmp_path, write):
    for catalog in (
        None,
        f"{bucket}/c.sqlite",
        "host=h password=hunter2 dbname=x.db",
        "me:hunter2@h/x.db",
    ):
        with pytest.raises(
            StoreError, match=r"cannot be on S3.*PostgreSQL URL, or a local file"
        ) as raised:
            aq.SampleStore.create(bucket, key="id", catalog=catalog)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(StoreError, match="needs a new file"):
        aq.SampleStore.create(bucket, key="id", catalog=(mine := write("mine", "mine.db")))
    assert mine.read_text() == "mine"
    for name in "ab":
        aq.SampleStore.create(f"{bucket}/{name}", key="id", catalog=tmp_path / f"{name}.sqlite")
    with pytest.raises(StoreError, match="new or empty folder"):
        aq.SampleStore.create(bucket, key="id", catalog=tmp_path / "c.sqlite")
    with pytest.raises(StoreError, match="is another store's"):
        aq.SampleStore.open(f"{bucket}/a", catalog=tmp_path / "b.sqlite")
    moved = (tmp_path / "a.sqlite").rename(tmp_path / "moved.sqlite")
    with pytest.raises(StoreError, match=r"Cannot use the catalog .*a\.sqlite"):
        aq.SampleStore.open(f"{bucket}/a")
    assert aq.SampleStore.open(f"{bucket}/a", catalog=moved).version == 0


def test_a_copy_is_refused_unless_the_catalog_is_copied_too_or_the_original_is_gone(
    bucket, catalog, tmp_path
):
    store = aq.SampleStore.create(f"{bucket}/a", key="id", catalog=catalog)
    store.upsert(new_row("a"))
    copy = store.path.parent / "b"
    storage.copy((store.path / name, copy / name) for name in storage.files_under(store.path))
    with pytest.raises(StoreError, match=f"{copy} is a copy of the store {store.path}"):
        aq.SampleStore.open(copy)
    if catalog != POSTGRES:
        own = shutil.copy(catalog, tmp_path / "own.sqlite")
        assert aq.SampleStore.open(copy, catalog=own).upsert(new_row("b")).version == 2
    storage.remove_tree(store.path)
    assert aq.SampleStore.open(copy).scan().collect().equals(new_row("a"))


def test_vacuum_goes_through_over_a_thousand_objects(store):
    live = objects(store)
    orphans = [f"{'0f'[i % 2] * 24}-{i}.upsert.parquet" for i in range(1100)]
    with ThreadPoolExecutor(storage.REQUESTS) as threads:
        list(threads.map(lambda n: (store.path / "data" / n).write_bytes(b"1"), [*orphans, "mine"]))
    result = store.vacuum(grace="0")
    assert (result.files, result.size) == (1100, 1100)
    assert objects(store) == {*live, "mine"}


def test_vacuum_spares_another_processs_readers_and_writers(store):
    other, reader = aq.SampleStore.open(store.path), store.scan()
    other.compact()

    def slow():
        yield new_row("e")
        assert other.vacuum(grace="0").files == 0

    store.upsert(slow())
    assert (reader.collect()["y"].count(), store.at().n_rows) == (2, 5)
    del reader
    assert store.vacuum(grace="0").files == 2


def test_a_lease_is_renewed_and_a_writer_that_lost_its_own_commits_nothing(store, monkeypatch):
    def expiries():
        with store._catalog.database.reading() as connection:
            return connection.execute(sa.select(db.leases.c.expires)).scalars().all()

    def asleep():
        yield new_row("e")
        before = max(expiries())
        with monkeypatch.context() as patch:
            patch.setattr(leases, "_RENEW_EVERY", 0)
            while max(expiries()) == before:
                time.sleep(0.1)
        with monkeypatch.context() as patch:
            later = time.time() + 2 * leases.TERM
            patch.setattr(time, "time", lambda: later)
            assert store._catalog.leases.held() == set()
        assert store.vacuum(grace="0").files == 1

    with pytest.raises(StoreError, match="out of touch with the catalog"):
        store.upsert(asleep())
    assert (store.version, store.at().n_rows) == (2, 4)


def test_a_lease_that_ended_in_an_outage_is_removed_after_it(store, monkeypatch):
    def unreachable():
        raise StoreError("outage")

    version = store.at()
    with monkeypatch.context() as patch:
        patch.setattr(store._catalog.database, "writing", unreachable)
        del version
        with pytest.raises(StoreError, match="outage"):
            store.upsert(new_row("e"))
    assert store._catalog.leases.held() == set()


def test_a_lost_or_damaged_object_is_named(store):
    path = store.path / "data" / next(name for name in objects(store) if "upsert" in name)
    path.write_bytes(path.read_bytes().replace(b"\x01\0\0\0c", b"\x01\0\0\0z"))
    with pytest.raises(StoreError, match=f"damaged .*checksum.*{path}"):
        store.scan().collect()
    path.unlink()
    with pytest.raises(StoreError, match=f"missing: {path}"):
        store.scan().collect()


def test_secrets_reach_no_object_log_pickle_or_message(store, catalog, caplog):
    caplog.set_level(logging.INFO)
    store.compact()
    seen = [(store.path / name).read_bytes() for name in storage.files_under(store.path)]
    seen += [pickle.dumps(store), pickle.dumps(store.at()), repr((store, store.spec)).encode()]
    with (
        servers.aws_settings(AWS_SECRET_ACCESS_KEY=f"{servers.SECRET}-wrong"),
        pytest.raises(StorageError, match="refused") as raised,
    ):
        store.upsert(new_row("e"))
    seen += [str(raised.getrepr(style="short")).encode(), caplog.text.encode()]
    password = catalog == POSTGRES and sa.make_url(catalog).password
    for secret in filter(None, (servers.SECRET, servers.KEY, password)):
        assert not [text for text in seen if secret.encode() in text]


def test_storage_that_goes_away_commits_nothing(tmp_path, catalog):
    with servers.s3_server(tmp_path) as server:
        store = aq.SampleStore.create(f"s3://{servers.BUCKET}/s", key="id", catalog=catalog)
        store.upsert(new_row("a"))

        def batches():
            yield new_row("b")
            server.kill()
            yield new_row("c")

        for attempt in (lambda: store.upsert(batches()), store.scan().collect):
            with pytest.raises(StorageError, match=r"Cannot use s3://bucket: .*cannot be reached"):
                attempt()
        assert store.version == 1
