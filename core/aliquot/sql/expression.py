"""A SQL expression that gives one value for each row. A plain column needs no parser."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import check_names, identifier
from aliquot.errors import QueryError
from aliquot.sampling.sketches import Range
from aliquot.sql import sandbox

if TYPE_CHECKING:
    from aliquot.sql.expression_tree import ExpressionTree

UNKNOWN: Range = (-math.inf, math.inf)
Ranges = Callable[[str], Range]


@dataclass(frozen=True)
class Expression:
    label: str = field(compare=False)
    """As the user wrote it."""
    sql: str
    columns: dict[str, str]
    """The table's columns that it uses, each with its name in SQL."""
    column: str | None = None
    """The column, if the expression is nothing more."""
    is_joined: bool = False
    """Whether it looks into another table."""
    joined_ranges: Mapping[str, Range] = field(default_factory=dict, compare=False)
    """Of the other tables' columns in it, by their SQL."""
    joined_values: float = field(default=math.inf, compare=False)
    """How many values it can have, null included, if it depends on another table alone."""

    @classmethod
    def parse(cls, text: str, schema: pl.Schema) -> Self:
        """A column's exact name stands for that column; anything else is read as SQL."""
        names = sandbox.sql_names(schema)
        if text in names:
            return cls(text, f"({identifier(names[text])})", {text: names[text]}, text)
        tree = _tree_type().checked(text, names)
        if tree.is_unknown_name:
            check_names([text], names)
        if not tree.is_row_wise:
            raise QueryError(f"{text!r} looks beyond a single row. Use a whole SQL query.")
        if tree.is_volatile:
            raise QueryError(f"{text!r} would give a row another value each time it is read.")
        # The line ends after it, as it may end in a comment.
        return cls(text, f"({text}\n)" if "--" in text else f"({text})", tree.columns, tree.column)

    @property
    def name(self) -> str:
        """What to call it in a result."""
        return self.column or self.label

    @cached_property
    def tree(self) -> "ExpressionTree":
        return _tree_type().of(self.sql, self.columns)

    @property
    def canonical(self) -> str:
        """The same for every spelling of it."""
        if self.column:
            return identifier(self.columns[self.column])
        return self.tree.canonical

    @cached_property
    def conjuncts(self) -> list[Self]:
        """The conditions that AND joins, or else the expression itself."""
        return [self] if self.column else list(map(self._part, self.tree.conjuncts))

    @cached_property
    def unconditional(self) -> Self:
        """The `x` of `case when c then x end`, which is what an aggregate's FILTER becomes."""
        return self if self.column else self._part(self.tree.unconditional)

    def range(self, columns: Ranges, where: "Expression | None" = None) -> Range:
        """Its bounds over the rows that pass `where`. An unknown bound is infinite."""
        if self.column and not where:
            return columns(self.column)
        return self.tree.range(columns, self.joined_ranges, where.tree if where else None)

    @cached_property
    def columns_bounding(self) -> list[str]:
        """The columns on which its range depends. A comparison's depends on none."""
        names: list[str] = []

        def noting(name: str) -> Range:
            names.append(name)
            return UNKNOWN

        self.range(noting)
        return names

    def _part(self, tree: "ExpressionTree") -> Self:
        if tree is self.tree:
            return self
        own = {"columns": tree.columns, "column": tree.column, "is_joined": tree.is_joined}
        return replace(self, label=tree.sql, sql=f"({tree.sql})", **own)  # type: ignore[arg-type]


def _tree_type() -> "type[ExpressionTree]":
    from aliquot.sql.expression_tree import ExpressionTree  # It brings sqlglot with it.

    return ExpressionTree
