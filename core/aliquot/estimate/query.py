"""A question about a table: statistics of expressions, over filtered and grouped rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Self

import polars as pl

from aliquot.errors import QueryError
from aliquot.expressions import Expression

_AVERAGE_RANK = "rank() over ({0}) + (count(*) over ({0} range current row) - 1) / 2"

STATISTICS = {
    "count": "count({0})",
    "sum": "sum({0})",
    "mean": "avg({0})",
    "ratio": "sum({0}) / sum({1})",
    "std": "stddev_samp({0})",
    "skew": "skewness({0})",
    "kurtosis": "kurtosis({0})",
    "min": "min({0})",
    "max": "max({0})",
    "median": "median({0})",
    "quantile": "quantile_cont({0}, {q!r})",
    "mad": "mad({0})",
    "distinct": "count(distinct {0})",
    "pearson": "corr({0}, {1})",
    "spearman": "corr({0}, {1})",
}
"""Each statistic is what this SQL gives. Spearman's is given ranks."""

TOTALS = ("count", "sum")
"""The statistics that grow with the number of rows."""


def arity(statistic: str) -> int:
    return 2 if "{1}" in STATISTICS[statistic] else 1


@dataclass(frozen=True)
class Measure:
    statistic: str
    arguments: tuple[Expression, ...]
    q: float = 0.5

    @property
    def label(self) -> str:
        words = [argument.label for argument in self.arguments]
        words += [f"{self.q:g}"] if self.statistic == "quantile" else []
        return f"{self.statistic}({', '.join(words) or '*'})"


@dataclass(frozen=True)
class Query:
    measures: tuple[Measure, ...]
    where: Expression | None
    keys: tuple[Expression, ...]

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        statistic: str,
        columns: Sequence[str],
        *,
        where: str | None = None,
        by: str | Sequence[str] | None = None,
        q: float | None = None,
    ) -> Self:
        if statistic not in STATISTICS:
            raise QueryError(
                f"There is no statistic {statistic!r}. Choose from {', '.join(STATISTICS)}."
            )
        if len(columns) != arity(statistic) and (columns or statistic != "count"):
            wanted = "two columns" if arity(statistic) == 2 else "one column"
            raise QueryError(f"{statistic} takes {wanted}, not {len(columns)}.")
        if (q is None) == (statistic == "quantile") or not 0 <= (q or 0) <= 1:
            raise QueryError(
                f"q is {q}; a quantile takes one from 0 to 1, and no other statistic does."
            )
        arguments = tuple(Expression.parse(column, schema) for column in columns)
        keys = dict.fromkeys([by] if isinstance(by, str) else by or ())
        return cls(
            (Measure(statistic, arguments, 0.5 if q is None else float(q)),),
            Expression.parse(where, schema) if where else None,
            tuple(Expression.parse(key, schema) for key in keys),
        )

    @property
    def arguments(self) -> list[Expression]:
        """The measures' arguments, each once."""
        return list({a.sql: a for measure in self.measures for a in measure.arguments}.values())

    @property
    def expressions(self) -> list[Expression]:
        return [*self.keys, *self.arguments, *filter(None, [self.where])]

    @property
    def columns(self) -> dict[str, str]:
        return {name: alias for e in self.expressions for name, alias in e.columns.items()}

    @property
    def key_names(self) -> list[str]:
        """What the keys are called in working frames."""
        return [f"k{i}" for i in range(len(self.keys))]

    def name_of(self, argument: Expression) -> str:
        return f"a{[a.sql for a in self.arguments].index(argument.sql)}"

    def exact_sql(
        self,
        types: pl.Schema,
        keys: Sequence[str],
        also: Sequence[str] = (),
        *,
        windows: Sequence[str] = (),
        replaced: Mapping[int, str] | None = None,
    ) -> str:
        """SQL for the exact answer, grouped by these SQL `keys`. Measure i is the column `m{i}`.

        It selects the aggregates in `also` too. Measures may be `replaced` by other aggregates,
        which can read `windows` over the keys, the arguments and the earlier windows.
        """
        key_names = [f"k{i}" for i in range(len(keys))]
        columns = [f"{key} as {name}" for key, name in zip(keys, key_names, strict=True)]
        for argument in self.arguments:
            name = self.name_of(argument)
            columns.append(
                f"{argument.sql}{'::integer' if types[name] == pl.Boolean else ''} as {name}"
            )
        rows = f"select {', '.join(columns or ['1'])} from data"
        rows += f" where {self.where.sql}" if self.where else ""
        for window in windows:
            rows = f"select *, {window} from ({rows})"
        results = [*also]
        for number, measure in enumerate(self.measures):
            names = [self.name_of(argument) for argument in measure.arguments]
            if measure.statistic == "spearman":
                rows, names = _ranked(rows, names, key_names), ["r0", "r1"]
            aggregate = (replaced or {}).get(number) or _aggregate(measure, names, types)
            results.append(f"{aggregate} as m{number}")
        grouping = f" group by {', '.join(key_names)}" if keys else ""
        return f"select {', '.join(key_names + results)} from ({rows}){grouping}"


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
