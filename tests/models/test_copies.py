import numpy as np
import polars as pl
import pytest

import aliquot as aq

RNG = np.random.default_rng(0)
COINS = pl.DataFrame(
    {"x": RNG.normal(size=900), "z": RNG.normal(size=900), "y": RNG.random(900) < 0.5}
)
"""No model beats an AUC of 0.5 on new rows, and a deep tree knows every row that it has seen."""
DEEP = {"model": "tree", "params": {"max_depth": None, "min_samples_leaf": 1}}


@pytest.mark.parametrize("copies", [1, 20])
def test_a_test_part_cut_from_the_training_table_is_refused(tmp_path, copies):
    rows = pl.concat([COINS] * copies)
    parts = aq.split(rows, tmp_path / "parts")
    with pytest.raises(aq.AliquotError, match="in the training table too"):
        aq.open(rows).train("y", test=parts.paths["test"], **DEEP)


@pytest.mark.parametrize("is_split", [False, True])
def test_no_copy_of_a_test_row_is_trained_on(tmp_path, is_split):
    rows, test = pl.concat([COINS] * 4), None
    if is_split:
        rows, test = aq.split(rows, tmp_path / "parts").paths.values()
    model = aq.open(rows).train("y", test=test, **DEEP)
    assert model.score.value == pytest.approx(0.5, abs=0.1)
    assert "copies of rows" in model.notes[0]


def test_rows_that_agree_by_chance_are_no_copies():
    rows = COINS.with_columns(pl.col("x", "z").round())
    model = aq.open(rows[:600]).train("y", test=rows[600:], **DEEP)
    assert (model.rows_used > 500, model.notes) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1, 0.05])
def test_separate_sales_of_one_product_are_no_copies(rate):
    rng = np.random.default_rng(1)
    products = pl.DataFrame(rng.random((200, 4)), ["price", "weight", "height", "chance"])

    def sales(count):
        rows = products[rng.integers(200, size=count)]
        return rows.with_columns(y=rate * rows["chance"] > rng.random(count)).drop("chance")

    rows = sales(6000)
    model, with_test = (aq.open(rows).train("y", test=test) for test in (None, sales(3000)))
    assert model.notes == with_test.notes == []
    assert model.score.value == pytest.approx(with_test.score.value, abs=0.1)


def test_copies_without_a_group_stay_together():
    number = pl.int_range(pl.len())
    rows = pl.concat([COINS.with_columns(shop=pl.when(number < 90).then(number))] * 4)
    assert aq.open(rows).train("y", group="shop", **DEEP).score.value == pytest.approx(0.5, abs=0.1)
