"""A question about a table: statistics of SQL expressions, over filtered and grouped rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl
from propcache.api import cached_property

from aliquot.errors import QueryError
from aliquot.sql import arrow, sandbox
from aliquot.sql.expression import Expression
from aliquot.sql.sandbox import PLACE, Part, Stored

__all__ = ["Expression"]  # For type checkers, which see it as an import.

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

COUNTING = ("count", "distinct")
BOUNDED = {"min": "at most", "max": "at least", "distinct": "at least"}
"""No sample gives these an honest interval. The value seen so far is a bound instead."""
TOTALS = ("count", "sum")
"""The statistics that grow with the number of rows."""


def evaluate(
    select: list[str], expressions: list[Expression], rows: Part, where: Expression | None = None
) -> pl.DataFrame:
    """Run a select list, made of `expressions`, over some rows in their order."""
    used = [*expressions, where] if where else expressions
    aliases = {name: alias for expression in used for name, alias in expression.columns.items()}
    # An aggregate in the list then fails on `PLACE`, by which `naming_columns` knows it.
    query = f"select {', '.join([PLACE, *select])} from {sandbox.TABLE}"
    query += f" where {where.sql}" if where else ""
    found = arrow.to_frame(sandbox.select(query, sandbox.numbered(rows), aliases))
    return (found if found[PLACE].is_sorted() else found.sort(PLACE)).drop(PLACE)


def arity(statistic: str) -> int:
    return 2 if "{1}" in STATISTICS[statistic] else 1


@dataclass(frozen=True)
class Measure:
    statistic: str
    arguments: tuple[Expression, ...]
    q: float = 0.5
    is_discrete: bool = False
    """Whether a quantile is one of the values, as with `quantile_disc`. Only SQL asks for that."""

    @property
    def is_computed(self) -> bool:
        return not all(argument.column for argument in self.arguments)

    @property
    def label(self) -> str:
        words = [argument.label for argument in self.arguments]
        words += [f"{self.q:g}"] if self.statistic == "quantile" else []
        return f"{self.statistic}({', '.join(words) or '*'})"


@dataclass(frozen=True)
class Joins:
    """Other tables that a query looks into. None of them ever repeats a row of the table."""

    sql: str
    """The whole FROM clause."""
    columns: Mapping[str, str]
    """The table's columns that it uses, each with its name in SQL."""
    tables: Stored = field(compare=False)


@dataclass(frozen=True)
class Query:
    measures: tuple[Measure, ...]
    where: Expression | None
    keys: tuple[Expression, ...]
    joins: Joins | None = None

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

    @cached_property
    def arguments(self) -> list[Expression]:
        """The measures' arguments, each once."""
        return list({a.sql: a for measure in self.measures for a in measure.arguments}.values())

    @property
    def expressions(self) -> list[Expression]:
        return [*self.keys, *self.arguments, *filter(None, [self.where])]

    @property
    def columns(self) -> dict[str, str]:
        own = {name: alias for e in self.expressions for name, alias in e.columns.items()}
        return {**own, **self.joins.columns} if self.joins else own

    @property
    def rows_sql(self) -> str:
        """The FROM and WHERE clauses."""
        where = f" where {self.where.sql}" if self.where else ""
        return f"from {self.joins.sql if self.joins else sandbox.TABLE}{where}"

    @property
    def tables(self) -> Stored:
        return self.joins.tables if self.joins else {}

    def select_sql(self, columns: list[str]) -> str:
        """For a select list over the rows that match, in any order."""
        return f"select {', '.join(columns)} {self.rows_sql}"

    @property
    def valued_columns(self) -> list[str]:
        """Those whose values matter, and not only whether a cell has one."""
        measures = [m for m in self.measures if m.statistic != "count" or m.is_computed]
        return list(replace(self, measures=tuple(measures)).columns)

    @property
    def key_names(self) -> list[str]:
        """What the keys are called in working frames."""
        return [f"k{i}" for i in range(len(self.keys))]

    @property
    def working(self) -> dict[str, Expression]:
        """The keys and the arguments, by their names in working frames."""
        keys = dict(zip(self.key_names, self.keys, strict=True))
        return keys | {self.name_of(argument): argument for argument in self.arguments}

    def names_of(self, measure: Measure) -> list[str]:
        return list(map(self.name_of, measure.arguments))

    def name_of(self, argument: Expression) -> str:
        return f"a{[a.sql for a in self.arguments].index(argument.sql)}"
