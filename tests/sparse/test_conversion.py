from decimal import Decimal
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

import aliquot as aq
from aliquot.errors import LimitError
from aliquot.io.reader import Reader
from samples import every_type, odd_names

CELLS = st.sampled_from([0.0, 0.0, 0.0, 1.0, -2.5, 1e300, np.nan])


def dense(source, **options):
    return aq.to_sparse(source, **options).matrix.toarray()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setitem(Reader.map.__kwdefaults__, "size", 2000)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=CELLS))
def test_the_arrays_are_scipys(table):
    ours, theirs = aq.to_sparse(pl.DataFrame(table, orient="row")).matrix, sparse.csr_array(table)
    assert isinstance(ours, sparse.csr_array)
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def test_rows_come_in_source_order_from_batches_and_from_blocks(small_batches, shuffled):
    table = sparse.random_array((900, 7), density=0.2, rng=0).toarray()
    frame = pl.DataFrame(table).with_row_index("id")
    for source in (frame, frame.to_pandas(), shuffled(frame)):
        result = aq.to_sparse(source, target="id")
        assert_array_equal(result.matrix.toarray(), table)
        assert result.labels.to_list() == list(range(900))


def test_a_late_cell_changes_a_columns_type(small_batches, write):
    source = write("a,b\n" + "1,2\n" * 150_000 + "1.6,12kg\n")
    Reader.map.__kwdefaults__["size"] = 200_000
    assert_array_equal(dense(source)[-2:], [[1, 2], [1.6, np.nan]])


def test_missing_is_never_silently_zero():
    frame = pl.DataFrame({"x": [float("nan"), None, 0, 1]}, strict=False)
    assert_array_equal(dense(frame).ravel(), [np.nan, np.nan, 0, 1])
    assert aq.to_sparse(frame, missing_as="zero").matrix.nnz == 1
    for options in ({"missing_as": "error"}, {"dtype": "int8"}):
        with pytest.raises(aq.AliquotError, match="'x' has missing cells"):
            aq.to_sparse(frame, **options)


@pytest.mark.parametrize(
    ("value", "refused", "exact"),
    [
        (2**53 + 1, "float64", "int64"),
        (Decimal(2**53 + 1), "float64", "int64"),
        (-1, "uint64", "int8"),
        (256, "uint8", "int16"),
        (0.1, "float32", "float64"),
        (1.5, "int64", "float32"),
        (2, "bool", "uint8"),
    ],
)
def test_a_value_comes_back_exactly_or_is_refused(value, refused, exact):
    frame = pl.DataFrame({"x": [value]})
    with pytest.raises(aq.AliquotError, match=f"{value}, which {refused} cannot hold"):
        aq.to_sparse(frame, dtype=refused)
    matrix = aq.to_sparse(frame, dtype=exact).matrix
    assert (matrix.dtype, matrix.data.item()) == (exact, value)


def test_a_long_integer_among_a_files_fractions_is_not_rounded_silently(write):
    with pytest.raises(aq.AliquotError, match="9007199254740993"):
        aq.to_sparse(write("x\n9007199254740993\n0.5\n"))


def test_rounding_must_be_asked_for_and_never_overflows():
    assert dense(pl.DataFrame({"x": [0.1]}), dtype="float32", rounding=True) == np.float32(0.1)
    with pytest.raises(aq.AliquotError, match="cannot hold"):
        dense(pl.DataFrame({"x": [1e300]}), dtype="float32", rounding=True)


def test_one_hot_is_scikit_learns(small_batches):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.choice(list("abcdefg"), 800) for name in "xy"})
    encoder, ours = OneHotEncoder(), aq.to_sparse(frame, one_hot=True)
    assert (ours.matrix != encoder.fit_transform(frame)).nnz == 0
    assert ours.names == [name.replace("_", "=") for name in encoder.get_feature_names_out()]


def test_a_test_part_gets_the_training_parts_columns(tmp_path):
    train = pl.DataFrame({"n": [1, 0, 2], "c": ["b", None, "a"], "k": [3, 3, 4], "y": [0, 1, 0]})
    test = pl.DataFrame({"k": [4.0, 3.0], "c": ["new", "b"], "n": [5, 6]})
    fitted = aq.to_sparse(train, one_hot=["c", "k"], target="y")
    assert fitted.names == ["n", "c=a", "c=b", "c=(missing)", "k=3", "k=4"]
    fitted.vocabulary.save(tmp_path / "v.json")
    fitted.save(tmp_path / "train.npz")
    for vocabulary in (fitted.vocabulary, tmp_path / "v.json", tmp_path / "train.npz"):
        result = aq.to_sparse(test, vocabulary=vocabulary)
        assert_array_equal(result.matrix.toarray(), [[5, 0, 0, 0, 0, 1], [6, 0, 1, 0, 1, 0]])
        assert "no column for 1 value of 'c'" in result.notes[0]


