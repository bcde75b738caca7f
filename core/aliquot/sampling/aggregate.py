"""Aggregate, which every statistic is, and `execute`, which runs one over a table."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, count, repeat
from typing import Generic, Self, TypeVar

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.limits import Budget
from aliquot.engine.stopping import Schedule, StoppingRule
from aliquot.io.reader import BATCH_BYTES, Reader, changed
from aliquot.io.schema import TableSchema
from aliquot.io.table import Table
from aliquot.io.views import only
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import to_arrow
from aliquot.sampling.sketches import BLOCK

S = TypeVar("S")
R = TypeVar("R")

NO_TAIL = pl.Schema({ROW: pl.Int64, BLOCK: pl.Int64})


@dataclass(frozen=True)
class Batch:
    """Some rows of the columns that an aggregate reads, in whichever form suits it."""

    schema: TableSchema
    index: int
    """Its place in the pass. The batch of no rows that starts every pass has -1."""
    stored: Callable[[], pl.DataFrame]
    """The cells as they are stored. Rows from blocks have their source row numbers in `ROW`."""
    blocks: Integers | None = None
    """The blocks that it consists of, if any. None is read until its cells are asked for."""
    tail_places: pl.DataFrame = field(default_factory=NO_TAIL.to_frame)
    read_arrow: Callable[[Sequence[str] | None], pa.Table] | None = None

    def parsed(self) -> pl.DataFrame:
        """The cells as statistics see them: in their intended types, or null."""
        return self.schema.parse(self.stored())

    def arrow(self, names: Sequence[str] | None = None) -> pa.Table:
        """`parsed`, for DuckDB or NumPy. It may leave out the columns that `names` lacks."""
        return self.read_arrow(names) if self.read_arrow else to_arrow(self.parsed())

    def in_tail(self, rows: pl.DataFrame | pa.Table) -> npt.NDArray[np.bool_]:
        """Which of its rows the aggregate has already evaluated, in its `initial` state."""
        if self.blocks is None or self.tail_places.is_empty():
            return np.zeros(len(rows), bool)
        is_own = np.isin(self.tail_places[BLOCK].to_numpy(), self.blocks)
        own, numbers = self.tail_places[ROW].to_numpy()[is_own], pl.Series(rows[ROW]).to_numpy()
        # The last 16 bits rule out most rows, in less than half the time of a hash table.
        endings = np.zeros(2**16, bool)
        endings[own.astype(np.uint16)] = True
        found = endings.take(numbers.astype(np.uint16))
        found[found] = np.isin(numbers[found], own)
        return found


@dataclass(frozen=True)
class Sample:
    """The rows that went into a state: all of a table's, or a simple random sample of them."""

    schema: TableSchema
    rows: int
    """Like the other counts, it includes those that cleaning rules then drop."""
    table_rows: int
    confidence: float = 0.95
    blocks: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    """The blocks that they came from, if they did."""
    notes: Sequence[str] = ()
    """What the user should know about how the table was read."""
    tail_rows: int = 0
    """How many rows the aggregate evaluates exactly, whether they are drawn or not."""
    tail_rows_drawn: int = 0

    @property
    def exact(self) -> bool:
        return self.rows == self.table_rows

    @property
    def rest_rows(self) -> int:
        """The rows drawn outside the tail: a simple random sample of `rest_table_rows`."""
        return self.rows - self.tail_rows_drawn

    @property
    def rest_table_rows(self) -> int:
        return self.table_rows - self.tail_rows

    @property
    def rows_read(self) -> int:
        """As users are told it: those drawn and those of the tail."""
        return self.rest_rows + self.tail_rows

    @property
    def unread_share(self) -> float:
        return 1 - self.rows / max(self.table_rows, 1)


