"""Scores with their intervals, the learning curve, and the report that a model keeps.

A metric first does its slow work, such as sorting, and returns a function of the rows' weights.
The jackknife can then leave out each group of rows at little cost. scikit-learn's metrics of
classes would sort and check the labels again for each group, and take ten times as long.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from pydantic import BaseModel

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.results import Figure, Result
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array
from aliquot.models.settings import Target, Task
from aliquot.stats.intervals import jackknife_margin

Weighted = Callable[[Floats], float]
_RARE = 0.1
_LEAST_PROBABILITY = 1e-15
_ERROR = (0, math.inf)

_PATIENCE = 3
"""How many batches in a row may bring no gain."""


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    task: Task
    prepare: Callable[[Array, Floats, list[int]], Weighted]
    """Takes the truth, the outputs, and the classes to average over."""
    limits: tuple[float, float] = (0, 1)
    is_of_labels: bool = False
    """Whether it takes the predicted classes for outputs, and so depends on a threshold."""

    @property
    def sign(self) -> int:
        """1 where higher is better. Errors, which have no upper limit, have -1."""
        return -1 if math.isinf(self.limits[1]) else 1

    @np.errstate(invalid="ignore", divide="ignore")
    def value(self, target: Target, truth: Array, outputs: Floats) -> float:
        """NaN where the rows cannot tell, as when a ranking has only one class to rank."""
        return self._weighted(target, truth, outputs)(np.ones(len(truth)))

    @np.errstate(invalid="ignore", divide="ignore")
    def figure(
        self, target: Target, truth: Array, outputs: Floats, folds: Integers, confidence: float
    ) -> Figure:
        weighted = self._weighted(target, truth, outputs)
        value = weighted(np.ones(len(truth)))
        left_out = np.array([weighted((folds != fold) * 1.0) for fold in np.unique(folds)])
        is_known = len(left_out) > 1 and np.isfinite(left_out).all()
        margin = float(jackknife_margin(left_out, 1, confidence)) if is_known else math.inf
        if self.limits == (0, 1):
            # A flawless score shows no spread. This is the rule of three, on the rows that count.
            sizes = np.bincount(truth, minlength=len(target.classes))
            count = len(truth) if self.name == "accuracy" else sizes[_scored(target, truth)].sum()
            margin = max(margin, -math.log(1 - confidence) / max(count, 1))
        return Figure(
            value, max(value - margin, self.limits[0]), min(value + margin, self.limits[1])
        )

    def _weighted(self, target: Target, truth: Array, outputs: Floats) -> Weighted:
        answers = target.decide(outputs) if self.is_of_labels else outputs
        return self.prepare(truth, answers, _scored(target, truth))


def _scored(target: Target, truth: Array) -> list[int]:
    if len(target.classes) == 2 and target.positive is not None:
        return [target.classes.index(target.positive)]
    return np.flatnonzero(np.bincount(truth)).tolist() if target.is_classes else []


def _mean(values: Array) -> Weighted:
    return lambda weights: float((weights * values).sum() / weights.sum())


def _defined_mean(values: Floats) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else math.nan


def _ranking(
    area: Callable[[Floats, Floats], float], truth: Array, outputs: Floats, classes: list[int]
) -> Weighted:
    """Each class against the rest. `area` gets the hits and the misses above each threshold."""
    curves = []
    for code in classes if np.ptp(truth) else ():
        order = np.argsort(-outputs[:, code])
        ends = np.flatnonzero(np.diff(outputs[order, code], append=-np.inf))
        curves.append((order, truth[order] == code, ends))

    def weighted(weights: Floats) -> float:
        areas = []
        for order, is_hit, ends in curves:
            ordered = weights[order]
            hits = np.cumsum(ordered * is_hit)[ends]
            areas.append(area(hits, np.cumsum(ordered)[ends] - hits))
        return _defined_mean(np.array(areas))

    return weighted


def _roc_auc(hits: Floats, misses: Floats) -> float:
    return float(np.trapezoid(np.append(0, hits), np.append(0, misses)) / (hits[-1] * misses[-1]))


def _average_precision(hits: Floats, misses: Floats) -> float:
    precision = hits / np.maximum(hits + misses, 1e-300)
    return float((np.diff(hits, prepend=0) * precision).sum() / hits[-1])


def confusion(truth: Array, labels: Array, size: int, weights: Floats | None = None) -> Array:
    """A line for each true class, and a column for each predicted one."""
    return np.bincount(truth * size + labels, weights, size**2).reshape(size, size)


def _balanced_accuracy(truth: Array, labels: Array, _: list[int]) -> Weighted:
    is_right = labels == truth
    return lambda w: _defined_mean(np.bincount(truth, w * is_right) / np.bincount(truth, w))


def _f1(truth: Array, labels: Array, classes: list[int]) -> Weighted:
    size = max(truth.max(), labels.max(), *classes) + 1

    def weighted(weights: Floats) -> float:
        counts = confusion(truth, labels, size, weights)
        return _defined_mean((2 * counts.diagonal() / (counts.sum(0) + counts.sum(1)))[classes])

    return weighted


def _accuracy(truth: Array, labels: Array, _: list[int]) -> Weighted:
    return _mean(labels == truth)


def _log_loss(truth: Array, outputs: Floats, _: list[int]) -> Weighted:
    return _mean(-np.log(np.maximum(outputs[np.arange(len(truth)), truth], _LEAST_PROBABILITY)))


def _regression(
    name: str, truth: Array, outputs: Floats, _: list[int], **options: bool
) -> Weighted:
    import sklearn.metrics  # Not above, as pages that only name the metrics must open quickly.

    score = partial(getattr(sklearn.metrics, name), truth, outputs, **options)
    is_defined = np.isfinite(outputs).all() and (name != "r2_score" or np.ptp(truth))
    return lambda w: float(score(sample_weight=w)) if is_defined and w.any() else math.nan


_r2 = partial(_regression, "r2_score", force_finite=False)
_rmse = partial(_regression, "root_mean_squared_error")
_mae = partial(_regression, "mean_absolute_error")
METRICS = {
    metric.name: metric
    for metric in [
        Metric("roc_auc", "ROC AUC", "classification", partial(_ranking, _roc_auc)),
        Metric(
            "average_precision",
            "Average precision",
            "classification",
            partial(_ranking, _average_precision),
        ),
        Metric("accuracy", "Accuracy", "classification", _accuracy, is_of_labels=True),
        Metric(
            "balanced_accuracy",
            "Balanced accuracy",
            "classification",
            _balanced_accuracy,
            is_of_labels=True,
        ),
        Metric("f1", "F1", "classification", _f1, is_of_labels=True),
        Metric("log_loss", "Log loss", "classification", _log_loss, _ERROR),
        Metric("r2", "R²", "regression", _r2, (-math.inf, 1)),
        Metric("rmse", "RMSE", "regression", _rmse, _ERROR),
        Metric("mae", "Mean absolute error", "regression", _mae, _ERROR),
    ]
}


def named(name: str) -> Metric:
    if name not in METRICS:
        raise AliquotError(f"There is no metric {name!r}. Choose from {', '.join(METRICS)}.")
    return METRICS[name]


def default(target: Target, truth: Array) -> Metric:
    """Where a class is rare, ROC AUC and accuracy flatter a model that seldom finds it."""
    if not target.is_classes:
        return METRICS["r2"]
    sizes = np.bincount(truth)
    sought = sizes[target.classes.index(str(target.positive))] if len(sizes) == 2 else sizes.min()
    is_rare = sought < 2 * _RARE * sizes.mean()
    return METRICS["average_precision" if is_rare else "roc_auc"]


@dataclass(frozen=True)
class Step:
    members: int
    """It starts again from 1 where larger members replace those so far."""
    rows: int
    seconds: float
    score: float
    """The ensemble's, on the validation rows."""
    member_score: float
    """That of the newest member by itself."""


