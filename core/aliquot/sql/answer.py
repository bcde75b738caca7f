"""A query as an aggregate: each measure's value and interval in every group, or its exact value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from aliquot.engine.executor import Executor, Progress
from aliquot.engine.results import Ends, Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import QueryError
from aliquot.sampling.aggregate import Aggregate, Batch, Execution, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import Range
from aliquot.sql import exact, expression_stats, recorded
from aliquot.sql.exact import Exact
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.matching import NANOSECONDS, Matched, Matcher, Matches
from aliquot.sql.query import BOUNDED, COUNTING, Expression, Measure, Query
from aliquot.stats import delta_method, digits, intervals
from aliquot.stats.delta_method import Rows
from aliquot.stats.intervals import Ordered, count_bounds, scaled_counts

_TOO_WIDE = 2
"""How many times wider than the sample's own range makes it an interval may be."""

_NARROW = 0.02
_ENOUGH_FOR_A_RANGE = 100

State = Matched | Exact


@dataclass(frozen=True)
class Answer:
    """What one look has found."""

    matcher: Matcher
    keys: pl.DataFrame
    bands: Sequence[Intervals] = ()
    """One for each measure, with a row for each of `keys`. There are none before the first look."""
    exact: bool = False
    rows_read: int = 0
    unseen_rows: int = 0
    """How many rows a group may have and still not have been seen; zero if none can exist."""
    matches_nothing: bool = False
    scanned: Exact | None = None
    """The values in their own types, once every row has been read."""
    reason: str | None = None
    """Why no sample will do."""
    group_rows: float = math.inf
    """How many matching rows were drawn for the average group."""
    loose: Sequence[Expression] = ()
    """The arguments whose derived range is so far beyond their values that it spoils `bands`."""

    @property
    def query(self) -> Query:
        return self.matcher.query


class Answering(Aggregate[State, Answer]):
    """Its state is the sample's matching rows, until DuckDB's answer from every row replaces it."""

    def __init__(self, blocks: Blocks, query: Query) -> None:
        computed = [own for own in query.working.values() if "collate" in own.sql.lower()]
        if any(expression.tree.has_collation for expression in computed):
            raise QueryError("A collation cannot be sampled. Use a function such as lower.")
        self.query, self.matcher = query, Matcher(blocks, query)
        self.columns, self.tail_places = self.matcher.columns, self.matcher.tail_places
        for measure in query.measures:
            _check_types(measure, self.matcher)

    def initial(self, no_rows: Batch) -> State:
        return self.matcher.initial(no_rows)

    def partial(self, batch: Batch) -> State:
        return self.matcher.partial(batch)

    def fold(self, states: Iterator[State]) -> State:
        return self.matcher.fold(cast(Iterator[Matched], states))

    def result(self, state: State, sample: Sample) -> Answer:
        matcher, measures = self.matcher, self.query.measures
        if isinstance(state, Exact):
            bands = [_exactly(state.rows[f"m{i}"]) for i in range(len(measures))]
            keys = state.rows.select(self.query.key_names)
            return Answer(matcher, keys, bands, True, sample.table_rows, scanned=state)
        return self.answer(Matches(matcher, state, sample))

    def answer(self, matches: Matches) -> Answer:
        matcher, state, measures = self.matcher, matches.matched, self.query.measures
        if not matches.sample.rows:
            bands = recorded.answers(matches)
            is_exact = bool(bands) and _are_points(bands)
            reasons = filter(None, (_why_not_sampled(measure, matcher) for measure in measures))
            reason = None if bands else next(reasons, None)
            return Answer(matcher, state.keys, bands, is_exact, reason=reason)
        if not state.is_finite:
            return Answer(matcher, state.keys, reason="an expression overflows or divides by zero")
        if state.is_repeated:
            return Answer(matcher, state.keys, reason="a row can match several in another table")
        return _estimated(matches)

    def shortfall(self, result: Answer, rule: StoppingRule) -> float:
        return max(map(rule.shortfall, result.bands), default=math.inf)

    def is_certain(self, result: Answer) -> bool:
        return result.exact

    def needs_every_row(self, result: Answer) -> bool:
        return result.reason is not None

    def finish(self, run: Execution[State, Answer], progress: Progress) -> State:
        found = exact.compute(self.matcher, run.executor, progress)
        self.record(run.result, run.executor, progress)
        return found

    def record(self, last: Answer, executor: Executor, progress: Progress) -> None:
        """Measure the arguments that lack a useful range, for later questions."""
        matcher = self.matcher
        unknown = [a for m in self.query.measures for a in _without_range(m, matcher)]
        wanted = list(filter(matcher.is_numeric, (*unknown, *last.loose)))
        expression_stats.record(matcher.blocks, wanted, self.query.where, executor, progress)


