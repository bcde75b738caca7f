"""From a sample to each measure's value and interval in every group."""

import math

import numpy as np

from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import Range
from aliquot.columns import Floats
from aliquot.estimate import ranks, smooth
from aliquot.estimate.intervals import Bands, scaled_counts
from aliquot.estimate.matching import Rows
from aliquot.estimate.query import Measure, Query
from aliquot.estimate.ranges import UNKNOWN, range_of
from aliquot.estimate.ranks import Ordered
from aliquot.estimate.sample import Sample

BOUNDED = ("min", "max", "distinct")
"""No sample gives these an honest interval. Their bounds are certain instead."""
COUNTING = ("count", "distinct")


def from_sample(measure: Measure, sample: Sample, confidence: float) -> Bands:
    statistic, groups = measure.statistic, sample.n_groups
    names = [sample.query.name_of(argument) for argument in measure.arguments]
    if statistic == "count":
        certain, hits = (_count(rows.having(names), groups) for rows in (sample.tail, sample.rest))
        rest = scaled_counts(hits, sample.rest_read, sample.rest_total, confidence)
        return Bands(rest.value + certain, rest.low + certain, rest.high + certain)

    bounds = range_of(measure.arguments[0], sample.blocks.bounds, sample.query.where)
    if statistic in smooth.SMOOTH:
        design = smooth.Design(sample.rest_read, sample.rest_total, groups, confidence)
        bands = smooth.estimate(
            statistic, names, sample.rest, sample.tail, rest_ranges(measure, sample), design
        )
        return bands.within(_limits(statistic, bounds))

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


def rest_ranges(measure: Measure, sample: Sample) -> list[Range]:
    return [range_of(a, sample.blocks.rest_range, sample.query.where) for a in measure.arguments]


def is_approximate(measure: Measure, sample: Sample) -> bool:
    """Whether an unseen extreme could defeat the interval."""
    return (
        measure.statistic in smooth.SMOOTH and not np.isfinite(rest_ranges(measure, sample)).all()
    )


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


def from_facts(query: Query, blocks: Blocks) -> list[Bands] | None:
    """Every measure's answer, if the shuffle recorded them all."""
    if query.where or query.keys or not blocks.keeps_every_row:
        return None
    answers = [_from_facts(measure, blocks) for measure in query.measures]
    return [answer for answer in answers if answer] if all(answers) else None


def _from_facts(measure: Measure, blocks: Blocks) -> Bands | None:
    statistic, names = measure.statistic, [argument.column for argument in measure.arguments]
    known = [facts for name in names if name and (facts := blocks.known_facts(name))]
    if not names:
        return Bands.exactly(blocks.n_rows)
    if len(known) < len(names) or not names[0]:
        return None
    if statistic == "count":
        return Bands.exactly(known[0].count)
    if statistic == "distinct" and (figure := blocks.known_distinct(names[0])):
        return Bands(*np.array([[figure.value], [figure.low], [figure.high]], np.float64))
    if any(blocks.layout[name].kind != "number" for name in names if name):
        return None
    moments = known[0].moments
    sums = [facts.moments.mean * facts.count for facts in known]
    answers = {
        "mean": moments.mean,
        "std": moments.std,
        "skew": moments.skew,
        "kurtosis": moments.kurtosis,
    }
    dtype, reach = blocks.layout[names[0]].parsed_dtype, max(map(abs, blocks.bounds(names[0])))
    digits = getattr(dtype, "scale", 0)
    if dtype.is_float():
        answers["sum"] = sums[0]
    elif (
        known[0].count * reach * 10**digits < 2**47
    ):  # Then a mean still holds the sum's last digit.
        answers["sum"] = round(sums[0], digits)
    if statistic == "ratio" and sums[1]:
        answers["ratio"] = sums[0] / sums[1]
    if reach < 2**53:
        answers["min"], answers["max"] = blocks.bounds(names[0])
    return Bands.exactly(answers[statistic]) if statistic in answers else None
