"""A flipped bit in any file of a store gives the right rows, or an error that names the file."""

import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.io import checksums
from aliquot.store import files as datafiles
from aliquot.store.spec import StoreError
from commands import aliquot
from flips import check_flips

CATALOG = "aliquot-catalog.sqlite"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A base, deltas of every kind, a widened column, a batch id and a snapshot."""
    store = aq.SampleStore.create(tmp_path_factory.mktemp("store"), key="k", partition_by="p")
    k = np.arange(6000)
    x = np.random.default_rng(0).random(6000, np.float32)
    store.upsert(pl.DataFrame({"k": k, "p": k // 5000, "x": x}), batch_id="first")
    store.snapshot("first")
    store.compact(partitions=0)
    store.upsert(pl.DataFrame({"k": k[::70], "x": 0.1, "note": "late"}))
    store.delete([3, 5003])
    return store.path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


@contextmanager
def flipped(path, bit):
    data = bytearray(whole := path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)
    yield
    path.write_bytes(whole)


@pytest.mark.slow
def test_500_flipped_bits(folder, monkeypatch):
    def read():
        store = aq.SampleStore.open(folder)
        return store.scan().collect().rows(), store.get(5007, version="first").rows()

    monkeypatch.setattr(datafiles, "_MANY_CELLS", 8000)  # Polars reads one run, PyArrow the rest.
    assert check_flips(folder, read) > 250


def test_flipped_bits_among_the_catalogs_rows(folder):
    """Most of a small catalog is unused, so flips at random would seldom meet one."""
    path, rng = folder / CATALOG, np.random.default_rng(0)
    rows = aq.scan(folder).collect()
    for at in rng.choice(np.flatnonzero(np.fromfile(path, np.uint8)[8192:]), 150):
        with flipped(path, 8 * (8192 + at) + rng.integers(8)), suppress(StoreError):
            assert aq.SampleStore.open(folder).scan().collect().equals(rows)


@pytest.mark.parametrize("runs", [1, 2])
def test_a_long_run_is_checked(create, runs):
    store = create("k")
    for _ in range(runs):
        store.upsert(
            pl.DataFrame({"k": range(40_000), "x": np.random.default_rng(0).random(40_000)})
        )
    path = next(store.path.glob("data/*"))
    with flipped(path, 4 * path.stat().st_size):
        for use in (
            store.scan().collect,
            store.compact,
            store.verify,
            lambda: store.sql("from data"),
        ):
            with pytest.raises(aq.AliquotError, match=path.name):
                use()


def test_a_long_run_of_an_earlier_release_is_checked(create, monkeypatch):
    monkeypatch.setattr(checksums, "add_checksums", lambda file: file.tell())
    test_a_long_run_is_checked(create, 2)


@pytest.mark.parametrize("cell", [b"first", b"update", b".base.parquet", b"[[0, 5000]]"])
def test_damage_to_the_catalog_loses_no_file_and_repeats_no_batch(folder, cell):
    path, files = folder / CATALOG, set(folder.glob("data/*"))
    whole, rows = path.read_bytes(), aq.scan(folder).collect()
    for start in [at for at in range(len(whole)) if whole.startswith(cell, at)][-6:]:
        with flipped(path, 8 * start + 9):
            with suppress(aq.AliquotError):
                assert aq.SampleStore.open(folder).upsert(rows, batch_id="first").is_replay
            with suppress(aq.AliquotError):
                aq.SampleStore.open(folder).vacuum(grace="0")
        assert set(folder.glob("data/*")) == files


def test_exported_rows_are_checked(folder, tmp_path):
    aliquot("store", "rows", folder, "--output", path := tmp_path / "rows.parquet")
    assert check_flips(path, lambda: aq.scan(path).collect().rows(), flips=10)


def test_a_file_that_is_replaced_during_an_upsert_commits_nothing(create, write):
    store = create("k")
    old, new = (
        write("k,v\n" + "".join(f"{k},{v}\n" for k in range(999)), f"{v}.csv") for v in "12"
    )

    def replace(stage, done):
        if new.exists():
            new.replace(old)

    with pytest.raises(aq.AliquotError, match="changed"):
        store.upsert(old, progress=replace)
    assert (store.version, list(store.path.glob("data/*"))) == (0, [])


def test_an_earlier_catalog_gains_checksums_with_its_next_commit(tmp_path):
    store = aq.SampleStore.open(
        shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "s")
    )
    store.drop_columns("label")
    path = store.path / CATALOG
    with (
        flipped(path, 8 * path.read_bytes().index(b"features")),
        pytest.raises(aq.AliquotError, match=CATALOG),
    ):
        store.verify()
    assert store.verify() == 5
