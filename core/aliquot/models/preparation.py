"""The first training rows decide the task, the features, and how many blocks a member needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, cells
from aliquot.engine.formatting import counted
from aliquot.engine.limits import check_memory
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.matrices import Array
from aliquot.models import metrics
from aliquot.models.features import Features, Number, Sparse
from aliquot.models.holdout import Holdout, height, read_until
from aliquot.models.learners import Learner, implied_task
from aliquot.models.metrics import Metric
from aliquot.models.settings import Settings, Target, Task
from aliquot.sparse.vocabulary import listed

_LEAK_SCORE = 0.95
_ROWS, _FEWEST_ROWS, _MOST_BINS = 4000, 40, 64

_MEMBER_ROWS, _MEMBER_BYTES = 100_000, 3 * 10**8
_RARE_ROWS, _MOST_GROWTH = 500, 10
"""A member grows, up to tenfold, until this many of its rows differ from the commonest value."""
_WORKING_COPIES = 3
_COEFFICIENT_BYTES = 256
"""What a solver keeps for each column and class, with its history."""


def find_leaks(rows: pl.DataFrame, features: Features, target: Target) -> list[str]:
    """The features from which alone a lookup table predicts the target almost without fault."""
    truth = target.truth(rows)
    sample = _sample(truth, target)
    if len(sample) < _FEWEST_ROWS:
        return []
    rows, truth = rows[sample], truth[sample]
    if not target.is_classes:
        truth = pl.Series(truth).rank().to_numpy()  # A few huge values must not decide.
    leaks = []
    for part in features.parts:
        if isinstance(part, Sparse):
            leaks += _leaking_indices(part, rows, truth, target)
            continue
        values = part.raw(rows)
        bins = _bins(values) if isinstance(part, Number) else np.nan_to_num(values + 1).astype(int)
        if (_recall if target.is_classes else _explained)(bins, truth) >= _LEAK_SCORE:
            leaks.append(part.column)
    return list(dict.fromkeys(leaks))


def _sample(truth: Array, target: Target) -> Array:
    """Rows of every class alike, so that a rare one has its say. They are in random order."""
    if not target.is_classes:
        return np.arange(min(len(truth), _ROWS))
    each = max(_ROWS // len(target.classes), _FEWEST_ROWS)
    return np.concatenate([np.flatnonzero(truth == c)[:each] for c in range(len(target.classes))])


def _bins(values: Floats) -> Array:
    """Equally full bins, with one of its own for each common value and for NaN."""
    ordered = np.sort(values)
    edges = np.unique(ordered[:: max(len(values) // _MOST_BINS, 10)])
    is_edge = np.isin(values, ordered[:-5][ordered[:-5] == ordered[5:]])
    return np.where(np.isnan(values), 0, 2 * np.searchsorted(edges, values, "right") + 2 - is_edge)


def _recall(bins: Array, truth: Array) -> float:
    """The balanced accuracy on the odd rows of a table made from the even ones."""
    table = np.zeros((bins.max() + 1, truth.max() + 1))
    np.add.at(table, (bins[::2], truth[::2]), 1)
    guesses = (table / np.maximum(table.sum(axis=0), 1)).argmax(axis=1)[bins[1::2]]
    sizes = np.bincount(truth[1::2])
    is_fair = sizes >= 5
    recalls = np.bincount(truth[1::2], guesses == truth[1::2])[is_fair] / sizes[is_fair]
    return float(recalls.mean()) if len(recalls) > 1 else 0


def _explained(bins: Array, truth: Floats) -> float:
    """R² on the odd rows of the even rows' means."""
    centred, size = truth - truth.mean(), bins.max() + 1
    counts = np.maximum(np.bincount(bins[::2], minlength=size), 1)
    guesses = (np.bincount(bins[::2], centred[::2], size) / counts)[bins[1::2]]
    total = (centred[1::2] ** 2).sum()
    return float(1 - ((centred[1::2] - guesses) ** 2).sum() / total) if total else 0


def _leaking_indices(part: Sparse, rows: pl.DataFrame, truth: Array, target: Target) -> list[str]:
    """Sparse rows have too many indices for a table each, so their correlations are taken."""
    at, indices, values, _ = part.entries(rows)
    used, places = np.unique(indices % part.encoding.width, return_inverse=True)
    answer = truth if target.is_classes else target.truth(rows)
    centred = answer - answer.mean()
    spread = np.bincount(places, values**2) - np.bincount(places, values) ** 2 / len(answer)
    shared = np.bincount(places, values * centred[at]) ** 2
    is_leak = (shared > _LEAK_SCORE * spread * (centred**2).sum()) & (spread > 1e-9)
    return [part.encoding.name(offset) for offset in used[is_leak].tolist()]


@dataclass(frozen=True)
class Plan:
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
        has_sparse_rows = any(matrices.is_vector(cells(rows, n).dtype) for n in names)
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
