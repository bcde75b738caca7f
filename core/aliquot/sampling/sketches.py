"""What one pass learns of whole columns in bounded memory: distinct values, tails and groups."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Hashes, present, stir
from aliquot.engine.results import Figure
from aliquot.io.schema import TableSchema
from aliquot.sampling.groups import Groups, groups_in
from aliquot.sampling.packed_batch import PackedBatch, Value

_ALL = 2**64 - 1
_Z = 1.96

Range = tuple[float, float]

BLOCK = "__aliquot_block__"
"""The reserved column that says in which block a tail row lies."""

MAX_SHARE, MAX_BYTES = 0.005, 64 * 10**6
_DEPTHS = (0, 5, 15, 50, 150, 500)
_TAIL_VALUES, _RARE_ROWS = 10**6, 40_000
_WORTHWHILE = math.log(1.05)


@dataclass(frozen=True)
class DistinctSketch:
    """The smallest hashes seen, in rising order: a k-minimum-values sketch."""

    size: int
    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    limit: int = _ALL
    """Hashes above this were not looked at. That is so once rows have left a full sketch."""

    @property
    def cutoff(self) -> int:
        """No hash above this can enter the sketch any more."""
        return int(self.hashes[-1]) if len(self.hashes) == self.size else self.limit

    @property
    def is_partial(self) -> bool:
        """Whether it may lack some of the values."""
        return self.cutoff < _ALL

    def add(self, hashes: Hashes) -> "DistinctSketch":
        if not len(hashes):
            return self
        both = np.concatenate([self.hashes, hashes])
        return replace(self, hashes=_smallest(both[both <= np.uint64(self.cutoff)], self.size))

    def count(self, cells: int) -> Figure:
        """The number of distinct values among `cells` valid ones."""
        seen = len(self.hashes)
        if not (self.is_partial and cells):
            return Figure.exactly(seen)
        estimate = (seen - 1) * _ALL / self.cutoff
        margin = _Z / math.sqrt(seen - 2)
        bounds = (estimate, estimate * (1 - margin), estimate * (1 + margin))
        value, low, high = (min(max(round(bound), seen), cells) for bound in bounds)
        return Figure(value, min(low, round(cells * (1 - margin))), high)


def _sketch_size(columns: int) -> int:
    """Within 1.5% for a table of up to 32 columns; wider ones share a fixed amount of work."""
    return max(512, min(2**14, 2**19 // max(columns, 1)))


def _small_hashes(parsed: pl.Series, cutoffs: Sequence[int], size: int) -> Iterator[Hashes]:
    """The hashes that may enter each sketch, of columns that are joined end to end."""
    if len(cutoffs) == 1:
        columns = [_hash(_thinned(present(parsed)))]
    else:
        counts = parsed.is_not_null().to_numpy().reshape(len(cutoffs), -1).sum(axis=1)
        hashes = _hash(present(parsed))
        columns = [hashes[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()])]
    for hashes, cutoff in zip(columns, cutoffs, strict=True):
        yield _smallest(hashes[hashes <= np.uint64(cutoff)], size)


def _thinned(values: pl.Series) -> pl.Series:
    """Small integers are quicker to tick off than to hash."""
    if values.dtype not in (pl.Int8, pl.Int16):
        return values
    numbers = values.to_numpy()
    is_seen = np.zeros(256**numbers.itemsize, bool)
    is_seen[numbers] = True
    return pl.Series(np.flatnonzero(is_seen).astype(numbers.dtype))


def _hash(values: pl.Series) -> Hashes:
    if not (values.dtype.is_signed_integer() or values.dtype.is_float()):
        return values.hash().to_numpy()
    # Batches are packed to different widths, and Polars' hash depends on the width.
    numbers = values.to_numpy()
    bits: Hashes
    if numbers.dtype.kind == "f":
        bits = np.add(numbers, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
    else:
        bits = numbers.astype(np.uint64)
    return stir(bits)


def _smallest(hashes: Hashes, count: int) -> Hashes:
    hashes = np.sort(hashes)
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_first][:count].copy()


@dataclass(frozen=True)
class TailSketch:
    """The largest values seen, in falling order. A low tail holds the values negated."""

    size: int
    values: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def cutoff(self) -> float:
        return float(self.values[-1]) if len(self.values) == self.size else -math.inf

    def add(self, values: Floats) -> "TailSketch":
        if not len(values):
            return self
        return TailSketch(self.size, -np.sort(-np.concatenate([self.values, values]))[: self.size])

    def bound(self, depth: int) -> float:
        """At most `depth` values lie beyond this."""
        return float(self.values[min(depth, len(self.values) - 1)])


def tail_size(columns: int) -> int:
    """A table of thousands of columns has little of the index to give to each."""
    return 1 + max(depth for depth in _DEPTHS if depth * columns <= _TAIL_VALUES)


def beyond(values: Floats, cutoffs: Range, size: int) -> tuple[Floats, Floats]:
    """The values of a batch that may enter a column's low and high tail."""
    low, high = -values[values < -cutoffs[0]], values[values > cutoffs[1]]
    return _largest(low, size), _largest(high, size)


def _largest(values: Floats, count: int) -> Floats:
    return np.partition(values, -count)[-count:].copy() if len(values) > count else values


