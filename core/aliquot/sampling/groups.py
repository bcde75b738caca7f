"""What one pass learns of each value of a column that has few: its rows, and where their numbers lie.

A sample may hold few rows of a small group, or none. With this, the group is still known to exist,
its interval rests on its own range and not the table's, and a rare one is kept whole.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from aliquot.engine.columns import Floats, Integers, cells
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.packed_batch import Coded, Mask, PackedBatch, Value
from aliquot.sampling.packing import is_integral, pack, to_array, unpack

MOST_VALUES, _LONGEST_VALUE, _MOST_COLUMNS = 1000, 200, 100
_TELLING_ROWS = 30
_MOST_PAIRS, _MOST_NUMBERS = 96, 200
"""Of a column to group by and a column of numbers, as each pair costs a pass over the rows."""
_MOST_CELLS, _HEAVY = 2**13, 5
_CATEGORIES = ("text", "boolean")
LOW, HIGH, FOURTH = range(3)
_NO_NUMBERS = np.array([np.inf, -np.inf, 0])[:, None]
_COMBINE = (np.minimum, np.maximum, np.add)


@dataclass(frozen=True)
class Groups:
    """The rows of a table, or of a batch, by the value that they have in one column."""

    values: list[Value]
    counts: Integers
    is_kept: Mask
    """Whether the value is so rare that all of its rows are kept."""
    extents: Floats
    """By value, then `LOW`, `HIGH` or `FOURTH` (the sum of fourth powers), then column of numbers.

    It has no columns of numbers unless this is one of those that are worth the time.
    """

    @classmethod
    def empty(cls, numbers: int) -> Self:
        return cls([], np.empty(0, np.int64), np.empty(0, bool), np.empty((0, 3, numbers)))

    @property
    def has_extents(self) -> bool:
        return bool(self.extents.shape[2])

    @property
    def is_few(self) -> bool:
        return len(self.values) <= MOST_VALUES

    def kept(self) -> frozenset[Value]:
        return frozenset(self[self.is_kept].values)

    def __getitem__(self, chosen: Mask) -> "Groups":
        values = [self.values[i] for i in np.flatnonzero(chosen).tolist()]
        return Groups(values, self.counts[chosen], self.is_kept[chosen], self.extents[chosen])

    def __add__(self, other: Self) -> "Groups":
        both = ("counts", "is_kept", "extents")
        joined = (np.concatenate([getattr(self, n), getattr(other, n)]) for n in both)
        return Groups([*self.values, *other.values], *joined).each_once()

    def each_once(self) -> "Groups":
        """In order, with null last."""
        values = sorted(set(self.values), key=lambda value: (value is None, value))
        places = {value: place for place, value in enumerate(values)}
        codes = np.array([places[value] for value in self.values], np.intp)
        order = np.argsort(codes, kind="stable")
        if len(values) == len(order):
            return Groups(values, self.counts[order], self.is_kept[order], self.extents[order])
        starts, extents = np.searchsorted(codes[order], range(len(values))), self.extents[order]
        return Groups(
            values,
            np.add.reduceat(self.counts[order], starts),
            np.logical_and.reduceat(self.is_kept[order], starts),
            np.stack([own.reduceat(extents[:, at], starts) for at, own in enumerate(_COMBINE)], 1),
        )

    def keeping(self, rows: int) -> "Groups":
        """With only the rarest values still kept: as many as have so many `rows` in all."""
        order = np.argsort(self.counts, kind="stable")
        is_kept = self.is_kept.copy()
        is_kept[order] &= (self.counts * self.is_kept)[order].cumsum() <= rows
        return replace(self, is_kept=is_kept)

    def without(self, counts: Sequence[tuple[Value, int]]) -> "Groups":
        """Less some rows. The extents stay, as bounds that still hold."""
        gone = dict(counts)
        left = self.counts - np.array([gone.get(value, 0) for value in self.values], np.int64)
        return replace(self, counts=left)[left > 0]

    def with_numbers(self, old: Sequence[str], new: Sequence[str]) -> "Groups":
        """For a table whose columns of numbers are `new`. These rows have no values in added ones."""
        if not self.has_extents:
            return self
        added = np.broadcast_to(_NO_NUMBERS, (len(self.values), 3, 1))
        places = [old.index(name) if name in old else len(old) for name in new]
        return replace(self, extents=np.concatenate([self.extents, added], axis=2)[:, :, places])

    def series(self, column: Column) -> pl.Series:
        """The values, in the column's parsed type."""
        dtype = column.parsed_dtype
        if isinstance(dtype, pl.Decimal):
            exact = [None if v is None else Decimal(f"{v}e-{dtype.scale}") for v in self.values]
            return pl.Series(column.name, exact, dtype)
        if not is_integral(dtype):
            return pl.Series(column.name, self.values, dtype)
        integers = to_array(pl.Series(self.values, dtype=pl.Int64))
        return pl.Series(unpack(integers, dtype)).alias(column.name)


