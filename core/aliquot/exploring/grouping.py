"""Trends, pivot tables and box plots: estimates by group, laid out to be drawn."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import polars as pl

from aliquot.engine.columns import EXACT_FLOATS, cells, distinct_names, floats, identifier
from aliquot.engine.results import Figure
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import AliquotError, QueryError
from aliquot.exploring.binning import COUNT
from aliquot.exploring.drawing import bins_of, draw
from aliquot.exploring.looks import Explored, Plan, Reading
from aliquot.exploring.selection import condition, in_bins
from aliquot.sampling.blocks import Blocks
from aliquot.sql import sandbox
from aliquot.sql.answer import Answer, Answering
from aliquot.sql.query import BOUNDED, COUNTING, Expression, Measure, Query
from aliquot.stats.bins import PLAUSIBLE_YEARS, UNITS, Categories, Ranges
from aliquot.stats.intervals import count_bounds

ENDS = ("value", "low", "high")
BOX = (0.05, 0.25, 0.5, 0.75, 0.95)

_PERIODS, _MOST_BOXES, _MOST_FILLED = 60, 20, 10**5


@dataclass(frozen=True)
class Groups:
    """A row for each group, in the order of its keys."""

    keys: pl.DataFrame
    """Named `k0`, `k1` and so on."""
    measures: list[pl.DataFrame]
    """Each with the `ENDS`."""
    sizes: pl.Series
    """Their rows."""
    reading: Reading

    def figures(self, measure: int = 0) -> list[Figure]:
        ends = self.measures[measure].iter_rows()
        return [Figure(value, low, high, self.reading.exact) for value, low, high in ends]

    def named(self, names: Sequence[str]) -> pl.DataFrame:
        """The first measure, beside the keys under these names."""
        own = distinct_names([*ENDS, *names])[len(ENDS) :]
        return pl.DataFrame(dict(zip(own, self.keys, strict=True)) | self.measures[0].to_dict())


@dataclass(frozen=True, repr=False)
class Trend(Explored):
    """A statistic in each period, perhaps for each group. A notebook draws it.

    >>> monthly = ds.trend("time_hour", "mean", "dep_delay", every="1mo")
    >>> monthly.every
    '1mo'
    """

    measure: Measure
    names: list[str]
    """Of the time column, and of what it is grouped by."""
    every: str
    groups: Groups

    def to_frame(self) -> pl.DataFrame:
        """A row for each period, by its start and in order, and for each group.

        >>> monthly.to_frame().columns
        ['time_hour', 'value', 'low', 'high']
        """
        return self.groups.named(self.names)


@dataclass(frozen=True, repr=False)
class Pivot(Explored):
    """A statistic for each pair of a row and a column, with totals. A notebook shades it.

    A total is the statistic of all the rows behind its cells, so that of a mean is a mean.

    >>> flights = ds.pivot("count", rows="carrier", columns="origin")
    >>> print(flights.total)
    336,776
    """

    measure: Measure
    rows: list[str]
    columns: list[str]
    cells: Groups
    by_row: Groups
    by_column: Groups
    total: Figure

    def to_frame(self) -> pl.DataFrame:
        """A row for each cell that has rows.

        >>> flights.to_frame().row(0)
        ('9E', 'EWR', 1268, 1268, 1268)
        """
        return self.cells.named([*self.rows, *self.columns])

    def row_totals(self) -> pl.DataFrame:
        """The statistic for each of the `rows`.

        >>> flights.row_totals().row(0)
        ('9E', 18460, 18460, 18460)
        """
        return self.by_row.named(self.rows)

    def column_totals(self) -> pl.DataFrame:
        """The statistic for each of the `columns`.

        >>> flights.column_totals()["value"].to_list()
        [120835, 111279, 104662]
        """
        return self.by_column.named(self.columns)


@dataclass(frozen=True, repr=False)
class Boxes(Explored):
    """The `BOX` quantiles of a number in each of the largest groups."""

    column: str
    by: str
    groups: Groups

    def to_frame(self) -> pl.DataFrame:
        parts = (
            own.with_columns(self.groups.keys["k0"].alias("group"), q=q)
            for q, own in zip(BOX, self.groups.measures, strict=True)
        )
        return pl.concat(parts).select("group", "q", *ENDS).sort("group", "q", nulls_last=True)


def trend(blocks: Blocks, time: str, query: Query, every: str | None, plan: Plan) -> Trend:
    """`query` has the measure, the condition and the groups."""
    dtype = blocks.schema[time].parsed_dtype
    if dtype not in (pl.Date, pl.Datetime):
        kind = blocks.schema[time].type_name
        raise AliquotError(f"A trend needs dates or timestamps, and {time!r} holds {kind}.")
    if every is None:
        where = condition(query.where.label if query.where else None, blocks.schema.parsed)
        rows = draw(blocks, [time], where, plan).inside.rows
        bins = bins_of(blocks, rows, time, _PERIODS)
        every = bins.period if isinstance(bins, Ranges) else "1d"
    keys = (_period(time, every, blocks.schema.parsed), *query.keys)
    found = _grouped(blocks, replace(query, keys=keys), plan)
    if query.measures[0].statistic == "count":
        found = _with_empty_periods(found, every, dtype)
    found = replace(found, keys=found.keys.with_columns(_as_given(pl.col("k0"), dtype)))
    names = [time, *(key.name for key in query.keys)]
    reading = found.reading if query.keys else replace(found.reading, unseen_rows=0)
    return Trend(blocks, query.where, reading, query.measures[0], names, every, found)


def in_bulk(found: Groups) -> pl.Series:
    """Which periods of a trend lie near the others. A stray date would squash a chart."""
    starts = found.keys["k0"]
    is_usual = starts.dt.year().is_between(*PLAUSIBLE_YEARS).fill_null(False)
    times, rows = floats(starts.filter(is_usual)), floats(found.sizes.filter(is_usual)).cumsum()
    if not len(times):
        return is_usual
    near, far = times[rows.searchsorted(rows[-1] * np.array([0.005, 0.995]))]
    reach = (far - near) / 2 or np.inf
    return is_usual & pl.Series(floats(starts)).is_between(near - reach, far + reach)


def pivot(blocks: Blocks, query: Query, count: int, plan: Plan) -> Pivot:
    """The first `count` of the query's keys are the rows, and the others the columns."""
    rows, columns = query.keys[:count], query.keys[count:]
    every = {tuple(key.sql for key in own): own for own in (query.keys, rows, columns, ())}
    found = {key: _grouped(blocks, replace(query, keys=own), plan) for key, own in every.items()}
    body, by_row, by_column, whole = (
        found[tuple(key.sql for key in own)] for own in (query.keys, rows, columns, ())
    )
    [total] = whole.figures()
    reading = replace(body.reading, exact=all(own.reading.exact for own in found.values()))
    down, across = ([key.name for key in own] for own in (rows, columns))
    return Pivot(
        blocks,
        query.where,
        reading,
        query.measures[0],
        down,
        across,
        body,
        by_row,
        by_column,
        total,
    )


