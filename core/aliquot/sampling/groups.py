"""What one pass learns of each value of a column that has few: its rows, and where their numbers lie.

A sample may hold few rows of a small group, or none. With this, the group is still known to exist,
its interval rests on its own range and not the table's, and a rare one is kept whole.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine.columns import Floats, Integers, cells
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.packing import is_integral, to_array, unpack

Value = str | int | float | bool | None
"""A parsed cell. Dates and decimals are the integers behind them."""
Mask = npt.NDArray[np.bool_]

MOST_VALUES, _LONGEST_VALUE, _MOST_COLUMNS = 1000, 200, 100
_MOST_PAIRS, _MOST_NUMBERS = 96, 200
"""Of a column to group by and a column of numbers, as each pair costs a pass over the rows."""
_MOST_CELLS = 2**13
_CATEGORIES = ("text", "boolean")
LOW, HIGH, FOURTH = range(3)
_NO_NUMBERS = np.array([np.inf, -np.inf, 0])[:, None]
_COMBINE = (np.fmin, np.fmax, np.add)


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
        counts, is_kept = np.zeros(len(places), np.int64), np.ones(len(places), bool)
        np.add.at(counts, codes, self.counts)
        np.logical_and.at(is_kept, codes, self.is_kept)
        return Groups(values, counts, is_kept, _by_code(self.extents, codes, len(places)))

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
        if not is_integral(dtype):
            return pl.Series(column.name, self.values, dtype)
        integers = to_array(pl.Series(self.values, dtype=pl.Int64))
        return pl.Series(unpack(integers, dtype)).alias(column.name)


def _by_code(extents: Floats, codes: npt.NDArray[np.intp], count: int) -> Floats:
    merged = np.empty((count, *extents.shape[1:]))
    merged[:] = _NO_NUMBERS
    if extents.size:
        order, starts, present = _runs(codes)
        for at, combine in enumerate(_COMBINE):
            merged[present, at] = combine.reduceat(extents[order, at], starts)
    return merged


def _runs(codes: npt.NDArray[np.intp]) -> tuple[Integers, Integers, Integers]:
    """The order that sorts the codes, where each run of them then starts, and its code."""
    # Sorting the places along with the codes is three times as quick as argsort.
    both = np.sort(codes << 32 | np.arange(len(codes)))
    starts = np.searchsorted(both, np.arange((both[-1] >> 32) + 2) << 32)
    present = np.flatnonzero(np.diff(starts))
    return both & 0xFFFFFFFF, starts[present], present


def to_watch(schema: TableSchema, head: pl.DataFrame) -> dict[str, Groups]:
    """No rows yet of each column that may have few values, judging by the first rows."""
    distinct = {c.name: cells(head, c.name).n_unique() for c in schema if can_group(c)}
    likeliest = sorted(
        (name for name, count in distinct.items() if count <= MOST_VALUES),
        key=lambda name: (schema[name].kind not in _CATEGORIES, distinct[name]),
    )
    numbers = len(schema.of_kind("number"))
    measured = min(max(_MOST_PAIRS // numbers, 2), 12) if 0 < numbers <= _MOST_NUMBERS else 0
    return {
        name: Groups.empty(numbers if place < measured else 0)
        for place, name in enumerate(likeliest[:_MOST_COLUMNS])
    }


def can_group(column: Column) -> bool:
    dtype = column.parsed_dtype
    return column.kind != "other" and (is_integral(dtype) or not dtype.is_decimal())


@dataclass(frozen=True)
class Coded:
    """A packed column as a dictionary, in which several entries may parse to the same value."""

    column: Column
    dictionary: pa.Array
    codes: npt.NDArray[np.intp]

    @classmethod
    def of(cls, column: Column, packed: pa.Array) -> Self:
        if pa.types.is_int8(packed.type) and not packed.null_count and len(packed):
            small = np.from_dlpack(packed)  # Quicker to shift than to hash.
            entries = np.arange(int(small.min()), int(small.max()) + 1)
            return cls(column, to_array(entries), np.subtract(small, entries[0], dtype=np.intp))
        coded = packed if pa.types.is_dictionary(packed.type) else pc.dictionary_encode(packed)
        indices, dictionary = pl.Series(coded.indices), coded.dictionary
        if coded.null_count:
            indices = indices.cast(pl.Int64).fill_null(len(dictionary))
            dictionary = to_array(pl.Series(dictionary).extend_constant(None, 1))
        return cls(column, dictionary, indices.to_numpy().astype(np.intp))

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.codes, minlength=len(self.dictionary))

    @cached_property
    def parsed(self) -> pl.Series:
        return self.column.parse(pl.Series(self.dictionary))

    @cached_property
    def values(self) -> list[Value]:
        is_ticks = is_integral(self.parsed.dtype)
        return (self.parsed.to_physical() if is_ticks else self.parsed).to_list()

    @property
    def is_few(self) -> bool:
        return len(self.dictionary) <= 2 * MOST_VALUES and not any(
            isinstance(value, str) and len(value) > _LONGEST_VALUE for value in self.values
        )

    def is_in(self, values: Collection[Value]) -> Mask:
        return np.array([value in values for value in self.values], bool)[self.codes]

    def groups(self, extents: Floats | None) -> Groups:
        """The rare values of a column of numbers are worth keeping only if it passes for a category."""
        entries = len(self.dictionary)
        is_kept = np.full(entries, extents is not None or self.column.kind in _CATEGORIES)
        extents = np.empty((entries, 3, 0)) if extents is None else extents
        listed = Groups(self.values, self.counts, is_kept, extents)
        return listed[self.counts > 0].each_once()


@np.errstate(over="ignore")
def extents_by(keys: Mapping[str, Coded], numbers: Sequence[Floats]) -> dict[str, Floats]:
    """Each key's `Groups.extents`. Keys share the work: the rows are sorted by several at once."""
    found = {}
    for names in _bundles({name: len(key.dictionary) for name, key in keys.items()}):
        shape = [len(keys[name].dictionary) for name in names]
        cell = keys[names[0]].codes
        for name, size in zip(names[1:], shape[1:], strict=True):
            cell = cell * size + keys[name].codes
        order, starts, present = _runs(cell)
        extents = np.empty((len(starts), 3, len(numbers)))
        for place, values in enumerate(numbers):
            extents[:, :, place] = _extents(values.take(order), starts).T
        for name, codes in zip(names, np.unravel_index(present, shape), strict=True):
            found[name] = _by_code(extents, codes, len(keys[name].dictionary))
    return found


def _extents(values: Floats, starts: Integers) -> Floats:
    """It overwrites the values."""
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    if np.isnan(low).any():
        low = np.fmin(np.fmin.reduceat(values, starts), np.inf)
        high = np.fmax(np.fmax.reduceat(values, starts), -np.inf)
        values[np.isnan(values)] = 0
    values *= values
    values *= values
    return np.array([low, high, np.add.reduceat(values, starts)])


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
