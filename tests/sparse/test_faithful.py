"""The same matrix by every route, and none from a damaged file."""

import polars as pl
import pytest

import aliquot as aq
from aliquot.sparse.vocabulary import Vocabulary
from flips import check_flips


def content(table):
    return table.matrix.toarray().tolist(), table.labels.to_list(), table.names


@pytest.fixture
def table():
    frame = pl.DataFrame({"n": [1.5, 0, 2], "c": ["a", "b", "a"], "y": ["yes", None, "no"]})
    return aq.to_sparse(frame, target="y", one_hot=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("v.json", lambda path: Vocabulary.load(path).model_dump()),
        ("m.npz", lambda path: Vocabulary.load(path).model_dump()),
        ("m.npz", lambda path: content(aq.read_sparse(path))),
    ],
)
def test_damage_is_never_read_as_data(table, tmp_path, name, read):
    (table if name == "m.npz" else table.vocabulary).save(path := tmp_path / name)
    assert check_flips(path, lambda: read(path))


def test_a_fraction_keeps_the_source_order(shuffled, write):
    frame = pl.DataFrame({"n": range(1, 1001), "y": range(1, 1001)})
    cleaned = shuffled(frame).clean(aq.Rules().add(do="filter", where="n % 3 > 0"))
    for source in (frame, write(frame.write_csv()), shuffled(frame), cleaned):
        table = aq.to_sparse(source, target="y", fraction=0.5)
        values = table.matrix.toarray().ravel().tolist()
        assert 300 <= len(values) < 1000
        assert values == sorted(values) == table.labels.to_list()


@pytest.mark.parametrize("last", ["2.0", "x"])
def test_a_vocabulary_matches_the_same_through_blocks(shuffled, write, last):
    words = ["1.50", "2.0", "x", "y", "z"]
    vocabulary = aq.to_sparse(pl.DataFrame({"c": words}), one_hot=True).vocabulary
    path = write("c,n\n" + "1.50,0\n2.0,0\n" * 300 + f"{last},0\n")
    dataset = shuffled(path)

    def check(source):
        for fraction in (1, 0.5):
            found = aq.to_sparse(source, vocabulary=vocabulary, fraction=fraction).matrix
            assert found.sum(axis=1).min() == 1
            assert found.sum(axis=0)[:2].min() > 100
            assert aq.sparsity(source, vocabulary=vocabulary, fraction=fraction).zeros == 0.8

    check(path)
    check(dataset)
    path.unlink()
    check(dataset)


def test_categories_that_a_dataset_made_one_are_refused(shuffled, write):
    vocabulary = aq.to_sparse(pl.DataFrame({"c": ["1.1", "1.10"]}), one_hot=True).vocabulary
    dataset = shuffled(path := write("c,n\n1.10,0\n1.1,0\n"))
    found = aq.to_sparse(dataset, vocabulary=vocabulary).matrix
    assert found.toarray().tolist() == [[0, 1], [1, 0]]
    path.unlink()
    with pytest.raises(aq.AliquotError, match="cannot be told apart"):
        aq.to_sparse(dataset, vocabulary=vocabulary)


def test_svmlight_keeps_an_integers_digits_or_refuses(tmp_path):
    frame = pl.DataFrame({"n": [2**60], "y": [2**53 + 1]})
    aq.to_sparse(frame, target="y", dtype="int64").save(tmp_path / "a.svm")
    assert (tmp_path / "a.svm").read_text() == f"{2**53 + 1} 1:{2**60}\n"
    with pytest.raises(aq.AliquotError, match=f"{2**53 + 1}, which svmlight"):
        aq.to_sparse(frame, dtype="int64").save(tmp_path / "b.svm")
