"""A query's exact answer. DuckDB's own aggregates give it, unless they would round or not fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.engine import limits
from aliquot.engine.executor import Executor, Progress
from aliquot.engine.results import has_nanoseconds
from aliquot.io.schema import TableSchema
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, every_row, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sql import sandbox, scan
from aliquot.sql.matching import Matcher
from aliquot.sql.query import COUNTING, STATISTICS, Expression, Measure, Query
from aliquot.sql.sandbox import Part
from aliquot.stats import digits

QUANTILES = ("median", "quantile")
MOMENTS = ("std", "skew", "kurtosis", "pearson")
_WELL_CONDITIONED = {"std": 1e6, "pearson": 1e6, "mad": 1e6, "skew": 100, "kurtosis": 10}
"""Up to what ratio of the values' size to their range DuckDB's aggregate keeps nine digits."""
_TICKS = "__aliquot_ticks_{}__"
_AVERAGE_RANK = "rank() over ({0}) + (count(*) over ({0} range current row) - 1) / 2"
_MERGEABLE = ("count", "sum", "ratio", "mean", "min", "max", *MOMENTS)
_PLAIN_TYPES = (pl.Boolean, pl.String, pl.Date, pl.Datetime)
"""Beside numbers, those that leave DuckDB and come back with the same order."""
_TASK_ROWS, _TASK_BYTES = 10**6, 2 * 10**8


@dataclass(frozen=True)
class Exact:
    rows: pl.DataFrame
    """The keys `k0`, ... and the measures `m0`, ..., which are floats where those lose nothing."""
    rounded: set[str]
    """The columns whose nanoseconds an expression has dropped."""


def rounding_notes(schema: TableSchema, read: Iterable[str], truncated: Iterable[str]) -> list[str]:
    """Why an answer from every row is not exact: parsing or DuckDB has dropped digits."""
    return digits.rounding_notes(truncated) + [
        f"Not exact: the values of {name!r} have more digits than its type holds."
        for name in read
        if schema[name].is_rounded
    ]


def compute(matcher: Matcher, executor: Executor, progress: Progress) -> Exact:
    """On a cluster, statistics that merge are spread over the workers. The rest is one query."""
    query, types, needs_care = matcher.query, matcher.types, False
    if is_shared(matcher, executor):
        rows = execute(matcher.blocks, _Merging(matcher), executor=executor, progress=progress)
        if not (needs_care := _CarefulQuery(query, types).is_needed(rows)):
            return Exact(_typed(rows, query, types, {}), set())
    return matcher.blocks.base.where_whole(executor).call(
        partial(_in_one_query, matcher, needs_care), progress
    )


def _in_one_query(matcher: Matcher, needs_care: bool, progress: Progress) -> Exact:
    query, types, no_rows = matcher.query, matcher.types, matcher.no_rows
    counted, rounded = _counted_in_ticks(matcher), set[str]()

    def with_ticks() -> Iterator[pa.Table]:
        parts = every_row(matcher.blocks, list(query.columns), progress)
        for part in digits.watch_nanoseconds(parts, _may_be_rounded(matcher), rounded):
            yield _with_ticks(part, counted)

    def run(sql: str) -> pl.DataFrame:
        if not counted and not _may_be_rounded(matcher):
            return _checked(
                scan.run(matcher.blocks, _limited(sql), query.columns, progress, query.tables)
            )
        return _groups(sql, with_ticks, _with_ticks(no_rows.to_arrow(), counted), query.columns)

    def as_ticks(expression: Expression) -> Expression:
        name = counted.get(expression.column)  # type: ignore[arg-type]
        return replace(expression, sql=name) if name else expression

    measures = (replace(m, arguments=tuple(map(as_ticks, m.arguments))) for m in query.measures)
    ticking = replace(query, measures=tuple(measures), keys=tuple(map(as_ticks, query.keys)))
    careful, rows = _CarefulQuery(ticking, types), None
    if not needs_care and not careful.has_times:
        # DuckDB holds a quantile's values in memory, but spills a sort.
        with suppress(sandbox.OutOfMemory):
            rows = run(exact_sql(ticking, types, careful.checks))
    if rows is None or careful.is_needed(rows):
        rows = careful.finish(run(careful.sql()))
    return Exact(_typed(rows, query, types, counted), rounded)


def _groups(
    sql: str, parts: Callable[[], Iterable[Part]], no_rows: Part, aliases: dict[str, str]
) -> pl.DataFrame:
    return _checked(sandbox.run(_limited(sql), parts, no_rows, aliases))


def _limited(sql: str) -> str:
    return f"{sql} limit {limits.GROUPS + 1}"


def _checked(rows: pl.DataFrame) -> pl.DataFrame:
    limits.check_groups(rows.height)
    return rows


def _typed(
    rows: pl.DataFrame, query: Query, types: pl.Schema, counted: dict[str, str]
) -> pl.DataFrame:
    results = {name: rows[name].cast(types[name]) for name in query.key_names}
    for number, measure in enumerate(query.measures):
        values = rows[f"m{number}"]
        if measure.statistic not in COUNTING:
            is_ticks = (
                measure.statistic in ("min", "max") and measure.arguments[0].column in counted
            )
            dtype = types[query.name_of(measure.arguments[0])]
            values = values.cast(dtype) if is_ticks else digits.plainest(values)
        results[f"m{number}"] = values
    return pl.DataFrame(results)


def _may_be_rounded(matcher: Matcher) -> list[str]:
    computed = {name for e in matcher.query.expressions if not e.column for name in e.columns}
    risky = digits.may_lose_nanoseconds(matcher.no_rows.schema, matcher.types.values())
    return [name for name in risky if name in computed]


def _counted_in_ticks(matcher: Matcher) -> dict[str, str]:
    """The plain columns that DuckDB must be given as integers, and what those are called."""
    query, schema = matcher.query, matcher.no_rows.schema
    interpolated = [
        m.arguments[0].column for m in query.measures if m.statistic in ("quantile", "mad")
    ]
    plain = [e.column for e in query.working.values() if e.column]
    return {
        name: _TICKS.format(number)
        for number, name in enumerate(dict.fromkeys(plain))
        if has_nanoseconds(schema[name]) and (schema[name] == pl.Duration or name in interpolated)
    }


def _with_ticks(table: pa.Table, counted: dict[str, str]) -> pa.Table:
    for name, alias in counted.items():
        table = table.append_column(alias, table[name].cast(pa.int64()))
    return table


def exact_sql(
    query: Query,
    types: pl.Schema,
    aggregates: Mapping[str, str] = {},
    windows: Mapping[str, str] = {},
) -> str:
    """SQL for the keys `k0`, ... and the measures `m0`, ... of the exact answer.

    `aggregates` add columns or replace measures. They can read `windows` over the keys, the
    arguments and the earlier windows.
    """
    columns = [
        f"{key.sql} as {name}" for key, name in zip(query.keys, query.key_names, strict=True)
    ]
    for argument in query.arguments:
        name = query.name_of(argument)
        columns.append(f"{argument.sql}{'::integer' * (types[name] == pl.Boolean)} as {name}")
    rows = f"select {', '.join(columns or ['1'])} {query.rows_sql}"
    for name, window in windows.items():
        rows = f"select *, {window} as {name} from ({rows})"
    results = {}
    for number, measure in enumerate(query.measures):
        names = query.names_of(measure)
        if measure.statistic == "spearman":
            rows, names = _ranked(rows, names, query.key_names), ["r0", "r1"]
        results[f"m{number}"] = _aggregate(measure, names, types)
    return _grouped(query.key_names, {**results, **aggregates}, f"({rows})")


def _grouped(keys: list[str], aggregates: Mapping[str, str], table: str) -> str:
    columns = ", ".join([*keys, *(f"{sql} as {name}" for name, sql in aggregates.items())])
    return f"select {columns} from {table}" + (f" group by {', '.join(keys)}" if keys else "")


def _aggregate(measure: Measure, names: list[str], types: pl.Schema) -> str:
    template = partial(STATISTICS[measure.statistic].format, q=measure.q)
    if measure.statistic in ("median", "quantile", "mad"):
        # DuckDB interpolates in the values' own type, where 0.015 is cut to 0.01.
        dtype, as_double = types[names[0]], template(f"{names[0]}::double")
        if isinstance(dtype, pl.Decimal):
            places = max(2, -int(Decimal(repr(measure.q)).as_tuple().exponent))
            return f"round({as_double}, {dtype.scale + places})"
        if dtype.is_float():
            return as_double
    return template(*names or "*")


def _ranked(rows: str, pair: list[str], keys: list[str]) -> str:
    """Average ranks within each group, among the rows that have both values."""
    is_whole = " and ".join(f"{name} is not null" for name in pair)
    partition = f"partition by {', '.join([*keys, is_whole])} order by "
    ranks = (
        f"case when {is_whole} then {_AVERAGE_RANK.format(partition + name)} end as r{i}"
        for i, name in enumerate(pair)
    )
    return f"select *, {', '.join(ranks)} from ({rows})"


class _CarefulQuery:
    """Sums and ranks in the values' own type, and spreads about a value of the same group."""

    def __init__(self, query: Query, types: pl.Schema) -> None:
        self._query, self._types = query, types
        self._partition = f"partition by {', '.join(query.key_names) or 'null'}"
        self._at_risk = {
            number: query.names_of(measure)
            for number, measure in enumerate(query.measures)
            if measure.statistic in ("mean", "mad", *QUANTILES, *MOMENTS)
            and all(map(self._is_number, measure.arguments))
        }
        self._names = sorted({name for names in self._at_risk.values() for name in names})
        self.has_times = any(types[name].is_temporal() for name in self._names)
        self.checks = {
            f"{end}_{name}": f"{end}({name})::double"
            for name in self._names
            for end in ("min", "max")
        }
        """What the plain query must also select, for `is_needed` to judge its result."""

    def _is_number(self, argument: Expression) -> bool:
        dtype = self._types[self._query.name_of(argument)]
        return dtype.is_numeric() or argument.sql.startswith(_TICKS.partition("{")[0])

    def is_needed(self, rows: pl.DataFrame) -> bool:
        for number, names in self._at_risk.items():
            most = _WELL_CONDITIONED.get(self._query.measures[number].statistic)
            for name in names:
                low, high = rows[f"min_{name}"], rows[f"max_{name}"]
                reach = high.abs().zip_with(high.abs() > low.abs(), low.abs())
                if digits.is_long(self._types[name], reach.max() or 0):  # type: ignore[arg-type]
                    return True
                if most and ((reach > most * (high - low)) & (high > low)).any():
                    return True
        return False

    def sql(self) -> str:
        query, windows = self._query, dict[str, str]()
        aggregates = {
            f"m{number}": self._aggregate(query.measures[number], names, windows)
            for number, names in self._at_risk.items()
        }
        return exact_sql(query, self._types, aggregates, windows)

    def _aggregate(self, measure: Measure, names: list[str], windows: dict[str, str]) -> str:
        """A measure's SQL. The window functions that it reads are added to `windows`."""
        name, over = names[0], f"over ({self._partition})"
        if measure.statistic == "mean":
            return f"{{'sum': sum({name}), 'count': count({name})}}"
        if measure.statistic == "mad":
            below, above = (f"{end} {over}" for end in self._enclosing(name, 0.5, windows))
            gap = f"coalesce(({above} - below_{name})::double * (1 - n_{name} % 2), 0)"
            windows[f"below_{name}"] = self._widened(name, below)
            windows[f"far_{name}"] = f"abs(({name} - below_{name})::double - {gap} / 2)"
            name = f"far_{name}"
        if measure.statistic in (*QUANTILES, "mad"):
            below, above = self._enclosing(name, measure.q, windows)
            return f"{{'below': {below}, 'above': {above}, 'count': count({name})}}"
        windows |= {
            f"centred_{n}": f"({n} - {self._widened(n, f'min({n}) {over}')})::double" for n in names
        }
        return STATISTICS[measure.statistic].format(*(f"centred_{n}" for n in names))

    def _enclosing(self, name: str, q: float, windows: dict[str, str]) -> list[str]:
        """Aggregates for the two values between which a quantile lies."""
        share = Fraction(repr(q))
        windows[f"n_{name}"] = f"count({name}) over ({self._partition})"
        windows[f"rank_{name}"] = f"row_number() over ({self._partition} order by {name})"
        before = f"(n_{name} - 1)::hugeint * {share.numerator} // {share.denominator}"
        return [f"min({name}) filter (where rank_{name} = {before} + {step})" for step in (1, 2)]

    def _widened(self, name: str, sql: str) -> str:
        return f"({sql})::{_wide_type(self._types[name])}"

    def finish(self, rows: pl.DataFrame) -> pl.DataFrame:
        for number, [name, *_] in self._at_risk.items():
            measure, dtype = self._query.measures[number], self._types[name]
            if measure.statistic == "mad":
                dtype = pl.Duration("ns") if dtype.is_temporal() else pl.Float64()
            if measure.statistic not in MOMENTS:
                values = [_value(measure, **parts) for parts in rows[f"m{number}"]]
                rows = rows.with_columns(digits.typed(values, dtype).alias(f"m{number}"))
        return rows


