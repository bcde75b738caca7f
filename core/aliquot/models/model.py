"""Model: an ensemble with what training found, ready to predict for any table."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, repeat
from typing import Any, TypeVar

import numpy as np
import polars as pl

from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, check_names
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.formatting import counted
from aliquot.engine.results import Figure, Result, plain
from aliquot.errors import AliquotError, RejectedRowsWarning
from aliquot.io.files import FileTable
from aliquot.io.reader import Reader
from aliquot.io.storage import Location, locate
from aliquot.io.table import Cells, Fragment, SourceInfo, Table
from aliquot.models import storage
from aliquot.models.learners import Ensemble
from aliquot.models.preprocessing import Cleaning, Passage, Preprocessor, unreadable_notes
from aliquot.models.report import Curve, Report

T = TypeVar("T")
_MATRIX_BYTES = 2 * 10**8


class PredictionWarning(UserWarning):
    """Some cells or rows could not be used for predicting."""


@dataclass(frozen=True, repr=False, eq=False)
class Model(Result):
    intake: Preprocessor
    ensemble: Ensemble
    report: Report

    def __repr__(self) -> str:
        members = f"{len(self.ensemble.members)} × {self.report.estimator}"
        score = f"{self.metric} {self.score} from {self.rows_used:,} rows"
        return "\n".join([f"Model({self.target!r}, {members}: {score})", *self.notes])

    @property
    def target(self) -> str:
        return self.ensemble.target.name

    @property
    def features(self) -> list[str]:
        return self.ensemble.features.columns

    @property
    def rules(self) -> Rules:
        """The cleaning that comes before every prediction, as fitted on the training rows."""
        return self.intake.rules

    @property
    def metric(self) -> str:
        return self.curve.metric

    @property
    def score(self) -> Figure:
        """On test rows that neither training nor stopping saw."""
        return self.report.score

    @property
    def baseline(self) -> float:
        return self.report.baseline

    @property
    def curve(self) -> Curve:
        return self.report.curve

    @property
    def rows_used(self) -> int:
        """The rows that members were trained on."""
        return self.curve.steps[-1].rows

    @property
    def notes(self) -> list[str]:
        return self.report.notes

    def to_frame(self) -> pl.DataFrame:
        """The learning curve."""
        return self.curve.to_frame()

    def to_json(self) -> str:
        target = self.ensemble.target
        about = {"target": target.name, "task": target.task, "classes": target.classes}
        found = {"features": self.features, "metric": self.metric, "rows_used": self.rows_used}
        return json.dumps(plain(about | found | self.report.model_dump()))

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        storage.save(locate(path), self.intake, self.ensemble, self.report, overwrite)

    def predict(
        self, table: Any, *, keep: Sequence[str] = (), progress: Progress = silent, **read: Any
    ) -> pl.DataFrame:
        """For each row of any table, in source order: the columns to `keep`, the `prediction`,
        and for classes each one's probability. A record that is not a row gets nulls."""
        source = self.intake.source(table, read)
        frame, problems = self.stream(
            source, lambda parts: pl.concat(parts, how="diagonal"), keep=keep, progress=progress
        )
        for problem in (*dropped_rows(source), *problems):
            warnings.warn(problem, stacklevel=2)
        return frame.sort(ROW).drop(ROW) if ROW in frame.columns else frame

    def stream(
        self,
        source: Table,
        consume: Callable[[Iterator[pl.DataFrame]], T],
        *,
        keep: Sequence[str] = (),
        rules: Rules | None = None,
        progress: Progress = silent,
    ) -> tuple[T, list[Warning]]:
        """Hand `consume` the predictions in batches, with `ROW` if the source has it.

        It is called afresh if a late cell changes a column's type. `rules` clean the cells first.
        """
        is_file = isinstance(source, FileTable)
        reader = Reader(_EveryRecord(source) if is_file else source)
        kept = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))

        def attempt() -> tuple[T, _Predicting]:
            schema, cleaning = reader.schema, None
            if rules:
                schema = CompiledRules.of(reader.schema, rules, "predict").schema
                cleaning = Cleaning.of(reader.schema, rules, "predict", [*self.features, *kept])
            passage = self.intake.bind(schema, source.name, self.features, "predict")
            check_names(kept, schema.names)
            work = _Predicting(self.ensemble, cleaning, passage, kept)
            # The members use the cores, so one worker is enough.
            batches = reader.map(repeat(work), executor=Executor(1), progress=progress)
            if is_file:
                batches = map(_blank_non_rows, batches)
            return consume(chain([work(reader.schema.stored.to_frame())], batches)), work

        result, work = reader.settle(attempt)
        for number in self.ensemble.features.numbers:
            # Only infinity is unreadable among floats, and training's gaps may have been that too.
            if number.has_gaps and reader.schema.stored.get(number.column, pl.Null).is_float():
                del work.unreadable[number.column]
        notes = chain(
            unreadable_notes(work.unreadable),
            self.ensemble.features.unknown_notes(work.unknown, reader.account.rows),
        )
        problems: list[Warning] = [PredictionWarning(note) for note in notes]
        if rejection := reader.account.rejection():
            problems.append(RejectedRowsWarning(f"{rejection} None has a prediction."))
        return result, problems


