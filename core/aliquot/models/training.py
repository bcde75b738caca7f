"""The loop: train a batch of members, score the ensemble, and stop when it has levelled off."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.executor import Executor, Progress, cores
from aliquot.engine.formatting import counted
from aliquot.errors import first_line
from aliquot.io.table import Table
from aliquot.models.evaluation import Evaluation, HeldOut
from aliquot.models.features import Matrix
from aliquot.models.holdout import Holdout, read_test
from aliquot.models.learners import Ensemble, Member, sharing_cores
from aliquot.models.preparation import Plan
from aliquot.models.preprocessing import Preprocessor
from aliquot.models.report import Curve, Report, Step
from aliquot.models.settings import Settings
from aliquot.sampling.blocks import Blocks
from aliquot.stats.intervals import JACKKNIFE_GROUPS

if TYPE_CHECKING:
    from aliquot.api.models import TrainedModel

Watch = Callable[[Curve], object]
"""Called with the curve after each member. If it returns True, training ends with that batch."""


def train(*arguments: Any) -> "TrainedModel":  # TEMPORARY
    from aliquot.api import models

    return models.train(*arguments)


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
    holdout = Holdout(blocks, schema.names, target, settings, has_test=test is not None)
    preprocessor = Preprocessor.of(holdout.blocks)
    budget = max(1, math.floor(settings.fraction * len(blocks) + 1e-9))
    plan = Plan.fit(holdout, holdout.spare[:budget], target, names, settings)
    if test is None:
        test_rows, notes = holdout.hold("test", plan.held_rows), list[str]()
    else:
        test_rows, notes = read_test(test, blocks, preprocessor, plan.features, target, settings)
    notes = [*plan.notes, *notes]
    validation = holdout.hold("validation", plan.held_rows // 2)

    trainer = _Trainer(plan, holdout, validation, settings, start)
    with _warnings_as(notes):
        stopped = trainer.run(holdout.training[:budget], watch, progress)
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


@dataclass
class _Trainer:
    plan: Plan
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
            fit = partial(_fit, self.plan, self.holdout, self._matrix, settings.seed, workers)
            progress(f"Training, with {counted(first, 'member')} so far", first / len(shares))
            with sharing_cores(workers, "blas"):
                for fitted in filter(None, Executor.anywhere(workers).map(fit, batch)):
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
        is_all = len(blocks) == len(self.holdout.training)
        return "every training row was used" if is_all else "the share of rows was spent"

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
    plan: Plan,
    holdout: Holdout,
    validation: Matrix,
    seed: int,
    workers: int,
    blocks: Integers,
) -> tuple[Member, Floats, int] | None:
    """One task: a member, what it says of the validation rows, and how many rows it had."""
    rows = pl.concat(map(holdout.read, blocks.tolist()))
    if rows.is_empty():
        return None
    own_seed = int(np.random.default_rng((seed, blocks[0])).integers(2**31))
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
