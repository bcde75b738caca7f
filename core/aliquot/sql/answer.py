"""What is known of a query's answer: each measure's value and interval in every group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Floats
from aliquot.engine.executor import Progress, silent
from aliquot.engine.results import Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import QueryError
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import ColumnStats
from aliquot.sampling.sketches import Range
from aliquot.sql import exact, expression_stats, sandbox
from aliquot.sql.query import Expression, Measure, Query
from aliquot.sql.ranges import UNKNOWN, columns_bounding
from aliquot.sql.sample import Matcher, Matches
from aliquot.stats import delta_method, digits, intervals
from aliquot.stats.delta_method import Rows
from aliquot.stats.intervals import Ordered, count_bounds, scaled_counts

BOUNDED = {"min": "at most", "max": "at least", "distinct": "at least"}
"""No sample gives these an honest interval. The value seen so far is a bound instead."""
COUNTING = ("count", "distinct")
_TOO_WIDE = 2
"""How many times wider than the sample's own range makes it an interval may be."""


def from_sample(measure: Measure, sample: Matches, confidence: float) -> Intervals:
    statistic, groups = measure.statistic, sample.n_groups
    names = [sample.query.name_of(argument) for argument in measure.arguments]
    if statistic == "count":
        certain, hits = (_count(rows.having(names), groups) for rows in (sample.tail, sample.rest))
        rest = scaled_counts(hits, sample.rest_read, sample.rest_total, confidence)
        return Intervals(rest.value + certain, rest.low + certain, rest.high + certain)

    bounds = sample.bounds(measure.arguments[0])
    if statistic in delta_method.SMOOTH:
        return _smooth(measure, sample, rest_ranges(measure, sample), confidence)

    rows = (
        Rows.joined([sample.rest, sample.tail]) if statistic in BOUNDED else sample.drawn
    ).having(names)
    if statistic == "spearman":
        x, y = (rows.values[name] for name in names)
        return intervals.spearman(
            x, y, rows.groups, groups, sample.unread_share, confidence
        ).within((-1, 1))
    ordered = Ordered.by_group(rows.values[names[0]], rows.groups, groups)
    if statistic == "distinct":
        return _distinct(measure, sample, ordered)
    if statistic in BOUNDED:
        return _extreme(statistic, ordered, rest_ranges(measure, sample)[0], bounds)
    if statistic == "mad":
        return intervals.mad(ordered, sample.unread_share, bounds, confidence)
    return intervals.quantiles(ordered, measure.q, sample.unread_share, bounds, confidence)


def _smooth(measure: Measure, sample: Matches, ranges: list[Range], confidence: float) -> Intervals:
    names = [sample.query.name_of(argument) for argument in measure.arguments]
    design = delta_method.Design(sample.rest_read, sample.rest_total, sample.n_groups, confidence)
    bands = delta_method.estimate(
        measure.statistic, names, sample.rest, sample.tail, ranges, design
    )
    return bands.within(_limits(measure.statistic, sample.bounds(measure.arguments[0])))


def rest_ranges(measure: Measure, sample: Matches) -> list[Range]:
    return [sample.rest_range(argument) for argument in measure.arguments]


def without_range(measure: Measure, sample: Matches) -> list[Expression]:
    """The arguments whose unseen extremes could defeat this measure's interval."""
    if measure.statistic not in (*delta_method.SMOOTH, "min", "max"):
        return []
    return [a for a in measure.arguments if not np.isfinite(sample.rest_range(a)).all()]


