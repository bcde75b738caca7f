"""Exact facts about each column of each block, which merge into those of any set of blocks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.blocks.measure import measure_all
from aliquot.columns import Floats, Integers, cells, floats
from aliquot.results import has_nanoseconds, scalars
from aliquot.sources.layout import Layout

COUNTS = ("count", "missing", "nan", "errors", "infinite", "zeros")
MOMENTS = ("mean", "m2", "m3", "m4")
FIELDS = COUNTS + MOMENTS


# These follow DuckDB: a sample's statistics, with excess kurtosis. They take a count and the sums
# of the deviations' powers, as numbers or as arrays.


def std(n: Any, m2: Any) -> Any:
    return np.sqrt(m2 / (n - 1))


def skew(n: Any, m2: Any, m3: Any) -> Any:
    return n * np.sqrt(n - 1) / (n - 2) * (m3 / m2) / np.sqrt(m2)


def kurtosis(n: Any, m2: Any, m4: Any) -> Any:
    return (n - 1) * ((n + 1) * n * (m4 / m2) / m2 - 3 * (n - 1)) / ((n - 2) * (n - 3))


@dataclass(frozen=True)
class Moments:
    """A statistic that is undefined is NaN."""

    count: float
    mean: float
    m2: float
    m3: float
    m4: float

    @property
    def std(self) -> float:
        return float(std(self.count, self.m2)) if self.count > 1 else math.nan

    @property
    def skew(self) -> float:
        return float(skew(self.count, self.m2, self.m3)) if self._is_shaped(3) else math.nan

    @property
    def kurtosis(self) -> float:
        return float(kurtosis(self.count, self.m2, self.m4)) if self._is_shaped(4) else math.nan

    def _is_shaped(self, fewest: int) -> bool:
        return self.count >= fewest and 0 < self.m2 < math.inf


@dataclass(frozen=True)
class ColumnFacts:
    count: int
    """The cells that have a value in the parsed view."""
    missing: int
    nan: int
    """Counted among the missing."""
    errors: int
    infinite: int
    """Counted among the errors."""
    zeros: int
    moments: Moments
    min: Any
    max: Any


@dataclass(frozen=True)
class Facts:
    layout: Layout
    numbers: Floats
    """Indexed by block, column and field."""
    extremes: pl.DataFrame
    """Rows 2b and 2b + 1 hold block b's minima and maxima, in their columns' own types."""

    @classmethod
    def of(cls, layout: Layout, packed: Sequence[pa.Array], sizes: Sequence[int]) -> Self:
        """The facts of consecutive blocks, given as one packed array for each column."""
        edges = np.cumsum([0, *sizes])
        table = np.zeros((len(sizes), len(layout), len(FIELDS)))
        extremes: dict[int, pl.Series] = {}
        for positions, fields, ends in measure_all(layout, packed, edges):
            for name, values in fields.items():
                table[:, positions, FIELDS.index(name)] = values
            extremes.update(zip(positions, ends, strict=False))
        named = {layout.columns[position].name: extremes[position] for position in sorted(extremes)}
        return cls(layout, table, pl.DataFrame(named))

    @classmethod
    def join(cls, layout: Layout, parts: Iterable[Self]) -> Self:
        parts = [cls(layout, np.zeros((0, len(layout), len(FIELDS))), _no_extremes(layout)), *parts]
        table = np.concatenate([part.numbers for part in parts])
        return cls(layout, table, pl.concat([part.extremes for part in parts], rechunk=True))

    @classmethod
    def picked(cls, layout: Layout, origins: Mapping[str, tuple["Facts", str]]) -> Self:
        """Each column's facts from where they are known, perhaps under another name."""
        numbers, extremes = [], {}
        for name in layout.names:
            facts, known_as = origins[name]
            numbers.append(facts.numbers[:, facts.layout.names.index(known_as)])
            if facts.layout[known_as].kind != "other":
                extremes[name] = facts.extremes.get_column(known_as)
        return cls(layout, np.stack(numbers, axis=1), pl.DataFrame(extremes))

    def of_blocks(self, blocks: Integers) -> "Facts":
        rows = np.stack([2 * blocks, 2 * blocks + 1], axis=1).ravel()
        extremes = self.extremes[rows] if self.extremes.width else self.extremes
        return Facts(self.layout, self.numbers[blocks], extremes)

    def __getitem__(self, name: str) -> ColumnFacts:
        return self._merged[name]

    @cached_property
    def _merged(self) -> dict[str, ColumnFacts]:
        counts = self.numbers[:, :, : len(COUNTS)].sum(axis=0).astype(np.int64).tolist()
        moments = merge_moments(self.numbers[:, :, 0], self.numbers[:, :, len(COUNTS) :]).tolist()
        merged, none = {}, pl.Series()
        for name, counted, (mean, *sums) in zip(self.layout.names, counts, moments, strict=True):
            ends = self.extremes.get_column(name, default=none)
            low, high = _least_and_greatest(ends)
            if low == high:
                sums = [0.0, 0.0, 0.0]  # Rounding must not give a constant a spread.
            merged[name] = ColumnFacts(*counted, Moments(counted[0], mean, *sums), low, high)  # type: ignore[call-arg]
        return merged

    def rows_by_block(self) -> Floats:
        count, missing, errors = (
            self.by_block(self.layout.names[0], f) for f in ("count", "missing", "errors")
        )
        return count + missing + errors

    def by_block(self, name: str, field: str) -> Floats:
        return self.numbers[:, self.layout.names.index(name), FIELDS.index(field)]

    def bounds(self, name: str) -> tuple[float, float]:
        """A column's minimum and maximum on the scale of `floats`; NaN if it has no values."""
        if name not in self._bounds:
            ends = floats(cells(self.extremes, name))
            low, high = (float(end.reduce(ends, initial=np.nan)) for end in (np.fmin, np.fmax))
            self._bounds[name] = low, high
        return self._bounds[name]

    @cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        return {}

    def to_frame(self) -> pl.DataFrame:
        """One row for each column of each block."""
        blocks, columns, _ = self.numbers.shape
        frame = pl.DataFrame(
            dict(zip(FIELDS, self.numbers.reshape(-1, len(FIELDS)).T, strict=True))
        )
        return frame.select(
            pl.Series("block", np.repeat(np.arange(blocks), columns)),
            pl.Series("column", np.tile(np.arange(columns), blocks)),
            pl.col(COUNTS).cast(pl.Int64),
            pl.col(MOMENTS),
        )

    @classmethod
    def from_frames(cls, layout: Layout, table: pl.DataFrame, extremes: pl.DataFrame) -> Self:
        values = table.select(FIELDS).cast(pl.Float64).to_numpy()
        return cls(layout, values.reshape(-1, len(layout), len(FIELDS)), extremes)


