"""The first training rows decide the task, the features, and how many blocks a member needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.columns import Floats, cells
from aliquot.errors import AliquotError
from aliquot.limits import check_memory
from aliquot.models import metrics
from aliquot.models.features import Features
from aliquot.models.holdout import Holdout, height, read_until
from aliquot.models.leaks import find_leaks
from aliquot.models.learners import Learner, implied_task
from aliquot.models.metrics import Metric
from aliquot.models.settings import Settings, Task
from aliquot.models.target import Target
from aliquot.sources import vectors
from aliquot.sparse.selection import listed
from aliquot.units import counted

_MEMBER_ROWS, _MEMBER_BYTES = 100_000, 3 * 10**8
_RARE_ROWS, _MOST_GROWTH = 500, 10
"""A member grows, up to tenfold, until this many of its rows differ from the commonest value."""
_WORKING_COPIES = 3
_COEFFICIENT_BYTES = 256
"""What a solver keeps for each column and class, with its history."""


@dataclass(frozen=True)
class Preparation:
    target: Target
    features: Features
    learner: Learner
    metric: Metric
    member_blocks: int
    held_rows: int
    """How many test rows it takes to judge such members."""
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
        target = Target.fit(name, cells(rows, name), task)
        has_sparse_rows = any(vectors.is_vector(cells(rows, n).dtype) for n in names)
        learner = Learner.of(settings, target.task, has_sparse_rows=has_sparse_rows)
        columns = pl.DataFrame([rows.get_column(column) for column in names])
        features = Features.fit(columns, learner.forms, is_signed=learner.is_signed)
        if not features.parts:
            raise AliquotError(
                f"None of the {counted(len(names), 'feature')} varies in a way to learn from."
            )
        needed = _WORKING_COPIES * rows.height * features.row_bytes()
        needed += _COEFFICIENT_BYTES * features.offsets[-1] * max(len(target.classes) - 1, 1)
        check_memory(needed, f"Training {learner.name}", "Lower member_rows, or drop features.")

        truth, leaks = target.truth(rows), find_leaks(rows, features, target)
        return cls(
            target,
            features,
            learner,
            metrics.named(settings.metric) if settings.metric else metrics.default(target, truth),
            len(frames),
            max(rows.height, _default_rows(rows)),
            np.bincount(truth) / len(truth) if target.is_classes else np.asarray(truth.mean()),
            leaks,
            [*map(_leak_note, leaks), *_unused_note(names, features)],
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
    fitting = _MEMBER_BYTES * max(sample.height, 1) // max(int(sample.estimated_size()), 1)
    return min(_MEMBER_ROWS, fitting)


def _is_enough(frames: list[pl.DataFrame], target: str, settings: Settings) -> bool:
    count, wanted = height(frames), settings.member_rows or _default_rows(frames[0])
    if count < wanted:
        return False
    values = pl.concat(cells(frame, target) for frame in frames)
    if settings.member_rows and values.n_unique() > 1:
        return True
    first = values[:_RARE_ROWS].mode()
    return count >= _MOST_GROWTH * wanted or (values != first.sort()[0]).sum() >= _RARE_ROWS


def _leak_note(feature: str) -> str:
    return (
        f"{feature!r} alone predicts the target almost perfectly. If it is not known at the time "
        "of predicting, drop it: the score is then too good to be true."
    )


def _unused_note(names: list[str], features: Features) -> list[str]:
    used = set(features.columns)
    if not (unused := [name for name in names if name not in used]):
        return []
    return [f"Not used, being constant, nested or text without repeats: {listed(unused)}."]
