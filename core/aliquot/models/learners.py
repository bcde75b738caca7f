"""The ordinary models that an ensemble is made of: fitting one, and averaging them all."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, islice
from typing import Any, Self

import numpy as np

# scikit-learn looks for it in sys.modules, and fails if another thread has imported half of it.
import pandas  # noqa: F401
import polars as pl
from sklearn import ensemble, linear_model, tree
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import get_tags
from threadpoolctl import ThreadpoolController

from aliquot.engine.columns import Floats
from aliquot.engine.executor import Executor, cores
from aliquot.errors import AliquotError, first_line
from aliquot.io.matrices import Array
from aliquot.models.features import Features, Form, Matrix
from aliquot.models.predictors import Predictor, to_predictor
from aliquot.models.settings import Settings, Target, Task

# Boosting's own early stopping sets rows aside by class, and fails on a class with one row.
_BOOSTING = {"early_stopping": False, "l2_regularization": 1.0}
_FOREST = {"n_estimators": 50, "min_samples_leaf": 3}
_HISTOGRAMS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_FORESTS = (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor)
_LOGISTIC = linear_model.LogisticRegression(max_iter=300)
MODELS: dict[str, tuple[Any, Any]] = {
    "boosting": (_HISTOGRAMS[0](**_BOOSTING), _HISTOGRAMS[1](**_BOOSTING)),
    "linear": (_LOGISTIC, linear_model.Ridge()),
    "logistic": (_LOGISTIC, None),
    "tree": (
        tree.DecisionTreeClassifier(min_samples_leaf=20),
        tree.DecisionTreeRegressor(min_samples_leaf=20),
    ),
    "forest": (
        ensemble.RandomForestClassifier(**_FOREST),
        ensemble.RandomForestRegressor(**_FOREST, max_features=0.33),
    ),
}
"""Each name's classifier and regressor."""
_SPARSE_BOOSTING = (ensemble.GradientBoostingClassifier(), ensemble.GradientBoostingRegressor())
_CALIBRATION_FOLDS = 3
_ROWS_FOR_A_VALUE = 10_000
_NODE_BYTES_A_ROW = 32

Tick = Callable[[float], None]
"""Called with the share of a fit that is done. It may raise, to end it."""