def dropped_rows(source: Table) -> list[Warning]:
    """A cleaned dataset may have fewer rows to predict for than its user thinks."""
    if not isinstance(source, CleanedBlocks) or not (dropped := source.base.n_rows - source.n_rows):
        return []
    rows = counted(source.base.n_rows, "row")
    return [PredictionWarning(f"Rules drop {dropped:,} of {rows}, which get no prediction.")]


@dataclass
class _Predicting:
    """One pass's work on each batch, which counts the cells that the model cannot use."""

    ensemble: Ensemble
    cleaning: Cleaning | None
    passage: Passage
    keep: list[str]
    unreadable: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)

    def __call__(self, stored: pl.DataFrame) -> pl.DataFrame:
        features, target = self.ensemble.features, self.ensemble.target
        cleaned, lost = self.cleaning(stored) if self.cleaning else (stored, Counter())
        rows, unreadable = self.passage(cleaned)
        self.unreadable += unreadable | Counter({name: lost[name] for name in features.columns})
        self.unknown += features.count_unknown(rows)
        step = max(1, _MATRIX_BYTES // max(features.row_bytes(), 1))
        predictions = pl.concat(
            target.predictions(self.ensemble.outputs(features.transform(part)))
            for part in (rows[start : start + step] for start in range(0, rows.height or 1, step))
        )
        if taken := [name for name in self.keep if name in predictions.columns]:
            raise AliquotError(f"Cannot keep {taken[0]!r}: the predictions have such a column.")
        numbers = [stored[ROW]] if ROW in stored.columns else []
        return pl.DataFrame([*map(cleaned.get_column, self.keep), *numbers, *predictions])


class _EveryRecord(Table):
    """Files with a row of nulls for each record that is not a row. Only those have a null `ROW`."""

    def __init__(self, files: Table) -> None:
        self.files, self.name, self.paths = files, files.name, files.paths

    def fingerprint(self) -> str | None:
        return self.files.fingerprint()

    def info(self) -> SourceInfo:
        return self.files.info()

    def fragments(self, size: int) -> Iterator[Fragment]:
        return (replace(p, load=partial(_padded, p.load)) for p in self.files.fragments(size))


def _padded(load: Callable[[], Cells]) -> Cells:
    cells = load()
    rows = cells.rows.with_row_index(ROW)
    if cells.skipped:
        frame = rows.collect()
        places = np.insert(np.arange(frame.height), cells.skipped, frame.height)
        rows = frame.vstack(frame.clear(1))[places].lazy()
    return replace(cells, rows=rows)


def _blank_non_rows(predictions: pl.DataFrame) -> pl.DataFrame:
    if not predictions[ROW].has_nulls():
        return predictions.drop(ROW)
    return predictions.select(pl.when(pl.col(ROW).is_not_null()).then(pl.exclude(ROW)))
