"""A store's columns and their types, how a batch changes them, and what a batch must be like."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.engine import limits
from aliquot.engine.columns import EXACT_FLOATS, cells
from aliquot.engine.formatting import listed
from aliquot.io.inference import storable
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column, TableSchema, check_schema
from aliquot.sampling.manifest import encode_schema
from aliquot.store.spec import RESERVED, BatchError, Spec

_BITS: dict[type, int] = {
    pl.Int8: 7,
    pl.Int16: 15,
    pl.Int32: 31,
    pl.Int64: 63,
    pl.UInt8: 8,
    pl.UInt16: 16,
    pl.UInt32: 32,
    pl.UInt64: 64,
    pl.Float16: 11,
    pl.Float32: 24,
    pl.Float64: 53,
}
"""Each type holds the whole numbers of this many bits exactly."""
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_DECIMAL_DIGITS = 38


def _stored_type(dtype: pl.DataType) -> pl.DataType:
    """Categories become text, as every writer has its own."""
    match dtype:
        case pl.Categorical() | pl.Enum():
            return pl.String()
        case pl.List(inner=pl.DataType() as inner):
            return pl.List(_stored_type(inner))
        case pl.Array(inner=pl.DataType() as inner):
            return pl.Array(_stored_type(inner), dtype.size)
        case pl.Struct():
            return pl.Struct({name: _stored_type(inner) for name, inner in _members(dtype).items()})
    return storable(dtype)


def _is_large(values: pl.Series) -> bool:
    """Whether there are integers that floats would round, or times beyond nanoseconds' range."""
    if isinstance(values.dtype, pl.Int64 | pl.UInt64):
        limit = EXACT_FLOATS
    elif isinstance(values.dtype, pl.Datetime | pl.Duration):
        limit = 2**63 // _NANOSECONDS[values.dtype.time_unit]
    else:
        return False
    numbers = values if values.dtype.is_integer() else values.cast(pl.Int64)
    return any(isinstance(end, int) and abs(end) > limit for end in (numbers.min(), numbers.max()))


