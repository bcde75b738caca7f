"""Aggregates over files, frames and blocks, against NumPy."""

import math
from functools import partial
from itertools import chain, count

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.engine.columns import ROW
from aliquot.engine.results import Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import Cancelled
from aliquot.io.reader import Reader
from aliquot.sampling.aggregate import Aggregate, Execution, execute
from aliquot.sampling.blocks import Blocks

X = np.random.default_rng(0).lognormal(size=200_000)
FRAME = pl.DataFrame({"x": X, "other": np.arange(len(X))})


class Mean(Aggregate):
    columns = ("x",)

    def partial(self, batch):
        x = batch.parsed()["x"].cast(pl.Float64).drop_nulls().to_numpy()
        return np.array([len(x), x.sum(), x @ x])

    def merge(self, a, b):
        return a + b

    def result(self, state, sample):
        count, total, squares = state
        mean = total / max(count, 1)
        margin = 2 * math.sqrt((squares - total * mean) * sample.unread_share) / max(count, 1)
        return Intervals(*np.array([[mean], [mean - margin], [mean + margin]]))

    def shortfall(self, result, rule):
        return rule.shortfall(result)


class Numbers(Aggregate):
    """The source row numbers, but for those of the tail."""

    columns = ()

    def partial(self, batch):
        rows = batch.arrow()
        return rows[ROW].to_numpy()[~batch.in_tail(rows)].tolist()

    def merge(self, a, b):
        return a + b

    def result(self, state, sample):
        return state


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aggregate")
    FRAME.write_csv(folder / "x.csv")
    FRAME.write_parquet(folder / "x.parquet")
    aq.partition(folder / "x.parquet", folder / "x.aq", block_rows=2000)
    return folder


@pytest.fixture
def blocks(folder):
    return Blocks(folder / "x.aq")


def drawn(run):
    return run.blocks.collect(run.sample.blocks, [ROW])[ROW].to_numpy()


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.aq", None])
def test_every_kind_of_table_gives_the_exact_result(folder, name):
    found = execute(as_table(folder / name if name else FRAME, {}), Mean())
    assert found.low == found.high == pytest.approx(X.mean(), rel=1e-12)


def test_a_late_cell_that_changes_a_type_starts_the_pass_again(write):
    path = write("x\n" + "1\n" * 400_000 + "0.5\n")
    reader, assumed = Reader(as_table(path, {})), []

    def make():
        assumed.append(reader.schema["x"].dtype)
        return Mean()

    assert execute(reader, make).value == 400_000.5 / 400_001
    assert [dtype.is_integer() for dtype in assumed] == [True, False]


def test_each_batch_gets_its_own_work_and_is_folded_in_order(folder):
    class Labelled(Numbers):
        columns = None

        def partial(self, batch, label=-1):
            return label, batch.index, batch.stored()["other"].to_list()

        def partials(self):
            return (partial(self.partial, label=label) for label in count())

        def fold(self, states):
            return zip(*states, strict=True)

    labels, indices, values = execute(as_table(folder / "x.csv", {}), Labelled(), batch_bytes=10**6)
    assert len(labels) > 3
    assert labels == indices == tuple(range(-1, len(labels) - 1))
    assert list(chain(*values)) == list(range(len(X)))


@pytest.mark.parametrize("name", ["x.csv", "x.aq"])
def test_progress_can_cancel(folder, name):
    def cancel(stage, done):
        raise Cancelled

    with pytest.raises(Cancelled):
        execute(as_table(folder / name, {}), Mean(), progress=cancel)


def test_a_fraction_is_that_share_of_the_rows(blocks):
    run = Execution.start(blocks, Mean()).refine(StoppingRule(fraction=0.1))
    assert run.sample.rows == len(drawn(run)) == 20_000
    assert run.result.value == pytest.approx(X[drawn(run)].mean())


@pytest.mark.parametrize("stop", [{"rel_error": 0.02}, {"abs_error": 0.033}])
def test_it_stops_at_the_first_look_that_is_precise_enough(blocks, stop):
    run = Execution.start(blocks, Mean()).refine(StoppingRule(**stop), growth=1.5)
    *earlier, last = (result.high - result.value for _, result in run.history)
    assert last <= 0.0335
    assert min(earlier) > 0.032
    assert not run.exact


def test_a_table_of_no_rows_has_an_exact_result(shuffled):
    run = Execution.start(shuffled(FRAME.clear()).blocks, Mean()).refine(StoppingRule(fraction=0.1))
    assert (run.exact, len(run.history)) == (True, 1)


@pytest.mark.parametrize(("batch_rows", "batches"), [(1, 100), (None, 4), (10**9, 1)])
def test_blocks_are_joined_into_batches_as_asked(blocks, batch_rows, batches):
    sizes = Numbers()
    sizes.batch_rows, sizes.partial = batch_rows, lambda batch: [batch.stored().height]
    assert execute(blocks, sizes) == [0, *[len(X) // batches] * batches]


def test_no_time_allows_one_look(blocks):
    run = Execution.start(blocks, Mean()).refine(StoppingRule(seconds=0))
    assert [sample.rows for sample, _ in run.history] == [2000]


def test_no_row_is_read_twice_and_the_tail_is_set_apart(blocks):
    numbers = Numbers()
    numbers.tail_places = blocks.tail_places
    tail = set(blocks.tail_places[ROW])
    run = Execution.start(blocks, numbers).read(3).read(10)
    assert tail
    assert sorted(run.result) == sorted(set(drawn(run)) - tail)
    assert run.sample.rest_rows == len(run.result)
    assert run.sample.rows_read == len(set(drawn(run)) | tail)
    assert sorted([*run.finished().result, *tail]) == list(range(len(X)))


def test_a_certain_result_reads_nothing(blocks):
    mean = Mean()
    mean.is_certain = lambda result: True
    run = Execution.start(blocks, mean).refine(StoppingRule(fraction=1))
    assert run.exact
    assert not run.history


def test_a_sample_that_cannot_be_trusted_is_never_shown(blocks):
    mean = Mean()
    mean.needs_every_row = lambda result: result.value > 0
    mean.finish = lambda *_: np.array([1, 7, 49])
    run = Execution.start(blocks, mean).refine(StoppingRule(fraction=0.01))
    assert run.exact
    assert [result.value for _, result in run.history] == [7]


def test_blocks_that_hold_a_sample_finish_from_their_source(blocks):
    blocks.table_rows, blocks.sizes = len(X), blocks.sizes[:10]
    start = Execution.start(blocks, Mean())
    assert start.refine(StoppingRule(fraction=0.05)).sample.rows == 10_000
    run = start.refine(StoppingRule(fraction=0.15))
    assert run.exact
    assert run.result.value == pytest.approx(X.mean(), rel=1e-12)
