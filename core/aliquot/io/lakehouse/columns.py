"""A file's columns as its table has them now: renamed, widened, added or dropped since."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import col

FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"aliquot:stored_names"
"""The metadata by which a field is found in a file: its number, or else names apart by NULs."""


def as_current(
    stored: pa.Schema, current: pa.Schema, types: pl.Schema, constants: Mapping[str, Any]
) -> dict[str, pl.Expr]:
    """What gives each of the `current` columns, whose `types` these are in Polars."""
    columns = {}
    for field, place, (name, dtype) in zip(
        current, _places(stored, current), types.items(), strict=True
    ):
        if place is None:
            columns[name] = pl.lit(constants.get(field.name)).cast(dtype)
        else:
            own = stored.field(place)
            columns[name] = _converted(col(own.name), own.type, field.type, dtype)
    return columns


def with_inner(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """A field in which those directly inside it are changed."""
    dtype = field.type
    if pa.types.is_struct(dtype):
        return field.with_type(pa.struct(map(change, dtype)))
    if pa.types.is_map(dtype):
        return field.with_type(pa.map_(dtype.key_field, change(dtype.item_field)))
    is_list = pa.types.is_list(dtype) or pa.types.is_large_list(dtype)
    return field.with_type(pa.large_list(change(dtype.value_field))) if is_list else field


def _places(stored: Iterable[pa.Field], current: Iterable[pa.Field]) -> list[int | None]:
    """Where each current field is among the stored ones."""
    by_id = {_metadata(field, FIELD_ID): place for place, field in enumerate(stored)}
    by_name = {field.name.casefold(): place for place, field in enumerate(stored)}

    def find(field: pa.Field) -> int | None:
        if (number := _metadata(field, FIELD_ID)) and any(by_id):
            return by_id.get(number)
        names = (_metadata(field, STORED_NAMES) or field.name).casefold().split("\0")
        return next((by_name[name] for name in names if name in by_name), None)

    return list(map(find, current))


def _metadata(field: pa.Field, key: bytes) -> str:
    return str((field.metadata or {}).get(key, b"").decode())


def _converted(values: pl.Expr, stored: pa.DataType, current: pa.DataType, dtype: Any) -> pl.Expr:
    if pa.types.is_struct(current):
        fields = [
            pl.lit(None, own.dtype).alias(own.name)
            if place is None
            else _converted(values.struct[place], stored[place].type, field.type, own.dtype).alias(
                own.name
            )
            for field, place, own in zip(
                current, _places(stored, current), dtype.fields, strict=True
            )
        ]
        return pl.when(values.is_not_null()).then(pl.struct(fields))
    if pa.types.is_map(current) and pa.types.is_nested(current.item_type):
        entry = pl.element().struct
        item = _converted(entry[1], stored.item_type, current.item_type, dtype.value)
        values = values.map.entries().list.eval(pl.struct(key=entry[0], value=item))
    elif dtype == pl.List and pa.types.is_nested(current.value_type):
        item = _converted(pl.element(), stored.value_type, current.value_type, dtype.inner)
        values = values.list.eval(item)
    return values.cast(dtype)
