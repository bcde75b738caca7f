"""The blocks are a uniform random partition of the table, and their statistics are exact."""

import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import aliquot as aq
from aliquot.engine.columns import ROW
from aliquot.engine.limits import Budget
from aliquot.io.reader import Reader
from aliquot.sampling import spill
from aliquot.sampling.blockwise import measure
from aliquot.sampling.packing import to_arrow
from aliquot.sampling.shuffle import draw_slices
from aliquot.sampling.sketches import BLOCK
from samples import every_type, in_source_order, odd_names


@pytest.fixture
def small_batches(monkeypatch):
    """Many batches and buckets, as a large table has."""
    monkeypatch.setattr(
        Budget, "batch_bytes", lambda self, table_bytes, columns: table_bytes // 5 + 1
    )


@pytest.mark.slow
@given(st.integers(0, 400), st.integers(10, 500), st.integers(0, 2**32))
def test_blocks_are_disjoint_complete_and_even(shuffled, small_batches, rows, block_rows, seed):
    frame = pl.DataFrame(
        {"id": np.arange(rows) ** 3, "word": pl.Series(np.arange(rows) // 90).cast(pl.String)}
    )
    dataset = shuffled(frame, block_rows=block_rows, seed=seed)
    sizes = [dataset.block(i).height for i in range(dataset.n_blocks)]
    assert len(sizes) == math.ceil(rows / block_rows)
    assert max(sizes, default=0) - min(sizes, default=0) <= 1
    assert in_source_order(dataset).equals(frame)


def test_every_type_crosses_many_batches(shuffled, small_batches):
    frame = every_type().sort("u8")
    assert in_source_order(shuffled(frame, block_rows=30)).equals(frame)


@pytest.mark.slow
def test_every_row_and_every_pair_is_equally_likely_in_any_block(shuffled, small_batches):
    frame, runs = pl.DataFrame({"id": range(12)}), 150
    places = np.array(
        [
            shuffled(frame, block_rows=4, seed=s).scan().collect()["id"].arg_sort() // 4
            for s in range(runs)
        ]
    )
    by_block = np.array([(places == block).sum(axis=0) for block in range(3)])
    assert stats.chi2_contingency(by_block).pvalue > 0.01
    neighbours = (places[:, 1:] == places[:, :-1]).mean()
    assert neighbours == pytest.approx(3 / 11, abs=0.035)


def test_slices_are_hypergeometric_at_any_size():
    rng, batches = np.random.default_rng(0), np.array([6, 3, 11])
    firsts = [next(draw_slices(batches, [8, 12], rng))[1][0] for _ in range(4000)]
    expected = stats.hypergeom(20, 6, 8).pmf(range(7)) * 4000
    assert stats.chisquare(np.bincount(firsts, minlength=7), expected).pvalue > 0.01
    hands = list(draw_slices(np.full(3, 10**10), [10**10, 2 * 10**10], rng))
    assert (hands[0][1] + hands[1][1] == 10**10).all()


@pytest.mark.slow
def test_the_seed_alone_fixes_the_blocks(shuffled, small_batches, write):
    path = write("a,b\n" + "".join(f"{i},w{i % 7}\n" for i in range(5000)))
    with ThreadPoolExecutor(1) as thread, ProcessPoolExecutor(2, get_context("spawn")) as processes:
        runs = [shuffled(path, executor=executor) for executor in (None, thread, processes)]
    assert all(run.scan().collect().equals(runs[0].scan().collect()) for run in runs)
    assert not shuffled(path, seed=1).block(0).equals(runs[0].block(0))


@pytest.mark.parametrize(
    ("rows", "row_bytes", "columns", "expected"),
    [
        (336_776, 60, 19, 3368),
        (18 * 10**6, 80, 16, 100_000),
        (10**7, 12_000, 1500, 2666),
        (50, 8, 1, 50),
    ],
)
def test_default_block_sizes(rows, row_bytes, columns, expected):
    assert Budget(10**9).block_sizes(rows, row_bytes, columns, None)[0] == expected


def test_a_dataset_is_a_source_that_keeps_its_row_numbers(shuffled, write):
    first = shuffled(write("x\n" + "1\n" * 300 + "12kg\n"))
    second = shuffled(first, block_rows=7)
    assert in_source_order(second).equals(in_source_order(first))
    assert second.scan(parsed=True).collect()["x"].sum() == 300


def test_any_tool_reads_a_block(flights):
    files = f"{flights.path}/*/blocks/*.parquet"
    count, delay = duckdb.read_parquet(files).aggregate("count(*), avg(arr_delay)").fetchall()[0]
    assert (count, round(delay, 2)) == (336_776, 6.9)
    assert pl.read_parquet(files).height == count


def test_statistics_of_any_blocks_equal_duckdbs(flights):
    chosen = np.array([3, 50, 99])
    stats, rows = (
        flights.blocks.stats.of_blocks(chosen),
        flights.blocks.collect(chosen, flights.columns),
    )
    for name in ("dep_delay", "distance"):
        found = stats[name]
        moments = found.moments
        functions = ("count", "min", "max", "avg", "stddev", "skewness", "kurtosis")
        query = (
            ", ".join(f"{function}({name})" for function in functions) + f", count_if({name} = 0)"
        )
        ours = (
            found.count,
            found.min,
            found.max,
            moments.mean,
            moments.std,
            moments.skew,
            moments.kurtosis,
            found.zeros,
        )
        assert ours == pytest.approx(
            duckdb.from_arrow(rows.to_arrow()).aggregate(query).fetchall()[0]
        )
    assert stats["dest"].min == rows["dest"].min()


def test_moments_survive_a_large_offset(shuffled):
    noise = np.random.default_rng(0).exponential(size=5000)
    moments = shuffled(pl.DataFrame({"x": 1e9 + noise})).blocks.stats["x"].moments
    assert (moments.std, moments.skew) == pytest.approx(
        (noise.std(ddof=1), stats.skew(noise, bias=False)), rel=1e-5
    )


def test_distinct_counts_are_exact_or_enclosed(shuffled, small_batches):
    ids = np.arange(200_000)
    frame = pl.DataFrame(
        {"few": ids // 300 - 200, "all": ids / 7, "half": pl.Series(ids // 2).cast(pl.String)}
    )
    few, everything, half = shuffled(frame).blocks.distinct.values()
    assert (few.value, few.exact) == (667, True)
    assert everything.low <= 200_000 == everything.high
    assert half.low <= 100_000 <= half.high < 104_000


def test_a_pass_over_blocks_finds_what_polars_does(flights, flights_frame):
    names = ["dest", "arr_delay"]
    found, distinct = measure(flights.blocks, names)
    for values in flights_frame[names]:
        own = found[values.name]
        assert (own.count, own.min, own.max) == (values.count(), values.min(), values.max())
        assert distinct[values.name] == aq.Figure.exactly(values.drop_nulls().n_unique())
    assert found.by_block("arr_delay", "count")[7] == flights.block(7)["arr_delay"].count()
    assert measure(flights.blocks, [])[1] == {}


def test_the_tail_index_holds_the_extremes_and_bounds_the_rest(shuffled, small_batches):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=50_000), "flat": rng.random(50_000)})
    blocks = shuffled(frame.with_columns(frame["x"].scatter(range(20), 999_999))).blocks
    low, high = blocks.rest_range("x")
    assert high < 5
    assert 20 <= blocks.tail_rows.height <= 250
    for index in range(len(blocks)):
        outside = blocks.read(index, ["x", ROW]).filter(~pl.col("x").is_between(low, high))
        assert set(outside[ROW]) == set(blocks.tail_rows.filter(pl.col(BLOCK) == index)[ROW])


