"""Answers that need no rows, as a pass has recorded them."""

import math

import numpy as np
import polars as pl

from aliquot.engine.results import Intervals
from aliquot.sampling.column_stats import ColumnStats
from aliquot.sql.matching import Matcher, Matches
from aliquot.sql.query import Expression, Measure
from aliquot.stats import digits


def answers(matches: Matches) -> list[Intervals]:
    """Every measure's answer if a pass has recorded them all, and else none."""
    query = matches.matcher.query
    if query.where or query.keys or query.joins:
        found = [group_rows(measure, matches) for measure in query.measures]
    else:
        found = [_of_table(measure, matches.matcher) for measure in query.measures]
    return [answer for answer in found if answer] if all(found) else []


def group_rows(measure: Measure, matches: Matches) -> Intervals | None:
    """The groups' rows, if that is the measure and the pass has counted them."""
    rows = None if measure.arguments else matches.known.rows
    return None if rows is None else Intervals.exactly(rows)


def _of_table(measure: Measure, matcher: Matcher) -> Intervals | None:
    statistic, arguments, blocks = measure.statistic, measure.arguments, matcher.blocks
    if not arguments:
        return Intervals.exactly(blocks.n_rows) if blocks.keeps_every_row else None
    known = [stats for argument in arguments if (stats := _stats(argument, matcher))]
    if len(known) < len(arguments):
        return None
    if statistic == "count":
        return Intervals.exactly(known[0].count)
    column = arguments[0].column
    if statistic == "distinct" and column and (figure := blocks.known_distinct(column)):
        return Intervals(*np.array([[figure.value], [figure.low], [figure.high]], np.float64))
    dtypes = list(map(matcher.type_of, arguments))
    if not all(dtype.is_numeric() for dtype in dtypes):
        return None
    found = list(map(_statistics, known, dtypes))
    if statistic == "ratio" and "sum" in found[0] and found[1].get("sum"):
        return Intervals.exactly(found[0]["sum"] / found[1]["sum"])
    return Intervals.exactly(found[0][statistic]) if statistic in found[0] else None


def _stats(argument: Expression, matcher: Matcher) -> ColumnStats | None:
    if (
        record := matcher.records.get(argument.sql)
    ) and record.expression.canonical == argument.canonical:
        return record.stats.stats
    return matcher.blocks.known_stats(argument.column) if argument.column else None


def _statistics(stats: ColumnStats, dtype: pl.DataType) -> dict[str, float]:
    """Column statistics are floats, so they give only the statistics in which no rounding shows."""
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