def test_rare_categories_are_pooled():
    result = aq.to_sparse(pl.DataFrame({"c": list("aaabbcd")}), one_hot=True, max_categories=2)
    assert dict(zip(result.names, result.matrix.sum(axis=0), strict=True)) == {
        "c=a": 3,
        "c=b": 2,
        "c=(other)": 2,
    }


def test_awkward_names_and_types():
    frame = odd_names()
    result = aq.to_sparse(frame, one_hot=True, target="^a$")
    assert_array_equal(result.matrix[:, [0]].toarray().ravel(), frame.get_column("*").to_numpy())
    assert "^.*$==1+1" in result.names
    result = aq.to_sparse(every_type(), one_hot=True, rounding=True)
    assert {"f16", "short", "bool", "enum=low"} <= set(result.names)
    assert "'binary', 'date'" in result.notes[0]


def test_a_matrix_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 30)
    with pytest.raises(LimitError, match=r"needs .* of memory"):
        aq.to_sparse(pl.DataFrame({"x": range(1000)}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["c"]}, "no numeric column"),
        ({"one_hot": ["d"]}, "no column 'd'"),
        ({"target": "d"}, "no column 'd'"),
        ({"dtype": "float16"}, "one of uint8"),
        ({"missing_as": "drop"}, "'nan', 'zero' or 'error'"),
        ({"max_categories": 0}, "at least 1"),
        ({"vocabulary": "nowhere.json"}, "Cannot read nowhere"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(aq.AliquotError, match=message):
        aq.to_sparse(pl.DataFrame({"x": [1], "c": ["a"]}), **options)


def test_categories_that_look_like_numbers_are_found_in_another_file(write):
    train = aq.to_sparse(write("c,n\n" + "1.10,1\n1.1,1\nbasic,1\n" * 9, "a.csv"), one_hot=True)
    test = aq.to_sparse(write("c,n\n1.10,1\n1.1,1\n", "b.csv"), vocabulary=train.vocabulary)
    assert [test.names[row.argmax()] for row in test.matrix.toarray()] == ["c=1.10", "c=1.1"]


def test_stray_text_among_numbers_is_a_category_of_its_own(write):
    table = aq.to_sparse(write("c,n\n" + "1,1\n2,1\n" * 20 + "A7,1\n,1\n"), one_hot=["c"])
    assert table.names == ["c=1", "c=2", "c=A7", "c=(missing)", "n"]


@pytest.mark.parametrize("missing_as", ["nan", "zero"])
def test_neighbouring_columns_of_any_two_types_keep_their_values(missing_as):
    extremes = {
        pl.Boolean: True,
        pl.Int8: -128,
        pl.UInt16: 2**16 - 1,
        pl.Int32: 2**31 - 1,
        pl.UInt32: 2**32 - 1,
        pl.Int64: 2**53 - 1,
        pl.Float32: 0.5,
        pl.Float64: 0.1,
    }
    gap = np.nan if missing_as == "nan" else 0
    for one, other in combinations_with_replacement(extremes, 2):
        a, b = extremes[one], extremes[other]
        frame = pl.DataFrame({"a": [a, None, a], "b": [None, b, b]}, {"a": one, "b": other})
        matrix = aq.to_sparse(frame, missing_as=missing_as).matrix
        np.testing.assert_array_equal(matrix.toarray(), [[a, gap], [gap, b], [a, b]])


def test_a_float_beside_it_does_not_round_a_large_integer():
    frame = pl.DataFrame({"x": [1.0], "id": [2**53 + 1]})
    assert aq.to_sparse(frame, dtype="int64").matrix.data.tolist() == [1, 2**53 + 1]
    with pytest.raises(aq.AliquotError, match="'id' holds 9007199254740993"):
        aq.to_sparse(frame)


@pytest.mark.parametrize("densities", [(0, 0.9), (0.01, 0.9), (0.9, 0)])
def test_the_first_rows_need_not_be_as_dense_as_the_rest(monkeypatch, densities):
    monkeypatch.setattr("aliquot.sparse.conversion._SLICE_VALUES", 100)
    rng = np.random.default_rng(0)
    dense = np.vstack(
        [rng.random((200, 5)) * (rng.random((200, 5)) < share) for share in densities]
    )
    matrix = aq.to_sparse(pl.DataFrame(dense)).matrix
    assert len(matrix.data) == np.count_nonzero(dense)
    np.testing.assert_array_equal(matrix.toarray(), dense)
