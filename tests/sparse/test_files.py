import gzip

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import aliquot as aq
from aliquot.errors import LimitError, SourceError
from commands import aliquot

MARKET = "%%MatrixMarket matrix coordinate real general\n"
THEIR_READERS = {
    "npz": sparse.load_npz,
    "mtx": lambda path: io.mmread(path, spmatrix=False),
    "svm": lambda path: load_svmlight_file(path)[0],
}


@pytest.fixture
def matrix():
    """With empty rows, and a last column that stores nothing."""
    table = sparse.random_array((300, 12), density=0.25, rng=0).toarray()
    table[:, -1] = table[5] = table[-1] = 0
    return sparse.csr_array(table)


@pytest.mark.parametrize("suffix", THEIR_READERS)
def test_others_read_what_we_write_and_so_do_we(matrix, tmp_path, suffix):
    table = matrix.toarray()
    table[0, 0] = np.nan
    aq.to_sparse(pl.DataFrame(table)).save(path := tmp_path / f"m.{suffix}")
    assert_array_equal(THEIR_READERS[suffix](path).toarray(), table)
    assert_array_equal(aq.read_sparse(path).matrix.toarray(), table)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "mtx", "mtx.gz", "svm from 0", "svm from 1"])
def test_we_read_what_others_write_also_as_blocks(matrix, tmp_path, shuffled, form):
    matrix, path = matrix[:, :-1], tmp_path / "matrix"
    with (gzip.open if form.endswith("gz") else open)(path, "wb") as file:
        if form.startswith("svm"):
            ids = np.arange(300)
            dump_svmlight_file(
                matrix, ids, file, zero_based="0" in form, comment="a note", query_id=ids // 9
            )
        elif form.startswith("mtx"):
            io.mmwrite(file, matrix)
        else:
            sparse.save_npz(file, matrix.asformat(form))
    for result in (aq.read_sparse(path), aq.to_sparse(shuffled(path))):
        np.testing.assert_allclose(result.matrix.toarray(), matrix.toarray(), rtol=1e-15)
        assert result.labels is None or result.labels.to_list() == list(range(300))
    assert aq.sparsity(path).stored.value == matrix.nnz


def test_a_symmetric_file_is_expanded(write):
    path = write(MARKET.replace("general", "symmetric") + "% note\n2 2 2\n1 1 5\n2 1 7\n", "s.mtx")
    assert_array_equal(aq.read_sparse(path).matrix.toarray(), [[5, 7], [7, 0]])


def test_npz_keeps_names_labels_and_large_integers(tmp_path):
    frame = pl.DataFrame({"n": [2**62 + 1, 0], "c": ["a", "b"], "y": ["yes", None]})
    aq.to_sparse(frame, target="y", one_hot=True, dtype="int64").save(path := tmp_path / "t.npz")
    back = aq.read_sparse(path)
    assert (back.names, back.labels.to_list()) == (["n", "c=a", "c=b"], ["yes", None])
    assert back.matrix[0, 0] == 2**62 + 1
    assert aq.sparsity(path).to_frame()["column"].to_list() == back.names
    for name, message in {"t.svm": "number as the label", "t.mtx": "no place for labels"}.items():
        with pytest.raises(aq.AliquotError, match=message):
            back.save(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == ["t.npz"]


def test_a_test_file_is_not_shifted_against_its_training_file(write):
    train = aq.read_sparse(write("1 0:1 2:3\n", "train.svm"))
    test = aq.to_sparse(write("0 1:5 9:1\n", "test.svm"), vocabulary=train.vocabulary)
    assert_array_equal(test.matrix.toarray(), [[0, 5, 0]])


def test_the_first_index_is_given_or_its_guess_is_noted(write):
    train, test = write("1 0:5 1:7\n", "train.svm"), write("1 1:7\n", "test.svm")
    guessed = aq.read_sparse(train)
    assert "count from 0" in guessed.notes[0]
    assert aq.to_sparse(train).notes == guessed.notes
    assert aq.read_sparse(train, zero_based=True).notes == []
    for options in ({"zero_based": True}, {"vocabulary": guessed.vocabulary}):
        assert_array_equal(aq.read_sparse(test, **options).matrix.toarray(), [[0, 7]])
    assert_array_equal(aq.read_sparse(test, zero_based=False).matrix.toarray(), [[7]])
    with pytest.raises(SourceError, match="holds the index 0"):
        aq.read_sparse(train, zero_based=False)


def test_over_two_billion_columns(write, shuffled):
    path = write(f"{MARKET}2 {2**33} 2\n1 1 1\n2 {2**33} 2\n", "wide.mtx")
    for table in (aq.read_sparse(path), aq.to_sparse(shuffled(path))):
        assert table.matrix.indices.tolist() == [0, 2**33 - 1]
        assert table.n_bytes == aq.sparsity(path).shape.csr
        assert table.spy().bins["stored"].sum() == 2
        assert table.spy(by_density=True).bins["value"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("a.mtx", f"{MARKET}{2**50} 2 1\n1 1 1\n", LimitError, "of memory"),
        ("a.mtx", f"{MARKET}2 2 {2**50}\n1 1 1\n", LimitError, "of memory"),
        ("a.mtx", f"{MARKET}2 2 2\n1 1 1\n", SourceError, "not a valid matrix"),
        ("a.mtx", f"{MARKET}2 2 1\n3 1 1\n", SourceError, "not a valid matrix"),
        ("a.mtx", MARKET, SourceError, "no line gives its size"),
        ("a.mtx", MARKET.replace("real", "complex") + "1 1 1\n1 1 1 1\n", SourceError, "complex"),
        ("a.svm", "1 1:2 3:x\n", SourceError, "'3:x'"),
        ("a.svm", "1,2 1:2\n", SourceError, "'1,2'"),
        ("a.csv", "a,b\n1,2\n", SourceError, "to_sparse"),
    ],
)
def test_bad_files(write, name, content, error, message):
    with pytest.raises(error, match=message):
        aq.read_sparse(write(content, name))


def test_indices_beyond_the_shape_are_refused(tmp_path):
    arrays = {"data": [1.0], "indices": [7], "indptr": [0, 1], "shape": (1, 2), "format": b"csr"}
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(SourceError, match="not a valid matrix"):
        aq.read_sparse(tmp_path / "bad.npz")


def test_the_command_converts_both_parts_alike(write, tmp_path):
    train, test = write("c,n,y\na,1,0\nb,0,1\n", "train.csv"), write("c,n,y\nb,2,1\n", "test.csv")
    first, second = tmp_path / "train.npz", tmp_path / "test.svm"
    assert "2 × 3: 3 stored" in aliquot("sparse", train, first, "--one-hot=c", "--target=y").out
    assert aliquot("sparse", test, second, "--vocabulary", first).code == 0
    assert second.read_text() == "1 2:1 3:2\n"
    assert "exists" in aliquot("sparse", test, second).err
    assert "source itself" in aliquot("sparse", second, second, "--overwrite").err
