import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from tests.store import workers

import aliquot as aq


@pytest.fixture(scope="module")
def processes():
    """They start in moments, from a server that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["aliquot.api.sample_store", "pandas", "pytest", "psycopg"])
    return context


def started(processes, target, *arguments, **options):
    process = processes.Process(target=target, args=arguments, kwargs=options, daemon=True)
    process.start()
    return process


@pytest.mark.slow
def test_four_racing_writers_beside_a_compactor_lose_no_cell(processes, tmp_path, catalog):
    start, stop = processes.Barrier(5), processes.Event()
    writers = [started(processes, workers.race, tmp_path, catalog, w, 50, start) for w in range(4)]
    start.wait(60)
    store = aq.SampleStore.create(
        tmp_path, key="id", partition_by="hour", buckets=2, catalog=catalog, exist_ok=True
    )
    compactor = started(processes, workers.maintain, tmp_path, stop)
    while any(writer.is_alive() for writer in writers):
        version = store.at()
        if version.version:
            rows = version.scan().collect()
            assert rows.shape == (workers.KEYS, version.version + 3)
            assert (sum(rows.null_count().row(0)), rows["last"].n_unique()) == (0, 1)
        stop.wait(0.2)
    stop.set()
    compactor.join()
    assert [process.exitcode for process in (*writers, compactor)] == [0] * 5

    expected = {f"c{w}_{i}": i for w in range(4) for i in range(50)}
    expected["last"] = int(store.history()["batch_id"][0])
    assert store.version == 200
    assert store.scan().drop("id", "hour").collect().to_dicts() == [expected] * workers.KEYS
    assert "base" in store.files()["kind"]


@pytest.mark.slow
def test_a_writer_killed_at_any_point_leaves_whole_commits(processes, create):
    store, acknowledged = create(partition_by="hour"), processes.RawValue("q", 1)
    store.upsert([workers.batch("a", 0), workers.batch("b", 0)])
    rng = np.random.default_rng(0)
    deaths = [{"calls": calls} for calls in range(0, 3000, 100)]
    deaths += [{"seconds": seconds} for seconds in rng.uniform(0.01, 0.15, 10)]
    for death in deaths:
        value = acknowledged.value = store.version
        writer = started(processes, workers.work, store.path, value, acknowledged, **death)
        writer.join()
        assert -writer.exitcode in (signal.SIGKILL, signal.SIGALRM)
        assert store.version - acknowledged.value in (0, 1)
        rows = store.scan(columns=["a", "b"]).collect().rows()
        assert rows == [(store.version - 1,) * 2] * workers.KEYS

    store.compact()
    store.vacuum(grace="0")
    assert {path.name for path in (store.path / "data").iterdir()} == set(store.files()["file"])
    assert not any((store.path / "leases").iterdir())


def test_a_forked_process_leaves_its_parents_connections_alone(store, monkeypatch):
    def connection():
        with store._catalog.database.reading() as opened:
            return opened.connection.dbapi_connection

    parents = connection()
    assert connection() is parents
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert connection() is not parents
    assert parents.execute("select 1").fetchone() == (1,)
    parents.close()


def test_threads_share_one_store(create):
    store = create()
    with ThreadPoolExecutor(4) as threads:
        commits = threads.map(store.upsert, (pl.DataFrame({"id": [i]}) for i in range(40)))
    assert sorted(commit.version for commit in commits) == list(range(1, 41))
    assert store.at().n_rows == 40
