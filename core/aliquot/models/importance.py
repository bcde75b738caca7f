"""How much worse a model scores when one feature's values are shuffled among the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from aliquot.columns import Floats, Integers
from aliquot.models.ensemble import Ensemble
from aliquot.models.features import Matrix
from aliquot.sources.vectors import Array
from aliquot.tasks import Progress

MOST_FEATURES = 50


def importance(
    ensemble: Ensemble,
    matrix: Matrix,
    goodness: Callable[[Floats], float],
    seed: int,
    progress: Progress,
) -> pl.DataFrame:
    """A column's categories, date parts and gaps are shuffled together, and count as one."""
    owners = ensemble.features.owners()
    order = np.random.default_rng(seed).permutation(matrix.shape[0])
    chosen, whole = _shortlist(ensemble, owners), goodness(ensemble.outputs(matrix))
    losses = []
    for done, owner in enumerate(chosen):
        progress("Shuffling features", done / len(chosen))
        losses.append(whole - goodness(ensemble.outputs(_shuffled(matrix, owners == owner, order))))
    names = [ensemble.features.name(owner) for owner in chosen]
    frame = pl.DataFrame({"feature": names, "importance": losses})
    return frame.sort("importance", descending=True, maintain_order=True)


def _shuffled(matrix: Matrix, is_moved: Array, order: Integers) -> Matrix:
    if isinstance(matrix, np.ndarray):
        shuffled = matrix.copy()
        shuffled[:, is_moved] = matrix[:, is_moved][order]
        return shuffled
    moved = matrix.copy()
    moved.data *= is_moved[moved.indices]
    return (matrix - moved + moved[order]).tocsr()


def _shortlist(ensemble: Ensemble, owners: Integers) -> list[int]:
    """Of many features, those that the members themselves lean on most, if they can tell."""
    weights = [_own_weights(member.estimator, len(owners)) for member in ensemble.members]
    chosen = np.unique(owners)
    if known := [weight for weight in weights if weight is not None]:
        totals = np.bincount(owners, np.sum(known, axis=0))[chosen]
        chosen = chosen[np.argsort(-totals, kind="stable")[:MOST_FEATURES]]
    return [int(owner) for owner in chosen]


def _own_weights(estimator: Any, width: int) -> Floats | None:
    estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if hasattr(estimator, "calibrated_classifiers_"):
        estimator = estimator.calibrated_classifiers_[0].estimator
    if hasattr(estimator, "_predictors"):
        return _split_gains(estimator, width)
    weights = getattr(estimator, "coef_", getattr(estimator, "feature_importances_", None))
    if weights is None or np.shape(weights)[-1] != width:
        return None
    return np.asarray(abs(weights).reshape(-1, width).sum(axis=0))


def _split_gains(boosting: Any, width: int) -> Floats:
    """Histogram boosting publishes no importances. Inside it, categories come before numbers."""
    nodes = np.concatenate([tree.nodes for trees in boosting._predictors for tree in trees])
    splits = nodes[nodes["is_leaf"] == 0]
    marked = boosting.is_categorical_
    is_category = np.zeros(width, bool) if marked is None else marked
    columns = np.argsort(~is_category, kind="stable")[splits["feature_idx"]]
    return np.bincount(columns, splits["gain"], width).astype(float)
