"""Choosing a part for each group so that the parts' sizes and classes come near their targets.

A random draft is improved by taking a handful of groups at a time and trying every way to place
them. Where the handful is all of them, the result is the best there is.
"""

import math

import numpy as np

from aliquot.columns import Floats, Integers

_PLACED_ONE_BY_ONE = 1000
_CELLS_A_STEP = 2**16
_MOST_STEPS, _PATIENCE = 3000, 60
_SIZE_WEIGHT = 100
"""Missing a part's size by one point is as bad as missing its share of each class by ten."""
_EMPTY_COST = 1e6


def balance(groups: Integers, totals: Integers, rng: np.random.Generator) -> Integers:
    """The part of each group. `groups` holds their rows by class, and `totals` the parts' sizes."""
    targets = np.outer(totals / totals.sum(), groups.sum(axis=0))
    search = _Search(groups, targets, _draft(groups, targets, rng), rng)
    if len(groups) <= search.handful(len(totals)):
        search.improve(len(totals))
        return search.owners
    idle = 0
    for step in range(_MOST_STEPS):
        if search.is_done or idle > _PATIENCE * len(totals):
            break
        idle = 0 if search.improve(min(2 + step % 2, len(totals))) else idle + 1
    return search.owners


def _draft(groups: Integers, targets: Floats, rng: np.random.Generator) -> Integers:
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

    def handful(self, parts: int) -> int:
        """How many groups one step can place among this many parts."""
        return max(2, int(math.log(_CELLS_A_STEP / len(self._classes), parts) + 1e-9))

    def improve(self, count: int) -> bool:
        """Place some groups of `count` parts as well as can be. Tell whether that gained."""
        costs = self._costs(self._held[..., None], self._targets)[:, 0]
        parts = self._pick(costs + costs.mean() / 10 + 1e-30, count)
        members = np.flatnonzero(np.isin(self.owners, parts))
        # Large groups mend large misses, and small ones small.
        weights = self._sizes[members] ** self._rng.choice([-1.0, 0.0, 1.0])
        moved = members[self._pick(weights, self.handful(count))]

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
