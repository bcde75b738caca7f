"""Models as users hold them: training one, examining it, saving it, and predicting with it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self, Unpack

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.api import workspace
from aliquot.api.inputs import TableLike, as_table
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import for_cells, is_learned
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW
from aliquot.engine.executor import THREADS, Progress, cluster, silent
from aliquot.engine.options import Columns, Count, Share, as_names, validated
from aliquot.engine.results import Figure, Result, plain
from aliquot.errors import AliquotError, warn
from aliquot.io.options import ReadKeywords
from aliquot.io.storage import Location, cache_folder, locate
from aliquot.io.table import Table
from aliquot.io.transaction import check_absent, new_file
from aliquot.io.writers import SEPARATORS, appending
from aliquot.models import metrics, storage
from aliquot.models.evaluation import HeldOut, permutation_importance
from aliquot.models.learners import Ensemble
from aliquot.models.metrics import METRICS, Curve, Report
from aliquot.models.prediction import dataset_warnings, predict
from aliquot.models.preprocessing import Preprocessor
from aliquot.models.settings import Settings
from aliquot.models.thresholds import Aim, Probabilities
from aliquot.models.trainer import Watch
from aliquot.models.training import fit_ensemble
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.spill import in_source_order

_COMPARED_ROWS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Model(Result):
    """An ensemble with what training found, ready to predict for any table.

    >>> model = ds.train("air_time", model="linear", features="distance", fraction=0.05)
    >>> model.target, model.features, model.metric
    ('air_time', ['distance'], 'r2')
    """

    preprocessor: Preprocessor
    ensemble: Ensemble
    report: Report
    probabilities: Probabilities | None

    @property
    def target(self) -> str:
        """The column that it predicts."""
        return self.ensemble.target.name

    @property
    def features(self) -> list[str]:
        """The columns that it predicts from."""
        return self.ensemble.features.columns

    @property
    def rules(self) -> Rules:
        """The cleaning that comes before every prediction, as fitted on the training rows."""
        return self.preprocessor.all_rules

    @property
    def metric(self) -> str:
        """What `score` and `baseline` measure."""
        return self.curve.metric

    @property
    def score(self) -> Figure:
        """On test rows that neither training nor stopping saw."""
        return self.report.score

    @property
    def baseline(self) -> float:
        """The score of always answering with the training rows' mean, or their class shares."""
        return self.report.baseline

    @property
    def curve(self) -> Curve:
        """The score on the validation rows after each member."""
        return self.report.curve

    @property
    def rows_used(self) -> int:
        """The rows that its members were trained on."""
        return self.curve.steps[-1].rows

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the score."""
        return self.report.notes

    @property
    def threshold(self) -> float | None:
        """The probability from which the positive class is predicted. None takes the likeliest."""
        return self.ensemble.target.threshold

    def thresholds(self) -> pl.DataFrame:
        """Of two classes: precision, recall, F1 and the share of test rows flagged, by threshold.

        >>> model = ds.filter("origin < 'L'").train("origin", model="tree", features="carrier", fraction=0.05)
        >>> model.thresholds().filter(threshold=0.5).select("precision", "recall").row(0)
        (0.8..., 0.9...)
        """
        return self._of_two_classes().test.to_frame(self.report.confidence)

    def calibration(self) -> pl.DataFrame:
        """Of two classes: the test rows in bins by probability, and the share that was positive.

        >>> model = ds.filter("origin < 'L'").train("origin", model="tree", features="carrier", fraction=0.05)
        >>> model.calibration().columns
        ['predicted', 'observed', 'observed_low', 'observed_high', 'rows']
        """
        return self._of_two_classes().calibration(self.report.confidence)

    @validated
    def with_threshold(
        self,
        threshold: Share | Literal["f1"] | None = None,
        *,
        precision: Share | None = None,
        recall: Share | None = None,
    ) -> Self:
        """The same model of two classes, predicting the positive one from a threshold on.

        The threshold is saved with the model. One that is not given as a number is chosen on the
        validation rows, so that the test rows still judge it fairly.

        Args:
            threshold: A probability, or "f1" for the one with the best F1.
            precision: Choose the best recall with at least this precision.
            recall: Choose the best precision with at least this recall.

        >>> model = ds.filter("origin < 'L'").train("origin", model="tree", features="carrier", fraction=0.05)
        >>> model.with_threshold(0.3).threshold
        0.3
        """
        if [threshold, precision, recall].count(None) != 2:
            raise AliquotError("Give one of threshold, precision and recall.")
        if len(self.ensemble.target.classes) != 2:
            raise self._not_two_classes()
        if threshold is None or threshold == "f1":
            aim: Aim = "precision" if precision else "recall" if recall else "f1"
            threshold = self._of_two_classes().validation.best(aim, precision or recall or 0)
        return self._at(threshold)

    def to_frame(self) -> pl.DataFrame:
        """The learning curve, with a row for each member. `members` restarts where they grow.

        >>> model.to_frame().columns
        ['members', 'rows', 'seconds', 'score', 'member_score']
        """
        return self.curve.to_frame()

    def to_json(self) -> str:
        """The target, the features and the report.

        >>> model.to_json()
        '{"target": "air_time", "task": "regression", ...}'
        """
        target = self.ensemble.target
        about: dict[str, object] = {
            "target": target.name,
            "task": target.task,
            "classes": target.classes,
        }
        about |= {} if self.threshold is None else {"threshold": self.threshold}
        found = {"features": self.features, "metric": self.metric, "rows_used": self.rows_used}
        return json.dumps(plain(about | found | self.report.model_dump()))

    @validated
    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a file for `aq.load_model`. An existing one is replaced only with `overwrite`.

        >>> model.save("model.aqm")
        >>> aq.load_model("model.aqm").score == model.score
        True
        """
        parts = self.preprocessor, self._portable(), self.report, self.probabilities
        storage.save(locate(path), *parts, overwrite)

    @validated
    def predict(
        self,
        table: TableLike,
        *,
        keep: Columns = (),
        cleaned: bool = False,
        progress: Progress = silent,
        **read: Unpack[ReadKeywords],
    ) -> pl.DataFrame:
        """The `prediction` for each row in source order, and for classes each one's probability.

        A record that is not a row gets nulls. Cells that the model cannot use give a warning.

        Args:
            table: Any table of raw rows, read with the options of `aq.scan`.
            keep: Columns of the table to put before the predictions.
            cleaned: The rows have been through the model's rules. Parts, datasets and Parquet files
                that Aliquot wrote say so themselves.

        >>> predictions = model.predict(pl.DataFrame({"distance": [500, 2500]}))
        >>> [round(minutes, -1) for minutes in predictions["prediction"]]
        [80.0, 330.0]
        """
        given = as_table(table, read)
        preprocessor = self.preprocessor.for_table(given, is_cleaned=cleaned)
        source, concat = preprocessor.source(given), partial(pl.concat, how="diagonal")
        found = predict(preprocessor, self.ensemble, source, concat, as_names(keep), progress)
        for warning in (
            *dataset_warnings(preprocessor, self.features, source, found.rows),
            *found.warnings,
        ):
            warn(warning)
        return found.kept.sort(ROW).drop(ROW) if source.is_shuffled else found.kept

    def _portable(self) -> Ensemble:
        return self.ensemble

    def _at(self, threshold: float) -> Self:
        target = self.ensemble.target.model_copy(update={"threshold": threshold})
        return replace(self, ensemble=replace(self.ensemble, target=target))

    def _of_two_classes(self) -> Probabilities:
        if len(self.ensemble.target.classes) != 2:
            raise self._not_two_classes()
        if self.probabilities is None:
            raise AliquotError(
                "The model was saved without its precision and recall. Train it again."
            )
        return self.probabilities

    def _not_two_classes(self) -> AliquotError:
        count = len(self.ensemble.target.classes) or "numbers, not"
        return AliquotError(f"This is for two classes, and {self.target!r} has {count} classes.")


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel(Model):
    """A model fresh from `Dataset.train`, which still has its held-out rows to be examined on.

    >>> model = ds.train("air_time", model="linear", features=["distance", "day"], fraction=0.05)
    >>> model.scores["metric"].to_list()
    ['r2', 'rmse', 'mae']
    """

    held_out: HeldOut

    @cached_property
    def scores(self) -> pl.DataFrame:
        """Every metric that suits the task, on the test rows."""
        held, lines = self.held_out, []
        for metric in METRICS.values():
            if metric.task == self.ensemble.target.task:
                score = held.evaluation.figure(metric, held.folds, self.report.confidence)
                baseline = held.baseline.value(metric)
                lines.append((metric.name, score.value, score.low, score.high, baseline))
        return pl.DataFrame(lines, ["metric", "value", "low", "high", "baseline"], orient="row")

    def confusion(self) -> pl.DataFrame:
        """How many test rows of each class were given each class.

        >>> ds.train("origin", model="tree", features="carrier", fraction=0.05).confusion().columns
        ['actual', 'predicted', 'rows']
        """
        test = self.held_out.evaluation
        if not test.target.is_classes:
            raise AliquotError("A regression has no classes to confuse. See its residuals.")
        classes = test.target.classes
        counts = metrics.confusion(test.truth, test.target.decide(test.outputs), len(classes))
        actual, predicted = np.repeat(classes, len(classes)), np.tile(classes, len(classes))
        return pl.DataFrame({"actual": actual, "predicted": predicted, "rows": counts.ravel()})

    def residuals(self) -> pl.DataFrame:
        """Each test row's value, its prediction, and the first less the second.

        >>> model.residuals().columns
        ['actual', 'predicted', 'residual']
        """
        test = self.held_out.evaluation
        if test.target.is_classes:
            raise AliquotError("A classification has no residuals. See its confusion matrix.")
        frame = pl.DataFrame({"actual": test.truth, "predicted": test.outputs})
        return frame.with_columns(residual=test.truth - test.outputs)

    @validated
    def importance(self, *, rows: Count = 10_000, progress: Progress = silent) -> pl.DataFrame:
        """What the score loses when each feature is shuffled among `rows` validation rows.

        Of more than 50 features, only the 50 that the members lean on most are tried.

        >>> model.importance()["feature"].to_list()
        ['distance', 'day']
        """
        if rows < 2:
            raise AliquotError(f"rows is {rows}; shuffling needs 2 or more.")
        sample, seed = self.held_out.validation[:rows], self.held_out.seed
        return permutation_importance(self.ensemble, sample, METRICS[self.metric], seed, progress)

    @validated
    def with_reference(self, *, progress: Progress = silent) -> "TrainedModel":
        """The same model, with the scores of one that is trained in memory on all the data.

        >>> round(model.with_reference().report.reference.score.value, 2)
        0.98
        """
        reference = self.held_out.reference(self.ensemble, self.report, progress)
        return replace(self, report=self.report.model_copy(update={"reference": reference}))

    def _at(self, threshold: float) -> Self:
        held, metric = self.held_out.with_threshold(threshold), METRICS[self.metric]
        scores = {
            "score": held.evaluation.figure(metric, held.folds, self.report.confidence),
            "baseline": held.baseline.value(metric),
            "score_threshold": threshold,
        }
        return replace(
            super()._at(threshold),
            report=self.report.model_copy(update=scores) if metric.is_of_labels else self.report,
            probabilities=held.probabilities(self._of_two_classes().validation),
            held_out=held,
        )

    def _portable(self) -> Ensemble:
        sample = self.ensemble.features.transform(self.held_out.validation[:_COMPARED_ROWS])
        return self.ensemble.portable(sample)


