"""How dirty each column is: its shares of valid, missing, erroneous and outlying cells."""

import json
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self, Unpack, get_args

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.cleaning import outliers
from aliquot.cleaning.cleaner import Outcome
from aliquot.cleaning.fitting import fitting_blocks, remember
from aliquot.cleaning.flaws import Flaws, find_flaws
from aliquot.cleaning.rules import Check, Method, OutlierBounds
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, Floats, Integers, cells, floats, present
from aliquot.engine.executor import Executor, Progress, silent, threads_for
from aliquot.engine.options import Count, validated
from aliquot.engine.results import Figure, Intervals, Result
from aliquot.engine.stopping import STEP_GROWTH, Stop, StoppingRule
from aliquot.io.reader import Reader
from aliquot.io.schema import Column
from aliquot.io.views import only
from aliquot.sampling.aggregate import NO_TAIL, Aggregate, Batch, Execution, Sample
from aliquot.stats.intervals import count_bounds
from aliquot.stats.profile import is_small

Fault = Literal["missing", "error", "outlier"]
FAULTS = get_args(Fault)
CLASSES = ("valid", *FAULTS)
Mask = npt.NDArray[np.bool_]

_PRECISION, _MOST_READ = 0.005, 0.2
_HELD_CELLS, _SEARCHED_ROWS = 4 * 10**7, 2 * 10**6


@dataclass(frozen=True)
class Tally:
    faults: Integers
    """By column, then in the order of `FAULTS`."""
    rows: int = 0
    valid_rows: int = 0

    def __add__(self, other: Self) -> "Tally":
        rows, valid_rows = self.rows + other.rows, self.valid_rows + other.valid_rows
        return Tally(self.faults + other.faults, rows, valid_rows)


State = tuple[Tally, Tally]
"""Of the tail index, which holds most outliers and is counted exactly, and of the other rows read."""


@dataclass(frozen=True)
class Shares:
    by_class: Intervals
    """By column, then in the order of `CLASSES`."""
    valid_rows: Figure


