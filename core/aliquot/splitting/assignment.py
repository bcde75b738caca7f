"""Assigning single rows to parts, in exact numbers: at random, by stratum, hash or time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Hashes, Integers, on_scale
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError
from aliquot.io.schema import Column
from aliquot.splitting.config import LEFT_OUT, SplitConfig, gap_length
from aliquot.splitting.keys import (
    GROUP,
    TIME,
    Keys,
    Labels,
    hash_keys,
    hash_positions,
    key_cells,
    nanoseconds,
    or_positions,
)
from aliquot.splitting.strata import Ranked, Strata, count_values, find_ranks

_QUOTAS, _PARTITION = range(2)
"""Keeps the random streams apart."""

_Cell = tuple[int, int]


@dataclass(frozen=True)
class Assignment:
    labels: Callable[[], Iterator[Labels]]
    """The labels of each partition in turn, the same on every call."""
    notes: list[str] = field(default_factory=list)
    leaves_out: bool = False
    """Whether some rows are in no part, and have the label after the last."""


def assign_randomly(keys: Keys, config: SplitConfig) -> Assignment:
    totals, rng = part_sizes(keys.n_rows, config.shares), _rng(config, _QUOTAS)
    quotas = round_quotas(keys.partition_sizes, totals, rng)

    def labels() -> Iterator[Labels]:
        parts = np.arange(len(totals), dtype=np.uint16)
        for index, quota in enumerate(quotas):
            yield _rng(config, _PARTITION, index).permutation(parts.repeat(quota))

    return Assignment(labels)


def assign_strata(keys: Keys, config: SplitConfig) -> Assignment:
    totals, strata = part_sizes(keys.n_rows, config.shares), Strata.of(keys, config)
    quotas = _class_quotas(strata.sizes, totals, config)

    def labels() -> Iterator[Labels]:
        left = quotas.copy()
        for index, rows in enumerate(keys.partitions(*strata.keys)):
            yield _draw(strata.codes(rows), left, _rng(config, _PARTITION, index))

    return Assignment(labels, _class_notes(strata, quotas, config))


def assign_hashes(keys: Keys, config: SplitConfig) -> Assignment:
    def labels() -> Iterator[Labels]:
        starts = keys.partition_starts
        if config.key:
            for start, rows in zip(starts, keys.partitions(GROUP), strict=True):
                yield hash_labels(or_positions(rows[GROUP], start, config.seed), config.shares)
        else:
            for start, size in zip(starts, keys.partition_sizes, strict=True):
                yield hash_labels(hash_positions(start, size, config.seed), config.shares)

    return Assignment(labels)


def hash_labels(hashes: Hashes, shares: Mapping[str, Fraction]) -> Labels:
    """The parts divide the range of hashes among them, in order."""
    edges = [int(share * 2**64) for share in accumulate(shares.values())][:-1]
    return np.searchsorted(np.array(edges, np.uint64), hashes, side="right").astype(np.uint16)


def _rng(config: SplitConfig, *stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(config.seed, spawn_key=stream))


def _draw(codes: Integers, left: Integers, rng: np.random.Generator) -> Labels:
    """Assign a partition's rows in proportion to what is `left` of their strata's quotas."""
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    reach = left[present].cumsum(axis=1)
    # One random offset for each stratum rounds all its quotas, and none beyond what is left.
    offsets = rng.integers(reach[:, -1:])
    taken = np.diff((counts[present, None] * reach + offsets) // reach[:, -1:], prepend=0)
    left[present] -= taken
    shuffled = rng.permutation(len(codes))
    narrow = codes.astype(np.min_scalar_type(len(counts)))  # NumPy sorts these by radix.
    labels = np.empty(len(codes), np.uint16)
    parts = np.tile(np.arange(left.shape[1]), len(present)).repeat(taken.ravel())
    labels[shuffled[narrow[shuffled].argsort(kind="stable")]] = parts
    return labels


def _class_quotas(sizes: Integers, totals: Integers, config: SplitConfig) -> Integers:
    """The rows of each stratum in each part. The totals always hold.

    In order of precedence come the minimum for each class, the bound of one row around its
    share, and classes of a single row going to the largest part.
    """
    rng = _rng(config, _QUOTAS)
    quotas = round_quotas(sizes, totals, rng)
    above, below = np.array([s.as_integer_ratio() for s in config.shares.values()], object).T
    exact = np.outer(sizes.astype(object), above)
    low, high = (exact // below).astype(np.int64), -(-exact // below).astype(np.int64)
    if (near := confine(quotas, low, high)) is not None:
        quotas = near
    low, high = np.minimum(low, quotas), np.maximum(high, quotas)
    if config.min_per_class:
        least = _minima(sizes, totals, config)
        # Other classes make room, all by the same share, which grows until it is enough.
        slack, give = np.zeros_like(low), 1 / sizes.max()
        while (
            raised := confine(
                quotas, np.maximum(low - slack, least), np.maximum(high + slack, least)
            )
        ) is None:
            slack, give = np.ceil(give * high).astype(np.int64), 2 * give
        quotas, low, high = raised, np.minimum(np.maximum(low, least), raised), high.clip(raised)
    return _favour_largest(quotas, low, high, rng.permutation(np.flatnonzero(sizes == 1)))


def _minima(sizes: Integers, totals: Integers, config: SplitConfig) -> Integers:
    least = np.where(sizes >= config.min_per_class * len(totals), config.min_per_class, 0)
    for name, total in zip(config.shares, totals.tolist(), strict=True):
        if total < least.sum():
            raise AliquotError(
                f"Part {name!r} has {counted(total, 'row')}, and {config.min_per_class:,} of each "
                f"of {np.count_nonzero(least):,} classes make {least.sum():,}. Give it a larger "
                "share, or lower min_per_class."
            )
    return least[:, None]


def _favour_largest(quotas: Integers, low: Integers, high: Integers, single: Integers) -> Integers:
    """Move as many of the `single` strata to the largest part as the bounds allow."""
    largest = quotas.sum(axis=0).argmax()
    single = single[np.argsort(-quotas[single, largest], kind="stable")]
    possible, impossible = quotas[single, largest].sum(), len(single) + 1
    while impossible - possible > 1:
        tried, pinned = (possible + impossible) // 2, low.copy()
        pinned[single[:tried], largest] = 1
        if (moved := confine(quotas, pinned, high)) is None:
            impossible = tried
        else:
            quotas, possible = moved, tried
    return quotas


def _class_notes(strata: Strata, quotas: Integers, config: SplitConfig) -> list[str]:
    notes, parts, is_single = [], list(config.shares), strata.sizes == 1
    if is_single.any():
        largest = quotas.sum(axis=0).argmax()
        others = int(is_single.sum() - quotas[is_single, largest].sum())
        notes.append(
            f"There is only one row of {strata.mention(is_single)}. Such rows go to the largest "
            f"part, {parts[largest]!r}"
            + (f", except {others:,} that the sizes need elsewhere." if others else ".")
            + (" For a number, set bins." if 2 * is_single.sum() > strata.sizes.sum() else "")
        )
    absences = strata.absences(quotas, parts)
    if not config.min_per_class:
        return notes + [f"{note} min_per_class sets a minimum." for note in absences]
    if (is_short := strata.sizes < config.min_per_class * len(parts)).any():
        notes.append(
            f"There are too few rows of {strata.mention(is_short)} to give each part "
            f"{config.min_per_class:,}."
        )
    return notes + absences


def check_time(column: Column) -> None:
    if column.kind not in ("time", "number"):
        raise AliquotError(
            f"Column {column.name!r} is {column.type_name}, and time needs dates or numbers. "
            "If it holds dates, the options date_format and day_first say how to read them."
        )


def assign_times(keys: Keys, config: SplitConfig, column: Column) -> Assignment:
    check_time(column)
    gap, dated, parts = _gap(config.gap, column), count_values(keys, TIME), list(config.shares)
    wanted = part_sizes(dated, config.shares, "dated row").cumsum()[:-1].tolist()
    cuts = list(map(_nearest_cut, find_ranks(keys, TIME, wanted), wanted))
    for name, (start, end) in zip(parts, pairwise([0, *cuts, dated]), strict=True):
        if start == end:
            raise AliquotError(
                f"Part {name!r} would be empty: too many of the {dated:,} rows have the same "
                f"{column.name!r}. Give it a larger share, or use a finer time."
            )
    starts = [ranked.value for ranked in find_ranks(keys, TIME, cuts)]
    ends = [start - (int(gap) if isinstance(start, int) else gap) for start in starts]

    def labels() -> Iterator[Labels]:
        for rows in keys.partitions(TIME):
            times = on_scale(rows[TIME])
            owners = np.searchsorted(starts, times, side="right").astype(np.uint16)
            for part, end in enumerate(ends if gap else ()):
                owners[(owners == part) & (times >= end)] = len(parts)
            owners[rows[TIME].is_null().to_numpy()] = len(parts)
            yield owners

    reasons = {"have no time": keys.n_rows - dated}
    if gap:
        counts = [np.bincount(own, minlength=len(parts) + 1) for own in labels()]
        *sizes, left_out = np.sum(counts, axis=0).tolist()
        if 0 in sizes:
            raise AliquotError(
                f"A gap of {config.gap} leaves nothing of {parts[sizes.index(0)]!r}. Shorten it."
            )
        reasons["fall in a gap"] = left_out - reasons["have no time"]
    notes = [
        f"Rows that {reason} ({rows:,}) are in no part. They are in the folder {LEFT_OUT}."
        for reason, rows in reasons.items()
        if rows
    ]
    return Assignment(labels, notes, any(reasons.values()))


def _nearest_cut(ranked: Ranked, rank: int) -> int:
    """The number of rows before the nearer end of a run of equal times."""
    return min(ranked.below, ranked.below + ranked.equal, key=lambda cut: abs(cut - rank))


def _gap(gap: float | str | None, column: Column) -> Any:
    """The gap on the column's own scale."""
    length, has_unit = gap_length(gap or 0)
    if length and has_unit != (column.kind == "time"):
        form = "a plain number" if has_unit else "a length such as 12h or 7d"
        raise AliquotError(
            f"The gap is {gap}, and {column.name!r} is {column.type_name}. Give {form}."
        )
    return (
        math.floor(length * 10**9 / nanoseconds(column.parsed_dtype)) if has_unit else float(length)
    )


