"""The shuffle's two tasks. Each reads and writes files only, so it can run on any worker."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.blocks.blockfile import write_block
from aliquot.blocks.census import Findings, Sieve
from aliquot.blocks.facts import Facts
from aliquot.blocks.folder import block_name
from aliquot.blocks.packing import (
    bundle,
    bundles,
    gather,
    join,
    numbers,
    pack,
    restore,
    to_array,
    unbundle,
    unpack,
)
from aliquot.blocks.spill import Slice, Spill, read_slices
from aliquot.blocks.tails import BLOCK, Range
from aliquot.columns import ROW, Integers
from aliquot.errors import writing
from aliquot.sources.layout import Layout
from aliquot.storage import AnyPath

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Scattered:
    spill: Spill | None
    findings: Findings


def scatter(path: AnyPath, slices: int, sieve: Sieve, seed: Seed, rows: pl.DataFrame) -> Scattered:
    """Stage one: shuffle a batch and spill it."""
    order = np.random.default_rng(seed).permutation(rows.height)
    numbered = rows if ROW in rows.columns else rows.with_row_index(ROW)
    names = [*sieve.layout.names, ROW]
    packed = pack(numbered[names], order)
    findings = sieve.sift(packed[:-1])
    if rows.is_empty():
        return Scattered(None, findings)
    groups = [*bundles(sieve.layout), [len(sieve.layout)]]
    shuffled = pa.table({names[group[0]]: bundle([packed[i] for i in group]) for group in groups})
    with writing(path.parent.parent.parent):
        return Scattered(Spill.write(shuffled, path, slices), findings)


@dataclass(frozen=True)
class Bucket:
    """A few consecutive blocks, and the slices that fill them."""

    first_block: int
    sizes: list[int]
    slices: list[Slice]
    rows_before: list[int]
    """What to add to each slice's row numbers to get the source's."""
    seed: Seed


@dataclass(frozen=True)
class Gathered:
    file_sizes: list[int]
    facts: Facts
    tail_rows: pl.DataFrame


@dataclass(frozen=True)
class BlockWriter:
    run: AnyPath
    layout: Layout
    ranges: dict[str, Range]
    few_values: frozenset[str]
    unique: frozenset[str]
    nullable: frozenset[str]

    def write(self, bucket: Bucket) -> Gathered:
        """Stage two: join a bucket's slices, shuffle them, and write them as blocks."""
        with writing(self.run.parent):
            *packed, row_numbers = self._shuffle(bucket)
            table = self._unpack(packed, row_numbers)
            file_sizes, start = [], 0
            for index, size in enumerate(bucket.sizes, bucket.first_block):
                rows, path = table.slice(start, size), self.run / block_name(index)
                file_sizes.append(
                    write_block(rows, path, few_values=self.few_values, unique=self.unique)
                )
                start += size
        tail = self._find_tail(packed)
        blocks = bucket.first_block + np.searchsorted(np.cumsum(bucket.sizes), tail, side="right")
        tail_rows = restore(table.take(to_array(tail)), self.layout)
        facts = Facts.of(self.layout, packed, bucket.sizes)
        return Gathered(file_sizes, facts, tail_rows.with_columns(pl.Series(BLOCK, blocks)))

    def _shuffle(self, bucket: Bucket) -> list[pa.Array]:
        spilled = pa.concat_tables(read_slices(bucket.slices), promote_options="permissive")
        *columns, row_numbers = spilled.columns
        before = np.repeat(bucket.rows_before, [s.count for s in bucket.slices])
        row_numbers = pc.add(row_numbers.combine_chunks(), to_array(before))
        order = np.random.default_rng(bucket.seed).permutation(len(before))
        joined = chain(map(self._join, spilled.column_names, columns), [row_numbers])
        *shuffled, row_numbers = gather(joined, order)
        packed: dict[int, pa.Array] = {}
        for group, rows in zip(bundles(self.layout), shuffled, strict=True):
            packed.update(zip(group, unbundle(rows, len(group)), strict=True))
        return [*(packed[position] for position in sorted(packed)), row_numbers]

    def _join(self, name: str, slices: pa.ChunkedArray) -> pa.Array:
        # Merging dictionaries pays only while they are small.
        if pa.types.is_dictionary(slices.type) and name not in self.few_values:
            slices = slices.cast(slices.type.value_type)
        return join(slices)

    def _unpack(self, packed: list[pa.Array], row_numbers: pa.Array) -> pa.Table:
        arrays = {
            c.name: unpack(array, c.dtype) for c, array in zip(self.layout, packed, strict=True)
        }
        arrays[ROW] = row_numbers
        # Parquet spends time and space on saying of each cell that it is not null.
        fields = [pa.field(name, a.type, name in self.nullable) for name, a in arrays.items()]
        return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))

    def _find_tail(self, packed: list[pa.Array]) -> Integers:
        is_tail = np.zeros(len(packed[0]), bool)
        for column, array in zip(self.layout, packed, strict=True):
            if column.name in self.ranges:
                low, high = self.ranges[column.name]
                values = numbers(column, column.parse(pl.Series(array)))
                is_tail |= (values < low) | (values > high)
        return np.flatnonzero(is_tail)