def test_blocks_pass_the_randomness_test_and_file_order_fails(flights, flights_frame):
    assert flights.randomness().passed
    comparison = flights.compare_sampling("arr_delay")
    assert comparison.p_values["File-order chunks"] < 1e-9
    assert comparison.p_values["Random blocks"] > 0.01
    first_chunk = comparison.parts.filter(method="File-order chunks", part=1)["value"].item()
    assert first_chunk == pytest.approx(flights_frame["arr_delay"].head(3368).mean(), abs=0.01)
    assert flights.randomness().p_values["year"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_rows": 0}, "at least 1"),
        ({"memory": "lots"}, "memory is .lots.; it must be a number of bytes"),
        ({"memory": "1MB"}, "too small"),
        ({"seed": -1}, "negative"),
    ],
)
def test_impossible_options(shuffled, options, message):
    with pytest.raises(aq.AliquotError, match=message):
        shuffled(pl.DataFrame({"x": [1]}), **options)


@pytest.mark.parametrize("frame", [every_type(), odd_names(30_000), every_type().clear()])
def test_exports_undo_the_shuffle(shuffled, small_batches, tmp_path, frame):
    with spill.in_source_order(shuffled(frame).blocks, tmp_path) as source:
        assert Reader(source).collect().equals(frame)
    assert not list(tmp_path.iterdir())


def test_an_infinite_date_is_an_error(shuffled):
    days = pl.Series("day", [0, 2**31 - 1], pl.Int32).cast(pl.Date)
    column = shuffled(days.to_frame()).profile()["day"]
    assert (column.errors, column.max.year) == (1, 1970)


def test_a_slice_of_a_spill_takes_little_more_than_its_own_bytes(tmp_path):
    text = pl.int_range(200_000, eager=True).cast(pl.String).str.zfill(20)
    rows = pl.DataFrame({"words": text, "code": text.str.tail(1).cast(pl.Categorical)})
    table = to_arrow(
        pl.concat([every_type(70_000).head(rows.height), rows], how="horizontal").rechunk()
    )
    written = spill.Spill.write(table, tmp_path / "spill", slices=50)
    part = written.slice(100_000, 4000)
    assert pl.DataFrame(part.read())["words"].equals(rows["words"][100_000:104_000])
    assert part.header + part.pages[1] - part.pages[0] < 0.05 * table.nbytes
    assert written.path.stat().st_size < 1.1 * table.nbytes
