"""From a sample to each measure's value and interval in every group."""

import math

import numpy as np
import polars as pl

from aliquot.blocks.facts import ColumnFacts
from aliquot.blocks.tails import Range
from aliquot.columns import Floats
from aliquot.estimate import digits, ranks, smooth
from aliquot.estimate.intervals import Bands, scaled_counts
from aliquot.estimate.matching import Rows
from aliquot.estimate.query import Measure
from aliquot.estimate.ranges import UNKNOWN, columns_bounding
from aliquot.estimate.ranks import Ordered
from aliquot.estimate.sample import Sample
from aliquot.expressions import Expression

BOUNDED = {"min": "at most", "max": "at least", "distinct": "at least"}
"""No sample gives these an honest interval. The value seen so far is a bound instead."""
COUNTING = ("count", "distinct")
_TOO_WIDE = 2
"""How many times wider than the sample's own range makes it an interval may be."""


def from_sample(measure: Measure, sample: Sample, confidence: float) -> Bands:
    statistic, groups = measure.statistic, sample.n_groups
    names = [sample.query.name_of(argument) for argument in measure.arguments]
    if statistic == "count":
        certain, hits = (_count(rows.having(names), groups) for rows in (sample.tail, sample.rest))
        rest = scaled_counts(hits, sample.rest_read, sample.rest_total, confidence)
        return Bands(rest.value + certain, rest.low + certain, rest.high + certain)

    bounds = sample.bounds(measure.arguments[0])
    if statistic in smooth.SMOOTH:
        return _smooth(measure, sample, rest_ranges(measure, sample), confidence)

    rows = (
        Rows.joined([sample.rest, sample.tail]) if statistic in BOUNDED else sample.drawn
    ).having(names)
    if statistic == "spearman":
        x, y = (rows.values[name] for name in names)
        return ranks.spearman(x, y, rows.groups, groups, sample.unread_share, confidence).within(
            (-1, 1)
        )
    ordered = Ordered.by_group(rows.values[names[0]], rows.groups, groups)
    if statistic == "distinct":
        return _distinct(measure, sample, ordered)
    if statistic in BOUNDED:
        return _extreme(statistic, ordered, rest_ranges(measure, sample)[0], bounds)
    if statistic == "mad":
        return ranks.mad(ordered, sample.unread_share, bounds, confidence)
    return ranks.quantiles(ordered, measure.q, sample.unread_share, bounds, confidence)


def _smooth(measure: Measure, sample: Sample, ranges: list[Range], confidence: float) -> Bands:
    names = [sample.query.name_of(argument) for argument in measure.arguments]
    design = smooth.Design(sample.rest_read, sample.rest_total, sample.n_groups, confidence)
    bands = smooth.estimate(measure.statistic, names, sample.rest, sample.tail, ranges, design)
    return bands.within(_limits(measure.statistic, sample.bounds(measure.arguments[0])))


def rest_ranges(measure: Measure, sample: Sample) -> list[Range]:
    return [sample.rest_range(argument) for argument in measure.arguments]


def without_range(measure: Measure, sample: Sample) -> list[Expression]:
    """The arguments whose unseen extremes could defeat this measure's interval."""
    if measure.statistic not in (*smooth.SMOOTH, "min", "max"):
        return []
    return [a for a in measure.arguments if not np.isfinite(sample.rest_range(a)).all()]


@np.errstate(invalid="ignore")
def with_loose_range(
    measure: Measure, sample: Sample, bands: Bands, confidence: float
) -> list[Expression]:
    """The arguments whose derived range is so far beyond their values that it spoils `bands`."""
    if measure.statistic not in smooth.SMOOTH:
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


def _is_derived(argument: Expression, sample: Sample) -> bool:
    """Whether its range was worked out from others, so that a pass may find a tighter one."""
    return (
        argument.sql not in sample.records
        and not sample.blocks.is_stored(argument.unconditional.column)
        and bool(columns_bounding(argument))
    )


