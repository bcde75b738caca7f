"""How many rows lie in each bin of a column, or of two."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl

from aliquot.engine.columns import cells, distinct_names
from aliquot.engine.results import Intervals
from aliquot.errors import AliquotError
from aliquot.exploring.binning import Binning, Grid
from aliquot.exploring.drawing import bins_of, draw
from aliquot.exploring.looks import Explored, Plan
from aliquot.exploring.selection import condition
from aliquot.sampling.blocks import Blocks
from aliquot.stats.bins import Bins, Categories, Ranges, used_codes

_MOST_BINS = 10_000


def _are_bins(given: Any) -> bool:
    if isinstance(given, list | tuple | range | np.ndarray | pl.Series):
        return len(given) <= _MOST_BINS + 1
    return isinstance(given, Integral) and 1 <= int(given) <= _MOST_BINS


BinsOption: TypeAlias = Annotated[
    "int | Sequence[Any]", _are_bins, f"a count from 1 to {_MOST_BINS:,}, or a list of edges"
]
FEW_VALUES = 12
"""A column with no more values than this is taken for groups, whatever its type."""
_MOST_GROUPS = 30


@dataclass(frozen=True, repr=False)
class Histogram(Explored):
    """The rows in each bin of a column. A notebook draws it.

    >>> miles = ds.histogram("distance", bins=[0, 1000, 5000])
    >>> miles.exact
    True
    """

    axes: Grid
    counts: Intervals

    def to_frame(self) -> pl.DataFrame:
        """A row for each bin, in each group.

        A bin holds the values from its `start` up to, but not including, its `end`. Those beyond
        the bins and the missing ones have rows of their own, if there are any.

        >>> miles.to_frame().row(0)
        ('0 up to 1,000', 0.0, 1000.0, 189671, 189671, 189671)
        """
        bins, *others = self.axes
        used = [drawn_codes(self, axis) for axis in range(len(self.axes))]
        codes = [own.ravel(order="F").astype(int) for own in np.meshgrid(*used, indexing="ij")]
        columns = {"bin": pl.Series(bins.labels)[codes[0]]}
        if isinstance(bins, Ranges):
            gap = bins.edges.clear(1)
            columns["start"] = pl.concat([gap, bins.edges, gap])[codes[0]]
            columns["end"] = pl.concat([bins.edges, gap, gap])[codes[0]]
        for name, part in zip(("value", "low", "high"), self.counts.parts, strict=True):
            columns[name] = pl.Series(part[tuple(codes)]).cast(pl.Int64)
        for by in others:
            name = distinct_names([*columns, by.column.name])[-1]
            columns = {name: pl.Series(by.labels)[codes[1]]} | columns
        return pl.DataFrame(columns)


def drawn_codes(histogram: Histogram, axis: int) -> list[int]:
    bins, counts = histogram.axes[axis], np.moveaxis(histogram.counts.value, axis, 0)
    return used_codes(bins, counts.reshape(len(bins), -1).sum(axis=1))


def histogram(
    blocks: Blocks,
    name: str,
    by: str | None,
    bins: int | Sequence[Any],
    selected: str | None,
    plan: Plan,
) -> Histogram:
    column, names = blocks.schema[name], blocks.schema.select([name, by or name]).names
    where = condition(selected, blocks.schema.parsed)
    rows = draw(blocks, names, where, plan).inside.rows
    first: Bins
    if isinstance(bins, Sized):
        if column.kind not in ("number", "time"):
            raise AliquotError(f"{name!r} holds {column.type_name}, so give bins as a count.")
        first = Ranges.at(column, list(bins))
    else:
        first = bins_of(blocks, rows, name, bins)
    axes = (first,) if by is None else (first, _groups(blocks, rows, by))
    started = plan.start(blocks, Binning(blocks, [axes], where))
    found = plan.run(started, lambda binned: binned.rows.value).result
    return Histogram(blocks, where, found.reading, axes, found.cells[0])


def _groups(blocks: Blocks, rows: pl.DataFrame, name: str) -> Bins:
    column = blocks.schema[name]
    values = column.parse(cells(rows, name))
    if column.kind == "text" or (column.kind == "number" and values.n_unique() <= FEW_VALUES):
        return Categories.commonest(column, values, _MOST_GROUPS)
    return bins_of(blocks, rows, name)
