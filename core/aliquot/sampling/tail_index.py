"""The rows that estimates evaluate exactly, as a sample may miss them: extremes and rare values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.io.schema import TableSchema
from aliquot.sampling.packed_batch import PackedBatch, Value
from aliquot.sampling.packing import pack
from aliquot.sampling.sketches import Cutoffs, Range, TableSketch, choose_ranges, index_rows


@dataclass(frozen=True)
class TailIndex:
    """Which rows belong to it: those outside some range, and those with some rare value."""

    schema: TableSchema
    ranges: dict[str, Range]
    rare: dict[str, frozenset[Value]]

    @classmethod
    def chosen(cls, sketch: TableSketch, rows: int, row_bytes: int) -> Self:
        """Rare values get up to half of the room: the rarest first, and of categories first."""
        kept = [
            (not groups.has_extents, count, name, value)
            for name, groups in sketch.groups.items()
            for own in [groups[groups.is_kept]]
            for value, count in zip(own.values, own.counts.tolist(), strict=True)
        ]
        rare: dict[str, frozenset[Value]] = {}
        room, taken = index_rows(rows, row_bytes) // 2, 0
        for _, count, name, value in sorted(kept, key=lambda item: item[:2]):
            if taken + count <= room:
                rare[name] = rare.get(name, frozenset()) | {value}
                taken += count
        return cls(sketch.schema, choose_ranges(sketch.tails, rows, row_bytes, taken), rare)

    @classmethod
    def widest(cls, sketch: TableSketch, earlier: Cutoffs | None = None) -> Self:
        """All that might yet be chosen, of rows that have this sketch and follow `earlier` ones."""
        ranges, rare = {}, {}
        for name, (low, high) in sketch.tails.items():
            if len(low.values) or len(high.values):
                below, above = earlier.tails[name] if earlier else (-np.inf, -np.inf)
                ranges[name] = -max(low.cutoff, below), max(high.cutoff, above)
        for name, groups in sketch.groups.items():
            if values := groups.kept() - (earlier.common[name] if earlier else frozenset()):
                rare[name] = values
        return cls(sketch.schema, ranges, rare)

    def find(self, batch: PackedBatch) -> Integers:
        """The places of its rows in a batch."""
        is_tail = np.zeros(batch.height, bool)
        for position, name in enumerate(self.schema.names):
            if name in self.ranges:
                (low, high), values = self.ranges[name], batch.numbers(position)
                is_tail |= (values < low) | (values > high)
            if name in self.rare:
                is_tail |= batch.coded(position).is_in(self.rare[name])
        return np.flatnonzero(is_tail)

    def among(self, rows: pl.DataFrame) -> pl.DataFrame:
        packed = pack(rows[self.schema.names], has_views=True)
        return rows[self.find(PackedBatch(self.schema, packed))]
