"""A first look at a table of any size, from scattered rows. They are no random sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, cells
from aliquot.engine.executor import Executor
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import is_remote
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table, evenly_spaced
from aliquot.stats.bins import Bins, choose_bins

PLACES, BYTES = 16, 2 * 10**6
REMOTE_PLACES = 4
"""Each place in Parquet takes a whole page of every column, which may be a megabyte."""
MOST_SHAPES = 12


@dataclass(frozen=True)
class Preview:
    schema: TableSchema
    """The types that these rows suggest. The others may widen them, or add columns."""
    rows: pl.DataFrame
    places: int
    """How many runs of neighbouring rows they are. One run is the table's first rows."""
    table_rows: int
    """Roughly."""
    shapes: list[tuple[Bins, Floats]]
    """The first columns that vary, with the share of these rows in each bin."""


def preview(table: Table) -> Preview:
    """It reads a fixed amount, from a fixed number of files."""
    parts = list(table.versions())
    places = REMOTE_PLACES if any(map(is_remote, table.paths[:1])) else PLACES
    chosen = evenly_spaced(parts, places)
    some = table.subset(chosen)
    fragments = list(some.scattered(places, BYTES))
    # The time goes in waiting for a disk or a server, so all places are asked for at once.
    loaded = list(Executor(len(fragments)).map(_loaded, fragments))
    reader = Reader(_Scattered(table.name, some.info(), loaded))
    rows = reader.collect()
    table_rows = max(rows.height, some.info().rows * len(parts) // max(len(chosen), 1))
    shapes = _shapes(reader.schema, rows)
    return Preview(reader.schema, rows, len(fragments), table_rows, shapes)


def _shapes(schema: TableSchema, rows: pl.DataFrame) -> list[tuple[Bins, Floats]]:
    shapes: list[tuple[Bins, Floats]] = []
    for column in schema:
        if len(shapes) == MOST_SHAPES or rows.is_empty():
            break
        if column.kind != "other":
            values = column.parse(cells(rows, column.name))
            # With more bins than places, a column that the table is sorted by would show gaps.
            bins = choose_bins(column, values, count=PLACES - 2 if column.kind == "number" else 7)
            shares = np.bincount(bins.codes(values), minlength=len(bins)) / len(values)
            if shares.max() < 0.999:
                shapes.append((bins, shares))
    return shapes


def _loaded(fragment: Fragment) -> Fragment:
    """Without its rejects: a run that starts inside a quoted cell has some that the table lacks."""
    with reading(fragment.origin):
        batch = RawBatch(fragment.load().rows.collect().lazy())
    return replace(fragment, load=lambda: batch, is_current=None)


@dataclass(eq=False)
class _Scattered(Table):
    name: str
    source_info: SourceInfo
    loaded: list[Fragment]

    def info(self) -> SourceInfo:
        return self.source_info

    def fragments(self, size: int) -> Iterator[Fragment]:
        return iter(self.loaded)
