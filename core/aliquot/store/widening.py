"""Which types a store keeps, and which of them hold every value of which others."""

import polars as pl

from aliquot.sources.evidence import EXACT_FLOATS, storable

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


def kept_as(dtype: pl.DataType) -> pl.DataType:
    """Categories become text, as every writer has its own."""
    match dtype:
        case pl.Categorical() | pl.Enum():
            return pl.String()
        case pl.List(inner=pl.DataType() as inner):
            return pl.List(kept_as(inner))
        case pl.Array(inner=pl.DataType() as inner):
            return pl.Array(kept_as(inner), dtype.size)
        case pl.Struct():
            return pl.Struct({name: kept_as(inner) for name, inner in _members(dtype).items()})
    return storable(dtype)


def is_vast(values: pl.Series) -> bool:
    """Whether there are integers that floats would round, or times beyond nanoseconds' range."""
    if values.dtype in (pl.Int64, pl.UInt64):
        limit = EXACT_FLOATS
    elif isinstance(values.dtype, pl.Datetime | pl.Duration):
        limit = 2**63 // _NANOSECONDS[values.dtype.time_unit]
    else:
        return False
    numbers = values if values.dtype.is_integer() else values.cast(pl.Int64)
    return any(isinstance(end, int) and abs(end) > limit for end in (numbers.min(), numbers.max()))


def wider(
    one: pl.DataType, other: pl.DataType, vast: tuple[bool, bool] = (True, True)
) -> pl.DataType | None:
    """The narrowest type that loses no value of either, given which of them `is_vast`."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    sides = list(zip((one, other), vast, strict=True))
    if type(one) in _BITS and type(other) in _BITS:
        return _number(sides)
    if isinstance(one, pl.Datetime | pl.Duration) and isinstance(other, type(one)):
        return _time(sides)
    match one, other:
        case (pl.Decimal(), _) | (_, pl.Decimal()):
            return _decimal(one, other)
        case pl.List(inner=pl.DataType() as first), pl.List(inner=pl.DataType() as second):
            return None if (inner := wider(first, second)) is None else pl.List(inner)
        case pl.Array(inner=pl.DataType() as first), pl.Array(inner=pl.DataType() as second):
            inner = wider(first, second) if one.size == other.size else None
            return None if inner is None else pl.Array(inner, one.size)
        case pl.Struct(), pl.Struct():
            return _struct(_members(one), _members(other))
    return None


def _number(sides: list[tuple[pl.DataType, bool]]) -> pl.DataType | None:
    is_float = any(dtype.is_float() for dtype, _ in sides)
    is_signed = any(dtype.is_signed_integer() for dtype, _ in sides)
    bits = max(
        min(_BITS[type(dtype)], 53) if is_float and not vast else _BITS[type(dtype)]
        for dtype, vast in sides
    )
    family = "Float" if is_float else "Int" if is_signed else "UInt"
    fitting = (kind for kind in _BITS if kind.__name__.startswith(family) and _BITS[kind] >= bits)
    return next((kind() for kind in fitting), None)


def _time(sides: list[tuple[pl.DataType, bool]]) -> pl.DataType | None:
    zones = [getattr(dtype, "time_zone", None) for dtype, _ in sides]
    units = [getattr(dtype, "time_unit") for dtype, _ in sides]  # noqa: B009
    finest = min(units, key=_NANOSECONDS.__getitem__)
    overflows = any(vast and unit != finest for unit, (_, vast) in zip(units, sides, strict=True))
    if overflows or zones.count(None) == 1:
        return None
    return pl.Duration(finest) if sides[0][0] == pl.Duration else pl.Datetime(finest, zones[0])


def _decimal(*dtypes: pl.DataType) -> pl.DataType | None:
    whole = scale = 0
    for dtype in dtypes:
        if isinstance(dtype, pl.Decimal):
            whole, scale = max(whole, dtype.precision - dtype.scale), max(scale, dtype.scale)
        elif dtype.is_integer():
            whole = max(whole, len(str(2 ** _BITS[type(dtype)])))
        else:
            return None
    return pl.Decimal(whole + scale, scale) if whole + scale <= _DECIMAL_DIGITS else None


def _struct(one: dict[str, pl.DataType], other: dict[str, pl.DataType]) -> pl.DataType | None:
    members = dict(one)
    for name, dtype in other.items():
        if (both := wider(members.get(name, dtype), dtype)) is None:
            return None
        members[name] = both
    return pl.Struct(members)


def _members(dtype: pl.Struct) -> dict[str, pl.DataType]:
    return dict(pl.Schema(dtype.to_schema()))


def exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """The values in another type, unless that changes any of them."""
    converted = values.cast(dtype, strict=False)
    return converted if converted.cast(values.dtype, strict=False).equals(values) else None