def _check_types(measure: Measure, matcher: Matcher) -> None:
    if measure.statistic in (*COUNTING, "min", "max", "spearman"):
        return
    for argument in measure.arguments:
        dtype = matcher.type_of(argument)
        is_time = dtype.is_temporal() and measure.statistic in ("mean", "median", "quantile", "mad")
        if not matcher.is_numeric(argument) and not is_time:
            raise QueryError(
                f"{measure.statistic} needs numbers, and {argument.label!r} holds {dtype}."
            )


def _why_not_sampled(measure: Measure, matcher: Matcher) -> str | None:
    """Dates and text can be counted in a sample. All else takes numbers, and most a range."""
    if measure.statistic in COUNTING:
        types = map(matcher.type_of, measure.arguments)
        is_too_fine = measure.statistic == "distinct" and NANOSECONDS in types
        return "a sample would not tell nanoseconds apart" if is_too_fine else None
    if not all(map(matcher.is_numeric, measure.arguments)):
        return f"{measure.label} is not of numbers"
    if unknown := _without_range(measure, matcher):
        return f"the range of {unknown[0].label} was not known, and a sample can miss an extreme"
    return None


def _without_range(measure: Measure, matcher: Matcher) -> list[Expression]:
    """The arguments whose unseen extremes could defeat this measure's interval."""
    if measure.statistic not in (*delta_method.SMOOTH, "min", "max"):
        return []
    return [a for a in measure.arguments if not np.isfinite(matcher.rest_range(a)).all()]


def _exactly(values: pl.Series) -> Intervals:
    is_numeric = values.dtype.is_numeric()
    return Intervals.exactly(values.cast(pl.Float64) if is_numeric else np.zeros(len(values)))


def _are_points(bands: list[Intervals]) -> bool:
    return all(np.array_equal(own.low, own.high, equal_nan=True) for own in bands)


def _estimated(matches: Matches) -> Answer:
    matcher, sample, keys = matches.matcher, matches.sample, matches.matched.keys
    measures, unseen = matcher.query.measures, 0
    bands = [
        recorded.group_rows(measure, matches) or from_sample(measure, matches)
        for measure in measures
    ]
    pairs = list(zip(measures, bands, strict=True))
    loose = [a for measure, own in pairs for a in _with_loose_range(measure, matches, own)]
    if loose or any(_is_rounded(measure, matches, own) for measure, own in pairs):
        why = (
            f"the known range of {loose[0].label} was too loose" if loose else "a sample rounds it"
        )
        return Answer(matcher, keys, reason=why, loose=loose)
    if matcher.query.keys and matcher.all_keys is None and keys.height < _most_groups(matcher):
        unseen = int(
            count_bounds(0, sample.rest_rows, sample.rest_table_rows, sample.confidence)[1]
        )
    # A sampled quantile of a few values can have a width of zero and yet be wrong.
    are_bounds = all(measure.statistic in BOUNDED for measure in measures)
    is_exact = (are_bounds or _is_all_at_hand(matches)) and _are_points(bands) and not unseen
    is_empty = not len(matches.drawn.groups) + len(matches.tail.groups)
    each = len(matches.drawn.groups) / max(matches.n_groups, 1)
    return Answer(
        matcher, keys, bands, is_exact, sample.rows_read, unseen, is_empty, group_rows=each
    )


def _is_all_at_hand(matches: Matches) -> bool:
    """Whether the tail index has every matching row, and some values for each measure."""
    query, groups = matches.matcher.query, matches.n_groups
    given = (matches.tail.having(query.names_of(own)).totals(groups) for own in query.measures)
    return bool(matches.known.is_in_tail.all()) and all(counts.all() for counts in given)