def _value(measure: Measure, count: int, **parts: Any) -> Any:
    if not count:
        return None
    if measure.statistic == "mean":
        total = parts["sum"]
        return (total if isinstance(total, float) else Fraction(total)) / count
    return digits.interpolate(parts["below"], parts["above"], count, measure.q)


def is_shared(matcher: Matcher, executor: Executor) -> bool:
    """Whether a cluster's workers each compute a part of the answer."""
    return _is_spread(matcher.blocks, executor) and _is_mergeable(matcher)


def _is_spread(blocks: Blocks, executor: Executor) -> bool:
    """On one machine, a single query already uses every core."""
    return executor.cluster is not None and blocks.table_rows > _TASK_ROWS


def _is_mergeable(matcher: Matcher) -> bool:
    query, types = matcher.query, matcher.types
    uncounted = [a for m in query.measures if m.statistic != "count" for a in m.arguments]
    dtypes = [*(types[name] for name in query.key_names), *map(matcher.type_of, uncounted)]
    return (
        not query.joins
        and all(measure.statistic in _MERGEABLE for measure in query.measures)
        and all(dtype.is_numeric() or dtype in _PLAIN_TYPES for dtype in dtypes)
        and all(m.statistic != "mean" or matcher.is_numeric(m.arguments[0]) for m in query.measures)
        and not (_counted_in_ticks(matcher) or _may_be_rounded(matcher))
    )


