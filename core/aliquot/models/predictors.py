"""Linear models and trees as plain arrays, which predict without the library that fitted them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

from aliquot.columns import Floats, Integers
from aliquot.models.features import Matrix
from aliquot.sources.vectors import Array

LEAF = NO_SET = -1
MISSING_CODE = 255
_INVERSE_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda raw: raw,
    "log": np.exp,
    "logit": lambda raw: np.hstack([1 - expit(raw), expit(raw)]),
    "softmax": lambda raw: softmax(raw, axis=1),
}
_CHUNK_ROWS, _CHUNK_CELLS = 2**16, 2**23
_CACHED_ROWS = 2**12
"""Descending reads each row again at every level, so they must stay in the processor's cache."""
_LEVELS = 6
"""How many are descended before the rows that have reached a leaf are set aside."""
_SMALL_TREE, _FEW_ROWS = 256, 1000
"""With up to this many nodes, and more rows, testing every split is faster than descending."""


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    link: str
    scale: Floats
    """What each column of a sparse matrix is divided by first. Empty if nothing is."""
    intercept: Floats

    def outputs(self, matrix: Matrix) -> Floats:
        """A column of numbers, or of probabilities for each class."""
        if not isinstance(matrix, np.ndarray) and len(self.scale):
            matrix = matrix.copy()
            matrix.data *= 1 / self.scale[matrix.indices]
        return _INVERSE_LINKS[self.link](self._raw(matrix))

    def check(self, width: int, outputs: int) -> None:
        """Raise ValueError unless it maps this many columns to this many."""
        if self.link not in _INVERSE_LINKS or self.scale.shape not in ((0,), (width,)):
            raise ValueError("a member does not suit the features")
        if self.intercept.shape != (outputs - (self.link == "logit"),):
            raise ValueError("a member does not suit its classes")

    @abstractmethod
    def _raw(self, matrix: Matrix) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    coefficients: Floats
    """A row for each output."""

    def check(self, width: int, outputs: int) -> None:
        super().check(width, outputs)
        if self.coefficients.shape != (len(self.intercept), width):
            raise ValueError("a member does not suit the features")

    def _raw(self, matrix: Matrix) -> Floats:
        return np.asarray(matrix @ self.coefficients.T + self.intercept)


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """The nodes of all trees in a row, each before its children."""

    is_averaged: bool
    roots: Integers
    first_output: Integers
    """For each tree, where its values are added: boosting grows a tree for each class."""
    children: Integers
    """For each node the left one and the right one, or `LEAF`."""
    feature: Integers
    threshold: Array
    """A cell goes left unless it is greater, when rounded to this array's type."""
    missing_left: Array
    category_set: Integers
    """For each node its row of `left_categories`, or `NO_SET` if it splits by its threshold."""
    left_categories: Array
    """Whether each code goes left. That of a missing cell is `MISSING_CODE`."""
    values: Floats

    def check(self, width: int, outputs: int) -> None:
        super().check(width, outputs)
        count, splits = len(self.children), np.flatnonzero(self.children[:, 0] != LEAF)
        ends = np.append(self.roots[1:], count)
        columns = (self.feature, self.threshold, self.missing_left, self.category_set, self.values)
        if any(len(column) != count for column in columns) or self.roots[0]:
            raise ValueError("a tree lacks nodes")
        own_end = ends[np.searchsorted(self.roots, splits, "right") - 1]
        bounds: list[tuple[Integers, int | Integers, int | Integers]] = [
            (self.roots, 0, ends),
            (self.children[splits].T, splits + 1, own_end),
            (self.feature, 0, width),
            (self.category_set, NO_SET, len(self.left_categories)),
            (self.first_output, 0, len(self.intercept) - self.values.shape[1] + 1),
        ]
        if not all(((low <= index) & (index < high)).all() for index, low, high in bounds):
            raise ValueError("a tree points outside itself")

    @cached_property
    def _used(self) -> tuple[Integers, Integers]:
        """The columns that the trees split on, and each node's place among them."""
        return np.unique(self.feature, return_inverse=True)

    @cached_property
    def _successors(self) -> Integers:
        """The right and the left child of each node. A leaf leads to itself."""
        own = np.arange(len(self.children))[:, None]
        return np.where(self.children == LEAF, own, self.children[:, ::-1]).ravel()

    def _raw(self, matrix: Matrix) -> Floats:
        used, _ = self._used
        is_small = np.diff(self.roots, append=len(self.children)).max() <= _SMALL_TREE
        total = np.tile(self.intercept, (matrix.shape[0], 1))
        step = max(1, min(_CHUNK_ROWS if is_small else _CACHED_ROWS, _CHUNK_CELLS // len(used)))
        for start in range(0, len(total), step):
            rows = slice(start, start + step)
            with np.errstate(over="ignore"):
                chunk = matrix[rows][:, used].astype(self.threshold.dtype, copy=False)
            dense = chunk if isinstance(chunk, np.ndarray) else chunk.toarray()
            walk = self._test_every_split if is_small and len(dense) > _FEW_ROWS else self._descend
            for first, value in zip(self.first_output, walk(dense), strict=True):
                total[rows, first : first + value.shape[1]] += value
        return total / len(self.roots) if self.is_averaged else total

    def _test_every_split(self, chunk: Array) -> Iterator[Floats]:
        """Each tree's values, from the leaf that each row would reach from each node, bottom up."""
        columns, (_, places) = np.ascontiguousarray(chunk.T), self._used
        codes = {p: _codes(columns[p]) for p in np.unique(places[self.category_set != NO_SET])}
        for root, end in pairwise([*self.roots.tolist(), len(self.children)]):
            leaves: dict[int, Array] = {}
            for node in reversed(range(root, end)):
                left, right = self.children[node].tolist()
                if left == LEAF:
                    leaves[node] = np.array([node - root], np.uint8)
                    continue
                if self.category_set[node] != NO_SET:
                    is_left = self.left_categories[self.category_set[node]].take(
                        codes[places[node]]
                    )
                elif self.missing_left[node]:
                    is_left = ~(columns[places[node]] > self.threshold[node])
                else:
                    is_left = columns[places[node]] <= self.threshold[node]
                # Arithmetic that wraps around, as np.where is ten times slower.
                leaves[node] = leaves[right] + is_left.view(np.uint8) * (
                    leaves[left] - leaves[right]
                )
            yield self.values[root:end].take(leaves[root], axis=0)

    def _descend(self, chunk: Array) -> Iterator[Floats]:
        """Each tree's values. All rows go down a level at a time, in several trees if they are few."""
        (height, width), (_, places) = chunk.shape, self._used
        cells, has_gaps = chunk.ravel(), np.isnan(chunk).any()
        together = _CHUNK_ROWS // height
        for first in range(0, len(self.roots), together):
            nodes = np.repeat(self.roots[first : first + together], height)
            reached, moving = np.empty_like(nodes), np.arange(len(nodes))
            starts = moving % height * width
            while len(moving):
                for _ in range(_LEVELS):
                    cell = cells.take(starts + places.take(nodes))
                    is_left = cell <= self.threshold.take(nodes)
                    if has_gaps:
                        is_left |= np.isnan(cell) & self.missing_left.take(nodes)
                    if len(self.left_categories):
                        at = np.flatnonzero((sets := self.category_set.take(nodes)) != NO_SET)
                        is_left[at] = self.left_categories[sets[at], _codes(cell[at])]
                    nodes = self._successors.take(2 * nodes + is_left)
                reached[moving] = nodes
                going_on = np.flatnonzero(self._successors.take(2 * nodes) != nodes)
                moving, nodes, starts = (a.take(going_on) for a in (moving, nodes, starts))
            yield from (self.values.take(leaves, axis=0) for leaves in reached.reshape(-1, height))


def _codes(cells: Array) -> Integers:
    return np.where(np.isnan(cells), MISSING_CODE, cells).astype(np.intp)
