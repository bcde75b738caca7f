"""Assigning whole groups to parts, so that sizes and classes come near their targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Hashes, Integers
from aliquot.engine.formatting import counted, format_share
from aliquot.errors import AliquotError, LimitError
from aliquot.splitting.assignment import Assignment, part_sizes
from aliquot.splitting.config import SplitConfig
from aliquot.splitting.keys import GROUP, Keys, Labels, or_positions
from aliquot.splitting.strata import Strata

_PLACED_ONE_BY_ONE = 1000
_CELLS_A_STEP = 2**16
_MOST_STEPS, _PATIENCE = 3000, 60
_SIZE_WEIGHT = 100
"""Missing a part's size by one point is as bad as missing its share of each class by ten."""
_EMPTY_COST = 1e6

MOST_CLASSES = 1000
_UNIT_BITS, _CELL_BITS = 16, 21
_NOTABLE_MISS = 0.01


def balance(groups: Integers, totals: Integers, rng: np.random.Generator) -> Integers:
    """The part of each group. `groups` holds their rows by class, and `totals` the parts' sizes."""
    targets = np.outer(totals / totals.sum(), groups.sum(axis=0))
    search = _Search(groups, targets, _greedy(groups, targets, rng), rng)
    if len(groups) <= search.step_size(len(totals)):
        search.improve(len(totals))
        return search.owners
    idle = 0
    for step in range(_MOST_STEPS):
        if search.is_done or idle > _PATIENCE * len(totals):
            break
        idle = 0 if search.improve(min(2 + step % 2, len(totals))) else idle + 1
    return search.owners


def _greedy(groups: Integers, targets: Floats, rng: np.random.Generator) -> Integers:
    """Large groups go first, each to a random part that has room. The rest fill what is left."""
    sizes, main = groups.sum(axis=1), groups.argmax(axis=1)
    order = rng.permutation(len(groups))
    order = order[np.argsort(-sizes[order], kind="stable")]
    owners, room = np.zeros(len(groups), np.int64), targets.copy()
    for group in order[:_PLACED_ONE_BY_ONE]:
        free = room.sum(axis=1)
        chances = room[:, main[group]].clip(1e-9) * (free > sizes[group] - 0.5)
        fits = chances.any()
        owners[group] = rng.choice(len(free), p=chances / chances.sum()) if fits else free.argmax()
        room[owners[group]] -= groups[group]

    rest = rng.permutation(order[_PLACED_ONE_BY_ONE:])
    supply = np.bincount(main[rest], sizes[rest], groups.shape[1]).clip(1e-9)
    wanted, free = room.clip(1e-3), room.sum(axis=1, keepdims=True).clip(1e-9)
    for _ in range(30):  # Raking: classes that overshot leave the others less room.
        wanted *= free / wanted.sum(axis=1, keepdims=True)
        wanted *= supply / wanted.sum(axis=0)
    for stratum in np.unique(main[rest]):
        own = rest[main[rest] == stratum]
        middles = sizes[own].cumsum() - sizes[own] / 2
        owners[own] = np.searchsorted(wanted[:-1, stratum].cumsum(), middles)
    return owners


