"""Training: plan from the first rows, then add members in batches until the score levels off."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning

from aliquot.engine.columns import Floats, cells
from aliquot.engine.executor import Executor, Progress, cores, silent
from aliquot.engine.formatting import counted
from aliquot.engine.limits import check_memory
from aliquot.errors import AliquotError, first_line
from aliquot.io import matrices
from aliquot.io.matrices import Array
from aliquot.io.table import Table
from aliquot.models import metrics
from aliquot.models.evaluation import Evaluation, HeldOut
from aliquot.models.features import Features, Matrix, Number, Sparse
from aliquot.models.holdout import Holdout, height, read_test, read_until
from aliquot.models.learners import Ensemble, Learner, Member, implied_task, sharing_cores
from aliquot.models.metrics import Curve, Metric, Report, Step
from aliquot.models.preprocessing import Preprocessor
from aliquot.models.settings import Settings, Target, Task
from aliquot.sampling.blocks import Blocks
from aliquot.sparse.vocabulary import listed
from aliquot.stats.intervals import JACKKNIFE_GROUPS

Watch = Callable[[Curve], object]
"""Called with the curve after each member. If it returns True, training ends with that batch."""

_LEAK_SCORE = 0.95
_LEAK_ROWS, _FEWEST_ROWS, _MOST_BINS = 4000, 40, 64

_MEMBER_ROWS, _MEMBER_BYTES = 100_000, 3 * 10**8
_RARE_ROWS, _MOST_GROWTH = 500, 10
"""A member grows, up to tenfold, until this many of its rows differ from the commonest value."""
_WORKING_COPIES = 3
_COEFFICIENT_BYTES = 256
"""What a solver keeps for each column and class, with its history."""


def fit_ensemble(
    blocks: Blocks,
    target: str,
    test: Table | None,
    settings: Settings,
    watch: Watch | None,
    progress: Progress,
) -> tuple[Preprocessor, Ensemble, Report, HeldOut]:
    start = time.perf_counter()
    names = settings.feature_names(blocks.schema, target)
    schema = blocks.schema.select([*names, target, *filter(None, [settings.key])])
    progress("Reading the first blocks", 0)
    holdout = Holdout(blocks, schema.names, target, settings, progress, has_test=test is not None)
    preprocessor = Preprocessor.of(holdout.blocks)
    budget = max(1, math.floor(settings.fraction * len(blocks) / blocks.share_held + 1e-9))
    budget = len(holdout.training) if settings.fraction == 1 else budget
    plan = _Plan.fit(holdout, holdout.spare[:budget], target, names, settings)
    if test is None:
        test_rows, notes = holdout.hold("test", plan.held_rows), list[str]()
    else:
        test_rows, notes = read_test(test, blocks, preprocessor, plan.features, target, settings)
    notes = [*plan.notes, *notes]
    validation = holdout.hold("validation", plan.held_rows // 2)

    trainer = _Trainer(plan, holdout, validation, settings, start)
    with _warnings_as(notes):
        stopped = trainer.run(holdout.training[:budget], watch, progress)
    holdout.fetch_anew(silent)
    progress("Scoring on the test rows", 1)
    target_seen = plan.target.including(c for member in trainer.members for c in member.classes)
    ensemble = Ensemble(plan.features, target_seen, trainer.members)
    evaluation = Evaluation.of(ensemble, test_rows)
    constant = np.repeat(plan.constant[None], test_rows.height, axis=0)
    baseline = evaluation.with_outputs(constant, plan.target.classes)
    if (folds := holdout.folds(test_rows)) is None:
        folds = np.arange(test_rows.height) % JACKKNIFE_GROUPS
        notes.append(
            f"The test rows have few values of {settings.key!r}, so the interval leaves out how "
            "much the score varies between them."
        )
    score = evaluation.figure(plan.metric, folds, settings.confidence)
    report = Report(
        estimator=plan.learner.name,
        score=score,
        baseline=baseline.value(plan.metric),
        confidence=settings.confidence,
        curve=trainer.curve,
        stopped=stopped,
        seconds=time.perf_counter() - start,
        table_rows=blocks.table_rows,
        validation_rows=validation.height,
        test_rows=test_rows.height,
        held_out=_held_out(settings) if test is None else "of the test table",
        leaks=plan.leaks,
        notes=[*notes, *_class_notes(ensemble, evaluation, score.value)],
    )
    held_out = HeldOut(
        holdout, plan.learner, validation, test_rows, folds, evaluation, baseline, settings.seed
    )
    return preprocessor, ensemble, report, held_out


@dataclass(frozen=True)
class _Plan:
    """What the first training rows decide: the task, the features, and a member's size."""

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

        truth, leaks = target.truth(rows), _find_leaks(rows, features, target)
        return cls(
            target,
            features,
            learner,
            metrics.named(settings.metric) if settings.metric else metrics.default(target, truth),
            len(frames),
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


@dataclass
class _Trainer:
    plan: _Plan
    holdout: Holdout
    validation: pl.DataFrame
    settings: Settings
    start: float
    members: list[Member] = field(default_factory=list)

    def __post_init__(self) -> None:
        target = self.plan.target
        self.curve = Curve(self.plan.metric.name)
        self._matrix = self.plan.features.transform(self.validation)
        self._target = target.including(target.classes_in(self.validation))
        self._truth = self._target.truth(self.validation)
        shape = (len(self._truth), len(self._target.classes))
        self._total = np.zeros(shape if target.is_classes else shape[0])

    def run(self, blocks: list[int], watch: Watch | None, progress: Progress) -> str:
        """Add members until there is a reason to stop, and return that."""
        settings = self.settings
        shares = np.array_split(blocks, max(1, len(blocks) // self.plan.member_blocks))
        for first in range(0, len(shares), settings.batch):
            batch, began = shares[first : first + settings.batch], self._seconds
            workers, is_told = min(cores(), len(batch)), False
            fit = partial(_fit, self.plan, self._matrix, settings.seed, workers)
            progress(f"Training, with {counted(first, 'member')} so far", first / len(shares))
            tasks = [(own[0], list(map(self.holdout.loader, own.tolist()))) for own in batch]
            with sharing_cores(workers, "blas"):
                for fitted in filter(None, Executor.anywhere(workers).map(fit, tasks)):
                    self._add(*fitted)
                    is_told |= bool(watch and watch(self.curve) is True)
            if first + settings.batch >= len(shares):
                break
            if is_told:
                return "it was told to stop"
            if self.curve.has_levelled(settings.tolerance, settings.batch):
                return "the score had levelled off"
            if settings.seconds is not None and 2 * self._seconds - began > settings.seconds:
                return "the time was spent"
        if len(blocks) < len(self.holdout.training):
            return "the share of rows was spent"
        if self.holdout.lacks_rows:
            return "the sample was spent, and its source has changed or is gone"
        return "every training row was used"

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self.start

    def _add(self, member: Member, outputs: Floats, rows: int) -> None:
        if (wider := self._target.including(member.classes)) != self._target:
            self._total = wider.spread(self._total, self._target.classes)
            self._target, self._truth = wider, wider.truth(self.validation)
        self.members.append(member)
        outputs = self._target.spread(outputs, member.classes)
        self._total += outputs
        score, steps = partial(self.plan.metric.value, self._target, self._truth), self.curve.steps
        step = Step(
            members=len(self.members),
            rows=rows + (steps[-1].rows if steps else 0),
            seconds=self._seconds,
            score=score(self._total / len(self.members)),
            member_score=score(outputs),
        )
        self.curve = Curve(self.curve.metric, (*steps, step))


def _fit(
    plan: _Plan,
    validation: Matrix,
    seed: int,
    workers: int,
    task: tuple[int, list[Callable[[], pl.DataFrame]]],
) -> tuple[Member, Floats, int] | None:
    """One task: a member, what it says of the validation rows, and how many rows it had."""
    first_block, loaders = task
    rows = pl.concat(load() for load in loaders)
    if rows.is_empty():
        return None
    own_seed = int(np.random.default_rng((seed, first_block)).integers(2**31))
    with sharing_cores(workers, "openmp"):
        member = plan.learner.fit(rows, plan.features, plan.target, own_seed)
        return member, member.outputs(validation), rows.height


@contextmanager
def _warnings_as(notes: list[str]) -> Iterator[None]:
    """Each member would repeat the same warning, and the app would show none."""
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as seen:
        yield
    texts = (first_line(warning.message).rstrip(":") for warning in seen or ())  # type: ignore[arg-type]
    notes += dict.fromkeys(f"scikit-learn warned: {text}." for text in texts)


def _held_out(settings: Settings) -> str:
    if settings.time:
        return f"with the latest {settings.time!r}"
    return f"of unseen {settings.group!r}" if settings.group else "drawn at random"


def _feature_notes(names: list[str], features: Features, leaks: list[str]) -> Iterator[str]:
    for leak in leaks:
        yield (
            f"{leak!r} alone predicts the target almost perfectly. If it is not known at the time "
            "of predicting, drop it: the score is then too good to be true."
        )
    used = set(features.columns)
    if unused := [name for name in names if name not in used]:
        yield f"Not used, being constant, nested or text without repeats: {listed(unused)}."


def _class_notes(ensemble: Ensemble, evaluation: Evaluation, score: float) -> Iterator[str]:
    if unseen := [
        name for name in evaluation.target.classes if name not in ensemble.target.classes
    ]:
        yield f"Training never saw {len(unseen)} of the test rows' classes, such as {unseen[0]!r}."
    tested = {
        evaluation.target.classes[code]
        for code in np.unique(evaluation.truth)
        if evaluation.target.is_classes
    }
    if untested := [name for name in ensemble.target.classes if name not in tested]:
        yield (
            f"The test rows lack {len(untested)} of the classes, such as {untested[0]!r}, so the "
            "score says nothing about finding them."
        )
    if math.isnan(score):
        yield "The test rows are too few or too alike for this metric. Give more, or choose another."


def _find_leaks(rows: pl.DataFrame, features: Features, target: Target) -> list[str]:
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
        return np.arange(min(len(truth), _LEAK_ROWS))
    each = max(_LEAK_ROWS // len(target.classes), _FEWEST_ROWS)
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
