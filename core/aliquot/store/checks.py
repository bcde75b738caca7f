"""What a batch must be like before any of it is written."""

from collections.abc import Iterable

import polars as pl

from aliquot.columns import cells
from aliquot.store.errors import BatchError
from aliquot.store.schema import Field, Schema
from aliquot.store.spec import RESERVED, Spec
from aliquot.store.widening import exactly, is_vast, kept_as


def conform(
    rows: pl.DataFrame, spec: Spec, schema: Schema
) -> tuple[pl.DataFrame, dict[str, Field]]:
    """A batch in types that the store can take, and a description of each of its columns."""
    if missing := [name for name in spec.key if name not in rows.columns]:
        raise BatchError(
            f"The batch lacks the key column {missing[0]!r}. Its columns are "
            f"{_listed(rows.columns)}. Add or rename that column."
        )
    columns, fields, roles = {}, {}, spec.roles
    for name, dtype in rows.schema.items():
        if name.startswith(RESERVED):
            raise BatchError(f"Names that start with {RESERVED} are reserved. Rename {name!r}.")
        if dtype == pl.Object:
            raise BatchError(f"Column {name!r} holds Python objects. Convert it first.")
        if _is_hollow(dtype):
            raise BatchError(
                f"Column {name!r} is {dtype}, and Parquet cannot hold a struct without members. "
                "Drop the column, or give it one."
            )
        values = cells(rows, name)
        if (kept := kept_as(dtype)) != dtype:
            values = _converted(values, kept, name)
        if name in roles:
            values = _fit_for(roles[name], values, name)
        columns[name], fields[name] = _fit_into(schema.fields.get(name), values, name)
    return pl.DataFrame(columns), fields


def _is_hollow(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return not dtype.fields or any(_is_hollow(member.dtype) for member in dtype.fields)
    return isinstance(dtype, pl.List | pl.Array) and _is_hollow(dtype.inner)


def _fit_for(role: str, values: pl.Series, name: str) -> pl.Series:
    dtype = values.dtype
    if blank := values.null_count() + (values.is_nan().sum() if dtype.is_float() else 0):
        raise BatchError(
            f"The {role} column {name!r} is null in {blank:,} of the batch's {len(values):,} "
            "rows, and must never be. Fill or drop those rows."
        )
    if role == "event time":
        is_fit, kinds = dtype.is_numeric() or dtype.is_temporal(), "numbers, dates or times"
    else:
        is_fit = dtype.is_integer() or dtype in (
            *(pl.String, pl.Date, pl.Datetime),
            pl.Binary if role == "key" else pl.Boolean,
        )
        kinds = "text, integers, dates or times"
    if values.is_empty():
        return values if is_fit else values.cast(pl.Null)
    if not is_fit:
        raise BatchError(f"The {role} column {name!r} is {dtype}; it must hold {kinds}. Cast it.")
    if isinstance(dtype, pl.Datetime) and role != "event time":
        # One unit for good, as buckets and partitions go by the stored number.
        return _converted(values, pl.Datetime("us", dtype.time_zone), name)
    return values


def _fit_into(known: Field | None, values: pl.Series, name: str) -> tuple[pl.Series, Field]:
    """Where the store's column cannot widen, values that it holds exactly are still welcome."""
    given = Field(name, values.dtype, is_vast=is_vast(values))
    if known is None or known.widened(given):
        return values, given
    if values.null_count() == len(values):
        return pl.Series(dtype=known.dtype).clear(len(values)), Field(name, known.dtype)
    is_alike = known.dtype.is_numeric() and values.dtype.is_numeric()
    if isinstance(known.dtype, pl.Datetime) and isinstance(values.dtype, pl.Datetime):
        is_alike = known.dtype.time_zone == values.dtype.time_zone
    if not is_alike or (fitted := exactly(values, known.dtype)) is None:
        raise known.refusal(values.dtype)
    return fitted, Field(name, known.dtype, is_vast=is_vast(fitted))


def _converted(values: pl.Series, dtype: pl.DataType, name: str) -> pl.Series:
    if values.dtype == dtype:
        return values
    if (converted := exactly(values, dtype)) is None:
        raise BatchError(
            f"Column {name!r} is {values.dtype}, and the store keeps it as {dtype}, which would "
            "change some of its values. Round or cast them first."
        )
    return converted


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "") or "none"