def boxes(blocks: Blocks, name: str, by: str, selected: str | None, plan: Plan) -> Boxes:
    schema, column = blocks.schema.parsed, blocks.schema[by]
    where = condition(selected, schema)
    rows = draw(blocks, [by], where, plan).inside.rows
    top = Categories.commonest(column, column.parse(cells(rows, by)), _MOST_BOXES)
    shown = in_bins(top, [*range(len(top.values)), len(top) - 1], schema)
    query = Query(
        tuple(Measure("quantile", (Expression.parse(name, schema),), q) for q in BOX),
        Expression.parse(f"{where.sql} and {shown}" if where else shown, schema),
        (Expression.parse(by, schema),),
    )
    found = _grouped(blocks, query, plan)
    return Boxes(blocks, where, replace(found.reading, unseen_rows=0), name, by, found)


class _Sizing(Answering):
    """Its last measure counts rows, to tell a small selection. No stopping rule waits for that one."""

    def shortfall(self, result: Answer, rule: StoppingRule) -> float:
        return super().shortfall(replace(result, bands=result.bands[:-1]), rule)


def _grouped(blocks: Blocks, query: Query, plan: Plan) -> Groups:
    if plan.stop == StoppingRule() and any(own.statistic in BOUNDED for own in query.measures):
        plan = replace(plan, stop=StoppingRule(fraction=1))  # A sample gives these only bounds.
    sizing = _Sizing(blocks, replace(query, measures=(*query.measures, COUNT)))
    for measure in query.measures:
        if measure.statistic not in COUNTING and not sizing.matcher.is_of_numbers(measure):
            raise QueryError(f"{measure.label} is not a number, so it cannot be drawn.")
    run = plan.run(plan.start(blocks, sizing), lambda found: float(found.bands[-1].value.sum()))
    answer, sample, order = run.result, run.sample, pl.Series([0])
    if (keys := answer.keys).width:
        order = keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series()
        keys = keys[order]
    *measures, sizes = (_ends(answer, place)[order] for place in range(len(answer.bands)))
    reading = Reading(
        answer.exact, answer.rows_read, sample.table_rows, sample.confidence, answer.unseen_rows
    )
    return Groups(keys, measures, sizes["value"], reading)