@dataclass(frozen=True)
class Member:
    estimator: Any
    """scikit-learn's, or in a loaded model a `Predictor`."""
    classes: list[str]
    """Those that its rows held."""

    def outputs(self, matrix: Matrix) -> Floats:
        """A number for each row, or a probability for each row and class."""
        if isinstance(self.estimator, Predictor):
            outputs = self.estimator.outputs(matrix)
            return outputs if self.classes else outputs.ravel()
        with _failures(self.estimator):
            if not self.classes:
                return np.asarray(self.estimator.predict(matrix), float).ravel()
            if hasattr(self.estimator, "predict_proba"):
                return np.asarray(self.estimator.predict_proba(matrix), float)
            return np.asarray(np.eye(len(self.classes))[self.estimator.predict(matrix)])

    def late_stages(self, matrix: Matrix) -> tuple[Floats, Floats]:
        """Boosting's outputs after four fifths of its rounds, and after all."""
        boosting = self.estimator
        stages = (boosting.staged_predict_proba if self.classes else boosting.staged_predict)(
            matrix
        )
        early = next(islice(stages, boosting.n_iter_ * 4 // 5 - 1, None)).copy()
        return early, deque(stages, maxlen=1).pop()


def implied_task(model: Any) -> Task | None:
    if isinstance(model, str):
        if model not in MODELS:
            raise AliquotError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
        return None if MODELS[model][1] is not None else "classification"
    is_estimator = not isinstance(model, type) and hasattr(model, "__sklearn_tags__")
    if is_estimator and (is_classifier(model) or is_regressor(model)):
        return "classification" if is_classifier(model) else "regression"
    raise AliquotError(
        f"Cannot train {model!r}. Give a model's name, or an instance of a scikit-learn "
        "classifier or regressor."
    )


@dataclass(frozen=True)
class Learner:
    estimator: Any

    @classmethod
    def of(cls, settings: Settings, task: Task, *, has_sparse_rows: bool) -> Self:
        estimator = settings.model
        if isinstance(estimator, str):
            is_too_dense = has_sparse_rows and estimator == "boosting"
            pair = _SPARSE_BOOSTING if is_too_dense else MODELS[estimator]
            estimator = pair[task == "regression"]
        with _failures(estimator):
            learner = cls(clone(estimator).set_params(**settings.params))
        if has_sparse_rows and "sparse" not in learner.forms:
            raise AliquotError(
                f"{learner.name} takes no sparse features, and Aliquot does not make them dense. "
                f"Choose one of {', '.join(MODELS)}, or an estimator that takes sparse input."
            )
        return learner

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    @property
    def forms(self) -> tuple[Form, ...]:
        if isinstance(self.estimator, _HISTOGRAMS):
            return ("codes",)
        return ("dense", "sparse") if get_tags(self.estimator).input_tags.sparse else ("dense",)

    @property
    def is_signed(self) -> bool:
        return not get_tags(self.estimator).input_tags.positive_only

    def with_params(self, **params: Any) -> Self:
        return replace(self, estimator=clone(self.estimator).set_params(**params))

    def row_bytes(self, classes: int) -> int:
        """What fitting takes for each row beyond the matrix: gradients, or a forest's nodes."""
        trees = self.estimator.n_estimators if isinstance(self.estimator, _FORESTS) else 0
        return 24 * max(classes, 1) + trees * _NODE_BYTES_A_ROW

    def fit(
        self,
        rows: pl.DataFrame,
        features: Features,
        target: Target,
        seed: int,
        tick: Tick = lambda done: None,
        threads: int = 1,
    ) -> Member:
        classes, matrix = target.classes_in(rows), features.transform(rows)
        truth = target.truth(rows, classes)
        estimator = clone(self.estimator)
        unseeded = [
            k for k, v in estimator.get_params().items() if "random_state" in k and v is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        if len(classes) == 1:
            estimator = DummyClassifier()
        elif features.form == "codes" and isinstance(matrix, np.ndarray):
            estimator.set_params(categorical_features=features.coded or None)
            _clear_empty_columns(matrix)
        elif classes and _can_be_calibrated(estimator, truth):
            estimator = CalibratedClassifierCV(estimator, cv=_CALIBRATION_FOLDS, ensemble=False)
        with _failures(self.estimator):
            scaler = MaxAbsScaler().fit(matrix) if features.sparse else None
            _fit(estimator, scaler.transform(matrix) if scaler else matrix, truth, tick, threads)
        return Member(make_pipeline(scaler, estimator) if scaler else estimator, classes)


def _fit(estimator: Any, matrix: Matrix, truth: Array, tick: Tick, threads: int) -> None:
    """The same model as `fit` gives, with a tick after each tree where scikit-learn has a way."""
    given = estimator.get_params(deep=False)
    if type(estimator) in _HISTOGRAMS and estimator.early_stopping is False:
        rounds = count()

        def scorer(*_: object) -> float:
            tick(next(rounds) / estimator.max_iter)
            return 0

        # The scorer of early stopping is the only thing that it calls in each round.
        never = {"early_stopping": True, "n_iter_no_change": sys.maxsize}
        estimator.set_params(**never, validation_fraction=None, scoring=scorer)
        estimator.fit(matrix, truth).set_params(**given)
        estimator._scorer = None
    elif type(estimator) in _FORESTS and not (estimator.oob_score or estimator.class_weight):
        total = estimator.n_estimators
        estimator.set_params(warm_start=True, n_jobs=estimator.n_jobs or threads)
        step = 2 * threads
        for trees in [*range(step, total, step), total]:
            estimator.set_params(n_estimators=trees).fit(matrix, truth)
            tick(trees / total)
        estimator.set_params(**given)
    elif type(estimator) in map(type, _SPARSE_BOOSTING):
        estimator.fit(matrix, truth, monitor=lambda i, *_: tick((i + 1) / estimator.n_estimators))
    else:
        estimator.fit(matrix, truth)


def _can_be_calibrated(estimator: Any, truth: Array) -> bool:
    """Whether a classifier lacks probabilities and can be given some. If it cannot, it votes."""
    is_enough = bool(np.bincount(truth).min() >= _CALIBRATION_FOLDS)
    return is_enough and not hasattr(estimator, "predict_proba")


def _clear_empty_columns(matrix: Array) -> None:
    """Boosting takes its bins from a sample of the rows, and fails if that holds only NaN."""
    for column in matrix.T:
        if np.count_nonzero(~np.isnan(column)) <= len(column) // _ROWS_FOR_A_VALUE:
            column[:] = 0


@contextmanager
def _failures(estimator: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise AliquotError(f"{type(estimator).__name__} failed: {first_line(error)}.") from error


@contextmanager
def sharing_cores(tasks: int, library: str) -> Iterator[None]:
    """Keep side-by-side tasks from each starting a thread for every core.

    The limit on "openmp" holds for the calling thread, and that on "blas" for the whole process.
    """
    pools = _controller().select(user_api=library)
    allowed = [pool["num_threads"] for pool in pools.info()]  # Such as by OMP_NUM_THREADS.
    with pools.limit(limits=min([max(1, cores() // tasks), *allowed])):
        yield


@cache
def _controller() -> Any:
    return ThreadpoolController()


@dataclass(frozen=True)
class Ensemble:
    features: Features
    target: Target
    members: Sequence[Member]

    def outputs(self, matrix: Matrix) -> Floats:
        """A number for each row, or a probability for each row and each of the target's classes."""
        classes = self.target.classes
        total = np.zeros((matrix.shape[0], len(classes)) if classes else matrix.shape[0])
        workers = min(cores(), len(self.members))

        def ask(member: Member) -> Floats:
            with sharing_cores(workers, "openmp"):
                return self.target.spread(member.outputs(matrix), member.classes)

        for outputs in Executor(workers).map(ask, self.members if len(total) else ()):
            total += outputs
        return total / len(self.members)

    def portable(self, sample: Matrix) -> "Ensemble":
        """The same with predictors for members, if each has one that agrees with it on `sample`.

        Converting reads scikit-learn's private attributes, whose meaning a release may change.
        """
        members = [
            replace(m, estimator=to_predictor(m.estimator, self.features)) for m in self.members
        ]
        for old, new in zip(self.members, members, strict=True):
            if not (
                new.estimator and np.allclose(new.outputs(sample), old.outputs(sample), 1e-9, 1e-12)
            ):
                return self
        return replace(self, members=members)