def from_sample(measure: Measure, matches: Matches) -> Intervals:
    """It is exact for a group that is all in the tail index."""
    bands, is_whole = _with_intervals(measure, matches), matches.known.is_in_tail
    if not is_whole.any():
        return bands
    return Intervals(*(np.where(is_whole, bands.value, part) for part in bands.parts))


def _with_intervals(measure: Measure, matches: Matches) -> Intervals:
    matcher, sample, groups = matches.matcher, matches.sample, matches.n_groups
    statistic, names = measure.statistic, matcher.query.names_of(measure)
    unread, confidence, known = sample.unread_share, sample.confidence, matches.known
    if statistic == "count":
        parts = scaled_count(measure, matches).parts
        return Intervals(*(np.minimum(part, known.most_rows) for part in parts))
    if statistic in delta_method.SMOOTH:
        return _smooth(measure, matches, list(map(matcher.rest_range, measure.arguments)))

    rows, tail, first = matches.drawn, matches.tail, measure.arguments[0]
    if statistic in BOUNDED:
        rows = Rows.joined([matches.rest, tail])
    elif (is_whole := known.is_in_tail).any():
        rows = Rows.joined([rows[~is_whole[rows.groups]], tail[is_whole[tail.groups]]])
    rows, bounds = rows.having(names), known.within(first, matcher.bounds(first))
    if statistic == "spearman":
        x, y = (rows.values[name] for name in names)
        return intervals.spearman(x, y, rows.groups, groups, unread, confidence).within((-1, 1))
    ordered = Ordered.by_group(rows.values[names[0]], rows.groups, groups)
    if statistic == "distinct":
        return _distinct(measure, matches, ordered)
    if statistic in BOUNDED:
        return _extreme(statistic, ordered, known.within(first, matcher.rest_range(first)), bounds)
    if statistic == "mad":
        return intervals.mad(ordered, unread, bounds, confidence)
    bands = intervals.quantiles(ordered, measure.q, unread, bounds, confidence)
    if not measure.is_discrete:
        return bands
    value = ordered.at(np.maximum(np.ceil(measure.q * ordered.sizes), 1) - 1, np.nan)
    return Intervals(value, np.fmin(bands.low, value), np.fmax(bands.high, value))


def scaled_count(measure: Measure, matches: Matches) -> Intervals:
    """From the sample alone, so that it errs together with the sums of the same rows."""
    sample, names = matches.sample, matches.matcher.query.names_of(measure)
    certain, hits = (
        own.having(names).totals(matches.n_groups) for own in (matches.tail, matches.rest)
    )
    rest = scaled_counts(hits, sample.rest_rows, sample.rest_table_rows, sample.confidence)
    return Intervals(
        *(certain + np.where(matches.known.is_in_tail, 0, part) for part in rest.parts)
    )


def _smooth(measure: Measure, matches: Matches, ranges: list[Range]) -> Intervals:
    matcher, statistic = matches.matcher, measure.statistic
    guard = matches.known.within if statistic in delta_method.SHAPES else partial(_guarded, matches)
    guards = [guard(*pair) for pair in zip(measure.arguments, ranges, strict=True)]
    bands = matches.sums(measure).intervals(guards)
    first = measure.arguments[0]
    return bands.within(_limits(statistic, matches.known.within(first, matcher.bounds(first))))


def _guarded(matches: Matches, argument: Expression, rest: Range) -> Ends:
    """Where a group's imagined rows lie: no farther out than as many as they stand for could."""
    design, (low, high) = matches.design, matches.known.within(argument, rest)
    rows = delta_method.IMAGINED_ROWS * design.scale
    reach = matches.known.reach(argument, max(rows, 1))
    return np.clip(-reach, low, high), np.clip(reach, low, high)


def _limits(statistic: str, bounds: Ends) -> Ends:
    low, high = bounds
    limits: dict[str, Ends] = {
        "mean": bounds,
        "sum": (np.where(low >= 0, 0, -math.inf), np.where(high <= 0, 0, math.inf)),
        "std": (0, (high - low) / math.sqrt(2)),
        "pearson": (-1, 1),
    }
    return limits.get(statistic, UNKNOWN)


