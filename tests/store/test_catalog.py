"""The catalog's database: its address, and waiting for it."""

import sqlite3

import polars as pl
import pytest
import sqlalchemy as sa

import aliquot as aq
from aliquot.store import database
from aliquot.store.spec import StoreError

ROW = pl.DataFrame({"id": [1]})


def test_a_writer_gives_up_on_a_lock_that_stays(create, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_WAIT", 0.1)
    store = create()
    with store._catalog.database.writing(), pytest.raises(StoreError, match="too long"):
        store.upsert(ROW)
    assert store.upsert(ROW).version == 1


def test_a_path_may_start_as_a_network_share_does(tmp_path):
    store = aq.SampleStore.create(f"//{tmp_path.as_posix().lstrip('/')}/a b?#%", key="id")
    store.upsert(ROW)
    assert store.get(1).equals(ROW)


def test_an_old_sqlite_will_do(tmp_path, monkeypatch):
    def refuse_returning(connection, cursor, statement, *_):
        assert "returning" not in statement.lower()

    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 31, 1))
    sa.event.listen(sa.Engine, "before_cursor_execute", refuse_returning)
    try:
        store = aq.SampleStore.create(tmp_path, key="id")
        store.upsert(ROW)
        store.compact()
        store.vacuum(grace="0")
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", refuse_returning)
    assert store.get(1).equals(ROW)
