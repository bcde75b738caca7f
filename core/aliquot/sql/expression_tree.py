"""What follows from an expression's syntax: its parts, its range, and how many values it has."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Self

import numpy as np
import polars as pl
from propcache.api import cached_property
from sqlglot import exp

from aliquot.errors import QueryError
from aliquot.sampling.sketches import Range
from aliquot.sql import syntax
from aliquot.sql.expression import UNKNOWN, Ranges
from aliquot.sql.sandbox import TABLE
from aliquot.sql.syntax import bare, function_name, render

_RISING: dict[str, Callable[[float], float]] = {
    "ln": math.log,
    "log10": math.log10,
    "log2": math.log2,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "floor": math.floor,
    "ceil": math.ceil,
}
_OPERATORS: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_BOOLEANS = (exp.Predicate, exp.Connector, exp.Not, exp.Boolean)
_BOOLEAN_FUNCTIONS = ("contains", "starts_with", "ends_with", "regexp_matches")
_DATE_PARTS = {
    **dict.fromkeys(("dayofweek", "dow", "weekday"), (0, 6)),
    **dict.fromkeys(("day", "dayofmonth"), (1, 31)),
    "isodow": (1, 7),
    "month": (1, 12),
    "quarter": (1, 4),
    "hour": (0, 23),
    "minute": (0, 59),
}
_MAKE_TIMES = ("timezone", "time_bucket", "to_timestamp", "strptime", "make_date")
_DATE_NAMES = {"dayname": 7, "monthname": 12}
_NULL: Range = (math.inf, -math.inf)
"""It adds nothing to a union."""

_read = lru_cache(256)(syntax.read)


@dataclass(frozen=True)
class ExpressionTree:
    node: exp.Expr
    names: Mapping[str, str]
    """The table's columns that it may use, each with its name in SQL."""

    @classmethod
    def of(cls, sql: str, names: Mapping[str, str]) -> Self:
        return cls(bare(_read(sql)), names)

    @classmethod
    def checked(cls, text: str, names: Mapping[str, str]) -> Self:
        """Of a user's text, which must be one expression."""
        try:
            select = syntax.parse(f"select {text}\n")
        except QueryError as error:
            raise QueryError(f"{text!r} is neither a column nor an expression. {error}") from None
        if isinstance(select, exp.Command):
            raise QueryError(f"{text!r} uses syntax that only a whole SQL query can have.")
        clauses = [clause for clause, given in select.args.items() if given]
        if clauses != ["expressions"] or len(select.expressions) != 1:
            raise QueryError(f"{text!r} is more than one expression.")
        return cls(select.expressions[0], names)

    @property
    def sql(self) -> str:
        return render(self.node)

    @cached_property
    def canonical(self) -> str:
        node = self.node.copy()
        for column in node.find_all(exp.Column):
            if name := self._column_at(column):
                column.set("table", None)
                column.set("this", exp.to_identifier(self.names[name], quoted=True))
        return render(node)

    @cached_property
    def columns(self) -> dict[str, str]:
        used = syntax.columns_used(self.node, self.names)
        return {name: self.names[name] for name in used}

    @property
    def column(self) -> str | None:
        return self._column_at(self.node)

    @property
    def is_unknown_name(self) -> bool:
        """Whether it looks like the name of a column that is not there, such as `Unit price`."""
        is_name = isinstance(self.node, exp.Column)
        return isinstance(self.node, exp.Alias) or (is_name and not self.columns)

    @property
    def is_row_wise(self) -> bool:
        return syntax.is_row_wise(self.node)

    @property
    def is_volatile(self) -> bool:
        return syntax.is_volatile(self.node)

    @property
    def has_collation(self) -> bool:
        return self.node.find(exp.Collate) is not None

    @property
    def is_joined(self) -> bool:
        tables = {column.table for column in self.node.find_all(exp.Column)}
        return any(map(is_other, tables)) or self.node.find(exp.Query) is not None

    @property
    def conjuncts(self) -> list[Self]:
        parts = syntax.conjuncts(self.node)
        return [replace(self, node=part) for part in parts] if len(parts) > 1 else [self]

    @property
    def unconditional(self) -> Self:
        match self.node:
            case exp.Case(args={"ifs": [only]}) if not self.node.args.get("default"):
                return replace(self, node=bare(only.args["true"]))
        return self

    def range(self, columns: Ranges, joined: Mapping[str, Range], where: Self | None) -> Range:
        implied = where._implied if where else []

        def of_column(node: exp.Column) -> Range:
            if not (name := self._column_at(node)):
                return joined.get(render(node), UNKNOWN)
            own = [columns(name), *(bounds for other, bounds in implied if other == name)]
            return max(low for low, _ in own), min(high for _, high in own)

        return _range(self.node, of_column)

    def count_values(
        self, has_nulls: Callable[[str], bool], types: pl.Schema, where: Self | None
    ) -> float:
        """At most how many values it has where a filter holds, null included. It may be infinite."""
        may_be_null = self.is_joined or any(map(has_nulls, self.columns))
        listed = (
            len(part.expressions) if isinstance(part, exp.In) else 1
            for part in syntax.conjuncts(where.node if where else None)
            if isinstance(part, exp.In | exp.EQ) and self._is_same(part.this)
            if _lists_constants(part)
        )
        whole = (
            own.expression or own.expressions[-1] for own in self.node.walk() if _date_part(own)
        )
        # A month has 31 days at most, but an interval any number.
        is_bounded = all(self._is_time(node, types) for node in whole)
        return min([_count_values(self.node, may_be_null) if is_bounded else math.inf, *listed])

    def _is_time(self, node: exp.Expr, types: pl.Schema) -> bool:
        """Whether it is certain to be a date or a time, and no interval."""
        match node := bare(node):
            case exp.Cast():
                return node.to.this in exp.DataType.TEMPORAL_TYPES
            case exp.Add() | exp.Sub():
                return isinstance(bare(node.right), exp.Interval) and self._is_time(
                    node.left, types
                )
        if name := self._column_at(node):
            return types[name] != pl.Duration
        return isinstance(node, exp.AtTimeZone) or function_name(node) in _MAKE_TIMES

    def _is_same(self, node: exp.Expr) -> bool:
        return replace(self, node=bare(node)).canonical == self.canonical

    def _column_at(self, node: exp.Expr) -> str | None:
        if not isinstance(node, exp.Column) or node.db or node.table.lower() not in ("", TABLE):
            return None
        return next((n for n, own in self.names.items() if own.lower() == node.name.lower()), None)

    @cached_property
    def _implied(self) -> list[tuple[str, Range]]:
        """The ranges that a filter gives its columns."""
        return list(self._comparisons())

    def _comparisons(self) -> Iterator[tuple[str, Range]]:
        def constant(side: exp.Expr) -> Range:
            return _range(side, lambda _: UNKNOWN)

        for part in syntax.conjuncts(self.node):
            if isinstance(part, exp.Between) and not part.args.get("symmetric"):
                if name := self._column_at(part.this):
                    yield name, (constant(part.args["low"])[0], constant(part.args["high"])[1])
            elif isinstance(part, exp.EQ | exp.LT | exp.LTE | exp.GT | exp.GTE):
                for side, other in ((part.left, part.right), (part.right, part.left)):
                    if name := self._column_at(bare(side)):
                        low, high = constant(other)
                        is_below = isinstance(part, exp.LT | exp.LTE) == (side is part.left)
                        one_sided = (-math.inf, high) if is_below else (low, math.inf)
                        yield name, (low, high) if isinstance(part, exp.EQ) else one_sided