def index_rows(rows: int, row_bytes: int) -> int:
    """How many of a table's rows its tail index may hold."""
    return min(int(rows * MAX_SHARE), MAX_BYTES // row_bytes)


def choose_ranges(
    tails: Mapping[str, tuple[TailSketch, TailSketch]], rows: int, row_bytes: int, taken: int = 0
) -> dict[str, Range]:
    """The range of the rows outside the index, for each column that gets a share of it.

    Rows go, a step at a time, to whichever tail they narrow most for their number.
    """
    budget = index_rows(rows, row_bytes) - taken
    depths = {name: [0, 0] for name, (low, _) in tails.items() if len(low.values)}

    def best_step(name: str) -> list[tuple[float, int, str, list[int]]]:
        now, (low, high) = depths[name], ([tail.bound(d) for d in _DEPTHS] for tail in tails[name])
        if low[-1] == low[0] and high[-1] == high[0]:
            return []
        # Halved, as the widest range of floats overflows.
        widths = (a / 2 + b / 2 for a, b in product(low, high))
        log_widths = {
            at: math.log(width) if width > 0 else -math.inf
            for at, width in zip(product(_DEPTHS, repeat=2), widths, strict=True)
        }
        steps = []
        for (below, above), log_width in log_widths.items():
            cost, gain = below + above - sum(now), log_widths[now[0], now[1]] - log_width
            if below >= now[0] and above >= now[1] and 0 < cost <= budget and gain > _WORTHWHILE:
                steps.append((-min(gain, 20) / cost, cost, name, [below, above]))
        return [min(steps)] if steps else []

    queue = sorted(step for name in depths if budget >= _DEPTHS[1] for step in best_step(name))
    while queue:
        _, cost, name, deeper = heapq.heappop(queue)
        if cost <= budget:
            depths[name], budget = deeper, budget - cost
        for step in best_step(name):
            heapq.heappush(queue, step)
    return {
        name: (-tails[name][0].bound(low), tails[name][1].bound(high))
        for name, (low, high) in depths.items()
        if low or high
    }


@dataclass(frozen=True)
class TableSketch:
    schema: TableSchema
    distinct: dict[str, DistinctSketch]
    tails: dict[str, tuple[TailSketch, TailSketch]]
    """The low and the high one of each column of numbers."""
    groups: dict[str, Groups] = field(default_factory=dict)
    """Of the columns that have had few values so far."""
    rare_rows: int = 0
    """How many rows of its rare values each of those may have kept."""
    nullable: frozenset[str] = frozenset()

    @classmethod
    def empty(cls, schema: TableSchema, tail: int | None = None) -> Self:
        ends = (TailSketch(tail or tail_size(len(schema))),) * 2
        distinct = dict.fromkeys(schema.names, DistinctSketch(_sketch_size(len(schema))))
        return cls(schema, distinct, dict.fromkeys(schema.of_kind("number"), ends))

    def watching(self, groups: dict[str, Groups], row_bytes: int) -> Self:
        rows = min(_RARE_ROWS, MAX_BYTES // row_bytes) // max(len(groups), 1)
        return replace(self, groups=groups, rare_rows=rows)

    def merge(self, other: Self) -> Self:
        distinct = {
            name: own.add(other.distinct[name].hashes) for name, own in self.distinct.items()
        }
        tails = {
            name: (low.add(other.tails[name][0].values), high.add(other.tails[name][1].values))
            for name, (low, high) in self.tails.items()
        }
        groups = {
            name: both.keeping(self.rare_rows)
            for name, own in self.groups.items()
            if name in other.groups and (both := own + other.groups[name]).is_few
        }
        return replace(
            self,
            distinct=distinct,
            tails=tails,
            groups=groups,
            nullable=self.nullable | other.nullable,
        )

    def cutoffs(self) -> "Cutoffs":
        return Cutoffs(
            self.schema,
            {name: sketch.cutoff for name, sketch in self.distinct.items()},
            {name: (low.cutoff, high.cutoff) for name, (low, high) in self.tails.items()},
            max((low.size for low, _ in self.tails.values()), default=0),
            {name: frozenset(own[~own.is_kept].values) for name, own in self.groups.items()},
            frozenset(name for name, own in self.groups.items() if own.has_extents),
            self.rare_rows,
        )


@dataclass(frozen=True)
class Cutoffs:
    """What a hash or a value has to pass to change a `TableSketch`."""

    schema: TableSchema
    hashes: dict[str, int]
    tails: dict[str, Range]
    tail_size: int
    common: dict[str, frozenset[Value]]
    """For each column of few values, those that are known not to be rare."""
    with_extents: frozenset[str]
    rare_rows: int

    def sketch(self, batch: PackedBatch) -> TableSketch:
        """Of those cells of a batch that pass."""
        size, tail = _sketch_size(len(self.schema)), TailSketch(self.tail_size)
        groups = groups_in(batch, {name: name in self.with_extents for name in self.common})
        all_names, distinct, tails = self.schema.names, {}, {}
        for stack in batch.stacks:
            names = [all_names[position] for position in stack.positions]
            if stack.is_coded or (len(names) == 1 and names[0] in groups):
                coded = batch.coded(stack.positions[0])
                parsed = (
                    coded.parsed if coded.counts.all() else coded.parsed.filter(coded.counts > 0)
                )
            else:
                parsed = stack.parsed
            found = _small_hashes(parsed, [self.hashes[name] for name in names], size)
            for name, position, hashes in zip(names, stack.positions, found, strict=True):
                distinct[name] = DistinctSketch(size, hashes)
                if name in self.tails:
                    low, high = beyond(batch.numbers(position), self.tails[name], tail.size)
                    tails[name] = tail.add(low), tail.add(high)
        rare = {name: own.keeping(self.rare_rows) for name, own in groups.items()}
        nullable = (n for n, array in zip(all_names, batch.arrays, strict=True) if array.null_count)
        return TableSketch(self.schema, distinct, tails, rare, nullable=frozenset(nullable))
