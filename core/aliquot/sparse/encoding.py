"""A batch of rows becomes CSR a few columns at a time, so no dense matrix is ever made."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl
from propcache.api import cached_property
from scipy import sparse

from aliquot.engine.columns import EXACT_FLOATS, cells
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.matrices import Array, Csr
from aliquot.io.schema import TableSchema
from aliquot.sparse.vocabulary import (
    UNKNOWN,
    Number,
    OneHot,
    Part,
    Vector,
    Vocabulary,
    holds_numbers,
)

Missing = Literal["nan", "zero", "error"]

DTYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"),
    *("int64", "uint64", "float64", "bool"),
)


def _is_dtype(given: Any) -> bool:
    try:
        return (given if isinstance(given, str) else np.dtype(given).name) in DTYPES
    except (TypeError, ValueError):
        return False


DType: TypeAlias = Annotated["npt.DTypeLike", _is_dtype, f"one of {', '.join(DTYPES)}"]

ADVICE = {
    "Dense": "most values are set, or a library needs it",
    "CSR": "row access, products and training",
    "CSC": "column access and statistics by column",
    "COO": "building from lists of entries, and exchange",
    "LIL": "building or changing row by row",
    "DOK": "building or changing cell by cell, in any order",
}
"""What each format suits."""

ESTIMATED = ("LIL", "DOK")
"""These hold Python objects, whose sizes vary with the values and the interpreter."""

_POINTER, _LIST, _PAIR, _INTEGER, _FLOAT, _SCALAR = 8, 56, 56, 32, 24, 32
_SHARED_INTEGERS = 257

_STRIP_CELLS = 2**18
"""So many stay in the processor's cache."""
_PLAIN_TYPES = {
    *(pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64),
    *(pl.UInt8, pl.UInt16, pl.UInt32, pl.Float32, pl.Float64),
}


@dataclass(frozen=True)
class Values:
    """How cells become a matrix's values."""

    dtype: np.dtype[Any]
    missing: Missing = "nan"
    rounding: bool = False

    def __post_init__(self) -> None:
        if self.rounding and self.dtype.kind != "f":
            raise AliquotError(f"Rounding applies to float32 and float64, not to {self.dtype}.")

    def numbers(self, column: str, parsed: pl.Series) -> Array:
        """A column for NumPy, with zero where it is null."""
        if parsed.dtype.is_decimal():
            parsed = self._from_decimals(column, parsed)
        elif parsed.dtype == pl.Float16:
            parsed = parsed.cast(pl.Float32)
        return (parsed.fill_null(strategy="zero") if parsed.has_nulls() else parsed).to_numpy()

    def cast(self, column: str, numbers: Array) -> Array:
        if numbers.dtype == self.dtype:
            return numbers
        with np.errstate(invalid="ignore", over="ignore"):
            cast = numbers.astype(self.dtype)
            fits = np.isfinite(cast) if self.rounding else _are_equal(cast, numbers)
        if not fits.all():
            raise self._misfit(column, numbers[~fits][0].item())
        return cast

    def gaps(self, column: str, count: int) -> Array:
        """What is stored for some missing cells: NaN for each, or nothing."""
        if self.missing == "zero" or not count:
            return np.empty(0, self.dtype)
        if self.missing == "nan" and self.dtype.kind == "f":
            return np.full(count, np.nan, self.dtype)
        raise AliquotError(
            f"Column {column!r} has missing cells or errors. Store them as NaN (missing_as='nan' with "
            "a float dtype), count them as zero (missing_as='zero'), or fill them first."
        )

    def _from_decimals(self, column: str, decimals: pl.Series) -> pl.Series:
        whole = decimals.cast(pl.Int64, strict=False)
        if whole.cast(decimals.dtype, strict=False).equals(decimals):
            return whole
        floats = decimals.cast(pl.Float64)
        back = floats.cast(pl.String).cast(decimals.dtype, strict=False)
        if not self.rounding and not back.equals(decimals):
            raise self._misfit(column, decimals.filter(back.ne_missing(decimals))[0])
        return floats

    def _misfit(self, column: str, value: object) -> AliquotError:
        wider = "int64 or uint64" if isinstance(value, int) else "float64"
        ways = [f"choose the dtype {wider}"] * (self.dtype.name not in wider)
        ways += ["allow rounding"] * (self.dtype.kind == "f" and not self.rounding)
        return AliquotError(
            f"Column {column!r} holds {value}, which {self.dtype} cannot hold exactly. "
            f"Leave the column out{''.join(f', or {way}' for way in ways)}."
        )


def _are_equal(cast: Array, numbers: Array) -> Array:
    """Casting back alone misses a wrapped sign, and comparing alone a rounded integer."""
    return np.asarray((cast.astype(numbers.dtype) == numbers) & (cast == numbers))


def index_dtype(*sizes: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if max(sizes) < 2**31 else np.int64)