def other_alias(number: int) -> str:
    """What the planner calls a table other than the sampled one."""
    return f"_other_{number}"


def is_other(alias: str) -> bool:
    return alias.startswith("_other_")


def _lists_constants(condition: exp.Expr) -> bool:
    values = condition.expressions if isinstance(condition, exp.In) else [condition.expression]
    return bool(values) and not any(value.find(exp.Column, exp.Query) for value in values)


def _branches(node: exp.Expr) -> list[exp.Expr]:
    """The expressions among which a CASE or an IF chooses."""
    if isinstance(node, exp.Case):
        otherwise = node.args.get("default") or exp.Null()
        return [*(own.args["true"] for own in node.args["ifs"]), otherwise]
    if isinstance(node, exp.If):
        return [node.args["true"], node.args.get("false") or exp.Null()]
    return node.expressions if function_name(node) in ("coalesce", "ifnull") else []


def _date_part(node: exp.Expr) -> Range | None:
    name = function_name(node)
    if isinstance(node, exp.Extract):
        name = node.this.name
    elif name in ("date_part", "datepart") and node.expressions[0].is_string:
        name = node.expressions[0].name
    return _DATE_PARTS.get(name.lower())


def _is_boolean(node: exp.Expr) -> bool:
    return isinstance(node, _BOOLEANS) or function_name(node) in _BOOLEAN_FUNCTIONS