@np.errstate(invalid="ignore")
def is_rounded(measure: Measure, sample: Sample, bands: Bands) -> bool:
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


def _extreme(statistic: str, ordered: Ordered, rest: Range, bounds: Range) -> Bands:
    """Unread rows lie within `rest`, so an extreme seen beyond it is the table's own."""
    seen = ordered.quantile(statistic == "max")
    if statistic == "max":
        return Bands(seen, np.fmax(seen, bounds[0]), np.fmax(seen, rest[1]))
    return Bands(seen, np.fmin(seen, rest[0]), np.fmin(seen, bounds[1]))


def _distinct(measure: Measure, sample: Sample, ordered: Ordered) -> Bands:
    groups = np.arange(len(ordered.sizes)).repeat(ordered.sizes)
    is_new = np.ones(len(groups), bool)
    is_new[1:] = (ordered.values[1:] != ordered.values[:-1]) | (groups[1:] != groups[:-1])
    seen = np.bincount(groups[is_new], minlength=len(ordered.sizes)).astype(np.float64)
    high = seen + sample.total - sample.rows_read
    column = measure.arguments[0].column
    if column and (overall := sample.blocks.known_distinct(column)) and overall.exact:
        high = np.minimum(high, overall.value)
    return Bands(seen, seen, high)


def from_facts(sample: Sample) -> list[Bands] | None:
    """Every measure's answer, if the shuffle or an earlier pass recorded them all."""
    if sample.query.where or sample.query.keys:
        return None
    answers = [_from_facts(measure, sample) for measure in sample.query.measures]
    return [answer for answer in answers if answer] if all(answers) else None


def _facts(argument: Expression, sample: Sample) -> ColumnFacts | None:
    if (record := sample.records.get(argument.sql)) and record.expression.sql == argument.sql:
        return record.stats.facts
    return sample.blocks.known_facts(argument.column) if argument.column else None


def _from_facts(measure: Measure, sample: Sample) -> Bands | None:
    statistic, arguments, blocks = measure.statistic, measure.arguments, sample.blocks
    if not arguments:
        return Bands.exactly(blocks.n_rows) if blocks.keeps_every_row else None
    known = [facts for argument in arguments if (facts := _facts(argument, sample))]
    if len(known) < len(arguments):
        return None
    if statistic == "count":
        return Bands.exactly(known[0].count)
    column = arguments[0].column
    if statistic == "distinct" and column and (figure := blocks.known_distinct(column)):
        return Bands(*np.array([[figure.value], [figure.low], [figure.high]], np.float64))
    dtypes = [sample.matcher.types[sample.query.name_of(argument)] for argument in arguments]
    if not all(dtype.is_numeric() for dtype in dtypes):
        return None
    answers = list(map(_recorded_statistics, known, dtypes))
    if statistic == "ratio" and "sum" in answers[0] and answers[1].get("sum"):
        return Bands.exactly(answers[0]["sum"] / answers[1]["sum"])
    return Bands.exactly(answers[0][statistic]) if statistic in answers[0] else None


def _recorded_statistics(facts: ColumnFacts, dtype: pl.DataType) -> dict[str, float]:
    """The facts are floats, so they give only the statistics in which no rounding shows."""
    if not facts.count:
        return dict.fromkeys(("mean", "sum", "min", "max", "std", "skew", "kurtosis"), math.nan)
    moments, low, high = facts.moments, float(facts.min), float(facts.max)
    reach = max(-low, high)
    known: dict[str, float] = {}
    is_long = digits.is_long(dtype, reach)
    if (low == high and not is_long) or not digits.is_narrow(reach, moments.std):
        known |= {"std": moments.std, "skew": moments.skew, "kurtosis": moments.kurtosis}
    if not is_long:
        known |= {"mean": digits.mean(facts, dtype), "min": low, "max": high}
    if dtype.is_float():
        known["sum"] = moments.mean * facts.count
    elif (total := digits.total(facts, dtype)) is not None:
        known["sum"] = float(total)
    return known
