"""A model fresh from training, which still has its held-out rows to be examined on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.executor import Progress, silent
from aliquot.engine.limits import check_memory
from aliquot.engine.results import Figure
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array
from aliquot.io.storage import Location
from aliquot.models import metrics
from aliquot.models.features import Matrix
from aliquot.models.holdout import Holdout
from aliquot.models.learners import Ensemble, Learner
from aliquot.models.metrics import METRICS, Metric
from aliquot.models.model import Model
from aliquot.models.report import Reference
from aliquot.models.settings import Target

MOST_FEATURES = 50

_COMPARED_ROWS = 1000
_COPIES = 3
"""Training holds the rows, their matrix, and the estimator's own copy."""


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


@dataclass(frozen=True)
class Exam:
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

    def baseline(self, metric: Metric, constant: Floats, classes: tuple[str, ...]) -> float:
        same = np.repeat(constant[None], len(self.truth), axis=0)
        return replace(self, outputs=self.target.spread(same, classes)).value(metric)


@dataclass(frozen=True)
class Evidence:
    holdout: Holdout
    learner: Learner
    validation: pl.DataFrame
    test: pl.DataFrame
    folds: Integers
    exam: Exam
    constant: Floats
    """What the baseline answers, for the classes in `constant_classes`."""
    constant_classes: tuple[str, ...]
    seed: int


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel(Model):
    evidence: Evidence

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        sample = self.ensemble.features.transform(self.evidence.validation[:_COMPARED_ROWS])
        model = Model(self.intake, self.ensemble.portable(sample), self.report)
        model.save(path, overwrite=overwrite)

    @cached_property
    def scores(self) -> pl.DataFrame:
        """Every metric that suits the task, on the test rows."""
        held, lines = self.evidence, []
        for metric in METRICS.values():
            if metric.task == self.ensemble.target.task:
                score = held.exam.figure(metric, held.folds, self.report.confidence)
                baseline = held.exam.baseline(metric, held.constant, held.constant_classes)
                lines.append((metric.name, score.value, score.low, score.high, baseline))
        return pl.DataFrame(lines, ["metric", "value", "low", "high", "baseline"], orient="row")

    def confusion(self) -> pl.DataFrame:
        """How many test rows of each class were given each class."""
        exam = self.evidence.exam
        if not exam.target.is_classes:
            raise AliquotError("A regression has no classes to confuse. See its residuals.")
        classes, counts = exam.target.classes, metrics.confusion(exam.truth, exam.outputs)
        actual, predicted = np.repeat(classes, len(classes)), np.tile(classes, len(classes))
        return pl.DataFrame({"actual": actual, "predicted": predicted, "rows": counts.ravel()})

    def residuals(self) -> pl.DataFrame:
        """Each test row's value, its prediction, and the first less the second."""
        exam = self.evidence.exam
        if exam.target.is_classes:
            raise AliquotError("A classification has no residuals. See its confusion matrix.")
        frame = pl.DataFrame({"actual": exam.truth, "predicted": exam.outputs})
        return frame.with_columns(residual=exam.truth - exam.outputs)

    def importance(self, *, rows: int = 10_000, progress: Progress = silent) -> pl.DataFrame:
        """What the score loses when each feature is shuffled, on some of the validation rows.

        Of more than 50 features, only the 50 that the members lean on most are tried.
        """
        if rows < 2:
            raise AliquotError(f"rows is {rows}; shuffling needs 2 or more.")
        sample, metric = self.evidence.validation[:rows], METRICS[self.metric]
        exam, classes = Exam.of(self.ensemble, sample), self.ensemble.target.classes

        def goodness(outputs: Floats) -> float:
            spread = exam.target.spread(outputs, classes)
            return metric.sign * metric.value(exam.target, exam.truth, spread)

        matrix = self.ensemble.features.transform(sample)
        return importance(self.ensemble, matrix, goodness, self.evidence.seed, progress)

    def with_reference(self, *, progress: Progress = silent) -> "TrainedModel":
        """The same model, with the scores of one that is trained in memory on all the data."""
        held, features, metric = self.evidence, self.ensemble.features, METRICS[self.metric]
        row_bytes = max(features.row_bytes(), int(held.test.estimated_size()) // held.test.height)
        needed = _COPIES * self.report.table_rows * row_bytes
        check_memory(needed, "One model on all the rows", "Leave out the reference.")
        start = time.perf_counter()
        progress("Reading every row", 0)
        rows = held.holdout.collect(held.holdout.training)
        progress("Training one model on every row", 0.2)
        member = held.learner.fit(rows, features, self.ensemble.target, held.seed)
        seconds = time.perf_counter() - start
        progress("Scoring", 0.95)
        single = Ensemble(features, self.ensemble.target.including(member.classes), [member])
        reference = Reference(
            rows=rows.height,
            seconds=seconds,
            validation_score=Exam.of(single, held.validation).value(metric),
            score=Exam.of(single, held.test).figure(metric, held.folds, self.report.confidence),
        )
        return replace(self, report=self.report.model_copy(update={"reference": reference}))