@dataclass(frozen=True)
class FormatSizes:
    """What a matrix takes in each format, in bytes."""

    rows: int
    columns: int
    stored: int
    itemsize: int = 8

    def bytes(self) -> dict[str, int]:
        sizes = self.dense, self.csr, self.csc, self.coo, self.lil, self.dok
        return dict(zip(ADVICE, sizes, strict=True))

    @property
    def dense(self) -> int:
        return self.rows * self.columns * self.itemsize

    @property
    def csr(self) -> int:
        return self.stored * (self.itemsize + self._index) + (self.rows + 1) * self._index

    @property
    def csc(self) -> int:
        return FormatSizes(self.columns, self.rows, self.stored, self.itemsize).csr

    @property
    def coo(self) -> int:
        return self.stored * (self.itemsize + 2 * index_dtype(self.rows, self.columns).itemsize)

    @property
    def lil(self) -> int:
        """Two lists a row, which point to a Python number for each index and each value."""
        # Python keeps one copy of each small integer.
        index = _INTEGER * max(0, 1 - _SHARED_INTEGERS / max(self.columns, 1))
        entry = 2 * _POINTER + _FLOAT + index
        return round(self.rows * 2 * (_POINTER + _LIST) + self.stored * entry)

    @property
    def dok(self) -> int:
        """A hash table at most two thirds full, from pairs of NumPy integers to NumPy scalars."""
        slots = 1 << math.ceil(math.log2(max(1.5 * self.stored, 8)))
        return slots * (4 + 2 * _POINTER) + self.stored * (_PAIR + 3 * _SCALAR)

    @property
    def break_even(self) -> float:
        """The density below which CSR is smaller than the dense array."""
        spare = self.dense - (self.rows + 1) * self._index
        return max(0, spare / (self.itemsize + self._index) / max(self.rows * self.columns, 1))

    @property
    def _index(self) -> int:
        return index_dtype(self.rows, self.columns, self.stored).itemsize


class Entries(NamedTuple):
    """What a part of a vocabulary stores, or neighbouring ones. Columns count from their first."""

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
    schema: TableSchema
    vocabulary: Vocabulary
    values: Values

    def __call__(self, stored: pl.DataFrame) -> Encoded:
        entries, target = dict(self._all_entries(stored)), self.vocabulary.target
        offsets = [self.vocabulary.offsets[place] for place in (*entries, -1)]
        return Encoded(
            assemble(list(entries.values()), offsets, stored.height, self.values.dtype),
            None
            if target is None
            else self.schema[target].parse(cells(stored, target)).alias(target),
            Counter({self.vocabulary.parts[at].column: e.unknown for at, e in entries.items()}),
        )

    @cached_property
    def _stretches(self) -> list[tuple[bool, list[int]]]:
        """The places of neighbouring parts that all are plain numbers, or none of which is."""

        def is_plain(place: int) -> bool:
            part = self.vocabulary.parts[place]
            column = self.schema[part.column]
            is_as_stored = type(column.dtype) in _PLAIN_TYPES and not column.placeholders
            return isinstance(part, Number) and is_as_stored

        alike = groupby(range(len(self.vocabulary.parts)), is_plain)
        return [(are_plain, list(places)) for are_plain, places in alike]

    def _all_entries(self, stored: pl.DataFrame) -> Iterator[tuple[int, Entries]]:
        """Each with the place of its first part. Short columns go in strips, to share the fixed cost."""
        parts, step = self.vocabulary.parts, _STRIP_CELLS // (stored.height + 1) + 1
        for are_plain, places in self._stretches:
            for strip in (places[at : at + step] for at in range(0, len(places), step)):
                names = [parts[place].column for place in strip]
                if are_plain and (entries := _strip_entries(stored[:, names], self.values)):
                    yield strip[0], entries
                else:
                    for place, name in zip(strip, names, strict=True):
                        yield place, self._entries(parts[place], cells(stored, name))

    def _entries(self, part: Part, stored: pl.Series) -> Entries:
        column = self.schema[part.column]
        if isinstance(part, OneHot) and column.kind != "other":
            return category_entries(part, part.spelled(column, stored))
        parsed = column.parse(stored)
        if isinstance(part, Vector) and matrices.is_vector(column.dtype):
            return vector_entries(part, parsed, self.values)
        if isinstance(part, Number) and holds_numbers(column):
            return _number_entries(part, parsed, self.values)
        if isinstance(part, Number) and parsed.null_count() == len(parsed):
            return _number_entries(part, pl.Series(dtype=pl.Int8).clear(len(parsed)), self.values)
        raise AliquotError(
            f"Column {part.column!r} holds {column.type_name}, and the vocabulary takes it as a "
            f"{part.kind} column. Correct its type with the option types."
        )


def _strip_entries(strip: pl.DataFrame, values: Values) -> Entries | None:
    """None if the columns have to be taken one by one: to stay exact, or to name one in an error."""
    numbers = strip.to_numpy(order="fortran").ravel("F")
    if numbers.dtype == object:  # Booleans with nulls
        return None
    places = np.flatnonzero(numbers != 0)
    numbers = numbers.take(places)
    is_finite = np.isfinite(numbers)
    present = numbers if is_finite.all() else numbers[is_finite]
    if max(-float(present.min(initial=0)), float(present.max(initial=0))) >= EXACT_FLOATS:
        return None
    try:
        stored, gaps = values.cast("", present), values.gaps("", len(numbers) - len(present))
    except AliquotError:
        return None
    if len(gaps):
        stored, present = np.full(len(numbers), gaps[0]), stored
        stored[is_finite] = present
    elif len(present) < len(numbers):
        places = places[is_finite]
    places = places.astype(index_dtype(strip.height * strip.width))
    columns = places // max(strip.height, 1)
    return Entries(places - columns * strip.height, columns, stored)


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
    rows, indices, numbers = matrices.unpack(parsed)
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
