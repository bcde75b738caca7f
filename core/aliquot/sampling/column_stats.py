"""Exact statistics of each column of each block, which merge into those of any set of blocks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
from propcache.api import cached_property
from xxhash import xxh3_64_hexdigest

from aliquot.engine.columns import Floats, Integers, cells, floats
from aliquot.engine.results import has_nanoseconds, scalars
from aliquot.io.schema import TableSchema
from aliquot.sampling.packed_batch import Coded, PackedBatch, Stack
from aliquot.sampling.packing import to_array, unpack

Fields = dict[str, Floats | Integers]

_LONGEST_END = 1000
_SHORT_BLOCK = 1000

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
class ColumnStats:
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
class BlockStats:
    """Those of each block. Indexing by a column's name merges them."""

    schema: TableSchema
    numbers: Floats
    """Indexed by block, column and field."""
    extremes: pl.DataFrame
    """Rows 2b and 2b + 1 hold block b's minima and maxima, in their columns' own types."""

    @classmethod
    def of(cls, schema: TableSchema, packed: Sequence[pa.Array], sizes: Sequence[int]) -> Self:
        """The statistics of consecutive blocks, given as one packed array for each column."""
        return cls.of_batch(PackedBatch(schema, packed), sizes)

    @classmethod
    def of_batch(cls, batch: PackedBatch, sizes: Sequence[int]) -> Self:
        schema, edges = batch.schema, np.cumsum([0, *sizes])
        table = np.zeros((len(sizes), len(schema), len(FIELDS)))
        extremes: dict[int, pl.Series] = {}
        for stack in batch.stacks:
            positions = stack.positions
            ends: pl.Series | None
            starts = np.add.outer(edges[-1] * np.arange(len(positions)), edges[:-1])
            if stack.is_coded and stack.column.kind == "text":
                fields, ends = _measure_coded(batch.coded(positions[0]), edges)
            else:
                fields, ends = _measure(stack, np.append(starts, len(stack.packed)))
            for name, values in fields.items():
                table[:, positions, FIELDS.index(name)] = values.reshape(starts.shape).T
            if ends is not None:
                each = 2 * len(sizes)
                extremes |= {at: ends.slice(i * each, each) for i, at in enumerate(positions)}
        named = {schema.columns[position].name: extremes[position] for position in sorted(extremes)}
        return cls(schema, table, pl.DataFrame(named))

    @classmethod
    def join(cls, schema: TableSchema, parts: Iterable[Self]) -> Self:
        parts = [cls(schema, np.zeros((0, len(schema), len(FIELDS))), _no_extremes(schema)), *parts]
        table = np.concatenate([part.numbers for part in parts])
        return cls(schema, table, pl.concat([part.extremes for part in parts], rechunk=True))

    @classmethod
    def picked(cls, schema: TableSchema, origins: Mapping[str, tuple["BlockStats", str]]) -> Self:
        """Each column's statistics from where they are known, perhaps under another name."""
        numbers, extremes = [], {}
        for name in schema.names:
            stats, known_as = origins[name]
            numbers.append(stats.numbers[:, stats.schema.names.index(known_as)])
            if stats.schema[known_as].kind != "other":
                extremes[name] = stats.extremes.get_column(known_as)
        return cls(schema, np.stack(numbers, axis=1), pl.DataFrame(extremes))

    def of_blocks(self, blocks: Integers) -> "BlockStats":
        rows = np.stack([2 * blocks, 2 * blocks + 1], axis=1).ravel()
        extremes = self.extremes[rows] if self.extremes.width else self.extremes
        return BlockStats(self.schema, self.numbers[blocks], extremes)

    def total(self) -> "BlockStats":
        """Of all the blocks as one."""
        counts, moments = np.split(self.numbers, [len(COUNTS)], axis=2)
        merged = [counts.sum(axis=0), _merge_moments(counts[:, :, 0], moments)]
        merged[1][merged[0][:, 0] == 0] = 0
        ends = {name: _both_ends(cells(self.extremes, name)) for name in self.extremes.columns}
        return BlockStats(self.schema, np.concatenate(merged, axis=1)[None], pl.DataFrame(ends))

    def with_schema(self, schema: TableSchema) -> "BlockStats":
        """Without the columns that it lacks, and with those that it adds as missing throughout."""
        added = TableSchema(tuple(column for column in schema if column.name not in self.schema))
        numbers = np.zeros((len(self.numbers), len(added), len(FIELDS)))
        numbers[:, :, FIELDS.index("missing")] = self.rows_by_block()[:, None]
        blank = BlockStats(added, numbers, _no_extremes(added).clear(2 * len(numbers)))
        origins = {name: (blank if name in added else self, name) for name in schema.names}
        return BlockStats.picked(schema, origins)

    def __getitem__(self, name: str) -> ColumnStats:
        return self._merged[name]

    @cached_property
    def _merged(self) -> dict[str, ColumnStats]:
        counts = self.numbers[:, :, : len(COUNTS)].sum(axis=0).astype(np.int64).tolist()
        moments = _merge_moments(self.numbers[:, :, 0], self.numbers[:, :, len(COUNTS) :]).tolist()
        merged, none = {}, pl.Series()
        for name, counted, (mean, *sums) in zip(self.schema.names, counts, moments, strict=True):
            ends = self.extremes.get_column(name, default=none)
            low, high = _least_and_greatest(ends)
            if low == high:
                sums = [0.0, 0.0, 0.0]  # Rounding must not give a constant a spread.
            merged[name] = ColumnStats(*counted, Moments(counted[0], mean, *sums), low, high)  # type: ignore[call-arg]
        return merged

    def rows_by_block(self) -> Floats:
        count, missing, errors = (
            self.by_block(self.schema.names[0], f) for f in ("count", "missing", "errors")
        )
        return count + missing + errors

    def by_block(self, name: str, field: str) -> Floats:
        return self.numbers[:, self.schema.names.index(name), FIELDS.index(field)]

    def bounds(self, name: str) -> tuple[float, float]:
        """A column's minimum and maximum on the scale of `floats`; NaN if it has no values."""
        known = self._bounds  # Another thread's first look may replace it.
        if name not in known:
            ends = floats(cells(self.extremes, name))
            low, high = (float(end.reduce(ends, initial=np.nan)) for end in (np.fmin, np.fmax))
            known[name] = low, high
        return known[name]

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
    def from_frames(cls, schema: TableSchema, table: pl.DataFrame, extremes: pl.DataFrame) -> Self:
        values = table.select(FIELDS).cast(pl.Float64).to_numpy()
        return cls(schema, values.reshape(-1, len(schema), len(FIELDS)), extremes)