def _ends(answer: Answer, place: int) -> pl.DataFrame:
    """One measure's `ENDS`: as floats, unless those would round an exact answer."""
    bands = answer.bands[place]
    if answer.scanned and (np.abs(bands.value) >= EXACT_FLOATS).any():
        return pl.DataFrame(dict.fromkeys(ENDS, answer.scanned.rows[f"m{place}"]))
    dtype = pl.Int64 if answer.query.measures[place].statistic in COUNTING else pl.Float64
    return pl.DataFrame(dict(zip(ENDS, bands.parts, strict=True)), nan_to_null=True).cast(dtype)


def _period(name: str, every: str, schema: pl.Schema) -> Expression:
    """The start of a row's period, on the clock of the column's own time zone."""
    match = re.fullmatch(rf"([1-9]\d{{0,2}})({'|'.join(UNITS)})", every)
    if not match or (schema[name] == pl.Date and match[2] in "smh"):
        units = ", ".join(unit for unit in UNITS if schema[name] != pl.Date or unit not in "smh")
        raise AliquotError(f"every is {every!r}. Give a count and a unit, such as '1w': {units}.")
    time = identifier(sandbox.sql_names(schema)[name])
    if zone := getattr(schema[name], "time_zone", None):
        time = f"timezone({sandbox.literal(zone)}, {time})"
    return Expression.parse(f"time_bucket(interval '{match[1]} {UNITS[match[2]]}', {time})", schema)


def _as_given(starts: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if zone := getattr(dtype, "time_zone", None):
        # A period that starts in the hour that the clocks skip starts when that is over.
        shifted = [starts + pl.duration(minutes=minutes) for minutes in (0, 30, 60)]
        starts = pl.coalesce(
            own.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            for own in shifted
        )
    return starts.cast(dtype)


def _with_empty_periods(found: Groups, every: str, dtype: pl.DataType) -> Groups:
    """A period in which no row was seen has a count of zero, with the interval of one."""
    starts, reading = found.keys["k0"].filter(in_bulk(found)), found.reading
    others, first = found.keys.drop("k0").unique(), starts.cast(pl.Datetime("us"))
    ends = [first[0], first[-1]] if len(first) else []
    length = pl.Series([datetime.min]).dt.offset_by(every).item() - datetime.min
    if not ends or (ends[1] - ends[0]) / length * max(others.height, 1) > _MOST_FILLED:
        return found
    periods = pl.datetime_range(ends[0], ends[1], every, eager=True)
    if zone := getattr(dtype, "time_zone", None):
        exists = periods.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        periods = periods.filter(exists.is_not_null())
    grid = periods.cast(starts.dtype).to_frame("k0")
    grid = grid.join(others, how="cross") if others.width else grid
    most = count_bounds(0, reading.rows_read, reading.table_rows, reading.confidence)[1]
    empty = grid.join(found.keys, found.keys.columns, "anti", nulls_equal=True)
    empty = empty.with_columns(value=0, low=0, high=0 if reading.exact else int(most), size=0)
    seen = found.keys.hstack(found.measures[0]).with_columns(size=found.sizes)
    rows = pl.concat([seen, empty], how="vertical_relaxed").sort(
        found.keys.columns, nulls_last=True
    )
    return Groups(rows[found.keys.columns], [rows.select(ENDS)], rows["size"], reading)
