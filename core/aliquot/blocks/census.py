"""What the shuffle's first stage learns about whole columns: their distinct values and tails.

Each batch is sieved through the cutoffs known when it starts. A later cutoff only lets less
through, so the outcome does not depend on which batches had finished by then.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from aliquot.blocks.distinct import Sketch, sketch_size, small_hashes
from aliquot.blocks.packing import count_codes, numbers, stacks
from aliquot.blocks.tails import Range, Tail, beyond, tail_size
from aliquot.columns import Floats
from aliquot.mixing import Hashes
from aliquot.sources.layout import Layout


@dataclass(frozen=True)
class Findings:
    hashes: dict[str, Hashes]
    extremes: dict[str, tuple[Floats, Floats]]
    nullable: set[str]


@dataclass(frozen=True)
class Sieve:
    layout: Layout
    hash_cutoffs: dict[str, int]
    tail_cutoffs: dict[str, Range]

    def sift(self, packed: Sequence[pa.Array]) -> Findings:
        findings, width = Findings({}, {}, set()), len(self.layout)
        size, depth = sketch_size(width), tail_size(width)
        for positions, column, stack in stacks(self.layout, packed):
            parsed, count = column.parse(_each_once_if_coded(stack)), len(positions)
            names = [self.layout.columns[position].name for position in positions]
            cutoffs = [self.hash_cutoffs[name] for name in names]
            findings.hashes.update(zip(names, small_hashes(parsed, cutoffs, size), strict=True))
            findings.nullable.update(
                name for name, i in zip(names, positions, strict=True) if packed[i].null_count
            )
            if column.name in self.tail_cutoffs:
                rows = numbers(column, parsed).reshape(count, -1)
                for name, values in zip(names, rows, strict=True):
                    findings.extremes[name] = beyond(values, self.tail_cutoffs[name], depth)
        return findings


def _each_once_if_coded(packed: pa.Array) -> pl.Series:
    if pa.types.is_dictionary(packed.type):
        return pl.Series(packed.dictionary).filter(count_codes(packed) > 0)
    return pl.Series(packed)


class Census:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.sketches = dict.fromkeys(layout.names, Sketch(sketch_size(len(layout))))
        empty = Tail(tail_size(len(layout)))
        self.tails = dict.fromkeys(layout.of_kind("number"), (empty, empty))
        self.nullable: set[str] = set()

    def sieve(self) -> Sieve:
        return Sieve(
            self._layout,
            {name: sketch.cutoff for name, sketch in self.sketches.items()},
            {name: (low.cutoff, high.cutoff) for name, (low, high) in self.tails.items()},
        )

    def add(self, findings: Findings) -> None:
        self.nullable |= findings.nullable
        for name, hashes in findings.hashes.items():
            self.sketches[name] = self.sketches[name].add(hashes)
        for name, (low, high) in findings.extremes.items():
            self.tails[name] = self.tails[name][0].add(low), self.tails[name][1].add(high)
