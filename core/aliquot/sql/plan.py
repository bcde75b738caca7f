"""What the planner makes of a SELECT: queries to estimate, and SQL for all that follows from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from aliquot.sql.exact_rows import Select
from aliquot.sql.query import Measure, Query

REPLICATE, GROUP, SET = "_replicate", "_group", "_set"
"""The columns that number a row of aggregates: its replicate, its group and its grouping set."""
OWN_REPLICATE = "\0"
"""Stands in a remainder's SQL for the one that it is being computed for."""


class NotEstimable(Exception):
    """Its text completes "Ran exactly in DuckDB, because"."""


@dataclass(frozen=True)
class Grouping:
    """One SELECT that aggregates the table's rows. The remainder reads it as a table of groups."""

    queries: tuple[Query, ...]
    """One for each grouping set, all with the same measures."""
    sets: tuple[tuple[int, ...], ...]
    """The numbers that each query's keys have among those of all the sets."""


@dataclass(frozen=True)
class Sort:
    column: str
    descending: bool = False
    nulls_last: bool = True


@dataclass(frozen=True)
class Remainder:
    """The rest of the SELECT, which DuckDB computes from the groups in each replicate."""

    select: Select
    sql: str
    """Without the final ORDER BY and LIMIT. It gives `GROUP`, `columns`, and any more to sort by."""
    columns: tuple[str, ...]
    """Working names: `k3` for a fourth column that is certain, and `m3` for one that is estimated."""
    sorts: tuple[Sort, ...] = ()
    offset: int = 0
    limit: int | None = None
    plain: Mapping[str, int] = field(default_factory=dict)
    """The columns that are just a measure of the first grouping, with its number there."""
    operands: frozenset[tuple[int, int]] = frozenset()
    """The grouping and the number of each measure that is computed with, or that picks rows."""
    largest_unseen: float = math.inf
    """A group of more rows than this must not be missing, as the other rows depend on it."""
    largest_unseen_if_cut: float = math.inf
    """Likewise, once there are so many groups that the final LIMIT leaves some out."""
    least_sums: tuple[tuple[int, int, float], ...] = ()
    """The grouping and the number of each sum that a group needs so much of, to be kept."""
    sums_groups: bool = False
    uses_neighbours: bool = False
    """Whether a window reads the groups next to a row's own."""
    shows_every_group: bool = False
    """Whether it has a row for each group of the first grouping, and no other."""
    is_ranking: bool = False
    """Whether it does no more than keep the groups that come first by one `plain` column."""
    is_literal: bool = True
    """Whether each measure is the very aggregate that was asked for, in every special case too."""
    is_union: bool = False
    is_row_wise: bool = False
    """Whether each row comes from one group alone. Its SQL then gives `REPLICATE` as well."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """If it only names and sorts one query's keys and measures, which of those each column is."""


@dataclass(frozen=True)
class Plan:
    groupings: tuple[Grouping, ...]
    remainder: Remainder | None = None

    @classmethod
    def of(cls, query: Query) -> Self:
        return cls((Grouping((query,), (tuple(range(len(query.keys))),)),))

    @property
    def queries(self) -> list[Query]:
        return [query for grouping in self.groupings for query in grouping.queries]

    def measure(self, column: str) -> Measure | None:
        """What a working column holds, unless it is computed from measures."""
        number = self.remainder.plain.get(column) if self.remainder else int(column[1:])
        return None if number is None else self.queries[0].measures[number]


def groups_table(number: int) -> str:
    return f"_groups_{number}"
