"""A query's exact answer. DuckDB's own aggregates give it, unless they would round or not fit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.engine import limits
from aliquot.engine.results import has_nanoseconds
from aliquot.sql import sandbox
from aliquot.sql.query import STATISTICS, Expression, Measure, Query
from aliquot.stats import digits

QUANTILES = ("median", "quantile")
MOMENTS = ("std", "skew", "kurtosis", "pearson")
_WELL_CONDITIONED = {"std": 1e6, "pearson": 1e6, "mad": 1e6, "skew": 100, "kurtosis": 10}
"""Up to what ratio of the values' size to their range DuckDB's aggregate keeps nine digits."""
_TICKS = "__aliquot_ticks_{}__"
Parts = Callable[[], Iterable[pa.Table]]


@dataclass(frozen=True)
class Exact:
    rows: pl.DataFrame
    """The keys `k0`, ... and the measures `m0`, ..., which are floats where those lose nothing."""
    rounded: set[str]
    """The columns whose nanoseconds an expression has dropped."""


def compute(query: Query, types: pl.Schema, parts: Parts, no_rows: pl.DataFrame) -> Exact:
    """`types` are those of the keys and the arguments, and `no_rows` has the columns read."""
    counted = _counted_in_ticks(query, no_rows.schema)
    rounded: set[str] = set()
    computed = {name for e in query.expressions if not e.column for name in e.columns}
    risky = digits.may_lose_nanoseconds(no_rows.schema, types.values())

    def with_ticks() -> Iterator[pa.Table]:
        for part in digits.watch_nanoseconds(parts(), [n for n in risky if n in computed], rounded):
            yield _with_ticks(part, counted)

    def run(sql: str) -> pl.DataFrame:
        empty = _with_ticks(no_rows.to_arrow(), counted)
        rows = sandbox.run(f"{sql} limit {limits.GROUPS + 1}", with_ticks, empty, query.columns)
        limits.check_groups(rows.height)
        return rows

    def as_ticks(expression: Expression) -> Expression:
        name = counted.get(expression.column)  # type: ignore[arg-type]
        return replace(expression, sql=name) if name else expression

    measures = (replace(m, arguments=tuple(map(as_ticks, m.arguments))) for m in query.measures)
    ticking = Query(tuple(measures), query.where, tuple(map(as_ticks, query.keys)))
    keys, careful = [key.sql for key in ticking.keys], _CarefulQuery(ticking, types)
    try:
        rows = None if careful.has_times else run(ticking.exact_sql(types, keys, careful.checks))
    except sandbox.OutOfMemory:  # DuckDB holds a quantile's values in memory, but spills a sort.
        rows = None
    if rows is None or careful.is_needed(rows):
        rows = careful.finish(run(careful.sql()))
    results = {name: rows[name].cast(types[name]) for name in query.key_names}
    for number, measure in enumerate(query.measures):
        values = rows[f"m{number}"]
        if measure.statistic not in ("count", "distinct"):
            is_ticks = (
                measure.statistic in ("min", "max") and measure.arguments[0].column in counted
            )
            dtype = types[query.name_of(measure.arguments[0])]
            values = values.cast(dtype) if is_ticks else digits.plainest(values)
        results[f"m{number}"] = values
    return Exact(pl.DataFrame(results), rounded)


def _counted_in_ticks(query: Query, schema: pl.Schema) -> dict[str, str]:
    """The plain columns that DuckDB must be given as integers, and what those are called."""
    interpolated = [
        m.arguments[0].column for m in query.measures if m.statistic in ("quantile", "mad")
    ]
    plain = [e.column for e in (*query.keys, *query.arguments) if e.column]
    return {
        name: _TICKS.format(number)
        for number, name in enumerate(dict.fromkeys(plain))
        if has_nanoseconds(schema[name]) and (schema[name] == pl.Duration or name in interpolated)
    }


def _with_ticks(table: pa.Table, counted: dict[str, str]) -> pa.Table:
    for name, alias in counted.items():
        table = table.append_column(alias, table[name].cast(pa.int64()))
    return table


class _CarefulQuery:
    """Sums and ranks in the values' own type, and spreads about a value of the same group."""

    def __init__(self, query: Query, types: pl.Schema) -> None:
        self._query, self._types = query, types
        self._partition = f"partition by {', '.join(query.key_names) or 'null'}"
        self._at_risk = {
            number: [query.name_of(argument) for argument in measure.arguments]
            for number, measure in enumerate(query.measures)
            if measure.statistic in ("mean", "mad", *QUANTILES, *MOMENTS)
            and all(map(self._is_number, measure.arguments))
        }
        self._names = sorted({name for names in self._at_risk.values() for name in names})
        self.has_times = any(types[name].is_temporal() for name in self._names)
        self.checks = [
            f"{end}({name})::double as {end}_{name}"
            for name in self._names
            for end in ("min", "max")
        ]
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
            number: self._aggregate(query.measures[number], names, windows)
            for number, names in self._at_risk.items()
        }
        columns = [f"{sql} as {name}" for name, sql in windows.items()]
        keys = [key.sql for key in query.keys]
        return query.exact_sql(self._types, keys, windows=columns, replaced=aggregates)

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
        """A value of this argument, in a type that holds its difference from any other."""
        dtype = self._types[name]
        if isinstance(dtype, pl.Decimal):
            return f"({sql})::decimal(38, {dtype.scale})"
        return f"({sql})::{'double' if dtype.is_float() else 'hugeint'}"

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
