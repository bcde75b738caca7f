"""Turning shares into whole numbers of rows without losing or gaining one."""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import pairwise

import numpy as np

from aliquot.engine.columns import Integers
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError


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


_Cell = tuple[int, int]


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
