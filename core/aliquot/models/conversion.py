"""From scikit-learn's fitted estimators to predictors.

Only attributes are read and no method is called, so the same code converts a live estimator and
the inert copy of one in a model file of version 1.
"""

import io
import json
import zipfile
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import logit

from aliquot.columns import Floats
from aliquot.models.features import Features
from aliquot.models.predictors import LEAF, MISSING_CODE, NO_SET, Linear, Predictor, Trees
from aliquot.sources.vectors import Array

_Tree = dict[str, Array]
_IDENTITY_LOSSES = ("squared_error", "absolute_error", "quantile", "huber")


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
