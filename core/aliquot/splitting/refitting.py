"""Splitting a cleaned dataset whose rules learn: they must learn from the training part alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.cleaning.fitting import Training
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW
from aliquot.errors import AliquotError
from aliquot.io.storage import AnyPath
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.splitting.assignment import Assignment
from aliquot.splitting.config import SplitConfig
from aliquot.splitting.keys import PARTITION_ROWS, Labels

_Mask = npt.NDArray[np.bool_]


def refit(
    view: CleanedBlocks,
    assignment: Assignment,
    assign: Callable[[CleanedBlocks], Assignment],
    config: SplitConfig,
    rule_file: AnyPath,
) -> tuple[CleanedBlocks, Assignment]:
    """The view with values from the part `train` or else the first, and the parts of its rows.

    If those values change which rows are dropped, rows are assigned before they are dropped.
    """
    if config.folds:
        raise AliquotError(
            "The rules learn from rows, and folds share no training part. Split the uncleaned "
            "table, clean the training rows, and apply their rules to the rest."
        )
    parts = list(config.shares)
    training = parts.index("train") if "train" in parts else 0
    notes = [f"The rules learned from {parts[training]!r} alone. They are in {rule_file.name}."]

    def fit(assigned: _Mask, assignment: Assignment) -> tuple[CleanedBlocks, _Mask]:
        is_training = np.zeros_like(assigned)
        is_training[assigned] = np.concatenate([own == training for own in assignment.labels()])
        fitted = view.fitted_on(Training(rows=lambda rows: pl.Series(_at(is_training, rows))))
        return fitted, execute(fitted, _KeptRows())

    assigned = execute(view, _KeptRows())
    refitted, kept = fit(assigned, assignment)
    if not np.array_equal(kept, assigned):
        wider = CleanedBlocks(view.base, view.given, view.compiled.before_learned_drops())
        assigned, assignment = execute(wider, _KeptRows()), assign(wider)
        refitted, kept = fit(assigned, assignment)
        assignment = _only(assignment, _at(kept, np.flatnonzero(assigned)))
        notes.append("What they learned drops rows from each part, so the sizes are only near.")
    refitted.rules.save(rule_file)
    return refitted, replace(assignment, notes=[*assignment.notes, *notes])


def _at(mask: _Mask, numbers: npt.ArrayLike) -> _Mask:
    places = np.asarray(numbers)
    found: _Mask = mask.take(places, mode="clip") & (places < len(mask))
    return found


def _only(assignment: Assignment, is_kept: _Mask) -> Assignment:
    def labels() -> Iterator[Labels]:
        for index, own in enumerate(assignment.labels()):
            yield own[is_kept[index * PARTITION_ROWS :][: len(own)]]

    return replace(assignment, labels=labels)


class _KeptRows(Aggregate[np.ndarray, _Mask]):
    """For each of the source's row numbers, up to the last in a view, whether it is there."""

    columns = (ROW,)

    def partial(self, batch: Batch) -> np.ndarray:
        return batch.stored().get_column(ROW, default=pl.Series([], dtype=pl.Int64)).to_numpy()

    def fold(self, states: Iterator[np.ndarray]) -> np.ndarray:
        kept = np.zeros(1, bool)
        for numbers in states:
            if (missing := numbers.max(initial=0) + 1 - len(kept)) > 0:
                kept = np.pad(kept, (0, missing))
            kept[numbers] = True
        return kept

    def result(self, state: np.ndarray, sample: Sample) -> _Mask:
        return state