@dataclass(frozen=True)
class KnownValues:
    """The values of a column that has few, as estimates use them. Each array has an item for each."""

    values: pl.Series
    counts: Integers
    is_in_tail: Mask
    """Whether the tail index has every row with the value."""
    extents: dict[str, Floats]
    """`LOW`, `HIGH` and `FOURTH` of each column of numbers, if they were measured."""
    is_exact: bool = True
    """If not, rules drop some of these rows."""

    @classmethod
    def of(cls, groups: Groups, schema: TableSchema, name: str, in_tail: pl.Series) -> Self:
        """`in_tail` is the column's cells in the tail index."""
        coded, found = Coded.of(schema[name], pack(in_tail.to_frame())[0]), Counter[Value]()
        for value, count in zip(coded.values, coded.counts.tolist(), strict=True):
            found[value] += count
        is_in_tail = groups.counts == [found[value] for value in groups.values]
        extents = zip(schema.of_kind("number"), groups.extents.transpose(2, 0, 1), strict=False)
        return cls(groups.series(schema[name]), groups.counts, is_in_tail, dict(extents))


def _runs(codes: npt.NDArray[np.uint16]) -> tuple[Integers, Integers, Integers]:
    """The order that sorts the codes, where each run of them then starts, and its code."""
    # Sorting the places along with the codes is three times as quick as argsort.
    shift = len(codes).bit_length()
    dtype: Any = np.uint32 if (_MOST_CELLS + 1) << shift < 2**32 else np.uint64
    both = codes.astype(dtype) << shift | np.arange(len(codes), dtype=dtype)
    both.sort()
    starts = np.searchsorted(both, np.arange((both[-1] >> shift) + 2, dtype=dtype) << shift)
    present = np.flatnonzero(np.diff(starts))
    return (both & (1 << shift) - 1).astype(np.intp), starts[present], present


