"""What the first training rows decide, before any member is fitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, cells
from aliquot.engine.formatting import counted, listed
from aliquot.engine.limits import check_memory
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.models import metrics
from aliquot.models.features import Features
from aliquot.models.holdout import Holdout, height, read_until
from aliquot.models.leaks import find_leaks
from aliquot.models.learners import Learner, implied_task
from aliquot.models.metrics import Metric
from aliquot.models.settings import Settings, Target, Task

_PLANNING_ROWS, _PLANNING_BYTES = 100_000, 3 * 10**8
_RARE_ROWS, _MOST_GROWTH = 500, 10
"""Up to ten times as many are read, until this many rows differ from the commonest value."""
_WORKING_COPIES = 3
"""Training holds the rows, their matrix, and the estimator's own copy."""
_COEFFICIENT_BYTES = 256
"""What a solver keeps for each column and class, with its history."""


@dataclass(frozen=True)
class Plan:
    target: Target
    features: Features
    learner: Learner
    metric: Metric
    blocks_read: int
    block_rows: float
    """How many training rows a block has on average."""
    row_bytes: int
    """The memory that a member takes for each of its rows."""
    least_rows: int
    """It takes this many to hold enough of a rare label."""
    held_rows: int
    """How many test rows it takes to judge a model."""
    constant: Floats
    """The answer that ignores the features: the mean, or each class's share."""
    leaks: list[str]
    notes: list[str]

    @classmethod
    def fit(
        cls, holdout: Holdout, pool: list[int], name: str, names: list[str], settings: Settings
    ) -> Self:
        task = _requested_task(settings)
        frames = read_until(holdout.read, pool, lambda read: _is_enough(read, name, settings))
        rows = pl.concat(frames)
        target = Target.fit(name, cells(rows, name), task, settings.positive)
        has_sparse_rows = any(matrices.is_vector(cells(rows, n).dtype) for n in names)
        learner = Learner.of(settings, target.task, has_sparse_rows=has_sparse_rows)
        columns = pl.DataFrame([rows.get_column(column) for column in names])
        features = Features.fit(columns, learner.forms, is_signed=learner.is_signed)
        if not features.parts:
            raise AliquotError(
                f"None of the {counted(len(names), 'feature')} varies in a way to learn from."
            )
        row_bytes = max(features.row_bytes(), int(rows.estimated_size()) // rows.height)
        row_bytes = _WORKING_COPIES * row_bytes + learner.row_bytes(len(target.classes))
        needed = rows.height * row_bytes
        needed += _COEFFICIENT_BYTES * features.offsets[-1] * max(len(target.classes) - 1, 1)
        check_memory(needed, f"Training {learner.name}", "Lower member_rows, or drop features.")

        truth, leaks = target.truth(rows), find_leaks(rows, features, target)
        return cls(
            target,
            features,
            learner,
            metrics.named(settings.metric) if settings.metric else metrics.default(target, truth),
            len(frames),
            rows.height / len(frames),
            row_bytes,
            rows.height * _RARE_ROWS // max(_uncommon(cells(rows, name)), _RARE_ROWS),
            max(rows.height, _default_rows(rows)),
            np.bincount(truth) / len(truth) if target.is_classes else np.asarray(truth.mean()),
            leaks,
            list(_feature_notes(names, features, leaks)),
        )


def _requested_task(settings: Settings) -> Task | None:
    wishes = {
        "the task": settings.task,
        "the model": implied_task(settings.model),
        "the metric": metrics.named(settings.metric).task if settings.metric else None,
    }
    tasks = {task: wish for wish, task in wishes.items() if task}
    if len(tasks) > 1:
        both = " but ".join(f"{wish} is for {task}" for task, wish in tasks.items())
        raise AliquotError(f"These do not go together: {both}. Change one of them.")
    return next(iter(tasks), None)


def _default_rows(sample: pl.DataFrame) -> int:
    fitting = _PLANNING_BYTES * max(sample.height, 1) // max(int(sample.estimated_size()), 1)
    return min(_PLANNING_ROWS, fitting)


def _is_enough(frames: list[pl.DataFrame], target: str, settings: Settings) -> bool:
    count, wanted = height(frames), settings.member_rows or _default_rows(frames[0])
    if count < wanted:
        return False
    values = pl.concat(cells(frame, target) for frame in frames)
    if settings.member_rows and values.n_unique() > 1:
        return True
    return count >= _MOST_GROWTH * wanted or _uncommon(values) >= _RARE_ROWS


def _uncommon(values: pl.Series) -> int:
    """How many differ from the commonest."""
    return int((values != values[:_RARE_ROWS].mode().sort()[0]).sum())


def _feature_notes(names: list[str], features: Features, leaks: list[str]) -> Iterator[str]:
    for leak in leaks:
        yield (
            f"{leak!r} alone predicts the target almost perfectly. If it is not known at the time "
            "of predicting, drop it: the score is then too good to be true."
        )
    used = set(features.columns)
    if unused := [name for name in names if name not in used]:
        yield f"Not used, being constant, nested or text without repeats: {listed(unused)}."
