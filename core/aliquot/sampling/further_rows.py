"""Random rows from a dataset's source, for work that needs more of them than its blocks hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW, STEP, Floats, Integers, mix
from aliquot.engine.executor import Progress
from aliquot.io import views
from aliquot.io.table import RawBatch, Table
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks, BlockSample
from aliquot.sampling.packing import restore, to_arrow

_CHUNK = 2**20
_BAND_BYTES = 3 * 10**8


def priorities(numbers: Integers, seed: int) -> Floats:
    """For each row number a place from 0 to 1, unrelated to whether a block holds that row."""
    stream = mix(mix(np.array([seed], np.uint64)) ^ STEP)
    return (mix(mix(numbers.astype(np.uint64)) ^ stream) >> np.uint64(11)) / 2.0**53


def random_share(blocks: Blocks, fraction: float, seed: int) -> Table:
    """About this share of the rows: whole blocks if there are enough, and else from the source."""
    if blocks.count_for(fraction) <= len(blocks):
        return BlockSample(blocks, fraction, seed)
    rows = views.view(
        views.numbered(blocks.whole()), partial(_below, fraction, seed, blocks.is_shuffled)
    )
    total = blocks.table_rows
    runs = (np.arange(start, min(start + _CHUNK, total)) for start in range(0, total, _CHUNK))
    rows.share = sum(int((priorities(run, seed) < fraction).sum()) for run in runs) / total
    return rows


class FurtherBlocks:
    """The rows that no block holds, as further random blocks of about the same size.

    One pass over the source fetches as many of them as fit in memory, when the first is read.
    """

    def __init__(self, blocks: Blocks, names: Sequence[str], seed: int, progress: Progress) -> None:
        self._blocks, self._names, self._seed, self._progress = blocks, names, seed, progress
        unheld = blocks.table_rows - int(blocks.sizes.sum())
        self._count: int = math.ceil(unheld / blocks.sizes.max(initial=1))
        self._fetched: dict[int, pl.DataFrame] = {}

    def __len__(self) -> int:
        return self._count

    def read(self, index: int) -> pl.DataFrame:
        """A block's stored cells, with `ROW`, in random order."""
        self.fetch([index])
        return self._fetched[index]

    def fetch(self, indices: Sequence[int]) -> None:
        """In one pass however many they are, for work that will hold them all anyway."""
        if all(index in self._fetched for index in indices):
            return
        self._fetched, size = {}, self._band_size  # The earlier ones make room first.
        first = min(indices) // size * size
        band = self._band(range(first, min(max(first + size, max(indices) + 1), self._count)))
        progress, stage = self._progress, "Taking more rows from the source"
        self._fetched = execute(self._blocks, band, progress=lambda _, p: progress(stage, p))

    @cached_property
    def _band_size(self) -> int:
        one = self._blocks.read(0, self._names).estimated_size()
        return max(1, int(_BAND_BYTES // max(one, 1)))

    def _band(self, indices: range) -> "_Band":
        base = self._blocks.base
        held = np.sort(base.collect(range(len(base)), [ROW])[ROW].to_numpy())
        return _Band(held, indices, self._count, self._seed, self._names)


@dataclass
class _Band(Aggregate[list[pl.DataFrame], dict[int, pl.DataFrame]]):
    """Some of `count` blocks, which divide the rows that are not `held` by their priorities."""

    held: Integers
    indices: range
    count: int
    seed: int
    columns: Sequence[str] = ()

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        if batch.index < 0:
            return []
        rows = batch.stored()[list(self.columns)]
        numbers = rows[ROW].to_numpy()
        places = priorities(numbers, self.seed) * self.count
        is_held = self.held.take(self.held.searchsorted(numbers), mode="clip") == numbers
        is_wanted = (self.indices.start <= places) & (places < self.indices.stop) & ~is_held
        # By way of Arrow, as filtered text would keep all of the batch's text in memory.
        return [restore(to_arrow(rows.filter(pl.Series(is_wanted))), batch.schema)]

    def merge(self, a: list[pl.DataFrame], b: list[pl.DataFrame]) -> list[pl.DataFrame]:
        return a + b

    def result(self, state: list[pl.DataFrame], sample: Sample) -> dict[int, pl.DataFrame]:
        rows = pl.concat(state)
        places = priorities(rows[ROW].to_numpy(), self.seed) * self.count
        order = places.argsort()
        rows, edges = rows[order], places[order].searchsorted([*self.indices, self.indices.stop])
        return {i: rows[a:b] for i, (a, b) in zip(self.indices, pairwise(edges), strict=True)}


def _below(fraction: float, seed: int, is_shuffled: bool, cells: RawBatch) -> RawBatch:
    rows = cells.rows.collect()
    is_drawn = pl.Series(priorities(rows[ROW].to_numpy(), seed) < fraction)
    return replace(cells, rows=rows.filter(is_drawn).drop([] if is_shuffled else [ROW]).lazy())