class CellClassifier(Aggregate[State, Shares]):
    """Counts each column's faults. It reads the stored blocks, as checks flag cells on the way.

    The outlier bounds are fixed before anything is counted, so that each share has one true value.
    """

    bounds: dict[str, OutlierBounds]
    known: Floats
    """By column and fault, the counts that are certain without reading on; else NaN."""
    whole: State | None = None
    """Of all rows, if fitting the bounds has read them anyway."""

    @classmethod
    def of(cls, view: CleanedBlocks, method: Method) -> "CellClassifier":
        fit = partial(Executor.anywhere().call, partial(cls, view, method))
        classifier = copy(remember(("classifier", view.fingerprint(), method), fit))
        classifier.view = view  # The same dataset may have been opened at another path.
        return classifier

    def __init__(self, view: CleanedBlocks, method: Method, _: Progress) -> None:
        self.view, schema = view, view.schema
        self.columns = view.cleaner(schema.names, flags=True).columns
        self.tail_places = view.tail_places if view.has_tail(schema.names) else NO_TAIL.to_frame()
        names = schema.of_kind("number", "time")
        drawn = fitting_blocks(view, max(len(names), 1))
        is_whole = view.is_all(drawn) and view.table_rows * len(schema) <= _HELD_CELLS
        view.keep_in_memory(drawn)  # The search for flaws reads them next.
        sample = view.clean(drawn, schema.names if is_whole else names, flags=True)

        def fit(name: str) -> OutlierBounds:
            values = present(schema[name].parse(cells(sample.rows, name)))
            extremes = view.bounds(name) if view.known_stats(name) else (np.nan, np.nan)
            return outliers.fit_column(values, method, extremes)

        fitted = Executor(threads_for(sample.rows.height)).map(fit, names)
        self.bounds = dict(zip(names, fitted, strict=True))
        self._none = Tally(np.zeros((len(schema), len(FAULTS)), np.int64))
        self._tail = self._count(view.clean_tail(schema.names, flags=True))
        self.known = np.array([self._known(*column) for column in enumerate(schema.names)])
        if is_whole:
            in_tail = sample.rows[ROW].is_in(self.tail_places[ROW].implode()).to_numpy()
            self.whole = self._tail, self._count(sample, in_tail)

    def initial(self, no_rows: Batch) -> State:
        return self._tail, self._none

    def partial(self, batch: Batch) -> State:
        cleaned = self.view.cleaner(self.view.schema.names, flags=True).run(batch.stored())
        return self._none, self._count(cleaned, batch.in_tail(cleaned.rows))

    def merge(self, a: State, b: State) -> State:
        return a[0] + b[0], a[1] + b[1]

    def finish(self, run: Execution[State, Shares], progress: Progress) -> State | None:
        return self.whole

    def result(self, state: State, sample: Sample) -> Shares:
        tail, rest = state
        # Where rules drop rows, the shares are of the rows kept, whose number is estimated too.
        scale = sample.rest_table_rows / max(sample.rest_rows, 1)
        rest_total = rest.rows if sample.exact else max(round(rest.rows * scale), rest.rows + 1)

        def shares(hits: Integers, certain: Floats | int, is_open: Mask | np.bool_) -> Intervals:
            low, high = count_bounds(hits, rest.rows, rest_total, sample.confidence)
            counts = np.clip(hits * (rest_total / max(rest.rows, 1)), low, high), low, high
            total = max(rest_total + tail.rows, 1)
            return Intervals(*((np.where(is_open, count, 0) + certain) / total for count in counts))

        is_open = np.isnan(self.known)
        hits = np.where(is_open, rest.faults, 0)
        certain = np.where(is_open, tail.faults, self.known)
        faults = shares(hits, certain, is_open)
        any_fault = shares(hits.sum(axis=1), certain.sum(axis=1), is_open.any(axis=1))
        valid = 1 - any_fault.value, 1 - any_fault.high, 1 - any_fault.low
        parts = (np.column_stack(pair).clip(0, 1) for pair in zip(valid, faults.parts, strict=True))
        valid_rows = shares(np.array([rest.valid_rows]), tail.valid_rows, np.True_)
        return Shares(Intervals(*parts), valid_rows.figures(exact=sample.exact)[0])

    def shortfall(self, result: Shares, rule: StoppingRule) -> float:
        return rule.shortfall(Intervals(*(part.ravel() for part in result.by_class.parts)))

    def classify(self, column: Column, cleaned: Outcome) -> dict[Fault, Mask]:
        """The cells of each fault, never two for one cell. A fault that cannot occur is left out."""
        stored, bounds = cells(cleaned.rows, column.name), self.bounds.get(column.name)
        found: dict[Fault, Mask] = {}
        if column.dtype.is_float():
            values = (stored.cast(pl.Float64) if stored.dtype == pl.Float16 else stored).to_numpy()
            found = {"missing": np.isnan(values), "error": np.isinf(values)}
        else:
            parsed = column.parse(stored)
            values = floats(parsed) if bounds else np.empty(0)
            if parsed.has_nulls():
                missing = column.is_missing(stored).to_numpy()
                found = {"missing": missing, "error": parsed.is_null().to_numpy() & ~missing}
        if column.name in cleaned.flags:
            flagged = cleaned.flags[column.name].to_numpy()
            if found:
                found["missing"] = found["missing"] & ~flagged
            found["error"] = found.get("error", flagged) | flagged
        if bounds:
            if bounds.are_integers:
                test = outliers.outlier_test(pl.lit(parsed), column, bounds)
                beyond = pl.select(test.fill_null(False)).to_series().to_numpy()
            else:
                beyond = outliers.is_outlier(values, bounds)
            found["outlier"] = beyond & ~found["error"] if "error" in found else beyond
        return found

    def _count(self, cleaned: Outcome, in_tail: npt.ArrayLike = ()) -> Tally:
        """Of the rows that are not `in_tail`."""
        skipped, height = np.flatnonzero(in_tail), cleaned.rows.height
        faults, is_faulty = np.zeros_like(self._none.faults), np.zeros(height, bool)
        for position, column in enumerate(self.view.schema):
            for fault, mask in self.classify(column, cleaned).items():
                count = np.count_nonzero(mask) - np.count_nonzero(mask[skipped])
                faults[position, FAULTS.index(fault)] = count
                is_faulty |= mask
        is_faulty[skipped] = True
        return Tally(faults, height - len(skipped), height - int(np.count_nonzero(is_faulty)))

    def _known(self, position: int, name: str) -> tuple[float, float, float]:
        view, bounds = self.view, self.bounds.get(name, OutlierBounds())
        if not (stats := view.known_stats(name)):
            return np.nan, np.nan, np.nan
        is_checked = view.compiled.is_flagged(name)
        # Only a condition such as `x is not null` makes an error of a missing cell.
        flags_missing = is_checked and any(isinstance(r, Check) and r.where for r in view.rules)
        low, high = view.rest_range(name)
        is_within = bounds.low <= low <= high <= bounds.high and not bounds.are_integers
        is_within &= not any(low <= sentinel <= high for sentinel in bounds.spikes)
        return (
            np.nan if flags_missing else stats.missing,
            np.nan if is_checked else stats.errors,
            self._tail.faults[position, -1] if is_within else np.nan,
        )


