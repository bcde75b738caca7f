"""The names under which an estimate's columns are shown."""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

from aliquot.engine.columns import distinct_names
from aliquot.sql.query import Query
from aliquot.sql.remainder import ENDS


@dataclass(frozen=True)
class View:
    """How a working frame, with keys `k0`, ... and measures `m0`, ..., is shown."""

    columns: tuple[tuple[str, str], ...]
    """Pairs of a working name and the name shown."""
    ends: tuple[str, str] = ("{}_low", "{}_high")
    yielding: str = r"m\d+_"
    """Matches the working columns whose names give way to the others'."""

    @classmethod
    def of(cls, query: Query) -> Self:
        keys = zip(query.key_names, (key.name for key in query.keys), strict=True)
        return cls((*keys, ("m0", "value")), ends=("low", "high"), yielding="k")

    def show(self, working: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({name: working[source] for source, name in self.named()})

    def named(self) -> list[tuple[str, str]]:
        """Like `columns`, with the ends of the intervals, and with no name twice."""
        pairs = []
        for source, name in self.columns:
            pairs.append((source, name))
            if source.startswith("m"):
                pairs += [
                    (source + a, b.format(name)) for a, b in zip(ENDS[1:], self.ends, strict=True)
                ]
        ranked = sorted(range(len(pairs)), key=lambda i: bool(re.match(self.yielding, pairs[i][0])))
        names = dict(zip(ranked, distinct_names(pairs[i][1] for i in ranked), strict=True))
        return [(source, names[i]) for i, (source, _) in enumerate(pairs)]
