"""Linear models and trees as plain arrays, which predict without the library that fitted them."""

import io
import json
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from propcache.api import cached_property
from scipy.special import expit, logit, softmax

from aliquot.engine.columns import Floats, Integers
from aliquot.io.matrices import Array
from aliquot.models.features import Features, Matrix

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

_Tree = dict[str, Array]
_IDENTITY_LOSSES = ("squared_error", "absolute_error", "quantile", "huber")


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


def to_predictor(estimator: Any, features: Features) -> Predictor | None:
    """None unless it is of a kind that the named models use, with the attributes expected."""
    scale = np.empty(0)
    try:
        if features.sparse:
            (_, scaler), (_, estimator) = estimator.steps
            scale = scaler.scale_
        match _kind(estimator):
            case "DummyClassifier" if estimator.n_classes_ == 1:
                return Linear("identity", scale, np.ones(1), np.zeros((1, features.offsets[-1])))
            case "Ridge" | "LogisticRegression":
                return _linear(estimator, scale)
            case "DecisionTreeClassifier" | "DecisionTreeRegressor":
                return _forest([estimator], scale)
            case "RandomForestClassifier" | "RandomForestRegressor":
                return _forest(estimator.estimators_, scale)
            case "GradientBoostingClassifier" | "GradientBoostingRegressor":
                return _boosting(estimator, scale)
            case "HistGradientBoostingClassifier" | "HistGradientBoostingRegressor":
                return _histogram_boosting(estimator, scale)
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    return None


def _kind(estimator: Any) -> str | None:
    kind = type(estimator)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else None


def _link(estimator: Any) -> str:
    if hasattr(estimator, "classes_"):
        return "logit" if len(estimator.classes_) == 2 else "softmax"
    links = dict.fromkeys(_IDENTITY_LOSSES, "identity") | {"poisson": "log", "gamma": "log"}
    return links[getattr(estimator, "loss", "squared_error")]


def _linear(estimator: Any, scale: Floats) -> Linear:
    coefficients = np.atleast_2d(estimator.coef_)
    intercept = np.zeros(len(coefficients)) + estimator.intercept_
    return Linear(_link(estimator), scale, intercept, coefficients)


def _forest(estimators: Sequence[Any], scale: Floats) -> Trees:
    trees = [_tree(estimator, 1) for estimator in estimators]
    return _joined(trees, "identity", scale, np.zeros(trees[0]["values"].shape[1]), True)


def _boosting(estimator: Any, scale: Floats) -> Trees:
    start, link = estimator.init_, _link(estimator)
    if isinstance(start, str):
        intercept = np.zeros(len(estimator.estimators_[0]))
    elif link == "identity":
        intercept = start.constant_.ravel()
    else:
        intercept = logit(start.class_prior_[1:]) if link == "logit" else np.log(start.class_prior_)
    rate = estimator.learning_rate * (2 if estimator.loss == "exponential" else 1)
    trees = [_tree(tree, rate) for stage in estimator.estimators_ for tree in stage]
    return _joined(trees, link, scale, intercept, False)


def _tree(estimator: Any, factor: float) -> _Tree:
    if getattr(estimator, "categorical_features", None) is not None:
        raise ValueError("only histogram boosting's splits by category are converted")
    state = estimator.tree_.__getstate__()
    nodes = state["nodes"]
    # These trees round cells to float32, and the float32 at or below a threshold divides them alike.
    nearest = nodes["threshold"].astype(np.float32)
    return {
        "children": np.column_stack([nodes["left_child"], nodes["right_child"]]),
        "feature": nodes["feature"].clip(0),
        "threshold": np.where(
            nearest > nodes["threshold"], np.nextafter(nearest, -np.inf), nearest
        ),
        "missing_left": np.zeros(len(nodes), bool),
        "category_set": np.full(len(nodes), NO_SET),
        "left_categories": np.empty((0, MISSING_CODE + 1), bool),
        "values": factor * state["values"][:, 0],
    }


def _histogram_boosting(estimator: Any, scale: Floats) -> Trees:
    """Inside it, categories come before numbers, and each is numbered among those that it saw."""
    columns, seen = np.arange(estimator.n_features_in_), []
    if estimator.is_categorical_ is not None:
        columns = np.argsort(~estimator.is_categorical_, kind="stable")
        encoder = estimator._preprocessor.transformers_[0][1]
        seen = [codes[~np.isnan(codes)].astype(np.intp) for codes in encoder.categories_]
    trees = [_histogram_tree(t, columns, seen) for stage in estimator._predictors for t in stage]
    return _joined(trees, _link(estimator), scale, estimator._baseline_prediction.ravel(), False)


def _histogram_tree(tree: Any, columns: Array, seen: list[Array]) -> _Tree:
    nodes = tree.nodes
    is_split = nodes["is_leaf"] == 0
    by_category = is_split & (nodes["is_categorical"] != 0)
    bits = np.unpackbits(tree.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    left_categories = np.empty((by_category.sum(), MISSING_CODE + 1), bool)
    for is_left, node in zip(left_categories, nodes[by_category], strict=True):
        codes = seen[node["feature_idx"]]
        is_left[:] = node["missing_go_to_left"]
        is_left[codes] = bits[node["bitset_idx"], : len(codes)]
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64)
    return {
        "children": np.where(is_split[:, None], children, LEAF),
        "feature": columns[nodes["feature_idx"]],
        "threshold": nodes["num_threshold"],
        "missing_left": nodes["missing_go_to_left"] != 0,
        "category_set": np.where(by_category, by_category.cumsum() - 1, NO_SET),
        "left_categories": left_categories,
        "values": nodes["value"][:, None],
    }


def _joined(
    trees: list[_Tree], link: str, scale: Floats, intercept: Floats, is_averaged: bool
) -> Trees:
    roots, nodes, sets = [], 0, 0
    for tree in trees:
        roots.append(nodes)
        tree["children"][tree["children"] != LEAF] += nodes
        tree["category_set"][tree["category_set"] != NO_SET] += sets
        nodes, sets = nodes + len(tree["children"]), sets + len(tree["left_categories"])
    arrays = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    first_output = np.arange(len(trees)) % (1 if is_averaged else len(intercept))
    return Trees(link, scale, intercept, is_averaged, np.array(roots), first_output, **arrays)


def read_inert(stored: bytes) -> Any:
    """What a skops file holds, with nothing imported: an object has its attributes and no methods."""
    archive = zipfile.ZipFile(io.BytesIO(stored))

    def read(node: dict[str, Any]) -> Any:
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(node["content"])
            case "NdArrayNode" if node["type"] == "numpy":
                return np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)
            case "NdArrayNode" | "ListNode" | "TupleNode":
                return [read(item) for item in node["content"]]
            case "ObjectNode" | "TreeNode" if "content" in node:
                inert, state = _empty_type(node["__module__"], node["__class__"])(), node["content"]
                if state["__loader__"] == "DictNode":
                    attributes = state["content"].items()
                    vars(inert).update({name: read(value) for name, value in attributes})
                return inert
        return None

    return read(json.loads(archive.read("schema.json")))


@cache
def _empty_type(module: str, name: str) -> type:
    return type(name, (), {"__module__": module})