@np.errstate(invalid="ignore")
def with_loose_range(
    measure: Measure, sample: Matches, bands: Intervals, confidence: float
) -> list[Expression]:
    """The arguments whose derived range is so far beyond their values that it spoils `bands`."""
    if measure.statistic not in delta_method.SMOOTH:
        return []
    ranges, derived = rest_ranges(measure, sample), []
    for position, argument in enumerate(measure.arguments):
        if _is_derived(argument, sample):
            name = sample.query.name_of(argument)
            if len(seen := sample.rest.having([name]).values[name]):
                ranges[position] = float(seen.min()), float(seen.max())
                derived.append(argument)
    if not derived:
        return []
    tight = _smooth(measure, sample, ranges, confidence)
    return derived if (bands.high - bands.low > _TOO_WIDE * (tight.high - tight.low)).any() else []


def _is_derived(argument: Expression, sample: Matches) -> bool:
    """Whether its range was worked out from others, so that a pass may find a tighter one."""
    return (
        argument.sql not in sample.records
        and not sample.blocks.is_stored(argument.unconditional.column)
        and bool(columns_bounding(argument))
    )


@np.errstate(invalid="ignore")
def is_rounded(measure: Measure, sample: Matches, bands: Intervals) -> bool:
    """Whether the sample's floats have dropped digits that show in the bounds."""
    for argument in measure.arguments if measure.statistic != "count" else ():
        name = sample.query.name_of(argument)
        dtype = sample.matcher.types[name]
        if dtype.is_integer() or dtype.is_decimal():
            reach = max(
                np.fmax.reduce(np.abs(rows.values[name]), initial=0)
                for rows in (sample.drawn, sample.tail)
            )
            is_tight = digits.is_narrow(reach, bands.high - bands.low).any()
            if digits.is_long(dtype, reach) and (is_tight or measure.statistic in BOUNDED):
                return True
    return False


def _count(rows: Rows, groups: int) -> Floats:
    return np.bincount(rows.groups, minlength=groups).astype(np.float64)


def _limits(statistic: str, bounds: Range) -> Range:
    low, high = bounds
    return {
        "mean": bounds,
        "sum": (0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf),
        "std": (0, (high - low) / math.sqrt(2)),
        "pearson": (-1, 1),
    }.get(statistic, UNKNOWN)


def _extreme(statistic: str, ordered: Ordered, rest: Range, bounds: Range) -> Intervals:
    """Unread rows lie within `rest`, so an extreme seen beyond it is the table's own."""
    seen = ordered.quantile(statistic == "max")
    if statistic == "max":
        return Intervals(seen, np.fmax(seen, bounds[0]), np.fmax(seen, rest[1]))
    return Intervals(seen, np.fmin(seen, rest[0]), np.fmin(seen, bounds[1]))


def _distinct(measure: Measure, sample: Matches, ordered: Ordered) -> Intervals:
    groups = np.arange(len(ordered.sizes)).repeat(ordered.sizes)
    is_new = np.ones(len(groups), bool)
    is_new[1:] = (ordered.values[1:] != ordered.values[:-1]) | (groups[1:] != groups[:-1])
    seen = np.bincount(groups[is_new], minlength=len(ordered.sizes)).astype(np.float64)
    high = seen + sample.total - sample.rows_read
    column = measure.arguments[0].column
    if column and (overall := sample.blocks.known_distinct(column)) and overall.exact:
        high = np.minimum(high, overall.value)
    return Intervals(seen, seen, high)


def from_facts(sample: Matches) -> list[Intervals] | None:
    """Every measure's answer, if the shuffle or an earlier pass recorded them all."""
    if sample.query.where or sample.query.keys:
        return None
    answers = [_from_facts(measure, sample) for measure in sample.query.measures]
    return [answer for answer in answers if answer] if all(answers) else None


def _stats(argument: Expression, sample: Matches) -> ColumnStats | None:
    if (record := sample.records.get(argument.sql)) and record.expression.sql == argument.sql:
        return record.stats.stats
    return sample.blocks.known_stats(argument.column) if argument.column else None


