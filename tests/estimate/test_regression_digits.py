import numpy as np
import polars as pl
import pytest

import aliquot as aq


def test_a_regression_refuses_digits_that_floats_drop(shuffled):
    dataset = shuffled(pl.DataFrame({"x": np.arange(50), "y": 2**60 + np.arange(50)}))
    with pytest.raises(aq.AliquotError, match="Subtract a constant"):
        dataset.regression("y", "x")
    assert dataset.regression(f"y - {2**60}", "x")["x"].value == pytest.approx(1)
