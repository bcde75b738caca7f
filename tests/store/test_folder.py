"""Making and opening a store."""

import json
import shutil
import socket

import polars as pl
import pytest
import sqlalchemy as sa

import aliquot as aq
from aliquot.store import database
from aliquot.store.spec import StoreError

ROW = pl.DataFrame({"id": ["e"], "hour": [3]})


@pytest.fixture
def shared(store, catalog):
    if not catalog:
        pytest.skip("needs a PostgreSQL URL")
    return store


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key": []}, "needs a key"),
        ({"key": [1]}, r"key is \[1\]"),
        ({"key": "a\0"}, "holds a NUL character"),
        ({"buckets": 0}, "from 1 to 1,024"),
        ({"partition_by": "id"}, "named twice"),
    ],
)
def test_bad_settings(create, settings, message):
    with pytest.raises(aq.AliquotError, match=message):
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


def test_a_copy_with_a_catalog_of_its_own_goes_its_own_way(tmp_path):
    store = aq.SampleStore.create(tmp_path / "store", key="id")
    aq.SampleStore.open(shutil.copytree(store.path, tmp_path / "copy")).upsert(ROW)
    assert store.version == 0


def test_a_copy_that_shares_the_catalog_is_refused(shared, tmp_path):
    copy = shutil.copytree(shared.path, tmp_path / "copy")
    for use in (aq.SampleStore.open, aq.scan):
        with pytest.raises(StoreError, match=f"copy is a copy of the store {shared.path}"):
            use(copy)
    (link := tmp_path / "link").symlink_to(shared.path)
    assert aq.SampleStore.open(link).upsert(ROW).version == 3


def test_a_moved_store_opens_and_a_copy_at_its_old_path_does_not(shared, tmp_path):
    moved = shutil.move(shared.path, tmp_path / "moved")
    assert aq.SampleStore.open(moved).upsert(ROW).version == 3
    shutil.copytree(moved, shared.path)
    with pytest.raises(StoreError, match=f"is a copy of the store {moved}"):
        aq.SampleStore.open(shared.path)
    shutil.rmtree(moved)
    assert aq.SampleStore.open(shared.path).at().n_rows == 5


def test_a_catalog_of_an_earlier_release_learns_its_folder(shared, tmp_path):
    with shared._catalog.database.writing() as (connection, _):
        database.folders.drop(connection)
    assert aq.SampleStore.open(shared.path).at().n_rows == 4
    with pytest.raises(StoreError, match="is a copy"):
        aq.SampleStore.open(shutil.copytree(shared.path, tmp_path / "copy"))