def _from_facts(measure: Measure, sample: Matches) -> Intervals | None:
    statistic, arguments, blocks = measure.statistic, measure.arguments, sample.blocks
    if not arguments:
        return Intervals.exactly(blocks.n_rows) if blocks.keeps_every_row else None
    known = [stats for argument in arguments if (stats := _stats(argument, sample))]
    if len(known) < len(arguments):
        return None
    if statistic == "count":
        return Intervals.exactly(known[0].count)
    column = arguments[0].column
    if statistic == "distinct" and column and (figure := blocks.known_distinct(column)):
        return Intervals(*np.array([[figure.value], [figure.low], [figure.high]], np.float64))
    dtypes = [sample.matcher.types[sample.query.name_of(argument)] for argument in arguments]
    if not all(dtype.is_numeric() for dtype in dtypes):
        return None
    answers = list(map(_recorded_statistics, known, dtypes))
    if statistic == "ratio" and "sum" in answers[0] and answers[1].get("sum"):
        return Intervals.exactly(answers[0]["sum"] / answers[1]["sum"])
    return Intervals.exactly(answers[0][statistic]) if statistic in answers[0] else None


def _recorded_statistics(stats: ColumnStats, dtype: pl.DataType) -> dict[str, float]:
    """The facts are floats, so they give only the statistics in which no rounding shows."""
    if not stats.count:
        return dict.fromkeys(("mean", "sum", "min", "max", "std", "skew", "kurtosis"), math.nan)
    moments, low, high = stats.moments, float(stats.min), float(stats.max)
    reach = max(-low, high)
    known: dict[str, float] = {}
    is_long = digits.is_long(dtype, reach)
    if (low == high and not is_long) or not digits.is_narrow(reach, moments.std):
        known |= {"std": moments.std, "skew": moments.skew, "kurtosis": moments.kurtosis}
    if not is_long:
        known |= {"mean": digits.mean(stats, dtype), "min": low, "max": high}
    if dtype.is_float():
        known["sum"] = moments.mean * stats.count
    elif (total := digits.total(stats, dtype)) is not None:
        known["sum"] = float(total)
    return known


@dataclass(frozen=True)
class Answer:
    sample: Matches
    confidence: float
    keys: pl.DataFrame
    bands: list[Intervals]
    """One for each measure, with a row for each of `keys`. None yet before the first look."""
    rows_read: int = 0
    scanned: exact.Exact | None = None
    """The answer, once every block has been read."""

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int, confidence: float) -> Self:
        trees = [expression.tree for expression in (*query.keys, *query.arguments)]
        if any(node.get("class") == "COLLATE" for node in sandbox.walk(trees)):
            raise QueryError("A collation cannot be sampled. Use a function such as lower.")
        sample = Matches.start(blocks, query, seed)
        for measure in query.measures:
            _check_types(measure, sample)
        return cls(sample, confidence, sample.keys, from_facts(sample) or [])

    @property
    def query(self) -> Query:
        return self.sample.query

    @property
    def blocks_read(self) -> int:
        return len(self.sample.order) if self.scanned is not None else self.sample.blocks_read

    @property
    def exact(self) -> bool:
        if self.scanned is not None or not self.bands:
            return self.scanned is not None
        # A sampled quantile of a few values can have a width of zero and yet be wrong.
        are_certain = not self.blocks_read or all(
            m.statistic in BOUNDED for m in self.query.measures
        )
        is_tight = all(np.array_equal(b.low, b.high, equal_nan=True) for b in self.bands)
        return are_certain and is_tight and not self.unseen_rows

    @property
    def unseen_rows(self) -> int:
        """How many rows a group may have and still not have been seen; zero if none can exist."""
        sample = self.sample
        if (
            self.scanned is not None
            or not self.query.keys
            or self.keys.height == _most_groups(sample)
        ):
            return 0
        return int(count_bounds(0, sample.rest_read, sample.rest_total, self.confidence)[1])

    def shortfall(self, stopping: StoppingRule) -> float:
        return max((stopping.shortfall(bands) for bands in self.bands), default=np.inf)

    def grown(self, blocks_read: int, progress: Progress = silent) -> Self:
        """The answer from this many blocks, or from all if a sample cannot be trusted."""
        wanted = self.query.measures
        if not all(_can_be_sampled(measure, self.sample) for measure in wanted):
            return self.finished(progress)
        sample = self.sample.grown(blocks_read)
        if not sample.is_finite:
            return self.finished(progress)
        bands = [from_sample(measure, sample, self.confidence) for measure in wanted]
        pairs = list(zip(wanted, bands, strict=True))
        loose = [
            argument
            for measure, own in pairs
            for argument in with_loose_range(measure, sample, own, self.confidence)
        ]
        if loose or any(is_rounded(measure, sample, own) for measure, own in pairs):
            return self.finished(progress, loose)
        return replace(
            self, sample=sample, keys=sample.keys, bands=bands, rows_read=sample.rows_read
        )

    def finished(self, progress: Progress, loose: Sequence[Expression] = ()) -> Self:
        """The exact answer. Its pass also records the arguments that lack a useful range."""
        query, sample = self.query, self.sample
        unknown = [a for m in query.measures for a in without_range(m, sample)]
        wanted = {
            expression.sql: expression
            for argument in filter(sample.matcher.is_numeric, (*unknown, *loose))
            for expression in expression_stats.missing(sample.blocks, argument, query.where)
        }
        task = partial(_scan, sample.matcher, list(wanted.values()))
        scanned, records = sample.executor.call(task, progress)
        expression_stats.save(sample.blocks, records)
        columns = [scanned.rows[f"m{i}"] for i in range(len(query.measures))]
        bands = [
            Intervals.exactly(
                c.cast(pl.Float64).to_numpy() if c.dtype.is_numeric() else np.zeros(len(c))
            )
            for c in columns
        ]
        keys = scanned.rows.select(query.key_names)
        return replace(self, keys=keys, bands=bands, rows_read=sample.total, scanned=scanned)


