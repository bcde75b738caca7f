"""A partition's values, and the text by which the catalog knows it."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.store.frames import numbered, take
from aliquot.store.spec import StoreError

WHOLE = "[]"
"""The one partition of a store that has no partition columns."""


def encode(values: pl.DataFrame) -> list[str]:
    """Each row as a JSON list. Dates count days, and times microseconds, since 1970."""
    columns = [
        (c.cast(pl.Int64) if c.dtype.is_temporal() else c).to_list() for c in numbered(values)
    ]
    return [json.dumps(row, separators=(",", ":")) for row in zip(*columns, strict=True)]


class Partitions:
    """Some partitions, in the order of their values."""

    def __init__(self, names: Iterable[str], schema: pl.Schema) -> None:
        self.names = sorted(set(names), key=json.loads)
        self._positions = {name: position for position, name in enumerate(self.names)}
        rows = [json.loads(name) for name in self.names]
        self.values = pl.DataFrame(
            {
                name: pl.Series([row[i] for row in rows], dtype=schema[name])
                for i, name in enumerate(schema)
            }
        )

    @property
    def labels(self) -> list[str]:
        """The values as people write them."""
        if not self.values.width:
            return ["all rows"] * len(self.names)
        return [_label(row) for row in self.values.iter_rows()]

    def constants(self, name: str, wanted: Iterable[str], rows: int) -> list[pl.Series]:
        """Those of the wanted columns that one partition fixes."""
        position = self._positions[name]
        return [c.new_from_index(position, rows) for c in self.values if c.name in wanted]

    def values_of(self, names: Sequence[str], places: Integers) -> pl.DataFrame:
        """The values of the partition `names[place]` for each place."""
        return take(self.values, np.array([self._positions[n] for n in names], np.int64)[places])

    def choose(self, wanted: object) -> set[str]:
        """Find partitions by value, or by label. Several columns' values come as a tuple."""
        if wanted is None:
            return set(self.names)
        known: dict[object, str] = dict(zip(self.labels, self.names, strict=True))
        known |= zip(self.values.iter_rows(), self.names, strict=False)
        chosen = set()
        many = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        for value in many:
            row = tuple(value) if isinstance(value, tuple | list) else (value,)
            if (name := known.get(row) or known.get(_label(row))) is None:
                listed = "; ".join(self.labels[:8]) + ("; ..." if len(self.names) > 8 else "")
                raise StoreError(f"There is no partition {value!r}. There are: {listed or 'none'}.")
            chosen.add(name)
        return chosen

    def holding(self, rows: pl.DataFrame) -> set[str]:
        """The partitions of some rows."""
        columns = self.values.columns
        return set(encode(numbered(rows[columns]).unique())) if columns else {WHOLE}

    def matching(self, predicate: pl.Expr | None) -> set[str]:
        """The partitions that may hold rows which pass a filter."""
        chosen = set(self.names)
        for condition in () if predicate is None else _conditions(predicate):
            names = set(condition.meta.root_names())
            if names and names <= set(self.values.columns):
                passes = self.values.select(condition).to_series()
                chosen &= {name for name, kept in zip(self.names, passes, strict=True) if kept}
        return chosen


def _label(row: Sequence[object]) -> str:
    return ", ".join(map(str, row))


def _conditions(predicate: pl.Expr) -> Iterator[pl.Expr]:
    """The parts of a predicate that are joined by `&`."""
    parts = predicate.meta.pop()
    if len(parts) == 2 and any(predicate.meta.eq(a & b) for a, b in (parts, parts[::-1])):
        for part in parts:
            yield from _conditions(part)
    else:
        yield predicate