def _supertype(
    one: pl.DataType, other: pl.DataType, large: tuple[bool, bool] = (True, True)
) -> pl.DataType | None:
    """The narrowest type that loses no value of either, given which of them `_is_large`."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    sides = list(zip((one, other), large, strict=True))
    if type(one) in _BITS and type(other) in _BITS:
        return _number_supertype(sides)
    if isinstance(one, pl.Datetime | pl.Duration) and isinstance(other, type(one)):
        return _time_supertype(sides)
    match one, other:
        case (pl.Decimal(), _) | (_, pl.Decimal()):
            return _decimal_supertype(one, other)
        case pl.List(inner=pl.DataType() as first), pl.List(inner=pl.DataType() as second):
            return None if (inner := _supertype(first, second)) is None else pl.List(inner)
        case pl.Array(inner=pl.DataType() as first), pl.Array(inner=pl.DataType() as second):
            inner = _supertype(first, second) if one.size == other.size else None
            return None if inner is None else pl.Array(inner, one.size)
        case pl.Struct(), pl.Struct():
            return _struct_supertype(_members(one), _members(other))
    return None


def _number_supertype(sides: list[tuple[pl.DataType, bool]]) -> pl.DataType | None:
    is_float = any(dtype.is_float() for dtype, _ in sides)
    is_signed = any(dtype.is_signed_integer() for dtype, _ in sides)
    bits = max(
        min(_BITS[type(dtype)], 53) if is_float and not large else _BITS[type(dtype)]
        for dtype, large in sides
    )
    family = "Float" if is_float else "Int" if is_signed else "UInt"
    fitting = (kind for kind in _BITS if kind.__name__.startswith(family) and _BITS[kind] >= bits)
    return next((kind() for kind in fitting), None)


def _time_supertype(sides: list[tuple[pl.DataType, bool]]) -> pl.DataType | None:
    zones = [getattr(dtype, "time_zone", None) for dtype, _ in sides]
    units = [getattr(dtype, "time_unit") for dtype, _ in sides]  # noqa: B009
    finest = min(units, key=_NANOSECONDS.__getitem__)
    overflows = any(large and unit != finest for unit, (_, large) in zip(units, sides, strict=True))
    if overflows or zones.count(None) == 1:
        return None
    return pl.Duration(finest) if sides[0][0] == pl.Duration else pl.Datetime(finest, zones[0])


def _decimal_supertype(*dtypes: pl.DataType) -> pl.DataType | None:
    whole = scale = 0
    for dtype in dtypes:
        if isinstance(dtype, pl.Decimal):
            whole, scale = max(whole, dtype.precision - dtype.scale), max(scale, dtype.scale)
        elif dtype.is_integer():
            whole = max(whole, len(str(2 ** _BITS[type(dtype)])))
        else:
            return None
    return pl.Decimal(whole + scale, scale) if whole + scale <= _DECIMAL_DIGITS else None


def _struct_supertype(
    one: dict[str, pl.DataType], other: dict[str, pl.DataType]
) -> pl.DataType | None:
    members = dict(one)
    for name, dtype in other.items():
        if (both := _supertype(members.get(name, dtype), dtype)) is None:
            return None
        members[name] = both
    return pl.Struct(members)


def _members(dtype: pl.Struct) -> dict[str, pl.DataType]:
    return dict(pl.Schema(dtype.to_schema()))


def _cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """The values in another type, unless that changes any of them."""
    converted = values.cast(dtype, strict=False)
    return converted if converted.cast(values.dtype, strict=False).equals(values) else None


@dataclass(frozen=True)
class Field:
    name: str
    dtype: pl.DataType
    since: int = 0
    """Older files hold a column of this name only if that one was dropped."""
    is_large: bool = False
    """Whether some value keeps the type from widening, as 2**60 cannot become a float."""
    spelling: str | None = None
    placeholders: tuple[str, ...] = TEXT_PLACEHOLDERS
    written_as: frozenset[str] = frozenset()
    """The spellings of the text that its dates or times were read from."""

    @property
    def column(self) -> Column:
        if self.dtype != pl.String:
            return Column(self.name, self.dtype)
        return Column(self.name, self.dtype, self.spelling, self.placeholders)

    def widened(self, given: "Field") -> "Field | None":
        if isinstance(self.dtype, pl.Null):
            return replace(given, since=self.since)
        both = replace(self, written_as=self.written_as | given.written_as)
        if self.dtype == given.dtype and self.is_large >= given.is_large:
            return both
        dtype = _supertype(self.dtype, given.dtype, (self.is_large, given.is_large))
        is_large = self.is_large or given.is_large
        return None if dtype is None else replace(both, dtype=dtype, is_large=is_large)

    def meaning(self, column: Column) -> "Field":
        """With what a table knows about its text."""
        if column.dtype.is_temporal():
            return replace(self, written_as=frozenset(filter(None, [column.spelling])))
        spelling = column.for_other_rows().spelling
        return replace(self, spelling=spelling, placeholders=column.placeholders)

    def refusal(self, given: pl.DataType) -> BatchError:
        return BatchError(
            f"Column {self.name!r} is {self.dtype} in the store and {given} in the batch, and no "
            f"type holds the values of both. Cast it to {self.dtype}, or give it another name."
        )


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]

    @classmethod
    def untyped(cls, names: Iterable[str]) -> "Schema":
        return cls({name: Field(name, pl.Null()) for name in names})

    @cached_property
    def dtypes(self) -> pl.Schema:
        return pl.Schema({name: field.dtype for name, field in self.fields.items()})

    @cached_property
    def table_schema(self) -> TableSchema:
        return TableSchema(tuple(field.column for field in self.fields.values()))

    def select(self, names: Iterable[str]) -> pl.Schema:
        return pl.Schema({name: self.fields[name].dtype for name in names})

    def evolve(self, given: Iterable[Field], version: int) -> "Schema":
        """The schema from `version` on, which brings these columns."""
        fields = dict(self.fields)
        for field in given:
            known = fields.get(field.name) or Field(field.name, pl.Null(), version)
            if (both := known.widened(field)) is None:
                raise known.refusal(field.dtype)
            fields[field.name] = both
        limits.check_columns(len(fields), "With this batch, the store")
        return self if fields == self.fields else Schema(fields)

    def without(self, names: Iterable[str]) -> "Schema":
        gone = set(names)
        return Schema({name: field for name, field in self.fields.items() if name not in gone})

    def encode(self) -> str:
        fields = [
            {
                "name": field.name,
                "since": field.since,
                "is_vast": field.is_large,
                "spelling": field.spelling,
                "placeholders": field.column.placeholders,
                "written_as": sorted(field.written_as),
            }
            for field in self.fields.values()
        ]
        return json.dumps({"fields": fields, "arrow_schema": encode_schema(self.dtypes)})


@lru_cache(maxsize=16)
def decode(text: str) -> Schema:
    content = json.loads(text)
    dtypes = pl.Schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(content["arrow_schema"]))))
    fields = [
        Field(
            f["name"],
            dtype,
            f["since"],
            f["is_vast"],
            f["spelling"],
            tuple(f["placeholders"]),
            frozenset(f.get("written_as", ())),
        )
        for f, dtype in zip(content["fields"], dtypes.values(), strict=True)
    ]
    return Schema({field.name: field for field in fields})


def conform(
    rows: pl.DataFrame, spec: Spec, schema: Schema
) -> tuple[pl.DataFrame, dict[str, Field]]:
    """A batch in types that the store can take, and a description of each of its columns."""
    if missing := [name for name in spec.key if name not in rows.columns]:
        raise BatchError(
            f"The batch lacks the key column {missing[0]!r}. "
            f"Its columns are {listed(rows.columns) or 'none'}. Add or rename that column."
        )
    check_schema(dtypes := rows.schema)
    columns, fields, roles = {}, {}, spec.roles
    for name, dtype in dtypes.items():
        if name.startswith(RESERVED):
            raise BatchError(f"Names that start with {RESERVED} are reserved. Rename {name!r}.")
        if dtype == pl.Object:
            raise BatchError(f"Column {name!r} holds Python objects. Convert it first.")
        if _has_empty_struct(dtype):
            raise BatchError(
                f"Column {name!r} is {dtype}, and Parquet cannot hold a struct without members. "
                "Drop the column, or give it one."
            )
        values = _converted(cells(rows, name), _stored_type(dtype), name)
        if name in roles:
            values = _cast_for_role(roles[name], values, name)
        columns[name], fields[name] = _cast_for_field(schema.fields.get(name), values, name)
    is_same = all(fields[name].dtype == dtype for name, dtype in dtypes.items())
    return rows if is_same else pl.DataFrame(columns), fields


def _has_empty_struct(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return not dtype.fields or any(_has_empty_struct(member.dtype) for member in dtype.fields)
    return isinstance(dtype, pl.List | pl.Array) and _has_empty_struct(dtype.inner)


def _cast_for_role(role: str, values: pl.Series, name: str) -> pl.Series:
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


def _cast_for_field(known: Field | None, values: pl.Series, name: str) -> tuple[pl.Series, Field]:
    """Where the store's column cannot widen, values that it holds exactly are still welcome."""
    given = Field(name, values.dtype, is_large=_is_large(values))
    if known is None or known.widened(given):
        return values, given
    if values.null_count() == len(values):
        return pl.Series(dtype=known.dtype).clear(len(values)), Field(name, known.dtype)
    is_alike = known.dtype.is_numeric() and values.dtype.is_numeric()
    if isinstance(known.dtype, pl.Datetime) and isinstance(values.dtype, pl.Datetime):
        is_alike = known.dtype.time_zone == values.dtype.time_zone
    if not is_alike or (fitted := _cast_exactly(values, known.dtype)) is None:
        raise known.refusal(values.dtype)
    return fitted, Field(name, known.dtype, is_large=_is_large(fitted))


def _converted(values: pl.Series, dtype: pl.DataType, name: str) -> pl.Series:
    if values.dtype == dtype:
        return values
    if (converted := _cast_exactly(values, dtype)) is None:
        raise BatchError(
            f"Column {name!r} is {values.dtype}, and the store keeps it as {dtype}, which would "
            "change some of its values. Round or cast them first."
        )
    return converted
