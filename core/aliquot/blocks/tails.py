"""The tail index: the few whole rows that hold each numeric column's most extreme values.

A sample cannot tell whether unread rows hide a 999999. So those rows are kept apart and always
evaluated, and every other row is known to lie within a recorded range.
"""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from aliquot.columns import Floats

Range = tuple[float, float]

BLOCK = "__aliquot_block__"
"""The reserved column that says in which block a tail row lies."""

MAX_SHARE, MAX_BYTES = 0.005, 64 * 10**6
_DEPTHS = (0, 5, 15, 50, 150, 500)
_TAIL_VALUES = 10**6
_WORTHWHILE = math.log(1.05)


@dataclass(frozen=True)
class Tail:
    """The largest values seen, in falling order. A low tail holds the values negated."""

    size: int
    values: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def cutoff(self) -> float:
        return float(self.values[-1]) if len(self.values) == self.size else -math.inf

    def add(self, values: Floats) -> "Tail":
        if not len(values):
            return self
        return Tail(self.size, -np.sort(-np.concatenate([self.values, values]))[: self.size])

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


def choose_ranges(
    tails: Mapping[str, tuple[Tail, Tail]], rows: int, row_bytes: int
) -> dict[str, Range]:
    """The range of the rows outside the index, for each column that gets a share of it.

    Rows go, a step at a time, to whichever tail they narrow most for their number.
    """
    budget = min(int(rows * MAX_SHARE), MAX_BYTES // row_bytes)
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
