"""Aggregate, which every statistic is, and `execute`, which runs one over a table."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import count
from typing import Generic, Self, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.limits import Budget
from aliquot.engine.stopping import StoppingRule, converge
from aliquot.io.reader import BATCH_BYTES, Reader
from aliquot.io.schema import TableSchema
from aliquot.io.table import Table
from aliquot.io.views import only
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import to_arrow

S = TypeVar("S")
R = TypeVar("R")


@dataclass(frozen=True)
class Batch:
    """Some rows of the columns that an aggregate reads, in whichever form suits it."""

    schema: TableSchema
    index: int
    """Its place in the pass. The batch of no rows that starts every pass has -1."""
    stored: Callable[[], pl.DataFrame]
    """The cells as they are stored. Rows from blocks have their source row numbers in `ROW`."""

    def parsed(self) -> pl.DataFrame:
        """The cells as statistics see them: in their intended types, or null."""
        return self.schema.parse(self.stored())

    def arrow(self) -> pa.Table:
        """`parsed`, for DuckDB or NumPy."""
        return to_arrow(self.parsed())


@dataclass(frozen=True)
class _BlockBatch(Batch):
    arrow_of_blocks: Callable[[], pa.Table]

    def arrow(self) -> pa.Table:
        return self.arrow_of_blocks()


@dataclass(frozen=True)
class Sample:
    """The rows that went into a state: all of a table's, or a simple random sample of them."""

    schema: TableSchema
    rows: int
    """Like `table_rows`, it counts those that cleaning rules then drop."""
    table_rows: int
    confidence: float = 0.95
    blocks: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    """The blocks that they came from, if they did."""
    notes: Sequence[str] = ()
    """What the user should know about how the table was read."""

    @property
    def exact(self) -> bool:
        return self.rows == self.table_rows


class Aggregate(ABC, Generic[S, R]):
    """A result of type `R`, by way of states of type `S` that add up over batches of rows.

    `partial` runs on a thread or on a cluster's worker, perhaps twice, so it changes nothing.
    States are merged in the order of their batches, however many workers there are.
    """

    columns: Sequence[str] | None = None
    """Those that it reads; by default all."""

    @abstractmethod
    def partial(self, batch: Batch) -> S: ...

    @abstractmethod
    def merge(self, a: S, b: S) -> S: ...

    @abstractmethod
    def result(self, state: S, sample: Sample) -> R:
        """Exact if the sample is, and else an estimate for the whole table, with its interval."""

    def shortfall(self, result: R, rule: StoppingRule) -> float:
        """How many times wider the result's worst interval is than the rule allows."""
        return math.inf


def execute(
    table: Table | Reader,
    aggregate: Aggregate[S, R],
    *,
    stop: StoppingRule | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    budget: Budget | None = None,
    progress: Progress = silent,
) -> R:
    """Run an aggregate over every row or, if the table has random blocks, until `stop` is met.

    Give a `Reader` for several passes to share the column types that the first one settles.
    """
    if not isinstance(table, Reader) and (blocks := table.blocks) is not None:
        run = Execution.start(blocks, aggregate, seed, confidence)
        return (run.refine(stop, progress) if stop else run.finished(progress)).result
    state, sample = _scan(table, aggregate, Executor.anywhere(), budget, progress)
    return aggregate.result(state, replace(sample, confidence=confidence))