class _Search:
    """A local search, each step of which tries every placing of a few groups."""

    def __init__(
        self, groups: Integers, targets: Floats, owners: Integers, rng: np.random.Generator
    ) -> None:
        self.owners = owners
        self._groups, self._targets, self._rng = groups, targets, rng
        self._sizes, self._classes = groups.sum(axis=1), groups.sum(axis=0)
        self._held = np.zeros(targets.shape, np.int64)
        np.add.at(self._held, owners, groups)

    @property
    def is_done(self) -> bool:
        misses = self._held - self._targets
        return bool(np.abs(misses.sum(axis=1)).max() < 0.5 and np.abs(misses).max() < 1)

    def step_size(self, parts: int) -> int:
        """How many groups one step can place among this many parts."""
        return max(2, int(math.log(_CELLS_A_STEP / len(self._classes), parts) + 1e-9))

    def improve(self, count: int) -> bool:
        """Place some groups of `count` parts as well as can be. Tell whether that gained."""
        costs = self._costs(self._held[..., None], self._targets)[:, 0]
        parts = self._pick(costs + costs.mean() / 10 + 1e-30, count)
        members = np.flatnonzero(np.isin(self.owners, parts))
        # Large groups mend large misses, and small ones small.
        weights = self._sizes[members] ** self._rng.choice([-1.0, 0.0, 1.0])
        moved = members[self._pick(weights, self.step_size(count))]

        rest = self._held.copy()
        np.subtract.at(rest, self.owners[moved], self._groups[moved])
        ways = rest[parts][..., None]
        for group in self._groups[moved]:
            placings = np.eye(count, dtype=np.int64)[:, :, None] * group
            ways = np.concatenate([ways + placing[..., None] for placing in placings], axis=-1)
        totals = self._costs(ways, self._targets[parts]).sum(axis=0)
        best = int(totals.argmin())
        if totals[best] >= costs[parts].sum() * (1 - 1e-12):
            return False
        self.owners[moved] = parts[best // count ** np.arange(len(moved)) % count]
        self._held[parts] = ways[..., best]
        return True

    def _pick(self, weights: Floats, count: int) -> Integers:
        """A weighted draw without replacement, in random order."""
        clocks = self._rng.exponential(size=len(weights)) / weights
        if count < len(clocks):
            return np.sort(np.argpartition(clocks, count)[:count])[self._rng.permutation(count)]
        return self._rng.permutation(len(clocks))

    def _costs(self, held: Integers, targets: Floats) -> Floats:
        """By part and way, of rows that are held by part, class and way."""
        sizes = held.sum(axis=1)
        of_sizes = ((sizes - targets.sum(axis=1)[:, None]) / self._classes.sum()) ** 2
        of_classes = (((held - targets[..., None]) / self._classes[:, None]) ** 2).mean(axis=1)
        costs: Floats = _SIZE_WEIGHT * of_sizes + of_classes + _EMPTY_COST * (sizes == 0)
        return costs


@dataclass(frozen=True)
class _Units:
    """What is assigned as one: each group or, if there are too many, ranges of their hashes."""

    bits: int
    groups: Hashes | None
    """Every group's hash, in order, if there are no more than units."""

    def __len__(self) -> int:
        return 2**self.bits if self.groups is None else len(self.groups)

    def of(self, hashes: Hashes) -> Integers:
        if self.groups is None:
            return (hashes >> np.uint64(64 - self.bits)).view(np.int64)
        return np.searchsorted(self.groups, hashes)


def assign_groups(keys: Keys, config: SplitConfig) -> Assignment:
    totals, parts = part_sizes(keys.n_rows, config.shares), list(config.shares)
    strata = Strata.of(keys, config) if config.stratify else None
    classes = len(strata) if strata else 1
    if classes > MOST_CLASSES:
        raise LimitError(
            f"There are {classes:,} classes; with groups the limit is {MOST_CLASSES:,}. "
            "Stratify on fewer columns, or set bins for a number."
        )

    def partitions(*names: str) -> Iterator[tuple[Hashes, pl.DataFrame]]:
        for start, rows in zip(keys.partition_starts, keys.partitions(GROUP, *names), strict=True):
            yield or_positions(rows[GROUP], start, config.seed), rows

    bits = min(_UNIT_BITS, _CELL_BITS - (classes - 1).bit_length())
    units = _find_units((hashes for hashes, _ in partitions()), bits)
    table, ungrouped = np.zeros((len(units), classes), np.int64), 0
    for hashes, rows in partitions(*(strata.keys if strata else ())):
        cells = units.of(hashes) * classes + (strata.codes(rows) if strata else 0)
        np.add.at(table.reshape(-1), cells, 1)
        ungrouped += rows[GROUP].null_count()
    is_used = table.any(axis=1)
    if (used := int(is_used.sum())) < len(parts):
        raise AliquotError(
            f"{counted(used, 'group')} cannot fill {len(parts):,} parts. "
            "Ask for fewer parts, or group by something finer."
        )
    owners = np.zeros(len(units), np.uint16)
    owners[is_used] = balance(table[is_used], totals, np.random.default_rng(config.seed))

    def labels() -> Iterator[Labels]:
        return (owners[units.of(hashes)] for hashes, _ in partitions())

    counts = np.zeros((len(parts), classes), np.int64)
    np.add.at(counts, owners, table)
    notes = _miss(counts.sum(axis=1) / keys.n_rows, table, config)
    if ungrouped:
        notes.append(f"Rows without a group ({ungrouped:,}) were assigned one by one.")
    return Assignment(labels, notes + (strata.absences(counts.T, parts) if strata else []))


def _find_units(partitions: Iterator[Hashes], bits: int) -> _Units:
    groups = pl.Series(dtype=pl.UInt64)
    for hashes in partitions:
        groups = groups.append(pl.Series(hashes)).unique()
        if len(groups) > 2**bits:
            return _Units(bits, None)
    return _Units(bits, groups.sort().to_numpy())


def _miss(shares: np.ndarray, table: Integers, config: SplitConfig) -> list[str]:
    asked = np.array(list(config.shares.values()), np.float64)
    worst = np.abs(shares - asked).argmax()
    if abs(shares - asked)[worst] <= _NOTABLE_MISS:
        return []
    return [
        f"Groups stay whole, so {list(config.shares)[worst]!r} has {format_share(shares[worst])} "
        f"of the rows instead of {format_share(asked[worst])}. The largest group holds "
        f"{format_share(table.sum(axis=1).max() / table.sum())}."
    ]