def to_watch(schema: TableSchema, head: pl.DataFrame) -> dict[str, Groups]:
    """No rows yet of each column that may have few values, judging by the first rows."""
    distinct = {c.name: cells(head, c.name).n_unique() for c in schema if c.kind != "other"}

    def most(column: Column) -> float:
        """A wide table's first rows are too few to rule anything out, but floats seldom repeat."""
        is_float = column.parsed_dtype.is_float() and head.height >= _TELLING_ROWS
        return min(MOST_VALUES, 0.9 * head.height) if is_float else MOST_VALUES

    likeliest = sorted(
        (name for name, count in distinct.items() if count <= most(schema[name])),
        key=lambda name: (schema[name].kind not in _CATEGORIES, distinct[name]),
    )
    numbers = len(schema.of_kind("number"))
    measured = min(max(_MOST_PAIRS // numbers, 2), 12) if 0 < numbers <= _MOST_NUMBERS else 0
    return {
        name: Groups.empty(numbers if place < measured else 0)
        for place, name in enumerate(likeliest[:_MOST_COLUMNS])
    }


@np.errstate(over="ignore", invalid="ignore")
def groups_in(batch: PackedBatch, keys: Mapping[str, bool]) -> dict[str, Groups]:
    """Of those `keys` that have few values in a batch. Each says whether it gets extents."""
    places = {name: place for place, name in enumerate(batch.schema.names)}
    few = {name: coded for name in keys if _is_few(coded := batch.coded(places[name]))}
    measured = {name: coded for name, coded in few.items() if keys[name]}
    numbers = [places[name] for name in batch.schema.of_kind("number")]
    if not batch.height:
        return {name: Groups.empty(len(numbers) * keys[name]) for name in few}
    extents = _extents_by(measured, [_Numbers.of(batch, at) for at in numbers if measured])
    return {name: _groups(coded, extents.get(name)) for name, coded in few.items()}


def _is_few(coded: Coded) -> bool:
    return len(coded.dictionary) <= 2 * MOST_VALUES and not any(
        isinstance(value, str) and len(value) > _LONGEST_VALUE for value in coded.values
    )


def _groups(coded: Coded, extents: Floats | None) -> Groups:
    """The rare values of a column of numbers are worth keeping only if it passes for a category."""
    entries = len(coded.dictionary)
    is_kept = np.full(entries, extents is not None or coded.column.kind in _CATEGORIES)
    extents = np.empty((entries, 3, 0)) if extents is None else extents
    return Groups(coded.values, coded.counts, is_kept, extents)[coded.counts > 0].each_once()


@dataclass(frozen=True)
class _Numbers:
    """A column of numbers, in the form that is quickest to put in another order."""

    values: npt.NDArray[Any]
    unit: float
    has_nulls: bool
    is_heavy: bool
    """Whether some values are far larger than most. If not, the range bounds the fourth powers."""

    @classmethod
    def of(cls, batch: PackedBatch, position: int) -> Self:
        values, packed = batch.numbers(position), batch.arrays[position]
        some = np.abs(values[:: len(values) // 1000 + 1])
        reach = max(-np.fmin.reduce(values), np.fmax.reduce(values))
        is_heavy = bool(reach > _HEAVY * np.nansum(some) / len(some))
        if is_heavy or packed.null_count or not pa.types.is_integer(packed.type):
            return cls(values, 1, bool(np.isnan(values.sum())), is_heavy)
        unit = 10.0 ** getattr(batch.schema.columns[position].dtype, "scale", 0)
        return cls(np.from_dlpack(packed), unit, False, False)

    def extents(self, order: Integers, starts: Integers, counts: Integers) -> list[Floats]:
        values = self.values.take(order)
        least, most = (np.fmin, np.fmax) if self.has_nulls else (np.minimum, np.maximum)
        low, high = (end.reduceat(values, starts) / self.unit for end in (least, most))
        if self.is_heavy:
            values = np.square(np.square(values, values), values)
            fourth = np.add.reduceat(np.fmax(values, 0) if self.has_nulls else values, starts)
        else:
            fourth = counts * np.square(np.fmax(np.maximum(low * low, high * high), 0))
        return [np.fmin(low, np.inf), np.fmax(high, -np.inf), fourth]


def _extents_by(keys: Mapping[str, Coded], numbers: Sequence[_Numbers]) -> dict[str, Floats]:
    """Keys share the work: the rows are sorted by several at once."""
    found = {}
    for names in _bundles({name: len(key.dictionary) for name, key in keys.items()}):
        shape = [len(keys[name].dictionary) for name in names]
        cell = keys[names[0]].codes.astype(np.uint16)
        for name, size in zip(names[1:], shape[1:], strict=True):
            cell *= size
            cell += keys[name].codes.astype(np.uint16)
        order, starts, present = _runs(cell)
        counts = np.diff(starts, append=len(order))
        extents: Floats = np.full((len(numbers), 3, math.prod(shape)), _NO_NUMBERS)
        extents[:, :, present] = [own.extents(order, starts, counts) for own in numbers]
        for name in names:
            extents = extents.reshape(len(numbers), 3, shape.pop(0), -1)
            found[name] = _combined(extents, axis=2).transpose(2, 1, 0)
            extents = _combined(extents, axis=1)
    return found


def _combined(extents: Floats, axis: int) -> Floats:
    """Of an array whose second axis is for `LOW`, `HIGH` and `FOURTH`. `axis` skips that one."""
    return np.stack([own.reduce(extents[:, at], axis) for at, own in enumerate(_COMBINE)], axis=1)


def _bundles(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    names: list[str] = []
    combinations = 1
    for name, size in sorted(sizes.items(), key=lambda item: item[1]):
        if names and combinations * size > _MOST_CELLS:
            yield names
            names, combinations = [], 1
        names.append(name)
        combinations *= size
    if names:
        yield names


_FILE = pl.Schema(
    {
        "column": pl.String(),
        "value": pl.String(),
        "count": pl.Int64(),
        "is_kept": pl.Boolean(),
        "extents": pl.List(pl.Float64),
    }
)


def to_frame(groups: Mapping[str, Groups]) -> pl.DataFrame:
    """A row for each value, which is written as JSON."""
    rows = [
        (name, json.dumps(value), count, is_kept, extents.ravel().tolist())
        for name, own in groups.items()
        for value, count, is_kept, extents in zip(
            own.values, own.counts.tolist(), own.is_kept.tolist(), own.extents, strict=True
        )
    ]
    return pl.DataFrame(rows, _FILE, orient="row")


def from_frame(frame: pl.DataFrame) -> dict[str, Groups]:
    return {
        own["column"][0]: Groups(
            list(map(json.loads, own["value"])),
            own["count"].to_numpy(),
            own["is_kept"].to_numpy(),
            np.array(own["extents"].to_list()).reshape(own.height, 3, len(own["extents"][0]) // 3),
        )
        for own in frame.partition_by("column")
    }
