"""Model: an ensemble with what training found, ready to predict for any table."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any, TypeVar

import polars as pl

from aliquot.columns import ROW, check_names
from aliquot.errors import AliquotError, RejectedRowsWarning
from aliquot.models import storage
from aliquot.models.curve import Curve
from aliquot.models.ensemble import Ensemble
from aliquot.models.intake import Intake, Passage
from aliquot.models.report import Report
from aliquot.quality.rulefile import Rules
from aliquot.results import Figure, Result, plain
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.storage import Location, locate
from aliquot.tasks import Progress, Runner, silent

T = TypeVar("T")
_MATRIX_BYTES = 2 * 10**8


@dataclass(frozen=True, repr=False, eq=False)
class Model(Result):
    intake: Intake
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
        and for classes each one's probability."""
        source = self.intake.source(table, read)
        frame = self.stream(
            source, lambda parts: pl.concat(parts, how="diagonal"), keep=keep, progress=progress
        )
        return frame.sort(ROW).drop(ROW) if ROW in frame.columns else frame

    def stream(
        self,
        source: Source,
        consume: Callable[[Iterator[pl.DataFrame]], T],
        *,
        keep: Sequence[str] = (),
        progress: Progress = silent,
    ) -> T:
        """Hand `consume` the predictions in batches, with `ROW` if the source has it.

        It is called afresh if a late cell changes a column's type.
        """
        reader, kept = Reader(source), [keep] if isinstance(keep, str) else list(keep)

        def attempt() -> T:
            passage = self.intake.bind(reader.layout, source.name, self.features, "predict")
            check_names(kept, reader.layout.names)
            work = partial(self._predict, passage, kept)
            # The members use the cores, so one worker is enough.
            batches = reader.map(repeat(work), runner=Runner(1), progress=progress)
            return consume(chain([work(reader.layout.schema.to_frame())], batches))

        result = reader.settle(attempt)
        if rejection := reader.account.rejection():
            warnings.warn(
                f"{rejection} They have no prediction.", RejectedRowsWarning, stacklevel=3
            )
        return result

    def _predict(self, passage: Passage, keep: list[str], stored: pl.DataFrame) -> pl.DataFrame:
        rows, features = passage(stored), self.ensemble.features
        step = max(1, _MATRIX_BYTES // max(features.row_bytes(), 1))
        predictions = pl.concat(
            self.ensemble.target.predictions(self.ensemble.outputs(features.transform(part)))
            for part in (rows[start : start + step] for start in range(0, rows.height or 1, step))
        )
        if taken := [name for name in keep if name in predictions.columns]:
            raise AliquotError(f"Cannot keep {taken[0]!r}: the predictions have such a column.")
        names = dict.fromkeys([*keep, *[ROW] * (ROW in stored.columns)])
        return pl.DataFrame([*map(stored.get_column, names), *predictions])