def _both_ends(values: pl.Series) -> pl.Series:
    ordered = values.drop_nulls().sort()
    return ordered.gather([0, -1]) if len(ordered) else values.clear(2)


def _least_and_greatest(values: pl.Series) -> list[Any]:
    if has_nanoseconds(values.dtype):
        ticks = values.alias("").to_physical()
        return scalars(pl.Series([ticks.min(), ticks.max()], dtype=pl.Int64).cast(values.dtype))
    return [values.min(), values.max()]


def _no_extremes(schema: TableSchema) -> pl.DataFrame:
    ordered = (column for column in schema if column.kind != "other")
    return pl.DataFrame(
        schema={c.name: pl.String if c.kind == "text" else c.parsed_dtype for c in ordered}
    )


@np.errstate(over="ignore", invalid="ignore")
def _merge_moments(counts: Floats, moments: Floats) -> Floats:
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


def _measure(stack: Stack, edges: Integers) -> tuple[Fields, pl.Series | None]:
    """The statistics of the blocks between `edges`, and each block's minimum and maximum in turn."""
    column, stored, valid, sizes = stack.column, stack.stored, stack.parsed, np.diff(edges)
    fields: Fields = {"count": sizes}
    if valid.has_nulls():
        count, missing = (
            _count(mask, edges) for mask in (valid.is_not_null(), column.is_missing(stored))
        )
        fields = {"count": count, "missing": missing, "errors": sizes - count - missing}
        if stored.dtype.is_float():
            fields |= {
                "nan": missing - _count(stored.is_null(), edges),
                "infinite": fields["errors"],
            }
        valid, edges = valid.drop_nulls(), np.cumsum([0, *count])
    if column.kind == "other":
        return fields, None
    if column.kind in ("number", "boolean"):
        values = stack.numbers
        fields |= _moments(values[~np.isnan(values)] if len(valid) < len(values) else values, edges)
    return fields, pl.Series(unpack(to_array(_ends(valid, edges)), column.dtype))


