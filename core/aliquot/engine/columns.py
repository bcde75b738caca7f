"""Columns for Polars and NumPy. Their names are users' text, and must never be read as patterns."""

import difflib
import re
from collections.abc import Collection, Iterable

import numpy as np
import numpy.typing as npt
import polars as pl
import polars.selectors as cs
from polars.datatypes import DataTypeClass

from aliquot.errors import AliquotError, SourceError

ROW = "__aliquot_row__"
"""The reserved column that holds each row's number in its source, counted from zero."""

MANY_COLUMNS = 500
"""In a wider table, batches are so short that a library's fixed cost for a column dominates."""

EXACT_FLOATS = 2**53
"""A float holds every integer below this."""

_NUMPY_TYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt8}

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]

Scale = Integers | Floats
Hashes = npt.NDArray[np.uint64]

STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def col(name: str) -> pl.Expr:
    """Like `pl.col`, but `*` and `^a$` are plain names."""
    return cs.by_name(name).as_expr() if name == "*" or name.startswith("^") else pl.col(name)


def cells(frame: pl.DataFrame, name: str) -> pl.Series:
    """A column without its name, which a Series' own methods would read as a pattern."""
    return frame.get_column(name).alias("")


def floats(values: pl.Series) -> Floats:
    """Numbers, booleans or times for NumPy, with NaN for null."""
    if type(values.dtype) in _NUMPY_TYPES:  # A cast in Polars has a fixed cost that adds up.
        return values.to_numpy().astype(np.float64, copy=False)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    return physical.cast(pl.Float64).to_numpy()


def on_scale(values: pl.Series) -> Scale:
    """Numbers or times in order, with 0 for null. Integers and times keep every digit."""
    physical = values.to_physical() if values.dtype.is_temporal() else values
    filled = physical.fill_null(0) if physical.has_nulls() else physical
    if filled.dtype.is_signed_integer():
        return (filled if filled.dtype == pl.Int64 else filled.cast(pl.Int64)).to_numpy()
    numbers: Floats = floats(filled) + 0.0  # Adding 0 turns -0 into 0.
    return numbers


def present(values: pl.Series) -> pl.Series:
    """Like `drop_nulls`, at no cost if there are none."""
    return values.drop_nulls() if values.has_nulls() else values


def transposed(height: int, width: int) -> Integers:
    """The order that turns a table's cells, listed row by row, into column by column."""
    return np.arange(height * width).reshape(height, width).T.ravel()


def check_names(wanted: Iterable[str], known: Collection[str]) -> None:
    for name in wanted:
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=8, cutoff=0)
            listed = ", ".join(map(repr, nearest)) + (" and more" if len(known) > 8 else "")
            raise AliquotError(f"There is no column {name!r}. The columns are {listed}.")


def words_of(name: str) -> set[str]:
    """In lower case, whether they are joined as in `trip_id` or as in `tripId`."""
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def check_storable(names: Iterable[str]) -> None:
    """Arrow passes names between libraries as C strings, which end at a NUL."""
    for name in names:
        if "\0" in name:
            raise SourceError(f"The name {name!r} holds a NUL character. Rename it without one.")


def field_names(dtype: pl.DataType | DataTypeClass) -> list[str]:
    """The names inside a nested type, at any depth."""
    if isinstance(dtype, pl.Struct):
        return [name for f in dtype.fields for name in (f.name, *field_names(f.dtype))]
    return field_names(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else []


def leaves(values: pl.Series) -> list[pl.Series]:
    """The plain values inside a column that may be nested."""
    if values.dtype == pl.Struct:
        return [leaf for field in values.struct.unnest() for leaf in leaves(field.alias(""))]
    return leaves(values.explode()) if values.dtype.is_nested() else [values]


def identifier(name: str) -> str:
    """A name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def distinct_names(header: Iterable[str | None]) -> list[str]:
    """Give empty and repeated names one of their own, and leave all others as they are."""
    given = [(name or "").strip() for name in header]
    taken, seen, names = set(given), set(), []
    for position, name in enumerate(given, start=1):
        if not name or name in seen:
            stem = name or f"column_{position}"
            name, copy = stem, 1
            while name in taken:
                copy += 1
                name = f"{stem}_{copy}"
            taken.add(name)
        seen.add(name)
        names.append(name)
    return names


def mix(states: Hashes) -> Hashes:
    """SplitMix64's output for each state."""
    bits = stir(states + STEP)
    bits ^= bits >> np.uint64(31)
    return bits


def stir(bits: Hashes) -> Hashes:
    """The rounds alone, in place: enough where only the leading bits count."""
    for shift, factor in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