class _Merging(Aggregate[pl.DataFrame, pl.DataFrame]):
    """The plain query with its checks, from a row of DuckDB's own partial states for each group."""

    def __init__(self, matcher: Matcher) -> None:
        query, types = matcher.query, matcher.types
        self.columns, self._aliases = matcher.columns, query.columns
        self.batch_rows = max(1, min(_TASK_ROWS, _TASK_BYTES // matcher.blocks.manifest.row_bytes))
        states = _CarefulQuery(query, types).checks
        merged = {name: f"{name.partition('_')[0]}({name})" for name in states}
        values = dict(merged)
        for number, measure in enumerate(query.measures):
            name = f"m{number}"
            steps = _merge_steps(measure.statistic, query.names_of(measure), types, name)
            states[name], merged[name], values[name] = steps
        self._partial_sql = exact_sql(query, types, states)
        self._merge_sql = _grouped(query.key_names, merged, sandbox.TABLE)
        self._result_sql = _grouped(query.key_names, values, sandbox.TABLE)

    def partial(self, batch: Batch) -> pl.DataFrame:
        return _groups(self._partial_sql, list, batch.arrow(self.columns), self._aliases)

    def merge(self, a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
        """States are stacked while they are few, as each query has a fixed cost."""
        both = pl.concat([a, b], how="diagonal_relaxed")
        return both if both.height <= limits.GROUPS else _groups(self._merge_sql, list, both, {})

    def result(self, state: pl.DataFrame, sample: Sample) -> pl.DataFrame:
        return _groups(self._result_sql, list, state, {})


def _merge_steps(
    statistic: str, names: list[str], types: pl.Schema, state: str
) -> tuple[str, str, str]:
    """SQL for a statistic's state of some rows, for the merger of states, and for its value."""
    aggregate = STATISTICS[statistic].format(*names or "*")
    if statistic in ("count", "sum", "min", "max"):
        merged = f"sum({state})::bigint" if statistic == "count" else STATISTICS[statistic]
        return aggregate, merged.format(state), merged.format(state)
    if statistic == "ratio":
        pair, parts = "{{'top': sum({}), 'bottom': sum({})}}", (f"{state}.top", f"{state}.bottom")
        return pair.format(*names), pair.format(*parts), STATISTICS["ratio"].format(*parts)
    wide = _wide_type(types[names[0]]) if statistic == "mean" else "double"
    aggregate = STATISTICS[statistic].format(*(f"{name}::{wide}" for name in names))
    function = aggregate.partition("(")[0]
    merged = f"combine_aggr(to_aggregate_state({state}, '{function}', {[wide] * len(names)}))"
    return f"{aggregate} export_state", merged, f"finalize({merged})"


def _wide_type(dtype: pl.DataType) -> str:
    """The type of DuckDB's that holds any sum or difference of such values."""
    if isinstance(dtype, pl.Decimal):
        return f"decimal(38, {dtype.scale})"
    return "double" if dtype.is_float() else "hugeint"