@dataclass(frozen=True, repr=False)
class Curve(Result):
    metric: str
    steps: tuple[Step, ...] = ()

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.steps)

    @property
    def ensembles(self) -> list[list[Step]]:
        """The steps of each size of member. The last are those of the model."""
        starts = [place for place, step in enumerate(self.steps) if step.members == 1]
        return [list(self.steps[a:b]) for a, b in pairwise([*starts, len(self.steps)])]

    def larger_members_help(self, tolerance: float) -> bool:
        """Whether one of the latest members beats the smaller ones together, or may have failed to
        by chance: members of one size differ by chance alone."""
        *_, smaller, larger = self.ensembles
        alone = [[step.member_score for step in steps] for steps in (smaller, larger)]
        gain = METRICS[self.metric].sign * (np.mean(alone[1]) - smaller[-1].score)
        chance = np.ptp(alone, axis=1).max()
        return not (tolerance and gain + chance <= tolerance * abs(larger[-1].score))

    def has_levelled(self, tolerance: float, batch: int) -> bool:
        """Averaging k members leaves a k-th of the error that comes from their differences. So what
        endless members would still gain is what averaging has gained so far, over k - 1."""
        steps, sign = self.ensembles[-1], METRICS[self.metric].sign
        if (count := len(steps)) < 2 or not tolerance:
            return False
        scores = [sign * step.score for step in steps]
        alone = sign * sum(step.member_score for step in steps) / count
        gains = [(scores[-1] - alone) / (count - 1)]
        if earlier := scores[: -_PATIENCE * batch]:
            gains.append(scores[-1] - earlier[-1])
        return min(gains) <= tolerance * abs(scores[-1])


class Reference(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One model of the same kind, trained on all rows that are not held out."""

    rows: int
    seconds: float
    validation_score: float
    score: Figure


class Report(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    estimator: str
    score: Figure
    baseline: float
    """The score of always answering with the training rows' mean, or their shares of classes."""
    confidence: float
    curve: Curve
    stopped: str
    """Why training ended."""
    seconds: float
    table_rows: int
    validation_rows: int
    test_rows: int
    held_out: str
    """Where the test rows came from."""
    leaks: list[str]
    notes: list[str]
    reference: Reference | None = None
    score_threshold: float | None = None
    """That at which the score was measured, if it depends on one."""
