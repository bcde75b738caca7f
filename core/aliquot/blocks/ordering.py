"""Undoing the shuffle, for exports: rows that carry their source numbers, back in that order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise

import numpy as np
import polars as pl

from aliquot import storage
from aliquot.blocks.packing import restore, to_arrow
from aliquot.blocks.plan import DEFAULT_MEMORY, Budget
from aliquot.blocks.spill import Slice, Spill, read_slices
from aliquot.columns import ROW, Integers
from aliquot.sources.layout import Layout
from aliquot.sources.protocol import Cells, Outline, Piece, Source
from aliquot.sources.reader import Reader
from aliquot.storage import AnyPath
from aliquot.tasks import Progress, Runner, silent
from aliquot.units import parse_bytes

_Sorted = tuple[Spill, Integers]
"""A batch sorted by row number, and where each of its pages starts."""


@contextmanager
def in_source_order(
    source: Source, scratch: AnyPath, progress: Progress = silent, budget: Budget | None = None
) -> Iterator[Source]:
    """The same table in the order of its original. A shuffled one is spilled inside `scratch`."""
    reader = Reader(source)
    if not reader.is_numbered:
        yield source
        return
    budget, outline = budget or Budget(parse_bytes(DEFAULT_MEMORY)), reader.outline
    size = budget.batch_bytes(outline.size, len(reader.layout))
    with storage.scratch(scratch) as folder:
        works = (partial(_spill, folder / str(i), outline.size // size + 1) for i in count())
        runner = Runner.anywhere(budget.workers(size))
        batches = reader.settle(
            lambda: list(reader.map(works, size=size, runner=runner, progress=progress))
        )
        outline = replace(outline, rows=reader.account.rows)
        yield _Ordered(
            source.name, source.paths, outline, reader.layout, [b for b in batches if b], size
        )


def _spill(path: AnyPath, slices: int, rows: pl.DataFrame) -> _Sorted | None:
    if rows.is_empty():
        return None
    rows = rows.rechunk()[rows[ROW].arg_sort()]
    spill = Spill.write(to_arrow(rows).combine_chunks(), path, slices)
    return spill, rows[ROW].to_numpy()[:: spill.page_rows].copy()


@dataclass(frozen=True)
class _Ordered:
    name: str
    paths: tuple[AnyPath, ...]
    _outline: Outline
    layout: Layout
    batches: list[_Sorted]
    size: int

    def fingerprint(self) -> None:
        return None

    def outline(self) -> Outline:
        return self._outline

    def pieces(self, size: int) -> Iterator[Piece]:
        if not self.batches:
            return
        # Pages are about equally large, so their first rows mark off equal parts of the table.
        marks = np.sort(np.concatenate([starts for _, starts in self.batches]))
        total = sum(spill.size for spill, _ in self.batches)
        cuts = np.unique(marks[:: max(1, len(marks) * self.size // max(total, 1))]).tolist()
        for start, end in pairwise([*cuts, 2**63 - 1]):
            load = partial(_read, self.layout, list(self._slices(start, end)), start, end)
            yield Piece(self.name, total // len(cuts), load)

    def _slices(self, start: int, end: int) -> Iterator[Slice]:
        for spill, starts in self.batches:
            first = max(0, int(np.searchsorted(starts, start, side="right")) - 1) * spill.page_rows
            last = min(spill.rows, int(np.searchsorted(starts, end)) * spill.page_rows)
            if first < last:
                yield spill.slice(first, last - first)


def _read(layout: Layout, slices: list[Slice], start: int, end: int) -> Cells:
    parts = []
    for table in read_slices(slices):
        pages = restore(table, layout)
        low, high = pages[ROW].search_sorted(pl.Series([start, end]))
        parts.append(pages[low:high])
    rows = pl.concat(parts, rechunk=True)
    return Cells(rows[rows[ROW].arg_sort()].lazy())
