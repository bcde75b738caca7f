"""Training from start to end: hold rows out, plan, grow the ensemble, and score it."""

import math
import time
from collections.abc import Iterator

import numpy as np

from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import listed
from aliquot.errors import AliquotError
from aliquot.io.table import Table
from aliquot.models.evaluation import Evaluation, HeldOut
from aliquot.models.growth import grow
from aliquot.models.holdout import Holdout, read_test
from aliquot.models.learners import Ensemble
from aliquot.models.metrics import Report
from aliquot.models.plan import Plan
from aliquot.models.preprocessing import Preprocessor
from aliquot.models.settings import Settings
from aliquot.models.thresholds import Counts, Probabilities
from aliquot.models.trainer import Trainer, Watch
from aliquot.sampling.blocks import Blocks
from aliquot.stats.intervals import JACKKNIFE_GROUPS


def fit_ensemble(
    blocks: Blocks,
    target: str,
    test: Table | None,
    settings: Settings,
    watch: Watch | None,
    progress: Progress,
) -> tuple[Preprocessor, Ensemble, Report, Probabilities | None, HeldOut]:
    start = time.perf_counter()
    names, notes = _feature_names(blocks, target, settings)
    schema = blocks.schema.select([*names, target, *filter(None, [settings.key])])
    progress("Reading the first blocks", 0)
    holdout = Holdout(blocks, schema.names, target, settings, progress, has_test=test is not None)
    preprocessor = Preprocessor.of_blocks(holdout.blocks)
    budget = max(1, math.floor(settings.fraction * len(blocks) / blocks.share_held + 1e-9))
    budget = len(holdout.training) if settings.fraction == 1 else budget
    plan = Plan.fit(holdout, holdout.spare[:budget], target, names, settings)
    notes += plan.notes
    if holdout.has_copies:
        notes.append(
            "The table has copies of rows. No copy of a test row was trained on, so the score is "
            "that on new rows. The rule drop_duplicates removes them."
        )
    if test is None:
        test_rows = holdout.hold("test", plan.held_rows)
    else:
        test_rows, more = read_test(test, blocks, preprocessor, plan.features, target, settings)
        holdout.keep_apart(test_rows, [target, *plan.features.columns], test.name)
        notes += more
    validation = holdout.hold("validation", plan.held_rows // 2)

    trainer = Trainer(plan, holdout, budget, validation, settings, start, watch, progress)
    stopped = grow(trainer, notes)
    notes += trainer.warnings
    holdout.fetch_anew(silent)
    progress("Scoring on the test rows", 1)
    target_seen = plan.target.including(c for member in trainer.members for c in member.classes)
    ensemble = Ensemble(plan.features, target_seen, trainer.members)
    evaluation = Evaluation.of(ensemble, test_rows)
    constant = np.repeat(plan.constant[None], test_rows.height, axis=0)
    baseline = evaluation.with_outputs(constant, plan.target.classes)
    if (folds := holdout.folds(test_rows)) is None:
        folds = np.arange(test_rows.height) % JACKKNIFE_GROUPS
        few = f"values of {settings.key!r}" if settings.key else "distinct values"
        notes.append(
            f"The test rows have few {few}, so the interval leaves out how "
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
        holdout, trainer.plan, validation, test_rows, folds, evaluation, baseline, settings.seed
    )
    probabilities = None
    if len(target_seen.classes) == 2:
        probabilities = held_out.probabilities(
            Counts.of(*Evaluation(*trainer.validated).positives())
        )
    return preprocessor, ensemble, report, probabilities, held_out


def _feature_names(blocks: Blocks, target: str, settings: Settings) -> tuple[list[str], list[str]]:
    """Without those that rules make from the target, and a note on them."""
    names = settings.feature_names(blocks.schema, target)
    if not (made := Preprocessor.of_blocks(blocks).made_from(target, names)):
        return names, []
    if settings.features or made == names:
        raise AliquotError(
            f"Rules make {listed(made)} from the target, {target!r}, which new rows lack. "
            "Choose other features, or change those rules."
        )
    note = f"Not used, as rules make them from the target: {listed(made)}."
    return [name for name in names if name not in made], [note]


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