def part_sizes(count: int, shares: Mapping[str, Fraction], noun: str = "row") -> Integers:
    """Largest remainders. A tie goes to the even number, as with `round`, then to the first."""
    exact = [count * share for share in shares.values()]
    sizes = [math.floor(size) for size in exact]
    by_claim = sorted(range(len(sizes)), key=lambda p: (sizes[p] - exact[p], sizes[p] % 2 == 0))
    for part in by_claim[: count - sum(sizes)]:
        sizes[part] += 1
    for (name, share), size in zip(shares.items(), sizes, strict=True):
        if not size:
            raise AliquotError(
                f"Part {name!r} would be empty: {float(share):.3g} of {counted(count, noun)} is "
                f"{float(count * share):.2g}. Give it a larger share, or use more {noun}s."
            )
    return np.array(sizes, np.int64)


def round_quotas(sizes: Integers, totals: Integers, rng: np.random.Generator) -> Integers:
    """A table in which row i sums to `sizes[i]` and column j to `totals[j]`.

    Each cell is its proportional quota, rounded up with the chance of its remainder and else down.
    Remainders are pushed round a cycle of cells, which changes no sum, until one of them is whole.
    """
    whole = int(totals.sum())
    scaled = np.outer(sizes.astype(object), totals.astype(object))  # These outgrow 64 bits.
    cells = _Cells(scaled, whole)
    while cycle := cells.find_cycle():
        rising, falling = cycle[::2], cycle[1::2]
        up, down = cells.room(rising, falling), cells.room(falling, rising)
        step = up if rng.integers(up + down) < down else -down
        for position, cell in enumerate(cycle):
            scaled[cell] += -step if position % 2 else step
    return np.array(scaled // whole, np.int64)


class _Cells:
    """The cells that have a remainder, as the edges of a graph of rows (i) and columns (~j)."""

    def __init__(self, scaled: np.ndarray, whole: int) -> None:
        self._scaled, self._whole = scaled, whole
        rows, columns = map(range, scaled.shape)
        self._edges = {row: [~column for column in columns] for row in rows}
        self._edges |= {~column: list(rows) for column in columns}
        self._starts = list(rows)

    def room(self, rising: list[_Cell], falling: list[_Cell]) -> int:
        """How far these can rise and those fall before one is whole."""
        moves = [-self._scaled[cell] for cell in rising] + [self._scaled[cell] for cell in falling]
        return min(int(move % self._whole) for move in moves)

    def find_cycle(self) -> list[_Cell]:
        """Sums are whole, so no row or column has just one remainder: every walk closes."""
        while self._starts:
            path, node = [self._starts[-1]], self._next(self._starts[-1], None)
            while node is not None:
                if node in path:
                    return [_cell(*ends) for ends in pairwise([*path[path.index(node) :], node])]
                path.append(node)
                node = self._next(node, path[-2])
            self._starts.pop()
        return []

    def _next(self, node: int, previous: int | None) -> int | None:
        others = self._edges[node]
        for position in reversed(range(len(others))):
            if not self._scaled[_cell(node, others[position])] % self._whole:
                del others[position]
            elif others[position] != previous:
                return others[position]
        return None


def _cell(one: int, other: int) -> _Cell:
    return (one, ~other) if one >= 0 else (other, ~one)


def confine(table: Integers, low: Integers, high: Integers) -> Integers | None:
    """A table near this one, with its sums, whose cells lie within bounds. None if there is none.

    Clipping the cells upsets the sums, and setting them right again is a maximum flow.
    """
    clipped = table.clip(low, high)
    owed = np.concatenate([(table - clipped).sum(axis=1), (clipped - table).sum(axis=0)])
    if not owed.any():
        return clipped
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    rows, columns = np.indices(table.shape).reshape(2, -1)
    columns, nodes, needed = columns + len(table), np.arange(len(owed)), owed.clip(0).sum()
    source, sink = np.full_like(nodes, len(nodes)), np.full_like(nodes, len(nodes) + 1)
    capacities = np.concatenate([(high - clipped).ravel(), (clipped - low).ravel(), owed, -owed])
    ends = np.r_[rows, columns, source, nodes], np.r_[columns, rows, nodes, sink]
    graph = csr_array((capacities.clip(0, needed).astype(np.int32), ends), (len(nodes) + 2,) * 2)
    found = maximum_flow(graph, len(nodes), len(nodes) + 1)
    if found.flow_value < needed:
        return None
    moved = found.flow[: len(table), len(table) : len(nodes)].toarray()
    return np.array(clipped + moved, np.int64)


def assign_stream(
    batches: Iterable[pl.DataFrame], config: SplitConfig
) -> Iterator[tuple[pl.DataFrame, Labels]]:
    """Each batch as it comes, with the labels of its rows."""
    start, shares = 0, config.shares
    for rows in batches:
        if config.key:
            hashes = hash_keys(key_cells(rows, config.key), config.seed)
            yield rows, hash_labels(or_positions(hashes, start, config.seed), shares)
        else:
            yield rows, hash_labels(hash_positions(start, rows.height, config.seed), shares)
        start += rows.height