def start_quality(
    view: CleanedBlocks, method: Method, seed: int = 0, confidence: float = 0.95
) -> "Quality":
    """Before the first block."""
    classifier = CellClassifier.of(view, method)
    return Quality(classifier, Execution.start(view.base, classifier, seed, confidence))


@dataclass(frozen=True, repr=False)
class Quality(Result):
    """Each column's shares of valid, missing, erroneous and outlying cells.

    >>> quality = ds.quality(fraction=0.05)
    >>> quality.exact, round(quality.valid_rows.value, 1)
    (False, 1.0)
    """

    classifier: CellClassifier
    run: Execution[State, Shares]

    _json_fields = ("exact", "confidence", "rows_read", "valid_rows")
    _json_frame = "columns"

    @property
    def exact(self) -> bool:
        """Whether every row was read."""
        return self.run.exact

    @property
    def confidence(self) -> float:
        """That of the intervals."""
        return self.run.sample.confidence

    @property
    def rows_read(self) -> int:
        """Those that rules then drop count too."""
        return self.run.sample.rows_read

    @property
    def fraction(self) -> float:
        """The share of the table's rows that was read."""
        return self.rows_read / total if (total := self.run.sample.table_rows) else 1.0

    @property
    def fences(self) -> dict[str, OutlierBounds]:
        """The outlier bounds of each column of numbers or times."""
        return self.classifier.bounds

    @property
    def shares(self) -> Intervals:
        """By column, then valid, missing, error and outlier."""
        return self.run.result.by_class

    @property
    def valid_rows(self) -> Figure:
        """The share of rows whose every cell is valid."""
        return self.run.result.valid_rows

    def to_frame(self) -> pl.DataFrame:
        """A row for each column: the four shares, then their intervals.

        >>> round(quality.to_frame().filter(column="air_time")["missing"].item(), 3)
        0.028
        """
        return self._frame(self.shares)

    def to_json(self) -> str:
        """The shares and the flaws, as `aliquot quality --json` prints them.

        >>> quality.to_json()[:16]
        '{"exact": false,'
        """
        return json.dumps(json.loads(super().to_json()) | json.loads(self.flaws().to_json()))

    def history(self) -> pl.DataFrame:
        """`to_frame` after each look so far, with the rows read by then.

        >>> quality.history()["rows_read"].max() == quality.rows_read
        True
        """
        return pl.concat(
            self._frame(shares.by_class).with_columns(rows_read=pl.lit(sample.rows_read, pl.Int64))
            for sample, shares in self.run.history or [(self.run.sample, self.run.result)]
        )

    @validated
    def examples(self, column: str, kind: Fault, limit: Count = 20) -> pl.DataFrame:
        """Up to `limit` cells of a `column` that have a `kind` of fault.

        Each has its `source_row`, counted from zero, and its `value` as stored.

        >>> quality.examples("air_time", "missing", limit=2)["value"].to_list()
        [None, None]
        """
        view, described = self.classifier.view, self.classifier.view.schema[column]
        found: list[pl.DataFrame] = []

        def search(batches: Iterator[Outcome], wanted: int) -> None:
            for cleaned in batches:
                mask = self.classifier.classify(described, cleaned).get(kind, False)
                rows = {"source_row": cleaned.rows[ROW], "value": cells(cleaned.rows, column)}
                found.append(pl.DataFrame(rows).filter(mask))
                found[:] = [pl.concat(found).unique("source_row", maintain_order=True)]
                if found[0].height >= wanted:
                    break

        search(self._likely_batches(column, kind), limit)
        # A few errors in a large table are counted, yet need not be in its sample.
        wanted = min(limit, self._certain_count(column, kind))
        lacks = not view.is_complete and found[0].height < wanted
        if lacks and (found[0].is_empty() or view.base.original()):
            search(self._source_batches(column), wanted)
        # A common sentinel value should not crowd out everything else.
        varied = found[0].sort(pl.int_range(pl.len()).over("value"), maintain_order=True)
        return varied.head(limit).sort("source_row")

    @validated
    def flaws(self, *, duplicates: bool = False, progress: Progress = silent) -> Flaws:
        """Dirt in valid cells: stray spaces, variants, units, a few negatives, and duplicate rows.

        They are measured on all of a small table, and on up to 500,000 rows of a large one. There
        it takes a pass to count the `duplicates`.

        >>> quality.flaws().to_frame().columns
        ['kind', 'column', 'share', 'low', 'high', 'remedy']
        """
        view, level = self.classifier.view, self.confidence
        find = partial(
            find_flaws, view, self.fences, level, duplicates=duplicates, progress=progress
        )
        return remember(("flaws", view.fingerprint(), repr(self.fences), level, duplicates), find)

    @validated
    def steps(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Iterator[Self]:
        """Like `refine`, but yield the result after each look.

        >>> [look.exact for look in quality.steps(fraction=0.1)]
        [False, False]
        """
        looks = self.run.steps(self._stopping_rule(stop), progress, STEP_GROWTH)
        return (replace(self, run=run) for run in looks)

    @validated
    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Read on to the first of `rel_error`, `abs_error`, `fraction` and `seconds` to be reached.

        By default a small table is read whole, and a large one to within half a point.

        >>> quality.refine(fraction=1).exact
        True
        """
        rule = self._stopping_rule(stop)
        # Nothing is counted twice, so the looks between cost almost nothing.
        growth = None if rule == StoppingRule(fraction=1) and self.classifier.whole else 4
        return replace(self, run=self.run.refine(rule, progress, growth))

    def _stopping_rule(self, stop: Stop) -> StoppingRule:
        view, rule = self.classifier.view, StoppingRule.of(**stop)
        if not view.is_complete:  # Only those who ask wait for the source.
            return rule.or_else(abs_error=_PRECISION, fraction=min(view.share_held, _MOST_READ))
        size = view.table_rows * view.manifest.row_bytes
        is_quick = self.classifier.whole or is_small(view.table_rows, len(view.schema), size)
        return rule.or_else(fraction=1.0) if is_quick else rule.or_else(abs_error=_PRECISION)

    def _frame(self, shares: Intervals) -> pl.DataFrame:
        columns = {kind: shares.value[:, i] for i, kind in enumerate(CLASSES)}
        for i, kind in enumerate(CLASSES):
            columns |= {f"{kind}_low": shares.low[:, i], f"{kind}_high": shares.high[:, i]}
        return pl.DataFrame({"column": self.classifier.view.schema.names, **columns})

    def _likely_batches(self, column: str, fault: Fault) -> Iterator[Outcome]:
        view, order = self.classifier.view, self.run.order
        yield view.clean_tail([column], flags=True)
        if fault != "outlier" and not view.rules and view.is_complete:
            counts = view.base.stats.by_block(column, "missing" if fault == "missing" else "errors")
            order = order[counts[order] > 0]
        most = max(self.run.blocks_read, _SEARCHED_ROWS // int(view.sizes.max(initial=1)))
        for run in view.in_runs(order[:most]):
            yield view.clean(run, [column], flags=True)

    def _source_batches(self, column: str) -> Iterator[Outcome]:
        view = self.classifier.view
        cleaner = view.cleaner([column], flags=True)
        return map(cleaner.run, Reader(only(view.base.whole(), [*cleaner.inputs, ROW])).stream())

    def _certain_count(self, column: str, fault: Fault) -> int:
        """How many cells are known to have a fault."""
        at = self.classifier.view.schema.names.index(column), FAULTS.index(fault)
        seen = self.run.state[0] + self.run.state[1]
        return int(np.fmax(self.classifier.known[at], seen.faults[at]))
