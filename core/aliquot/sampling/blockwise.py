"""Aggregates that keep something of each batch: a user's result, or the column statistics."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, cores, silent
from aliquot.engine.results import Figure
from aliquot.io.schema import TableSchema
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.packed_batch import PackedBatch
from aliquot.sampling.packing import pack, restore, to_arrow
from aliquot.sampling.sketches import BLOCK, Cutoffs, TableSketch

T = TypeVar("T")
R = TypeVar("R")


class Listing(Aggregate[list[T], R]):
    """An aggregate whose result needs an item from each batch, all at once and in order."""

    batch_rows: int | None = sys.maxsize
    """All its rows end up in memory anyway, and blocks are quickest to read together."""

    def merge(self, a: list[T], b: list[T]) -> list[T]:
        return a + b


@dataclass(frozen=True)
class _Mapping(Listing[T, list[T]]):
    function: Callable[[pl.DataFrame], T]
    parsed: bool
    columns: Sequence[str]
    batch_rows = 1

    def initial(self, no_rows: Batch) -> list[T]:
        return []

    def partial(self, batch: Batch) -> list[T]:
        assert batch.blocks is not None
        rows = (batch.parsed() if self.parsed else batch.stored())[list(self.columns)]
        try:
            return [self.function(rows)]
        except (Exception, pl.exceptions.PanicException) as error:
            error.add_note(f"This happened on block {batch.blocks[0]}.")
            raise

    def result(self, state: list[T], sample: Sample) -> list[T]:
        return state


def map_blocks(
    blocks: Blocks,
    function: Callable[[pl.DataFrame], T],
    drawn: Integers,
    names: Sequence[str],
    *,
    parsed: bool,
    executor: futures.Executor | None,
    progress: Progress,
) -> list[T]:
    """A user's serial function on each of the `drawn` blocks, in parallel."""
    mapping, where = _Mapping(function, parsed, names), Executor.anywhere(pool=executor)
    return execute(blocks, mapping, drawn=drawn, executor=where, progress=progress)


@dataclass(frozen=True)
class _Picking(Listing[pl.DataFrame, list[pl.DataFrame]]):
    numbers: pl.Series
    columns: Sequence[str]
    batch_rows = 1

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        is_block = batch.blocks is not None and len(batch.blocks) > 0
        if is_block and not pl.Series(batch.arrow([ROW])[ROW]).is_in(self.numbers).any():
            return []
        rows = batch.stored()[list(self.columns)].filter(pl.col(ROW).is_in(self.numbers))
        block = pl.lit(batch.blocks[0] if is_block else -1, pl.Int64)  # type: ignore[index]
        # The copy lets go of the batch's text.
        return [pl.DataFrame(to_arrow(rows)).with_columns(block.alias(BLOCK))] if len(rows) else []

    def result(self, state: list[pl.DataFrame], sample: Sample) -> list[pl.DataFrame]:
        return state


def rows_numbered(
    blocks: Blocks, numbers: Sequence[int], executor: Executor, progress: Progress
) -> pl.DataFrame:
    """Some whole rows of the table, with `ROW` and their `BLOCK`, which is -1 if none holds them."""
    if not numbers:
        return blocks.no_tail_rows(blocks.schema.names)
    wanted = pl.Series(numbers, dtype=pl.Int64).implode()

    def pick(names: list[str], drawn: Integers | None) -> list[pl.DataFrame]:
        picking = _Picking(wanted, [*names, ROW])
        return execute(blocks, picking, drawn=drawn, executor=executor, progress=progress)

    rows = pl.concat(pick(blocks.schema.names, None))
    if not blocks.is_complete:
        for held in pick([], np.arange(len(blocks))):
            rows[rows[ROW].is_in(held[ROW].implode()).arg_true(), BLOCK] = held[BLOCK][0]
    return restore(rows, blocks.schema).sort(ROW)


def process_pool() -> futures.Executor:
    """Unlike the standard library's, it takes lambdas and functions from a notebook."""
    from loky import get_reusable_executor

    executor: futures.Executor = get_reusable_executor(cores())
    return executor


Sketched = tuple[list[T], TableSketch]


class Sketching(Aggregate[Sketched[T], Sketched[T]]):
    """The columns' sketches, and whatever else `work` makes of each batch that has its sketch.

    Each task is given the cutoffs of the batches merged so far, so that it finds and returns little.
    """

    batch_rows = 1

    def __init__(
        self,
        schema: TableSchema,
        work: Callable[[Cutoffs, Batch], Sketched[T]],
        coded: Sequence[str] = (),
        empty: TableSketch | None = None,
    ) -> None:
        self.columns, self.coded, self._work = schema.names, coded, work
        self._empty = self._merged = empty or TableSketch.empty(schema)

    def partial(self, batch: Batch) -> Sketched[T]:
        return ([], self._empty) if batch.index < 0 else self._work(self._empty.cutoffs(), batch)

    def partials(self) -> Iterator[Callable[[Batch], Sketched[T]]]:
        self._merged = self._empty
        while True:
            yield partial(self._work, self._merged.cutoffs())

    def merge(self, a: Sketched[T], b: Sketched[T]) -> Sketched[T]:
        self._merged = a[1].merge(b[1])
        return a[0] + b[0], self._merged

    def result(self, state: Sketched[T], sample: Sample) -> Sketched[T]:
        return state


def measure(
    blocks: Blocks, names: Sequence[str], progress: Progress = silent
) -> tuple[BlockStats, dict[str, Figure]]:
    """Some columns' statistics and distinct counts. Unless there are none, that takes a pass."""
    schema, in_order = blocks.schema.select(names), np.arange(len(blocks) if names else 0)
    drawn = in_order if blocks.is_complete or not names else None
    parts, sketch = execute(blocks, Sketching(schema, _measure), drawn=drawn, progress=progress)
    stats = BlockStats.join(schema, parts)
    return stats, {name: sketch.distinct[name].count(stats[name].count) for name in names}


def _measure(cutoffs: Cutoffs, batch: Batch) -> Sketched[BlockStats]:
    rows = batch.stored()[cutoffs.schema.names]
    packed = PackedBatch(cutoffs.schema, pack(rows, has_views=True))
    return [BlockStats.of_batch(packed, [rows.height])], cutoffs.sketch(packed)
