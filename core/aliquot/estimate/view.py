"""The names and the order in which an estimate's groups and measures are shown."""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

from aliquot.columns import distinct_names
from aliquot.estimate.query import Query

ENDS = ("", "_low", "_high")


@dataclass(frozen=True)
class Sort:
    column: str
    descending: bool = False
    nulls_last: bool = True


@dataclass(frozen=True)
class View:
    """How a working frame, with keys `k0`, ... and measures `m0`, ..., is shown."""

    columns: tuple[tuple[str, str], ...]
    """Pairs of a working name and the name shown."""
    sorts: tuple[Sort, ...] = ()
    ends: tuple[str, str] = ("{}_low", "{}_high")
    yielding: str = r"m\d+_"
    """Matches the working columns whose names give way to the others'."""

    @classmethod
    def of(cls, query: Query) -> Self:
        keys = zip(query.key_names, (key.column or key.label for key in query.keys), strict=True)
        return cls((*keys, ("m0", "value")), ends=("low", "high"), yielding="k")

    def arrange(self, working: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        sorts = [*self.sorts, *(Sort(key) for key in keys)]
        if not sorts:
            return working
        return working.sort(
            [pl.col(sort.column).alias(str(i)) for i, sort in enumerate(sorts)],
            descending=[sort.descending for sort in sorts],
            nulls_last=[sort.nulls_last for sort in sorts],
        )

    def show(self, working: pl.DataFrame) -> pl.DataFrame:
        pairs = []
        for source, name in self.columns:
            pairs.append((source, name))
            if source.startswith("m"):
                pairs += [
                    (source + a, b.format(name)) for a, b in zip(ENDS[1:], self.ends, strict=True)
                ]
        ranked = sorted(range(len(pairs)), key=lambda i: bool(re.match(self.yielding, pairs[i][0])))
        names = dict(zip(ranked, distinct_names(pairs[i][1] for i in ranked), strict=True))
        return pl.DataFrame({names[i]: working[source] for i, (source, _) in enumerate(pairs)})
