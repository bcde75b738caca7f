import json
import tracemalloc

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import aliquot as aq
from aliquot import demo
from aliquot.display import sparse as wording
from aliquot.sparse.encoding import FormatSizes
from aliquot.sparse.timing import ModelTiming
from commands import aliquot


def random_frame(rows, columns, density, seed=0):
    table = sparse.random_array((rows, columns), density=density, rng=seed).toarray()
    return pl.DataFrame(table, orient="row")


def nbytes(matrix):
    indices = matrix.coords if matrix.format == "coo" else (matrix.indices, matrix.indptr)
    return sum(array.nbytes for array in (matrix.data, *indices))


def sizes(result, part="whole table", column="bytes"):
    return dict(result.memory().filter(part=part).select("form", column).rows())


def test_missing_is_counted_apart_from_zero():
    result = aq.sparsity(pl.DataFrame({"x": [float("nan"), None, 0.0, 1.0], "y": [0, 0, 0, 2]}))
    assert (result.zeros, result.missing, result.nonzero) == (4 / 8, 2 / 8, 2 / 8)
    assert result.to_frame().rows() == [("x", 0.25, 0.5, 0.25), ("y", 0.75, 0, 0.25)]
    assert result.by_row().rows() == [(2, 0, 0, 1), (1, 1, 0, 2), (0, 0, 2, 1)]


@given(st.integers(1, 40), st.integers(1, 9), st.floats(0, 1), st.sampled_from([9, 999, 1e6]))
def test_predicted_bytes_are_scipys(rows, columns, density, scale):
    frame = random_frame(rows, columns, density).select((pl.all() * scale).round())
    result = aq.sparsity(frame)
    for dtype, column in (("float64", "bytes"), (result.narrowest, "narrow_bytes")):
        table, predicted = frame.to_numpy().astype(dtype), sizes(result, column=column)
        assert_array_equal(table, frame.to_numpy())
        assert predicted["Dense"] == table.nbytes
        for form in ("csr", "csc", "coo"):
            assert predicted[form.upper()] == nbytes(getattr(sparse, f"{form}_array")(table))


@pytest.mark.parametrize("form", ["lil", "dok"])
@pytest.mark.parametrize("shape", [(2000, 100), (100, 3000)])
def test_estimated_bytes_are_near_what_python_allocates(form, shape):
    matrix = sparse.random_array(shape, density=0.1, rng=0, format="csr")
    tracemalloc.start()
    built = matrix.asformat(form)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert getattr(FormatSizes(*shape, built.nnz), form) == pytest.approx(allocated, rel=0.25)


def test_indices_widen_beyond_two_billion_values():
    assert FormatSizes(10**6, 10**6, 2**31).csr == 2**31 * 16 + (10**6 + 1) * 8


def test_csr_is_larger_beyond_the_break_even_density():
    even = aq.sparsity(random_frame(100, 10, 1)).break_even
    for density, pays in ((even - 0.01, True), (even + 0.01, False), (1, False)):
        result = aq.sparsity(frame := random_frame(100, 10, density))
        assert result.pays == pays == (nbytes(sparse.csr_array(frame.to_numpy())) < 8000)
        assert ("does not pay" in wording.verdict(result)) != pays


def test_each_part_of_a_split(tmp_path):
    frame = random_frame(500, 6, 0.2)
    aq.split(frame, tmp_path, sizes={"train": 0.8, "test": 0.2})
    made = aq.sparsity(frame, split=tmp_path)
    planned = aq.sparsity(frame, split={"train": 0.8, "test": 0.2})
    actual = sparse.csr_array(aq.scan(tmp_path / "test").collect().to_numpy())
    assert sizes(made, "test")["CSR"] == nbytes(actual)
    assert planned.parts["test"].stored.low < actual.nnz < planned.parts["test"].stored.high
    assert not sizes(planned, "test", "exact")["CSR"]


def test_a_share_of_the_blocks_gives_an_estimate(shuffled):
    dataset = shuffled(random_frame(20_000, 4, 0.1), block_rows=1000)
    results = [aq.sparsity(dataset, fraction=0.2, seed=seed) for seed in range(20)]
    assert {(r.exact, r.n_rows, r.rows_read) for r in results} == {(False, 20_000, 4000)}
    assert sum(r.stored.low <= 8000 <= r.stored.high for r in results) >= 17


def test_the_spy_plot_counts_like_a_histogram():
    table = aq.to_sparse(random_frame(1000, 300, 0.05))
    for rows, columns in [(None, None), ((100, 777), (7, 290))]:
        view, cells = table.spy(rows=rows, columns=columns), table.matrix.toarray() != 0
        bins = view.to_frame().select("row", "row_end", "column", "column_end").rows()
        assert_allclose(view.bins["density"], [cells[a:b, c:d].mean() for a, b, c, d in bins])
        assert view.bins["stored"].sum() == cells[slice(*view.rows), slice(*view.columns)].sum()


def test_up_close_the_spy_plot_shows_cells_by_name():
    table = aq.to_sparse(pl.DataFrame({"few": [0, 7, 0], "none": [0] * 3, "many": [1, None, 3]}))
    view = table.spy(rows=(1, 3), by_density=True)
    assert view.is_cells
    assert view.bins.select("row", "column", "first_name", "value", "missing").rows() == [
        (1, 0, "many", None, 1),
        (1, 1, "few", 7, 0),
        (2, 0, "many", 3, 0),
    ]


def test_training_is_timed_on_both_forms():
    frame = random_frame(300, 8, 0.3).with_columns(y=pl.col("column_0") > 0, gaps=None)
    frame = frame.cast({"gaps": pl.Float64})
    trial = aq.to_sparse(frame, target="y").time_training(seconds=1)
    assert len(trial.timings) == 3
    for race in trial.timings:
        assert race.dense_score == pytest.approx(race.csr_score, abs=0.02)
        assert race.csr_score > 0.9
    assert "CSR loses" in wording.outcome(ModelTiming("any", 1, 1.0, 2.0, 0.5, 0.5))
    with pytest.raises(aq.AliquotError, match="2 to 20 classes"):
        aq.to_sparse(frame, target="column_1").time_training()


def test_the_command_reports_on_the_demo(tmp_path):
    path = demo.generate("customers", tmp_path / "c.parquet", rows=3000)
    report = json.loads(aliquot("sparse", path, "--json").out)
    assert (report["n_columns"], report["zeros"]) == (370, pytest.approx(0.906, abs=0.003))
    text = aliquot("sparse", path, "--split=train=0.8", "--split=test=0.2").out
    assert "Sparse pays" in text
    assert "Part test" in text
