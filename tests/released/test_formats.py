"""What release 0.1.0 stored opens whole. The files in v1 were written by it, from `table()`."""

from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from tests.released.writer import table

import aliquot as aq

V1 = Path(__file__).parent / "v1"


def test_dataset():
    dataset = aq.open(V1 / "dataset")
    assert_frame_equal(dataset.scan().sort("n").collect(), table())
    assert dataset.profile()["x"].max == 1e6
    estimate = dataset.estimate("mean", "x", where="n >= 0", fraction=0.5)
    assert estimate.low <= table()["x"].mean() <= estimate.high


def test_rules(tmp_path):
    cleaned = aq.clean(table(), tmp_path / "t.parquet", aq.Rules.load(V1 / "rules.toml"))
    rows = pl.read_parquet(cleaned.path)
    assert set(rows["city"]) == {"Oslo", "Lima", "Kyiv"}
    assert (rows["x"].max(), rows["x"].null_count()) == (6, 0)


def test_split(tmp_path):
    parts = aq.open_split(V1 / "split")
    assert_frame_equal(parts.scan("train", "test").sort("n").collect(), table())
    again = parts.repeat(tmp_path / "again", table())
    assert_frame_equal(again.scan("test").collect(), parts.scan("test").collect())


def test_sparse_matrix_and_its_vocabulary():
    stored = aq.read_sparse(V1 / "matrix.npz")
    again = aq.to_sparse(table(), vocabulary=V1 / "vocabulary.json")
    assert stored.names == again.names
    np.testing.assert_array_equal(stored.matrix.toarray(), again.matrix.toarray())


def test_model():
    predicted = aq.load_model(V1 / "model.aqm").predict(table())
    assert_frame_equal(predicted, pl.read_parquet(V1 / "predictions.parquet"))