def _extreme(statistic: str, ordered: Ordered, rest: Ends, bounds: Ends) -> Intervals:
    """Unread rows lie within `rest`, so an extreme seen beyond it is the table's own."""
    seen = ordered.quantile(statistic == "max")
    if statistic == "max":
        return Intervals(seen, low := np.fmax(seen, bounds[0]), np.fmax(low, rest[1]))
    high = np.fmin(seen, bounds[1])
    return Intervals(seen, np.fmin(high, rest[0]), high)


def _distinct(measure: Measure, matches: Matches, ordered: Ordered) -> Intervals:
    groups = np.arange(len(ordered.sizes)).repeat(ordered.sizes)
    is_new = np.ones(len(groups), bool)
    is_new[1:] = (ordered.values[1:] != ordered.values[:-1]) | (groups[1:] != groups[:-1])
    seen = np.bincount(groups[is_new], minlength=len(ordered.sizes)).astype(np.float64)
    high = seen + matches.sample.table_rows - matches.sample.rows_read
    column = measure.arguments[0].column
    if column and (overall := matches.matcher.blocks.known_distinct(column)) and overall.exact:
        high = np.minimum(high, overall.value)
    return Intervals(seen, seen, high)


@np.errstate(invalid="ignore")
def _with_loose_range(measure: Measure, matches: Matches, bands: Intervals) -> list[Expression]:
    # A small group's interval is wide under any range, and a narrow one needs no better.
    width = bands.high - bands.low
    is_wide = width > _NARROW * np.abs(bands.value)
    if measure.statistic not in delta_method.SMOOTH or 2 * is_wide.sum() <= len(width):
        return []
    matcher, derived = matches.matcher, []
    ranges = list(map(matcher.rest_range, measure.arguments))
    for position, argument in enumerate(measure.arguments):
        if _is_derived(argument, matcher):
            name = matcher.query.name_of(argument)
            if len(seen := matches.rest.having([name]).values[name]) >= _ENOUGH_FOR_A_RANGE:
                ranges[position] = float(seen.min()), float(seen.max())
                derived.append(argument)
    if not derived:
        return []
    tight = _smooth(measure, matches, ranges)
    is_spoiled = is_wide & (width > _TOO_WIDE * (tight.high - tight.low))
    return derived if 2 * is_spoiled.sum() > len(width) else []


def _is_derived(argument: Expression, matcher: Matcher) -> bool:
    """Whether its range was worked out from others, so that a pass may find a tighter one."""
    return (
        argument.sql not in matcher.records
        and not matcher.blocks.is_stored(argument.unconditional.column)
        and not argument.unconditional.is_joined
        and bool(argument.columns_bounding)
    )


@np.errstate(invalid="ignore")
def _is_rounded(measure: Measure, matches: Matches, bands: Intervals) -> bool:
    """Whether the sample's floats have dropped digits that show in the bounds."""
    for name in matches.matcher.query.names_of(measure) if measure.statistic != "count" else ():
        dtype = matches.matcher.types[name]
        if dtype.is_integer() or dtype.is_decimal():
            values = (rows.values[name] for rows in (matches.drawn, matches.tail))
            reach = max(np.fmax.reduce(np.abs(own), initial=0) for own in values)
            is_tight = digits.is_narrow(reach, bands.high - bands.low).any()
            if digits.is_long(dtype, reach) and (is_tight or measure.statistic in BOUNDED):
                return True
    return False


def _most_groups(matcher: Matcher) -> float:
    """The number of groups that the keys' distinct values allow. It may be infinite."""
    blocks, where = matcher.blocks, matcher.query.where

    def has_nulls(name: str) -> bool:
        stats = blocks.known_stats(name)
        return not stats or bool(stats.missing + stats.errors)

    def count(key: Expression) -> float:
        most = key.joined_values
        if key.column and (distinct := blocks.known_distinct(key.column)) and distinct.exact:
            most = distinct.value + has_nulls(key.column)
        elif key.column and (known := blocks.known_values(key.column)):
            most = known.values.n_unique()  # Rules that drop rows make no new values.
        if where or not key.column:
            tree, types = where.tree if where else None, blocks.schema.parsed
            most = min(most, key.tree.count_values(has_nulls, types, tree))
        return most

    return math.prod(map(count, matcher.query.keys))
