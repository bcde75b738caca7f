"""A selection of rows, which is a SQL condition: made from bins, and taken apart by column."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import identifier
from aliquot.engine.formatting import format_in_full
from aliquot.sql import sandbox
from aliquot.sql.query import Expression, evaluate
from aliquot.sql.sandbox import Part
from aliquot.stats.bins import Bins, Categories, Ranges


@dataclass(frozen=True)
class Condition:
    sql: str
    column: str | None
    """The column that it tests, if there is just one."""


@dataclass(frozen=True)
class Selection:
    """Conditions that all hold, at most one for each column. Without any, it is every row."""

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def parse(cls, text: str, schema: pl.Schema) -> Self:
        if (where := condition(text, schema)) is None:
            return cls()
        parts: dict[str | int, list[str]] = {}
        for place, part in enumerate(where.conjuncts):
            column = next(iter(part.columns)) if len(part.columns) == 1 else place
            is_plain = not re.search(r"\bor\b|--", part.label, re.IGNORECASE) and not part.column
            parts.setdefault(column, []).append(part.label if is_plain else part.sql)
        return cls(
            tuple(
                Condition(" AND ".join(own), column if isinstance(column, str) else None)
                for column, own in parts.items()
            )
        )

    def __bool__(self) -> bool:
        return bool(self.conditions)

    @property
    def sql(self) -> str:
        return " AND ".join(own.sql for own in self.conditions)

    @property
    def columns(self) -> set[str]:
        return {own.column for own in self.conditions if own.column}

    def without(self, removed: Condition) -> Self:
        return type(self)(tuple(own for own in self.conditions if own != removed))

    def picking(self, bins: Bins, codes: Collection[int], schema: pl.Schema) -> Self:
        """With these bins in place of what it said about their column."""
        name = bins.column.name
        others = [own for own in self.conditions if own.column != name]
        picked = [Condition(in_bins(bins, codes, schema), name)] if codes else []
        return type(self)((*others, *picked))


def condition(text: str | None, schema: pl.Schema) -> Expression | None:
    """A user's SQL, whose mistakes are named before any row is read."""
    if not text or not text.strip():
        return None
    where = Expression.parse(text, schema)
    with sandbox.naming_columns(schema.names()):
        passing(where, pl.DataFrame(schema={name: schema[name] for name in where.columns}))
    return where


def passing(where: Expression | None, rows: Part) -> npt.NDArray[np.bool_]:
    """Which of some parsed rows a condition is true for."""
    if where is None:
        return np.ones(len(rows), bool)
    if not where.columns:  # DuckDB takes no table without columns.
        rows = pl.DataFrame({"row": np.zeros(len(rows), bool)})
    test = f"coalesce({where.sql}::boolean, false)"
    return evaluate([test], [where], rows).to_series().to_numpy()


def in_bins(bins: Bins, codes: Collection[int], schema: pl.Schema) -> str:
    """SQL for the rows in some bins. Ranges are taken from the first to the last."""
    name = identifier(sandbox.sql_names(schema)[bins.column.name])
    filled = sorted(set(codes) - {len(bins) - 1})
    tests = [f"{name} IS NULL"] if len(filled) < len(set(codes)) else []
    if filled and isinstance(bins, Ranges):
        tests.insert(0, _in_range(name, bins, filled[0], filled[-1]))
    elif filled and isinstance(bins, Categories):
        tests.insert(0, _among(name, bins, filled))
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"


def bin_start(bins: Ranges, schema: pl.Schema) -> str:
    """SQL for the edge at which a row's bin starts."""
    name = identifier(sandbox.sql_names(schema)[bins.column.name])
    cases = (f"WHEN {name} >= {edge} THEN {edge}" for edge in map(_literal, bins.edges.reverse()))
    return f"CASE {' '.join(cases)} END"


def _in_range(name: str, bins: Ranges, first: int, last: int) -> str:
    edges = bins.edges
    if bins.is_of_single_values and 0 < first == last < len(edges):
        return f"{name} = {_literal(edges[first - 1])}"
    tests = [f"{name} >= {_literal(edges[first - 1])}"] if first else []
    tests += [f"{name} < {_literal(edges[last])}"] if last < len(edges) else []
    return " AND ".join(tests) or f"{name} IS NOT NULL"


def _among(name: str, bins: Categories, codes: list[int]) -> str:
    values = bins.values.to_list()
    if len(values) not in codes:
        picked = [values[code] for code in codes]
        return (
            f"{name} = {_literal(picked[0])}" if len(picked) == 1 else f"{name} IN {_list(picked)}"
        )
    left_out = [value for code, value in enumerate(values) if code not in codes]
    return f"{name} NOT IN {_list(left_out)}" if left_out else f"{name} IS NOT NULL"


def _list(values: Iterable[Any]) -> str:
    return f"({', '.join(map(_literal, values))})"


def _literal(value: Any) -> str:
    match value:
        case bool():
            return str(value).upper()
        case int():
            return str(value)
        case float():
            is_short = float(text := format_in_full(value).replace(",", "")) == value
            return text if is_short else f"CAST('{value!r}' AS DOUBLE)"
        case timedelta():
            return f"TO_MICROSECONDS({value // timedelta(microseconds=1)})"
        case str():
            return sandbox.literal(value)
    # DuckDB reads the text as the column's own type. Its time zone is UTC.
    return sandbox.literal(re.sub(r" 00:00:00(\+00:00)?$", "", str(value)))
