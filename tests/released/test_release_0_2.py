"""What release 0.2.0 stored opens whole. `writer.py` wrote it, and must never write it again.

Only the folder was then cut from the source's path in the manifests.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tests.released import writer

import aliquot as aq

OLD = Path(__file__).parent / "0.2.0"
MODELS = sorted(writer.MODEL_FILES.glob("*/*.aqm"))


def check_rows(scan, expected):
    assert_frame_equal(scan.sort("n").collect(), expected, check_column_order=False)


def test_dataset():
    dataset = aq.open(OLD / "dataset")
    check_rows(dataset.scan(), writer.dirty_table())
    assert dataset.rejects()["line", "text"].rows() == [(402, "a,short,line")]
    assert (dataset.profile()["x"].max, dataset.profile()["weight"].max) == (1e6, 399)


def test_rules(tmp_path):
    rules = aq.Rules.load(OLD / "rules.toml")
    assert [rule.do for rule in rules] == [rule["do"] for rule in writer.RULES]
    expected = writer.table()[1:].with_columns(
        pl.col("city").str.strip_chars(), pl.col("x").clip(None, 6)
    )
    expected = expected.with_columns(pl.col("x").fill_null(pl.median("x")))
    check_rows(aq.scan(aq.clean(writer.table(), tmp_path / "t.parquet", rules).path), expected)


def test_cleaned_parquet_keeps_the_meaning_of_its_text():
    path = OLD / "cleaned.parquet"
    check_rows(aq.scan(path), writer.dirty_table().with_columns(pl.col("city").str.strip_chars()))
    assert aq.profile(path)["weight"].max == 399


@pytest.mark.parametrize("name", ["split-parquet", "split-csv"])
def test_split(name):
    parts = aq.open_split(OLD / name)
    check_rows(parts.scan("train", "test"), writer.dirty_table())
    assert parts.scan("test").collect().height == 80


def test_sparse_matrix_and_its_vocabulary():
    stored, rows = aq.read_sparse(OLD / "matrix.npz"), writer.table()
    again = aq.to_sparse(rows, vocabulary=OLD / "vocabulary.json")
    assert list(stored.names) == list(again.names) == ["n", "x"]
    for found in (stored, again):
        np.testing.assert_array_equal(found.matrix.toarray(), rows["n", "x"].to_numpy())
        np.testing.assert_array_equal(found.labels, rows["y"])


def test_sample_store(tmp_path):
    store = aq.SampleStore.open(shutil.copytree(OLD / "store", tmp_path / "store"))
    check_rows(store.scan(), writer.table()[1:])
    check_rows(store.scan(version="first"), writer.table().drop("x"))
    assert store.verify()
    assert store.upsert(writer.table()["n", "x"], batch_id="x").is_replay


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_model(path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops.io", None)
    writer.check(path)
    aq.load_model(path).save(tmp_path / path.name)
    shutil.copy(path.with_suffix(".json"), tmp_path)
    writer.check(tmp_path / path.name)
