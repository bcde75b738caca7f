"""A batch of rows becomes CSR one column at a time, so no dense matrix is ever made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from aliquot.columns import cells
from aliquot.errors import AliquotError
from aliquot.sources import vectors
from aliquot.sources.layout import Layout
from aliquot.sources.vectors import Array, Csr
from aliquot.sparse.memory import index_dtype
from aliquot.sparse.selection import holds_numbers
from aliquot.sparse.values import Values
from aliquot.sparse.vocabulary import (
    UNKNOWN,
    Number,
    OneHot,
    Part,
    Vector,
    Vocabulary,
)


class Entries(NamedTuple):
    """What one part of a vocabulary stores. Its columns count from the part's first."""

    rows: Array
    columns: Array | int
    values: Array
    unknown: int = 0
    """How many cells have no column in the vocabulary."""


@dataclass(frozen=True)
class Encoded:
    matrix: Csr
    labels: pl.Series | None
    unknown: Counter[str]


@dataclass(frozen=True)
class Encoder:
    layout: Layout
    vocabulary: Vocabulary
    values: Values

    def __call__(self, stored: pl.DataFrame) -> Encoded:
        parts, target = self.vocabulary.parts, self.vocabulary.target
        entries = [self._entries(part, cells(stored, part.column)) for part in parts]
        return Encoded(
            assemble(entries, self.vocabulary.offsets, stored.height, self.values.dtype),
            None if target is None else self._parsed(stored, target).alias(target),
            Counter(
                {p.column: e.unknown for p, e in zip(parts, entries, strict=True) if e.unknown}
            ),
        )

    def _parsed(self, stored: pl.DataFrame, name: str) -> pl.Series:
        return self.layout[name].parse(cells(stored, name))

    def _entries(self, part: Part, stored: pl.Series) -> Entries:
        column = self.layout[part.column]
        if isinstance(part, OneHot) and column.kind != "other":
            return category_entries(part, part.spelled(column, stored))
        parsed = column.parse(stored)
        if isinstance(part, Vector) and vectors.is_vector(column.dtype):
            return vector_entries(part, parsed, self.values)
        if isinstance(part, Number) and holds_numbers(column):
            return _number_entries(part, parsed, self.values)
        if isinstance(part, Number) and parsed.null_count() == len(parsed):
            return _number_entries(part, pl.Series(dtype=pl.Int8).clear(len(parsed)), self.values)
        raise AliquotError(
            f"Column {part.column!r} holds {column.type_name}, and the vocabulary takes it as a "
            f"{part.kind} column. Correct its type with the option types."
        )


def _number_entries(part: Number, parsed: pl.Series, values: Values) -> Entries:
    numbers = values.numbers(part.column, parsed)
    rows = np.flatnonzero(numbers != 0)
    stored = values.cast(part.column, numbers[rows])
    if len(gaps := values.gaps(part.column, parsed.null_count())):
        rows = np.concatenate([rows, parsed.is_null().arg_true().to_numpy()])
        stored = np.concatenate([stored, gaps])
    return Entries(rows, 0, stored)


def category_entries(part: OneHot, parsed: pl.Series) -> Entries:
    codes = part.codes(parsed)
    rows = np.flatnonzero(codes != UNKNOWN)
    return Entries(rows, codes[rows], np.ones(len(rows), bool), len(codes) - len(rows))


def vector_entries(part: Vector, parsed: pl.Series, values: Values) -> Entries:
    rows, indices, numbers = vectors.unpack(parsed)
    is_set, is_known = numbers != 0, (part.start <= indices) & (indices < part.stop)
    is_finite = np.isfinite(numbers)
    kept, absent = is_set & is_known & is_finite, np.flatnonzero(is_known & ~is_finite)
    gaps = values.gaps(part.column, len(absent))
    places = np.concatenate([np.flatnonzero(kept), absent[: len(gaps)]])
    stored = np.concatenate([values.cast(part.column, numbers[kept]), gaps])
    unknown = int(np.count_nonzero(is_set & ~is_known))
    return Entries(rows[places], indices[places] - part.start, stored, unknown)


def assemble(
    entries: Sequence[Entries], offsets: Sequence[int], height: int, dtype: np.dtype[Any]
) -> Csr:
    """Set parts side by side. `offsets` holds where each starts, and then the whole width."""
    count, width = sum(len(part.rows) for part in entries), offsets[-1]
    index = index_dtype(height, width, count)
    rows, columns, data = np.empty(count, index), np.empty(count, index), np.empty(count, dtype)
    end = 0
    for part, offset in zip(entries, offsets, strict=False):
        span = slice(end, end := end + len(part.rows))
        rows[span], columns[span], data[span] = part.rows, part.columns + offset, part.values
    return sparse.coo_array((data, (rows, columns)), shape=(height, width)).tocsr()