@dataclass(frozen=True)
class Execution(Generic[S, R]):
    """An aggregate partway through a table's random blocks. It never changes, but gives new ones."""

    blocks: Blocks
    aggregate: Aggregate[S, R]
    order: Integers
    executor: Executor
    """Where it was started, and so where it goes on."""
    state: S
    sample: Sample
    result: R

    @classmethod
    def start(
        cls, blocks: Blocks, aggregate: Aggregate[S, R], seed: int = 0, confidence: float = 0.95
    ) -> "Execution[S, R]":
        """Before the first block."""
        order = blocks.order(seed)
        state = _of_blocks(blocks, aggregate, (-1, order[:0]))
        sample = Sample(
            blocks.schema, 0, blocks.table_rows, confidence, notes=blocks.manifest.notes
        )
        result = aggregate.result(state, sample)
        return cls(blocks, aggregate, order, Executor.anywhere(), state, sample, result)

    @property
    def blocks_read(self) -> int:
        return len(self.sample.blocks)

    @property
    def exact(self) -> bool:
        return self.sample.exact

    def steps(
        self, stop: StoppingRule, progress: Progress = silent, growth: float | None = None
    ) -> Iterator[Self]:
        """Go on until `stop` is met, yielding after each look. No block is read twice."""
        return converge(self, self.blocks.sizes, stop, progress, growth)

    def refine(
        self, stop: StoppingRule, progress: Progress = silent, growth: float | None = None
    ) -> Self:
        """The last of `steps`."""
        return (deque(self.steps(stop, progress, growth), maxlen=1) or [self])[-1]

    def shortfall(self, stop: StoppingRule) -> float:
        return self.aggregate.shortfall(self.result, stop) if self.blocks_read else math.inf

    def grown(self, blocks_read: int, progress: Progress = silent) -> Self:
        """After this many blocks in all."""
        state, done = self.state, self.blocks_read
        runs = self.blocks.in_runs(self.order[done:blocks_read])
        work = partial(_of_blocks, self.blocks, self.aggregate)
        for run, more in zip(runs, self.executor.map(work, enumerate(runs, done)), strict=True):
            state, done = self.aggregate.merge(state, more), done + len(run)
            progress("Reading blocks", done / len(self.order))
        drawn = self.order[:done]
        rows = int(self.blocks.sizes[drawn].sum())
        return self._at(state, replace(self.sample, rows=rows, blocks=drawn))

    def finished(self, progress: Progress = silent) -> Self:
        """After every row: from the other blocks if they hold all, and else from the source."""
        if self.blocks.is_complete:
            return self.grown(len(self.order), progress)
        state, sample = _scan(self.blocks.whole(), self.aggregate, self.executor, None, progress)
        return self._at(state, replace(sample, confidence=self.sample.confidence))

    def _at(self, state: S, sample: Sample) -> Self:
        return replace(
            self, state=state, sample=sample, result=self.aggregate.result(state, sample)
        )


def _of_blocks(blocks: Blocks, aggregate: Aggregate[S, R], task: tuple[int, Integers]) -> S:
    index, run = task
    names = [*(blocks.schema.names if aggregate.columns is None else aggregate.columns), ROW]
    stored, arrow = partial(blocks.collect, run, names), partial(blocks.read_parsed, run, names)
    if len(run):
        return aggregate.partial(_BlockBatch(blocks.schema, index, stored, arrow))
    return aggregate.partial(Batch(blocks.schema, index, stored))


def _scan(
    table: Table | Reader,
    aggregate: Aggregate[S, R],
    executor: Executor,
    budget: Budget | None,
    progress: Progress,
) -> tuple[S, Sample]:
    if not isinstance(table, Reader):
        table = Reader(table if aggregate.columns is None else only(table, aggregate.columns))
    reader, size = table, BATCH_BYTES
    if budget:
        size = budget.batch_bytes(reader.info.size, len(reader.schema))
        executor = replace(executor, workers=budget.workers(size))

    def attempt() -> S:
        work = partial(_of_rows, aggregate, reader.schema)
        works = (partial(work, index) for index in count())
        states = reader.map(works, size=size, executor=executor, progress=progress)
        return reduce(aggregate.merge, states, work(-1, reader.schema.stored.to_frame()))

    state = reader.settle(attempt)
    return state, Sample(
        reader.schema, reader.account.rows, reader.account.rows, notes=reader.notes
    )


def _of_rows(aggregate: Aggregate[S, R], schema: TableSchema, index: int, rows: pl.DataFrame) -> S:
    return aggregate.partial(Batch(schema, index, lambda: rows))
