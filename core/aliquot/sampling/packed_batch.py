"""A batch of packed columns, with what the statistics and the sketches both need of each."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from propcache.api import cached_property

from aliquot.engine.columns import Floats, Integers
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.packing import join, numbers, to_array

Value = str | int | float | bool | None
"""A parsed cell. Dates and decimals are the integers behind them."""
Codes = npt.NDArray[np.intp]
Mask = npt.NDArray[np.bool_]

_STACKED_CELLS = 2**16

# glibc keeps up to twice the largest block ever freed, and gives the rest back to the system. With
# less than this, a batch's arrays are faulted in anew each time, which doubles the time of a pass.
np.empty(31 * 2**20, np.uint8)


@dataclass(frozen=True)
class Stack:
    """Short columns of one type, joined end to end, so that they share the fixed cost of a call."""

    positions: list[int]
    column: Column
    """One of them, to stand for all."""
    packed: pa.Array

    @property
    def is_coded(self) -> bool:
        return bool(pa.types.is_dictionary(self.packed.type))

    @cached_property
    def stored(self) -> pl.Series:
        return pl.Series(self.packed)

    @cached_property
    def parsed(self) -> pl.Series:
        return self.column.parse(self.stored)

    @cached_property
    def numbers(self) -> Floats:
        return numbers(self.column, self.parsed)


@dataclass(frozen=True)
class Coded:
    """A column as a dictionary, in which several entries may parse to the same value."""

    column: Column
    dictionary: pa.Array
    codes: Codes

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
    def values(self) -> list[Value]:
        """One for each entry."""
        if self.column.kind == "text":  # Polars' fixed cost outweighs a short dictionary.
            missing = set(self.column.placeholders)
            return [None if word in missing else word for word in self.dictionary.to_pylist()]
        return self.parsed.to_physical().to_list()

    @cached_property
    def parsed(self) -> pl.Series:
        """The same, in their type."""
        if self.column.kind == "text":
            return pl.Series(self.values, dtype=pl.String)
        return self.column.parse(pl.Series(self.dictionary))

    def is_in(self, values: Collection[Value]) -> Mask:
        return np.array([value in values for value in self.values], bool)[self.codes]


@dataclass(frozen=True)
class PackedBatch:
    schema: TableSchema
    arrays: Sequence[pa.Array]
    _coded: dict[int, Coded] = field(default_factory=dict)

    @property
    def height(self) -> int:
        return len(self.arrays[0])

    @cached_property
    def stacks(self) -> list[Stack]:
        alike, found = defaultdict(list), []
        for position, (c, array) in enumerate(zip(self.schema, self.arrays, strict=True)):
            is_alone = c.kind in ("text", "other") or c.is_stored_as_text
            alike[position if is_alone else (c.dtype, array.type)].append(position)
        for positions in alike.values():
            step = max(1, _STACKED_CELLS // max(1, self.height))
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                joined = join(pa.chunked_array([self.arrays[i] for i in some]))
                found.append(Stack(some, self.schema.columns[some[0]], joined))
        return found

    @cached_property
    def _stack_of(self) -> dict[int, Stack]:
        return {position: stack for stack in self.stacks for position in stack.positions}

    def numbers(self, position: int) -> Floats:
        """A column's parsed view, with NaN for null."""
        stack = self._stack_of[position]
        start = stack.positions.index(position) * self.height
        return stack.numbers[start : start + self.height]

    def coded(self, position: int) -> Coded:
        if position not in self._coded:
            self._coded[position] = Coded.of(self.schema.columns[position], self.arrays[position])
        return self._coded[position]
