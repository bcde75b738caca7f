"""A join can be sampled while it only widens the table's rows, as each other table's key is unique."""

import math
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sqlglot import exp

from aliquot.errors import QueryError
from aliquot.sampling.sketches import Range
from aliquot.sql import sandbox
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.normalise import sources
from aliquot.sql.plan import NotEstimable
from aliquot.sql.sandbox import TABLE, Stored
from aliquot.sql.syntax import bare, conjuncts, render

_QUICK_ROWS = 10**6
"""In a longer table, counting values anew for each filter would outlast the sample."""


class Joined:
    """The other tables in the FROM of a SELECT that aggregates, and what is known of them."""

    def __init__(self, select: exp.Select, tables: Stored) -> None:
        self._select, self._tables = select, tables
        self._sources = {own.alias: own for own in sources(select) if own.alias}

    def check(self) -> None:
        """Refuse unless each other table has at most one match for what is joined before it."""
        joins = self._select.args.get("joins") or []
        inner = [join.args.get("on") for join in joins if not join.side and not _only_filters(join)]
        shared = [c for own in (self._select.args.get("where"), *inner) for c in _implied(own)]
        waiting = {
            alias: list(_implied(join.args.get("on"))) if (join := _left_join(own)) else shared
            for alias, own in self._sources.items()
            if not _only_filters(own.parent)
        }
        reached = {TABLE}
        while waiting:
            keys = {alias: list(_keys(alias, own, reached)) for alias, own in waiting.items()}
            found = next((alias for alias in keys if self._is_unique(alias, keys[alias])), None)
            if found is None:
                stuck = self._sources[max(keys, key=lambda alias: len(keys[alias]))]
                name = stuck.name if isinstance(stuck, exp.Table) else "a subquery"
                raise NotEstimable(f"a row of {TABLE} can match several rows of {name}")
            reached.add(found)
            del waiting[found]

    def ranges(self, node: exp.Expr) -> dict[str, Range]:
        """Of the other tables' columns in an expression, by their SQL."""
        columns = (c for c in node.find_all(exp.Column) if c.table in self._sources)
        return {render(column): self._range(column) for column in columns}

    def count_values(self, node: exp.Expr) -> float:
        """At most how many values an expression has, if it depends on one other table alone."""
        aliases = {column.table for column in node.find_all(exp.Column)}
        if len(aliases) != 1 or (alias := aliases.pop()) not in self._sources:
            return math.inf
        source = self._sources[alias]
        if self._ask(f"select count(*) from {render(source)}", alias)[0] > _QUICK_ROWS:
            return math.inf
        filters = [
            render(condition)
            for condition in conjuncts(self._select.args.get("where"))
            if _aliases(condition) == {alias}
        ]
        # A row that finds no match gives one more row of nulls.
        unmatched = "union all by name select null as _" * bool(_left_join(source))
        rows = f"(from {render(source)} {unmatched}) as {alias}"
        query = (
            f"select distinct {render(node)} from {rows} where {' and '.join(filters) or 'true'}"
        )
        try:
            return int(self._ask(f"select count(*) from ({query})", alias)[0])
        except QueryError:
            return math.inf

    def _range(self, column: exp.Column) -> Range:
        cell, source = render(column), render(self._sources[column.table])
        query = f"select min({cell} + 0)::double, max({cell} + 0)::double from {source}"
        try:
            low, high = self._ask(query, column.table)
        except QueryError:  # It holds no numbers.
            return UNKNOWN
        return (low, high) if low is not None and low <= high else UNKNOWN

    def _is_unique(self, alias: str, keys: list[exp.Expr]) -> bool:
        cells = sorted({render(key) for key in keys})
        given = " and ".join(f"({cell}) is not null" for cell in cells) or "true"
        distinct = f"count(distinct ({', '.join(cells) or 'true'}))"
        query = f"select count(*) = {distinct} from {render(self._sources[alias])} where {given}"
        return bool(self._ask(query, alias)[0])

    def _ask(self, query: str, alias: str) -> tuple[Any, ...]:
        """In the same words for the same question, whichever query it is for."""
        used = {scan.name.lower() for scan in self._sources[alias].find_all(exp.Table)}
        paths = tuple((n, os.fspath(own)) for n, own in self._tables.items() if n.lower() in used)
        return _answer(re.sub(rf"\b{alias}\b", "_other", query), paths)


@lru_cache(1024)
def _answer(query: str, paths: tuple[tuple[str, Any], ...]) -> tuple[Any, ...]:
    """A stored table never changes, so each question is asked of it once."""
    with sandbox.connect(dict(paths)) as connection:
        return tuple(connection.execute(query).fetchall()[0])


def _only_filters(join: exp.Expr | None) -> bool:
    return isinstance(join, exp.Join) and join.kind in ("SEMI", "ANTI")


def _left_join(source: exp.Expr) -> exp.Join | None:
    join = source.parent
    return join if isinstance(join, exp.Join) and join.side == "LEFT" else None


def _aliases(node: exp.Expr) -> set[str]:
    return {column.table for column in node.find_all(exp.Column)}


def _implied(condition: exp.Expr | None) -> Iterator[exp.Expr]:
    """Its conjuncts, and those that all sides of an OR have in common."""
    for part in conjuncts(condition):
        if isinstance(part, exp.Or):
            right = list(_implied(part.right))
            yield from (own for own in _implied(part.left) if own in right)
        else:
            yield part


def _keys(alias: str, conditions: list[exp.Expr], reached: set[str]) -> Iterator[exp.Expr]:
    """What of one table's must equal something that is known by then."""
    for condition in conditions:
        if isinstance(condition, exp.EQ):
            for own, other in (
                (condition.left, condition.right),
                (condition.right, condition.left),
            ):
                if _aliases(own) == {alias} and _aliases(other) <= reached:
                    yield bare(own)
