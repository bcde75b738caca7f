"""Predicting for every record of a table, and counting what the model cannot use."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.rule_file import Rules
from aliquot.engine.columns import ROW, check_names
from aliquot.engine.executor import Executor, Progress
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, RejectedRowsWarning
from aliquot.io.reader import Reader
from aliquot.io.table import RawBatch, Table
from aliquot.io.views import view
from aliquot.models.learners import Ensemble
from aliquot.models.preprocessing import (
    AuditedCleaner,
    Converter,
    Preprocessor,
    far_notes,
    unreadable_notes,
)
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute

_MATRIX_BYTES = 2 * 10**8
"""At most a sixteenth of any values lie four standard deviations from their mean."""

Collect = Callable[[Iterator[pl.DataFrame]], pl.DataFrame]
"""Takes the predictions in batches, of which the first has no rows, and gives what it keeps.

It is called afresh if a late cell changes a column's type.
"""


class PredictionWarning(UserWarning):
    """Some cells or rows could not be used for predicting."""


@dataclass(frozen=True)
class Predictions:
    kept: pl.DataFrame
    """What `Collect` gave."""
    rows: int
    warnings: list[Warning]


def predict(
    preprocessor: Preprocessor,
    ensemble: Ensemble,
    source: Table,
    collect: Collect,
    keep: Sequence[str],
    progress: Progress,
    rules: Rules | None = None,
) -> Predictions:
    """`rules` clean the cells first. The predictions for shuffled rows have their `ROW`."""
    reader = Reader(view(source.whole(), _with_every_record))
    keep, features = list(dict.fromkeys(keep)), ensemble.features.columns

    def aggregate() -> _Predict:
        schema, cleaner = reader.schema, None
        if rules:
            cleaner = AuditedCleaner.of(schema, rules, "predict", [*features, *keep])
            schema = CompiledRules.of(schema, rules, "predict").schema
        converter = preprocessor.bind(schema, source.name, features, "predict")
        check_names(keep, schema.names)
        return _Predict(ensemble, cleaner, converter, keep, source.is_shuffled, collect)

    # The members use the cores, so one worker is enough.
    found = execute(reader, aggregate, executor=Executor(1), progress=progress)
    if rejection := reader.log.rejection():
        found.warnings.append(RejectedRowsWarning(f"{rejection} None has a prediction."))
    return found


def dataset_warnings(
    preprocessor: Preprocessor, features: Sequence[str], source: Table, predicted: int
) -> Iterator[Warning]:
    """A dataset may lack rows or spellings that its user thinks it has."""
    if (blocks := source.blocks) is None:
        return
    yield from map(PredictionWarning, preprocessor.spelling_notes(source, features))
    if rejected := blocks.manifest.rejected_rows:
        yield RejectedRowsWarning(
            f"{counted(rejected, 'row')} could not be read when {source.name} was made, so its "
            "predictions do not line up with its source's rows. Predict from the source itself, "
            "or name a key in the option keep."
        )
    if dropped := blocks.base.n_rows - predicted:
        rows = counted(blocks.base.n_rows, "row")
        yield PredictionWarning(f"Rules drop {dropped:,} of {rows}, which get no prediction.")


def _with_every_record(cells: RawBatch) -> RawBatch:
    """Put in a row of nulls for each record that is not a row. Only those have a null `ROW`."""
    rows = cells.rows if ROW in cells.rows.collect_schema() else cells.rows.with_row_index(ROW)
    if cells.skipped:
        frame = rows.collect()
        places = np.insert(np.arange(frame.height), cells.skipped, frame.height)
        rows = frame.vstack(frame.clear(1))[places].lazy()
    return replace(cells, rows=rows)


@dataclass(frozen=True)
class _State:
    predictions: pl.DataFrame
    unreadable: Counter[str]
    unknown: Counter[str]
    """By column, the cells that could not be read, and those that the model has not learnt."""
    far: Counter[str]
    """And those that rules have put far from the values of training."""


@dataclass
class _Predict(Aggregate[_State, Predictions]):
    ensemble: Ensemble
    cleaner: AuditedCleaner | None
    converter: Converter
    keep: list[str]
    keeps_numbers: bool
    collect: Collect

    def partial(self, batch: Batch) -> _State:
        stored, features = batch.stored(), self.ensemble.features
        cleaned, lost = self.cleaner(stored) if self.cleaner else (stored, Counter())
        rows, unreadable = self.converter(cleaned)
        unreadable |= Counter({name: lost[name] for name in features.columns})
        step = max(1, _MATRIX_BYTES // max(features.row_bytes(), 1))
        predictions = pl.concat(
            self.ensemble.target.predictions(self.ensemble.outputs(features.transform(part)))
            for part in (rows[start : start + step] for start in range(0, rows.height or 1, step))
        )
        if taken := [name for name in self.keep if name in predictions.columns]:
            raise AliquotError(f"Cannot keep {taken[0]!r}: the predictions have such a column.")
        numbers = stored.get_column(ROW, default=pl.Series(ROW, dtype=pl.Int64))  # Of no rows.
        frame = pl.DataFrame([*map(cleaned.get_column, self.keep), *predictions])
        if numbers.has_nulls():
            frame = frame.select(pl.when(numbers.is_not_null()).then(pl.all()))
        frame = frame.hstack([numbers]) if self.keeps_numbers else frame
        far = features.count_far(rows, self.converter.edited)
        return _State(frame, unreadable, features.count_unknown(rows), far)

    def fold(self, states: Iterator[_State]) -> _State:
        unreadable, unknown, far = Counter[str](), Counter[str](), Counter[str]()

        def counting(state: _State) -> pl.DataFrame:
            unreadable.update(+state.unreadable)
            unknown.update(state.unknown)
            far.update(state.far)
            return state.predictions

        return _State(self.collect(map(counting, states)), unreadable, unknown, far)

    def result(self, state: _State, sample: Sample) -> Predictions:
        features, unreadable = self.ensemble.features, state.unreadable.copy()
        for number in features.numbers:
            # Only infinity is unreadable among floats, and training's gaps may have been that too.
            if number.has_gaps and sample.schema.stored.get(number.column, pl.Null).is_float():
                del unreadable[number.column]
        notes = (
            *unreadable_notes(unreadable),
            *features.unknown_notes(state.unknown, sample.rows),
            *far_notes(state.far, sample.rows),
        )
        return Predictions(state.predictions, sample.rows, list(map(PredictionWarning, notes)))
