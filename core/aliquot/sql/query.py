"""A question about a table: statistics of SQL expressions, over filtered and grouped rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from aliquot.engine.columns import check_names
from aliquot.errors import QueryError
from aliquot.sql import sandbox
from aliquot.sql.sandbox import Node, Part

_NOT_ROW_WISE = ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER")
_VOLATILE = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval")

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


@dataclass(frozen=True)
class Expression:
    label: str
    """As the user wrote it."""
    sql: str
    columns: dict[str, str]
    """The columns that it uses, each with its name in SQL."""
    tree: Node = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str, schema: pl.Schema) -> Self:
        """A column's exact name stands for that column; anything else is read as SQL."""
        names = sandbox.sql_names(schema)
        if text in names:
            tree = {"class": "COLUMN_REF", "column_names": [names[text]]}
            return cls(text, f"({sandbox.identifier(names[text])})", {text: names[text]}, tree)
        try:
            select = sandbox.parse(f"select {text}\n")
        except QueryError as error:
            raise QueryError(f"{text!r} is neither a column nor an expression. {error}") from None
        if _without_select_list(select) != _without_select_list(sandbox.parse("select 1")) or (
            len(select["select_list"]) != 1
        ):
            raise QueryError(f"{text!r} is more than one expression.")
        tree = select["select_list"][0]
        if tree["alias"] or (
            tree["class"] == "COLUMN_REF" and not sandbox.columns_used(tree, names)
        ):
            check_names([text], names)
        return cls.of(tree, schema, text)

    @classmethod
    def of(cls, tree: Node, schema: pl.Schema, label: str | None = None) -> Self:
        sql, names = sandbox.render(tree), sandbox.sql_names(schema)
        if any(
            n.get("class") in _NOT_ROW_WISE or n.get("function_name") in ("unnest", "unlist")
            for n in sandbox.walk(tree)
        ):
            raise QueryError(f"{label or sql!r} looks beyond a single row. Use a whole SQL query.")
        if any(node.get("function_name", "").lower() in _VOLATILE for node in sandbox.walk(tree)):
            raise QueryError(
                f"{label or sql!r} would give a row another value each time it is read."
            )
        used = {name: names[name] for name in sandbox.columns_used(tree, names)}
        return cls(label or sql, f"({sql})", used, tree)

    @property
    def column(self) -> str | None:
        """The column, if the expression is nothing more."""
        return self.column_at(self.tree)

    @property
    def conjuncts(self) -> list[Self]:
        """The conditions that AND joins, or else the expression itself."""
        if self.tree.get("type") != "CONJUNCTION_AND":
            return [self]
        return [part for child in self.tree["children"] for part in self._part(child).conjuncts]

    @property
    def unconditional(self) -> Self:
        """The `x` of `case when c then x end`, which is what an aggregate's FILTER becomes."""
        match self.tree:
            case {"case_checks": [check], "else_expr": {"literal": {"kind": kind}}} if (
                "NULL" in kind
            ):
                return self._part(check["then_expr"])
        return self

    def _part(self, node: Node) -> Self:
        sql = sandbox.render(node)
        used = {name: self.columns[name] for name in sandbox.columns_used(node, self.columns)}
        return replace(self, label=sql, sql=f"({sql})", columns=used, tree=node)

    def column_at(self, node: Node) -> str | None:
        words = [word.lower() for word in node.get("column_names", [])]
        return next(
            (name for name, alias in self.columns.items() if [alias.lower()] == words), None
        )


def _without_select_list(select: Node) -> str:
    def is_kept(key: str) -> bool:
        return key != "select_list" and not key.startswith("query_location")

    kept = json.loads(json.dumps(select), object_hook=lambda n: {k: n[k] for k in n if is_kept(k)})
    return json.dumps(kept)


def evaluate(
    select: list[str], expressions: list[Expression], rows: Part, where: Expression | None = None
) -> pl.DataFrame:
    """Run a select list, made of `expressions`, over some rows in their order."""
    used = [*expressions, where] if where else expressions
    aliases = {name: alias for expression in used for name, alias in expression.columns.items()}
    query = f"select {', '.join(select)} from {sandbox.TABLE}"
    return sandbox.run(f"{query} where {where.sql}" if where else query, list, rows, aliases)


def arity(statistic: str) -> int:
    return 2 if "{1}" in STATISTICS[statistic] else 1


@dataclass(frozen=True)
class Measure:
    statistic: str
    arguments: tuple[Expression, ...]
    q: float = 0.5

    @property
    def is_computed(self) -> bool:
        return not all(argument.column for argument in self.arguments)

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