def _least_and_greatest(values: pl.Series) -> list[Any]:
    if has_nanoseconds(values.dtype):
        ticks = values.alias("").to_physical()
        return scalars(pl.Series([ticks.min(), ticks.max()], dtype=pl.Int64).cast(values.dtype))
    return [values.min(), values.max()]


def _no_extremes(layout: Layout) -> pl.DataFrame:
    ordered = (column for column in layout if column.kind != "other")
    return pl.DataFrame(
        schema={c.name: pl.String if c.kind == "text" else c.parsed_dtype for c in ordered}
    )


@np.errstate(over="ignore", invalid="ignore")
def merge_moments(counts: Floats, moments: Floats) -> Floats:
    """Merge along the first axis, about the common mean so that no large terms cancel."""
    means, m2, m3, m4 = np.moveaxis(moments, -1, 0)
    mean = (counts / counts.sum(axis=0) * means).sum(axis=0)
    shift = np.where(counts > 0, means - mean, 0)
    return np.stack(
        [
            np.where(counts.sum(axis=0) > 0, mean, np.nan),
            (m2 + counts * shift**2).sum(axis=0),
            (m3 + 3 * shift * m2 + counts * shift**3).sum(axis=0),
            (m4 + 4 * shift * m3 + 6 * shift**2 * m2 + counts * shift**4).sum(axis=0),
        ],
        axis=-1,
    )