def _measure_coded(coded: Coded, edges: Integers) -> tuple[Fields, pl.Series]:
    words = coded.parsed
    order = words.arg_sort(nulls_last=True).to_numpy()[: words.count()]
    count, ends = [], []
    for start, end in pairwise(edges):
        own = coded if len(edges) == 2 else replace(coded, codes=coded.codes[start:end])
        counts = own.counts[order]
        used = order[counts > 0].tolist()
        count.append(counts.sum())
        ends += [_brief(words[used[0]]), _brief(words[used[-1]])] if used else [None, None]
    fields = {"count": np.array(count), "missing": np.diff(edges) - count}
    return fields, pl.Series(ends, dtype=pl.String)


def _count(mask: pl.Series, edges: Integers) -> Integers:
    return _each(np.add, mask.to_numpy(), edges, np.int64)


def _each(
    operation: np.ufunc, values: npt.NDArray[np.generic], edges: Integers, dtype: npt.DTypeLike
) -> npt.NDArray[Any]:
    """Reduce each block's values; zero for a block that has none."""
    is_filled = edges[:-1] < edges[1:]
    reduced = np.zeros(len(is_filled), dtype)
    reduced[is_filled] = operation.reduceat(values, edges[:-1][is_filled], dtype=dtype)
    return reduced


@np.errstate(over="ignore", invalid="ignore")
def _moments(values: Floats, edges: Integers) -> Fields:
    names, sizes = ("zeros", "mean", "m2", "m3", "m4"), np.diff(edges)
    if len(sizes) > 100 and sizes.max() < _SHORT_BLOCK:
        total = partial(_each, np.add, edges=edges, dtype=np.float64)
        mean = total(values) / np.maximum(sizes, 1)
        squares = (deviations := values - mean.repeat(sizes)) ** 2
        sums = map(total, (squares, squares * deviations, squares * squares))
        return dict(zip(names, (total(values == 0), mean, *sums), strict=True))
    table = np.zeros((5, len(sizes)))
    # Block by block, so that the intermediate arrays stay in the processor's cache.
    for block, (start, end) in enumerate(pairwise(edges.tolist())):
        if start < end:
            part = values[start:end]
            mean = part.sum() / len(part)
            deviations = part - mean
            squares = deviations * deviations
            # einsum, because BLAS would start threads of its own beside the workers.
            m3, m4 = np.einsum("i,i", squares, deviations), np.einsum("i,i", squares, squares)
            table[:, block] = np.count_nonzero(part == 0), mean, squares.sum(), m3, m4
    return dict(zip(names, table, strict=True))


def _ends(valid: pl.Series, edges: Integers) -> pl.Series:
    if valid.dtype.is_integer() or valid.dtype.is_float():
        values = valid.to_numpy()
        both = [_each(extreme, values, edges, values.dtype) for extreme in (np.minimum, np.maximum)]
        ends = pl.Series(np.stack(both, axis=1).ravel())
        empty = np.flatnonzero(np.diff(edges).repeat(2) == 0)
        return ends.scatter(empty, None) if len(empty) else ends
    parts = [valid[start:end] for start, end in pairwise(edges.tolist())]
    extremes = [_brief(end) for part in parts for end in (part.min(), part.max())]
    return pl.Series(extremes, dtype=valid.dtype)


def _brief(end: Any) -> Any:
    """Long text is cut, or the extremes could outweigh the table. A digest keeps it distinct."""
    if isinstance(end, str) and len(end) > _LONGEST_END:
        return f"{end[:_LONGEST_END]}… ({xxh3_64_hexdigest(end.encode())})"
    return end
