"""The forms that options may take, and where a warning says that it comes from."""

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.errors import OutdatedDatasetWarning, RejectedRowsWarning

FRAME = pl.DataFrame({"x": range(1000), "y": [0, 1] * 500})


def test_none_means_the_default(tmp_path):
    given = aq.split(FRAME, tmp_path / "a", seed=None, coin=None, header=None)
    usual = aq.split(FRAME, tmp_path / "b")
    assert given.scan("test").collect().equals(usual.scan("test").collect())


def test_numpy_values_lists_and_long_seeds_are_taken(shuffled):
    dataset = shuffled(FRAME, block_rows=1e2, seed=2**64 - 1)
    assert dataset.sample(blocks=np.int64(2)).height == 200
    assert dataset.estimate("count", by=np.array(["y"]), fraction=1).to_frame().height == 2
    assert aq.to_sparse(FRAME).spy(rows=[0, np.int64(50)]).rows == (0, 50)


def test_the_least_fraction_is_one_block(shuffled):
    estimate = shuffled(FRAME).estimate("median", "y", fraction=1e-300)
    assert estimate.rows_read == 100


def test_positional_columns_are_no_keyword(shuffled):
    with pytest.raises(aq.AliquotError, match="no option 'features'"):
        shuffled(FRAME).regression("x", features="y")


def test_a_warning_names_the_caller_s_line(write, tmp_path):
    source = write("x,y\n1,2\n3,4,5\n6,7\n8,9\n")
    store = aq.SampleStore.create(tmp_path / "store", key="x")
    with pytest.warns((RejectedRowsWarning, OutdatedDatasetWarning)) as caught:  # noqa: PT031
        aq.partition(source, tmp_path / "d.aq")
        store.upsert(source)
        write("x,y\n1,2\n")
        aq.split(tmp_path / "d.aq", tmp_path / "parts")
    assert [warning.filename for warning in caught] == [__file__] * 3