def _scan(
    matcher: Matcher, expressions: list[Expression], progress: Progress
) -> tuple[exact.Exact, list[expression_stats.Record]]:
    query, blocks = matcher.query, matcher.blocks
    names = list(query.columns)
    scan = expression_stats.Pass(blocks, names, expressions, progress)
    no_rows = blocks.schema.parse(blocks.collect([], [*names, ROW]))
    return exact.compute(query, matcher.types, scan.parts, no_rows), scan.records()


def _check_types(measure: Measure, sample: Matches) -> None:
    if measure.statistic in (*COUNTING, "min", "max", "spearman"):
        return
    for argument in measure.arguments:
        dtype = sample.matcher.types[sample.query.name_of(argument)]
        is_time = dtype.is_temporal() and measure.statistic in ("mean", "median", "quantile", "mad")
        if not sample.matcher.is_numeric(argument) and not is_time:
            raise QueryError(
                f"{measure.statistic} needs numbers, and {argument.label!r} holds {dtype}."
            )


def _can_be_sampled(measure: Measure, sample: Matches) -> bool:
    """Dates and text can be counted in a sample. All else takes numbers, and most a range."""
    if measure.statistic in COUNTING:
        types = [sample.matcher.types[sample.query.name_of(a)] for a in measure.arguments]
        return measure.statistic == "count" or pl.Duration("ns") not in types
    are_numbers = all(map(sample.matcher.is_numeric, measure.arguments))
    return are_numbers and not without_range(measure, sample)


def _most_groups(sample: Matches) -> int | None:
    """The number of groups that the keys' distinct values allow, if those are known."""
    most = 1
    for key in sample.query.keys:
        distinct = key.column and sample.blocks.known_distinct(key.column)
        stats = key.column and sample.blocks.known_stats(key.column)
        if not distinct or not distinct.exact or not stats:
            return None
        most *= int(distinct.value) + bool(stats.missing + stats.errors)
    return most