class Aggregate(ABC, Generic[S, R]):
    """A result of type `R`, by way of states of type `S` that add up over batches of rows.

    `partial` runs on a thread or on a cluster's worker, perhaps twice, so it changes nothing.
    States are merged in the order of their batches, however many workers there are.
    Most aggregates need only `partial`, `merge` and `result`.
    """

    columns: Sequence[str] | None = None
    """Those that it reads; by default all. A pass over a source has `ROW` only if it is listed."""
    batch_rows: int | None = None
    """How many rows of blocks to join into a batch, in place of the usual. 1 keeps each apart."""
    coded: Sequence[str] = ()
    """The text columns that it can take as dictionary codes."""
    tail_places: pl.DataFrame = NO_TAIL.to_frame()
    """`ROW` and `BLOCK` of the extreme rows that `initial` evaluates, as a sample may miss them."""

    @abstractmethod
    def partial(self, batch: Batch) -> S: ...

    def merge(self, a: S, b: S) -> S:
        """A new state, as an earlier execution may still go on from `a`."""
        raise NotImplementedError

    @abstractmethod
    def result(self, state: S, sample: Sample) -> R:
        """Exact if the sample is, and else an estimate for the whole table, with its interval.

        With a stopping rule it is also asked for before the first block, of no rows.
        """

    def partials(self) -> Iterator[Callable[[Batch], S]]:
        """The work for each batch in turn, if it differs. Each is taken as its task is made."""
        return repeat(self.partial)

    def fold(self, states: Iterator[S]) -> S:
        """Merge states where `execute` was called. Override it to write them out instead."""
        return reduce(self.merge, states)

    def initial(self, no_rows: Batch) -> S:
        """The state before the first block. A pass over a source starts without it."""
        return self.partial(no_rows)

    def shortfall(self, result: R, rule: StoppingRule) -> float:
        """How many times wider the result's worst interval is than the rule allows."""
        return math.inf

    def is_certain(self, result: R) -> bool:
        """Whether no unread row can change it, as when the column statistics already give it."""
        return False

    def needs_every_row(self, result: R) -> bool:
        """Whether it shows that no sample can be trusted, so that the next look is at all rows."""
        return False

    def finish(self, run: "Execution[S, R]", progress: Progress) -> S | None:
        """The state of every row, if it has a better way there than merging the other batches."""
        return None


