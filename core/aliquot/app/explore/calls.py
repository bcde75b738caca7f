"""The library's calls that give the page's numbers."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from aliquot.app.code import python_call
from aliquot.exploring.selection import bin_start
from aliquot.sql.query import Measure
from aliquot.stats.bins import Bins, Categories


@dataclass(frozen=True)
class Call:
    """Of a Dataset's method."""

    method: str
    arguments: tuple[str, ...]
    options: dict[str, Any]

    @classmethod
    def of(cls, method: str, *arguments: str | Measure, **options: Any) -> Self:
        """A measure stands for its statistic, its columns and its level."""
        words: list[str] = []
        for given in arguments:
            if isinstance(given, str):
                words.append(given)
            else:
                words += [given.statistic, *(own.label for own in given.arguments)]
                options |= {"q": given.q} if given.statistic == "quantile" else {}
        return cls(method, tuple(words), options)

    @property
    def code(self) -> str:
        return f"print({python_call(f'ds.{self.method}', *self.arguments, **self.options)})"


def for_chart(bins: Bins, measure: Measure, where: str | None, schema: pl.Schema) -> Call:
    name = bins.column.name
    if isinstance(bins, Categories):
        if measure.arguments:
            return Call.of("pivot", measure, rows=name, where=where)
        return Call.of("histogram", name, bins=len(bins.values) or None, where=where)
    if bins.period:
        return Call.of("trend", name, measure, every=bins.period, where=where)
    if measure.arguments:
        return Call.of("pivot", measure, rows=bin_start(bins, schema), where=where)
    edges = bins.edges.to_list() if bins.column.kind == "number" else None
    return Call.of("histogram", name, bins=edges, where=where)
