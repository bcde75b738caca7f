"""Judging an ensemble on held-out rows: its scores, its features' importance, and a reference."""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.limits import check_memory
from aliquot.engine.results import Figure
from aliquot.io.matrices import Array
from aliquot.models.features import Matrix
from aliquot.models.holdout import Holdout
from aliquot.models.learners import Ensemble
from aliquot.models.meter import Meter
from aliquot.models.metrics import Metric, Reference, Report
from aliquot.models.plan import Plan
from aliquot.models.settings import Target
from aliquot.models.thresholds import Counts, Probabilities, calibration_bins
from aliquot.models.trainer import Share, fit_members

MOST_FEATURES = 50


@dataclass(frozen=True)
class Evaluation:
    """Held-out rows, and what an ensemble says of them."""

    target: Target
    """With any classes that only these rows have."""
    truth: Array
    outputs: Floats

    @classmethod
    def of(cls, ensemble: Ensemble, rows: pl.DataFrame) -> Self:
        outputs = ensemble.outputs(ensemble.features.transform(rows))
        target = ensemble.target.including(ensemble.target.classes_in(rows))
        return cls(target, target.truth(rows), target.spread(outputs, ensemble.target.classes))

    def value(self, metric: Metric) -> float:
        return metric.value(self.target, self.truth, self.outputs)

    def figure(self, metric: Metric, folds: Integers, confidence: float) -> Figure:
        return metric.figure(self.target, self.truth, self.outputs, folds, confidence)

    def positives(self) -> tuple[Array, Floats]:
        """Whether each row is of the positive class, and its probability of being so."""
        place = self.target.classes.index(str(self.target.positive))
        return self.truth == place, self.outputs[:, place]

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, target=self.target.model_copy(update={"threshold": threshold}))

    def with_outputs(self, outputs: Floats, classes: tuple[str, ...]) -> Self:
        return replace(self, outputs=self.target.spread(outputs, classes))


@dataclass(frozen=True)
class HeldOut:
    """The rows that training set aside, and what it takes to score more on them."""

    holdout: Holdout
    plan: Plan
    validation: pl.DataFrame
    test: pl.DataFrame
    folds: Integers
    """The test rows' groups for the jackknife."""
    evaluation: Evaluation
    """The ensemble's, on the test rows."""
    baseline: Evaluation
    """That of an answer which ignores the features."""
    seed: int

    def with_threshold(self, threshold: float) -> Self:
        evaluation, baseline = (
            own.with_threshold(threshold) for own in (self.evaluation, self.baseline)
        )
        return replace(self, evaluation=evaluation, baseline=baseline)

    def probabilities(self, validation: Counts) -> Probabilities:
        test = self.evaluation.positives()
        counts = Counts.of(*test, self.evaluation.target.threshold)
        return Probabilities(validation=validation, test=counts, bins=calibration_bins(*test))

    def reference(self, ensemble: Ensemble, report: Report, progress: Progress) -> Reference:
        """Train one model in memory on all the rows that are not held out, and score it."""
        plan, holdout, metric = self.plan, self.holdout, self.plan.metric
        needed = report.table_rows * plan.row_bytes
        check_memory(needed, "One model on all the rows", "Leave out the reference.")
        holdout.blocks.whole()  # Without its source, a sample cannot stand for all rows.
        start = time.perf_counter()
        holdout.fetch_anew(progress)
        everything = Share.of(holdout, holdout.training, 0, len(holdout.training))
        holdout.fetch_anew(silent)
        meter = Meter(progress, "Training one model on every row")
        [fitted] = fit_members(plan, [everything], self.seed, Executor(1), meter)
        seconds, member = time.perf_counter() - start, fitted.member
        progress("Scoring", 1)
        single = Ensemble(plan.features, ensemble.target.including(member.classes), [member])
        return Reference(
            rows=fitted.rows,
            seconds=seconds,
            validation_score=Evaluation.of(single, self.validation).value(metric),
            score=Evaluation.of(single, self.test).figure(metric, self.folds, report.confidence),
        )


def permutation_importance(
    ensemble: Ensemble, rows: pl.DataFrame, metric: Metric, seed: int, progress: Progress
) -> pl.DataFrame:
    """A column's categories, date parts and gaps are shuffled together, and count as one."""
    matrix, evaluation = ensemble.features.transform(rows), Evaluation.of(ensemble, rows)
    owners, whole = ensemble.features.owners(), evaluation.value(metric)
    order = np.random.default_rng(seed).permutation(matrix.shape[0])
    chosen, losses = _shortlist(ensemble, owners), []
    for done, owner in enumerate(chosen):
        progress("Shuffling features", done / len(chosen))
        outputs = ensemble.outputs(_shuffled(matrix, owners == owner, order))
        shuffled = evaluation.with_outputs(outputs, ensemble.target.classes)
        losses.append(metric.sign * (whole - shuffled.value(metric)))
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