def execute(
    table: Table | Reader,
    aggregate: Aggregate[S, R] | Callable[[], Aggregate[S, R]],
    *,
    stop: StoppingRule | None = None,
    drawn: Integers | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    budget: Budget | None = None,
    batch_bytes: int | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> R:
    """Run an aggregate over every row or, if the table has random blocks, until `stop` is met.

    In place of `stop`, `drawn` names the very blocks to read.
    Give a `Reader` for several passes to share the column types that the first one settles.
    A pass starts again if a late cell changes a type, so an aggregate that depends on the types
    is given as a function that makes it. A `budget` sets the workers and the `batch_bytes`.
    """
    make: Callable[[], Aggregate[S, R]]
    make = (lambda: aggregate) if isinstance(aggregate, Aggregate) else aggregate
    executor = executor or Executor.anywhere()
    if isinstance(table, Reader):
        reader = table
    elif (blocks := table.blocks) is None:
        reader = _reader(table, make().columns)
    else:
        run = replace(Execution.start(blocks, make(), seed, confidence), executor=executor)
        if drawn is not None:
            return replace(run, order=drawn).read(len(drawn), progress).result
        return (run.refine(stop, progress) if stop else run.finished(progress)).result
    if budget:
        batch_bytes = batch_bytes or budget.batch_bytes(reader.info.size, len(reader.schema))
        executor = replace(executor, workers=budget.workers(batch_bytes, len(reader.schema)))

    def attempt() -> tuple[Aggregate[S, R], S]:
        made = make()
        return made, _scan(reader, made, executor, progress, batch_bytes or BATCH_BYTES)

    made, state = reader.until_schema_holds(attempt)
    return made.result(state, _all_rows(reader, confidence))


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
    earlier: tuple[tuple[Sample, R], ...] | None = None
    """None before the first look."""
    is_cut_short: bool = False
    """Whether its stopping rule needed the source, which is gone or has changed."""

    @classmethod
    def start(
        cls, blocks: Blocks, aggregate: Aggregate[S, R], seed: int = 0, confidence: float = 0.95
    ) -> "Execution[S, R]":
        """Before the first block."""
        order, tail, notes = blocks.order(seed), aggregate.tail_places, blocks.manifest.notes
        state = _of_blocks(blocks, aggregate, (aggregate.initial, -1, order[:0]))
        sample = Sample(
            blocks.schema, 0, blocks.table_rows, confidence, order[:0], notes, len(tail)
        )
        return cls(blocks, aggregate, order, Executor.anywhere(), state, sample)

    @cached_property
    def result(self) -> R:
        return self.aggregate.result(self.state, self.sample)

    @property
    def history(self) -> tuple[tuple[Sample, R], ...]:
        """After each look so far, this one included."""
        return () if self.earlier is None else (*self.earlier, (self.sample, self.result))

    @property
    def blocks_read(self) -> int:
        return len(self.sample.blocks)

    @property
    def exact(self) -> bool:
        has_read_all = self.sample.exact and self.earlier is not None
        return has_read_all or self.aggregate.is_certain(self.result)

    def steps(
        self, stop: StoppingRule, progress: Progress = silent, growth: float | None = None
    ) -> Iterator[Self]:
        """Go on until `stop` is met, yielding after each look. No block is read twice."""
        schedule = Schedule(stop, self.blocks.sizes, self.blocks.table_rows, growth)
        run, pace = self, 0.0
        while not run.exact:
            read, shortfall = run.blocks_read, math.inf
            if read and stop.asks_precision:
                shortfall = self.aggregate.shortfall(run.result, stop)
            if (wanted := schedule.next_look(read, shortfall, pace)) is None:
                return
            started = time.perf_counter()
            progress("Reading blocks", read / max(schedule.last, 1))
            is_all = schedule.is_every_row(wanted)
            if is_all and stop.fraction != 1 and not self.blocks.has_every_row():
                if read >= schedule.sampled_at_most:
                    yield replace(run, is_cut_short=True)
                    return
                wanted, is_all = min(wanted, schedule.sampled_at_most), False
            run = run.finished(progress) if is_all else run._grown(wanted, progress)
            pace = (time.perf_counter() - started) / max(wanted - read, 1)
            yield run

    def refine(
        self, stop: StoppingRule, progress: Progress = silent, growth: float | None = None
    ) -> Self:
        """The last of `steps`."""
        return (deque(self.steps(stop, progress, growth), maxlen=1) or [self])[-1]

    def finished(self, progress: Progress = silent) -> Self:
        """After every row: from the other blocks if they hold all, and else from the source."""
        if (state := self.aggregate.finish(self, progress)) is not None:
            every = replace(self.sample, rows=self.sample.table_rows, blocks=self.order)
            return self._at(state, replace(every, tail_rows_drawn=every.tail_rows))
        if self.blocks.is_complete:
            return self.read(len(self.order), progress)
        reader = _reader(self.blocks.whole(), self.aggregate.columns)
        state = reader.until_schema_holds(
            partial(_scan, reader, self.aggregate, self.executor, progress)
        )
        if self.blocks.keeps_every_row and reader.log.rows != self.blocks.table_rows:
            raise changed(reader.source.name)
        rows = self.blocks.table_rows
        return self._at(state, Sample(self.blocks.schema, rows, rows, self.sample.confidence))

    def read(self, blocks_read: int, progress: Progress = silent) -> Self:
        """After this many blocks in all."""
        aggregate, drawn = self.aggregate, self.order[self.blocks_read : blocks_read]
        self.blocks.keep_in_memory(self.order[:blocks_read])
        runs = self.blocks.in_runs(drawn)
        if aggregate.batch_rows:
            each = max(1, aggregate.batch_rows // int(self.blocks.sizes.max(initial=1)))
            runs = [drawn[start : start + each] for start in range(0, len(drawn), each)]
        # A cluster gets the aggregate once, and a task carries only what is its own.
        owns = (None if own == aggregate.partial else own for own in aggregate.partials())
        tasks = zip(owns, count(self.blocks_read), runs, strict=False)
        work = partial(_of_blocks, self.blocks, aggregate)

        is_alone = len(runs) == 1 and not (self.executor.cluster or self.executor.pool)
        executor = Executor(0) if is_alone else self.executor

        def states() -> Generator[S]:
            yield self.state
            done = self.blocks_read
            with closing(executor.map(work, tasks)) as results:
                for run, state in zip(runs, results, strict=True):
                    yield state
                    done += len(run)
                    progress("Reading blocks", done / len(self.order))

        with closing(states()) as in_order:
            state = aggregate.fold(in_order)
        read = self.order[:blocks_read]
        rows = int(self.blocks.sizes[read].sum())
        in_tail = int(np.isin(aggregate.tail_places[BLOCK].to_numpy(), read).sum())
        return self._at(
            state, replace(self.sample, rows=rows, blocks=read, tail_rows_drawn=in_tail)
        )

    def _grown(self, blocks_read: int, progress: Progress) -> Self:
        """Like `read`, but go on to every row if no sample can be trusted."""
        if self.aggregate.needs_every_row(self.result):
            return self.finished(progress)
        grown = self.read(blocks_read, progress)
        if grown.sample.exact or not self.aggregate.needs_every_row(grown.result):
            return grown
        return replace(grown.finished(progress), earlier=self.history)

    def _at(self, state: S, sample: Sample) -> Self:
        """After a look that came to this state."""
        return replace(self, state=state, sample=sample, earlier=self.history, is_cut_short=False)


def _of_blocks(
    blocks: Blocks,
    aggregate: Aggregate[S, R],
    task: tuple[Callable[[Batch], S] | None, int, Integers],
) -> S:
    own, index, run = task
    wanted = blocks.schema.names if aggregate.columns is None else aggregate.columns
    names = list(dict.fromkeys([*wanted, ROW]))
    arrow = (lambda chosen: blocks.read_parsed(run, chosen or names)) if len(run) else None
    stored = partial(blocks.collect, run, names)
    batch = Batch(blocks.schema, index, stored, run, aggregate.tail_places, arrow)
    return (own or aggregate.partial)(batch)


def every_row(blocks: Blocks, names: Sequence[str], progress: Progress) -> Iterator[pa.Table]:
    """The parsed table in batches, for an engine such as DuckDB that pulls rows by itself."""
    if not blocks.is_complete:
        reader = _reader(blocks.whole(), names)
        yield from (to_arrow(reader.schema.parse(rows)) for rows in reader.stream(progress))
        return
    runs = blocks.in_runs(np.arange(len(blocks)))
    read = partial(blocks.read_parsed, names=names or [ROW])
    with closing(Executor().map(read, runs)) as tables:
        for done, table in enumerate(tables):
            progress("Reading every row", done / len(runs))
            yield table


def _reader(table: Table, columns: Sequence[str] | None) -> Reader:
    return Reader(table if columns is None else only(table, columns))


def _scan(
    reader: Reader,
    aggregate: Aggregate[S, R],
    executor: Executor,
    progress: Progress,
    size: int = BATCH_BYTES,
) -> S:
    """One attempt at every row, under the types that the reader assumes so far."""
    schema = reader.schema
    no_rows = schema.numbered if reader.is_numbered else schema.stored
    first = aggregate.partial(Batch(schema, -1, no_rows.to_frame))
    works = (partial(_of_rows, own, schema, i) for i, own in enumerate(aggregate.partials()))
    states = reader.map(
        works, size=size, executor=executor, progress=progress, coded=aggregate.coded
    )
    return aggregate.fold(chain([first], states))


def _of_rows(work: Callable[[Batch], S], schema: TableSchema, index: int, rows: pl.DataFrame) -> S:
    return work(Batch(schema, index, lambda: rows))


def _all_rows(reader: Reader, confidence: float) -> Sample:
    rows = reader.log.rows
    return Sample(reader.schema, rows, rows, confidence, notes=reader.notes)
