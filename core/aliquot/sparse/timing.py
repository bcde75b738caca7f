"""Training on CSR against training on the same numbers in a dense array, by the clock.

A fit cannot be interrupted, so each model starts on a few rows and gets more for as long as the
next pair of fits is expected to end within its share of the budget.
"""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC

from aliquot.engine.executor import Progress
from aliquot.engine.formatting import format_bytes
from aliquot.engine.results import Result
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array, Csr

MOST_CLASSES = 20
_MODELS = (LogisticRegression, LinearSVC, GradientBoostingClassifier)
_DENSE_BYTES = 10**9
_FEWEST_ROWS, _FIRST_CELLS, _TEST_ROWS = 20, 50_000, 20_000
_GROWTH, _LEAST_GROWTH = 8, 1.3
_COST_EXPONENT = 1.3
"""Fitting takes a little more than twice as long on twice the rows."""
_STEADY_SECONDS, _REPEATS = 0.05, 3
_TIE = 1.15


@dataclass(frozen=True)
class ModelTiming:
    model: str
    rows: int
    dense_seconds: float
    csr_seconds: float
    dense_score: float
    csr_score: float

    @property
    def winner(self) -> str:
        ratio = self.dense_seconds / self.csr_seconds
        return "CSR" if ratio > _TIE else "dense" if ratio < 1 / _TIE else "neither"


@dataclass(frozen=True, repr=False)
class TrainingTimes(Result):
    timings: list[ModelTiming]
    metric: str
    test_rows: int

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame([vars(race) | {"winner": race.winner} for race in self.timings])


@dataclass(frozen=True)
class _Rows:
    matrix: Csr
    classes: Array
    train: Array
    test: Array

    def prepared(self, count: int) -> tuple[Csr, Csr]:
        """Training and test rows, filled with the former's means and scaled by their extremes."""
        train, test = (self.matrix[rows].astype(float) for rows in (self.train[:count], self.test))
        is_gap, width = ~np.isfinite(train.data), train.shape[1]
        sums = np.bincount(train.indices, np.where(is_gap, 0, train.data), width)
        means = sums / np.maximum(count - np.bincount(train.indices[is_gap], minlength=width), 1)
        for part in (train, test):
            part.data = np.where(np.isfinite(part.data), part.data, means[part.indices])
        scaler = MaxAbsScaler().fit(train)
        return scaler.transform(train), scaler.transform(test)


def time_models(
    matrix: Csr, labels: pl.Series, seconds: float, seed: int, progress: Progress
) -> TrainingTimes:
    rows, start = _divide(matrix, labels, seed), time.perf_counter()

    def spent() -> float:
        return time.perf_counter() - start

    timings = []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for done, model in enumerate(_MODELS):
            deadline = spent() + (seconds - spent()) / (len(_MODELS) - done)
            count = max(_FEWEST_ROWS + MOST_CLASSES, min(500, _FIRST_CELLS // matrix.shape[1]))
            while True:
                progress(f"Training {model.__name__}", min(spent() / seconds, 1))
                before = spent()
                race = _race(model, rows, min(count, len(rows.train)), seed)
                fitting = race.dense_seconds + race.csr_seconds
                # Preparing and scoring take about as long whatever the number of training rows.
                room = max(deadline - spent() - (spent() - before - fitting), 0) / fitting
                growth = min(_GROWTH, room ** (1 / _COST_EXPONENT))
                if race.rows == len(rows.train) or growth < _LEAST_GROWTH:
                    break
                count = math.ceil(count * growth)
            timings.append(race)
    metric = "ROC AUC" if rows.classes.max() == 1 else "balanced accuracy"
    return TrainingTimes(timings, metric, len(rows.test))


def _divide(matrix: Csr, labels: pl.Series, seed: int) -> _Rows:
    """Random training and test rows, as many as fit in memory when they are dense."""
    classes = labels.alias("").rank("dense").fill_null(0).cast(pl.Int64).to_numpy() - 1
    order = np.random.default_rng(seed).permutation(np.flatnonzero(classes >= 0))
    sizes = np.bincount(classes[order])
    if not 2 <= len(sizes) <= MOST_CLASSES or sizes.min() < 2 or len(order) < _FEWEST_ROWS:
        raise AliquotError(
            f"{labels.name!r} has {len(sizes):,} classes in {len(order):,} rows. Choose a target "
            f"with 2 to {MOST_CLASSES} classes, each in two rows or more, and {_FEWEST_ROWS} rows."
        )
    room = _DENSE_BYTES // (8 * matrix.shape[1])
    if room < 4 * MOST_CLASSES:
        raise AliquotError(
            f"One dense row takes {format_bytes(8 * matrix.shape[1])}, so there is no dense "
            "matrix to compare with. Only a sparse format will do."
        )
    # Each part starts with one row of every class, so that any number of rows can be fitted.
    leaders = np.array([order[classes[order] == c][:2] for c in range(len(sizes))])
    rest = order[~np.isin(order, leaders)][:room]
    cut = min(len(rest) // 4, _TEST_ROWS)
    train, test = np.append(leaders[:, 0], rest[cut:]), np.append(leaders[:, 1], rest[:cut])
    return _Rows(matrix, classes, train, test)


def _race(model: Callable[..., Any], rows: _Rows, count: int, seed: int) -> ModelTiming:
    train, test = rows.prepared(count)
    known, truth = rows.classes[rows.train[:count]], rows.classes[rows.test]

    def run(features: "Csr | Array") -> tuple[float, float]:
        times: list[float] = []
        while len(times) < _REPEATS and sum(times) < _STEADY_SECONDS:
            start = time.perf_counter()
            fitted = model(random_state=seed).fit(features, known)
            times.append(time.perf_counter() - start)
        if truth.max() == 1:
            return min(times), float(roc_auc_score(truth, fitted.decision_function(test)))
        return min(times), float(balanced_accuracy_score(truth, fitted.predict(test)))

    (dense_seconds, dense_score), (csr_seconds, csr_score) = run(train.toarray()), run(train)
    return ModelTiming(model.__name__, count, dense_seconds, csr_seconds, dense_score, csr_score)