def _count_values(node: exp.Expr, may_be_null: bool) -> float:
    node = bare(node)
    if isinstance(node, exp.Literal | exp.Null | exp.Boolean):
        return 1
    if branches := _branches(node):
        return sum(_count_values(branch, may_be_null) for branch in set(branches))
    if isinstance(node, exp.Is):
        return 2
    # Others, such as nullif, can make a null of their own.
    calls = filter(function_name, node.walk())
    makes_null = node.find(exp.Null, exp.TryCast, exp.Case, exp.If, exp.Bracket) or any(
        not _date_part(call) and function_name(call) not in _DATE_NAMES for call in calls
    )
    nulls = bool(may_be_null or makes_null)
    if part := _date_part(node):
        return part[1] - part[0] + 1 + nulls
    return nulls + (2 if _is_boolean(node) else _DATE_NAMES.get(function_name(node), math.inf))


def _range(node: exp.Expr, columns: Callable[[exp.Column], Range]) -> Range:
    def of(child: exp.Expr) -> Range:
        return _range(child, columns)

    node = bare(node)
    if isinstance(node, exp.Column):
        return columns(node)
    if isinstance(node, exp.Literal):
        return (float(node.name),) * 2 if node.is_number else UNKNOWN
    if isinstance(node, exp.Null):
        return _NULL
    if _is_boolean(node):
        return 0, 1
    if isinstance(node, exp.Cast):
        low, high = of(node.this)
        if node.to.this in exp.DataType.INTEGER_TYPES - {exp.DType.BIT}:  # Such a cast rounds.
            return np.floor(low), np.ceil(high)
        return (low, high) if node.to.this == exp.DType.DOUBLE else UNKNOWN
    if branches := _branches(node):
        return _union(list(map(of, branches)))
    if isinstance(node, exp.Neg):
        low, high = of(node.this)
        return -high, -low
    name = _OPERATORS.get(type(node)) or function_name(node)
    operands = node.expressions if function_name(node) else [node.this, node.expression]
    try:
        low, high = _apply(name, list(map(of, operands))) if name else UNKNOWN
    except (ArithmeticError, ValueError):
        return UNKNOWN
    return (low, high) if low <= high else UNKNOWN


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _apply(function: str, arguments: list[Range]) -> Range:
    match function, arguments:
        case "+", [(a, b), (c, d)]:
            return a + c, b + d
        case "-", [(a, b), (c, d)]:
            return a - d, b - c
        case "*", [first, second]:
            return _union(
                [(x * y, x * y) if x and y else (0, 0) for x, y in product(first, second)]
            )
        case "/", [first, (low, high)] if low > 0 or high < 0:
            return _apply("*", [first, (1 / high, 1 / low)])
        case "abs", [(low, high)]:
            return max(low, -high, 0), max(-low, high)
        case "round", [(low, high), *_] if len(arguments) == 1 or arguments[1][0] >= 0:
            return math.floor(low), math.ceil(high)
        case "nullif", [first, _]:
            return first
        # Either may be null, and then these two give the other.
        case "least" | "greatest", _:
            return _union(arguments)
        case _, [(low, high)] if function in _RISING:
            return _RISING[function](low), _RISING[function](high)
    return UNKNOWN