def train(
    blocks: Blocks,
    target: str,
    test: TableLike | None,
    settings: Settings,
    watch: Watch | None,
    progress: Progress,
) -> TrainedModel:
    table = None if test is None else as_table(test, {})
    return TrainedModel(*fit_ensemble(blocks, target, table, settings, watch, progress))


@validated
def load_model(path: Location, *, trust: Columns = ()) -> Model:
    """Load a model without running any of the file's code.

    Args:
        path: A file that `Model.save` wrote.
        trust: The types that the file may hold beyond scikit-learn's own. The error that refuses
            a file lists them.

    >>> ds.train("air_time", model="linear", features="distance", fraction=0.05).save("model.aqm")
    >>> aq.load_model("model.aqm").features
    ['distance']
    """
    return Model(*storage.load(locate(path), as_names(trust)))


@validated
def write_predictions(
    model: Model,
    source: TableLike,
    target: Location,
    *,
    keep: Columns = (),
    cleaned: bool = False,
    rules: Rules | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    warn: Callable[[Warning], object] = warn,
    **read: Unpack[ReadKeywords],
) -> int:
    """Stream `model.predict` to a file, for a table of any size, and return the number of rows.

    Args:
        source: Any table of raw rows, read with the options of `aq.scan`.
        target: A .parquet, .csv or .tsv file. An existing one is replaced only with `overwrite`.
        keep: Columns of the table to put before the predictions.
        cleaned: The rows have been through the model's rules already.
        rules: For a model that learnt from a text file that `clean` wrote. They drop no row.
        warn: Takes each warning about cells and rows that the model cannot use.

    >>> from aliquot.api.models import write_predictions
    >>> model = ds.train("air_time", model="linear", features="distance", fraction=0.05)
    >>> write_predictions(model, pl.DataFrame({"distance": [500, 2500]}), "predictions.csv")
    2
    """
    path, given = locate(target), as_table(source, read)
    preprocessor = model.preprocessor.for_table(given, is_cleaned=cleaned)
    if path.suffix.lower() not in (".parquet", *SEPARATORS):
        raise AliquotError(f"Cannot tell a format from {path}. End it with .parquet or .csv.")
    check_absent(path, overwrite=overwrite)
    given.check_apart(path)
    table = preprocessor.source(given)
    if rules is not None:
        rules = None if preprocessor.has_rules(rules) else _for_cells(rules, table, progress)
    with (
        cluster(THREADS),
        in_source_order(table.whole(), cache_folder("scratch"), progress) as ordered,
        new_file(path, overwrite=overwrite) as draft,
    ):

        def write(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
            no_rows = next(frames)
            with appending(draft, path.suffix, no_rows.schema) as add:
                for frame in frames:
                    add(frame)
            return no_rows

        names = as_names(keep)
        found = predict(preprocessor, model.ensemble, ordered, write, names, progress, rules)
    for warning in (
        *dataset_warnings(preprocessor, model.features, table, found.rows),
        *found.warnings,
    ):
        warn(warning)
    return found.rows


def _for_cells(rules: Rules, table: Table, progress: Progress) -> Rules:
    rules = Rules(for_cells(rules))
    if not any(map(is_learned, rules)):
        return rules
    with workspace.blocks_of(table, progress) as blocks:
        return CleanedBlocks.of(blocks, rules, "predict", progress).rules
