"""What each rule asks of one column's cells, and does to them and to their range, in Polars."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import partial, reduce
from typing import Any

import polars as pl

from aliquot.cleaning import rules as kinds
from aliquot.cleaning.outliers import outlier_test
from aliquot.cleaning.rules import OutlierBounds, Rule, Value, as_word
from aliquot.engine.columns import EXACT_FLOATS
from aliquot.errors import AliquotError
from aliquot.io import spellings
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column
from aliquot.sampling.sketches import Range

_ANYWHERE = (-math.inf, math.inf)
_SPELLINGS = {
    "number": ["integer", "number"],
    "boolean": ["boolean"],
    "time": ["date", "datetime", "instant"],
}
_PLAIN: dict[str, pl.DataType] = {
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}
_EPOCHS = {"seconds": (10**6, 0), "milliseconds": (1000, 0), "excel": (86_400 * 10**6, 25_569)}
"""The microseconds of one unit, and the number that stands for 1970-01-01."""
_CALENDAR = (-62_135_596_800e6, 253_402_300_800e6)
"""The years 1 to 9999, in microseconds since 1970."""


class FieldError(AliquotError):
    """A rule's field does not suit the column. Whoever knows the rule's number adds it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class RangeChange:
    """From where a column's values lay to where they lie after a rule. By default, the same."""

    removed: Sequence[Any] = ()
    limits: Range = _ANYWHERE
    added: Sequence[Any] = ()

    def __call__(self, before: Range, *, certain: bool) -> Range:
        """Bounds that are `certain` may be loose. Otherwise one that lost its meaning is unknown."""
        low, high = before
        if not certain:  # A range that ended at 99999 says nothing useful once that is gone.
            removed = list(map(float, self.removed))
            low, high = -math.inf if low in removed else low, math.inf if high in removed else high
        least, most = self.limits
        ends = [min(max(end, least), most) for end in (low, high)]
        return float(min([*ends, *self.added])), float(max([*ends, *self.added]))


_UNKNOWN = RangeChange(added=_ANYWHERE)
Edit = tuple[pl.Expr, Column, RangeChange]


@dataclass(frozen=True)
class Slot:
    """A column while rules work on it, under a key that no rename changes."""

    key: str
    column: Column

    @property
    def stored(self) -> pl.Expr:
        return pl.col(self.key)

    @property
    def parsed(self) -> pl.Expr:
        column = self.column
        if column.is_stored_as_text:
            return self.stored.map_batches(column.parse, column.parsed_dtype, is_elementwise=True)
        if column.dtype.is_float():
            return pl.when(self.stored.is_finite()).then(self.stored)
        return pl.when(~self.is_missing).then(self.stored) if column.placeholders else self.stored

    @property
    def is_missing(self) -> pl.Expr:
        if self.column.dtype.is_float():
            return self.stored.is_nan().fill_null(True)
        if self.column.placeholders:
            return self.stored.map_batches(self.column.is_missing, pl.Boolean, is_elementwise=True)
        return self.stored.is_null()

    @property
    def is_error(self) -> pl.Expr:
        if self.column.is_stored_as_text:
            return self.parsed.is_null() & ~self.is_missing
        return self.stored.is_infinite() if self.column.dtype.is_float() else pl.lit(False)

    def blanked(self, where: pl.Expr) -> pl.Expr:
        return pl.when(~where.fill_null(False)).then(self.stored)

    def as_text(self) -> tuple[pl.Expr, Column]:
        """The cells for a rule that edits text. Categories become plain text."""
        name, type_name = self.column.name, self.column.type_name
        if self.column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise FieldError("columns", f"{name!r} holds {type_name} values, not text")
        return self.stored.cast(pl.String), replace(self.column, dtype=pl.String())

    def require_typed(self, *allowed: str) -> None:
        name = self.column.name
        if self.column.is_stored_as_text:
            raise FieldError("columns", f"{name!r} has text among its values. Cast it first")
        if self.column.kind not in allowed:
            raise FieldError("columns", f"this does not suit {values_of(self.column)}")

    def convert(self, given: Value, field: str) -> Any:
        """A user's value as one of the column's, with all of its digits."""
        dtype, kind, value = self.column.parsed_dtype, self.column.kind, given
        if kind == "text":
            return as_word(value)
        if isinstance(value, str):
            if dtype.is_decimal() and re.fullmatch(r"-?[0-9]+\.?[0-9]*", value):
                return Decimal(value)
            text = pl.Series([value])
            readings = (spellings.named(name).parse(text)[0] for name in _SPELLINGS.get(kind, []))
            value = next((reading for reading in readings if reading is not None), value)
        if kind == "number" and isinstance(value, int | float) and not isinstance(value, bool):
            return _for_exact_comparison(value, dtype)
        if kind == "boolean" and isinstance(value, bool):
            return value
        if dtype in (pl.Date, pl.Datetime) and isinstance(value, date):
            return value
        raise FieldError(field, f"{given!r} is not like {values_of(self.column)}")

    def numbers(self, values: Sequence[Any], field: str = "values") -> list[Any]:
        """Those of a rule's values that are numbers for this column."""
        if self.column.kind not in ("number", "boolean"):
            return []
        skipped = str | None if self.column.is_stored_as_text else type(None)
        return [self.convert(v, field) for v in values if not isinstance(v, skipped)]

    def literal(self, value: Value, field: str) -> pl.Expr:
        """A user's value, to compare with the parsed view. A number keeps its own type."""
        converted, dtype = self.convert(value, field), self.column.parsed_dtype
        if isinstance(dtype, pl.Datetime):
            converted = _ticks(converted, str(value), dtype, field)
        if self.column.kind == "time":
            return pl.lit(pl.Series([converted]).cast(dtype)).first()
        return pl.lit(converted, dtype if dtype.is_float() else None)

    def is_among(self, values: list[Value], field: str, *, as_stored: bool = False) -> pl.Expr:
        """Null where the cell is. With `as_stored`, text matches what is stored, parsed or not."""
        is_text, is_stored_as_text = self.column.kind == "text", self.column.is_stored_as_text
        tests = []
        if is_text or (as_stored and is_stored_as_text):
            words = [as_word(value) for value in values if is_text or isinstance(value, str)]
            text = (self.stored if as_stored else self.parsed).cast(pl.String)
            tests.append(text.is_in(pl.Series(words, dtype=pl.String).implode()))
            values = [value for value in values if not (is_text or isinstance(value, str))]
        subject = self.stored if as_stored and not is_stored_as_text else self.parsed
        tests += [subject == self.literal(value, field) for value in values]
        return reduce(operator.or_, tests) if tests else pl.when(subject.is_not_null()).then(False)

    def holding(self, numbers: list[Any]) -> tuple[pl.Expr, Column]:
        """The cells in a type that also holds these numbers: a median of 2.5 needs floats."""
        dtype = self.column.dtype
        if not dtype.is_numeric() or dtype.is_float() or _holds(dtype, numbers):
            return self.stored, self.column
        is_whole = dtype.is_integer() and all(isinstance(number, int) for number in numbers)
        wider = pl.Int64() if is_whole and _holds(pl.Int64(), numbers) else pl.Float64()
        widened = self.stored.map_batches(partial(_widened, wider), wider, is_elementwise=True)
        return widened, Column(self.column.name, wider)


def values_of(column: Column) -> str:
    return f"the {column.type_name} values of {column.name!r}"


def _for_exact_comparison(number: float, dtype: pl.DataType) -> float | Decimal:
    """Beside a float, Polars rounds long integers and decimals to floats too."""
    if isinstance(number, float) and abs(number) < 1e38:
        if dtype.is_decimal():
            return Decimal(str(number)) if abs(number) > 1e-20 or not number else number
        if dtype.is_integer() and abs(number) >= EXACT_FLOATS:
            return int(number)
    return number


def _ticks(value: date, spelled: str, dtype: pl.Datetime, field: str) -> int:
    """A moment as the integer behind a column's cells. Only its text can hold nanoseconds."""
    moment = value if isinstance(value, datetime) else datetime.fromordinal(value.toordinal())
    zoned = pl.Series([moment])
    if not moment.tzinfo:  # It is meant in the column's own zone.
        zoned = zoned.dt.replace_time_zone(dtype.time_zone)
    finer = re.search(r":[0-9]{2}\.[0-9]{6}([0-9]{1,3})", spelled)
    nanoseconds = 1000 * zoned.dt.epoch("us")[0] + int(finer[1].ljust(3, "0") if finer else 0)
    ticks, rest = divmod(nanoseconds, {"ms": 10**6, "us": 1000, "ns": 1}[dtype.time_unit])
    nearest: int = min(max(ticks + bool(rest and field == "min"), 1 - 2**63), 2**63 - 1)
    if field not in ("min", "max") and (nearest != ticks or (rest and field != "value")):
        raise FieldError(field, f"a column of {dtype} cannot hold {spelled}")
    return nearest


def _holds(dtype: pl.DataType, numbers: list[Any]) -> bool:
    spelled = [str(int(n)) if math.isfinite(n) and n == int(n) else str(n) for n in numbers]
    return pl.Series(spelled, dtype=pl.String).cast(dtype, strict=False).to_list() == numbers


def _widened(dtype: pl.DataType, values: pl.Series) -> pl.Series:
    widened = values.cast(dtype)
    if not widened.cast(values.dtype, strict=False).equals(values):
        # No FieldError, as Polars makes an error anew from its message alone.
        raise AliquotError("this needs floats, which would round the column's values")
    return widened


def edit(rule: Rule, slot: Slot) -> Edit:
    """The new cells of a column, for any rule that changes them one by one."""
    match rule:
        case kinds.MarkMissing():
            marked = slot.is_among(rule.values, "values", as_stored=True)
            return slot.blanked(marked), slot.column, RangeChange(slot.numbers(rule.values))
        case kinds.Cast() if rule.epoch:
            return _from_epoch(rule, slot)
        case kinds.Cast():
            return _cast(rule, slot)
        case kinds.Clip():
            return _clip(rule, slot)
        case kinds.Fill():
            return _fill(rule, slot)
        case kinds.Map() if slot.column.kind != "text" and not slot.column.is_stored_as_text:
            return _map_values(rule, slot)
    text, column = slot.as_text()
    match rule:
        case kinds.Map():
            edited = text.replace({old: as_word(new) for old, new in rule.mapping.items()})
        case kinds.Trim():
            edited = text.str.strip_chars()
        case kinds.Case():
            edited = getattr(text.str, f"to_{rule.to}case")()
            if column.placeholders:  # Lower-casing NA must not make a value of it.
                edited = pl.when(text.is_in(column.placeholders)).then(text).otherwise(edited)
        case kinds.Replace():
            edited = text.str.replace_all(rule.pattern, rule.replacement)
    if (
        isinstance(rule, kinds.Map | kinds.Replace)
        and spellings.unit_of(column.spelling) is not None
    ):
        column = Column(column.name, pl.String(), None, TEXT_PLACEHOLDERS)  # It may lose its unit.
    return edited, column, _UNKNOWN


def _cast(rule: kinds.Cast, slot: Slot) -> Edit:
    column, name = slot.column, slot.column.name
    text = pl.when(~slot.is_missing).then(slot.stored.cast(pl.String))
    if rule.to == "text":
        if column.kind == "other":
            raise FieldError("to", f"{values_of(column)} have no plain text")
        placeholders = column.placeholders if column.kind == "text" else TEXT_PLACEHOLDERS
        return text, Column(name, pl.String(), None, placeholders), _UNKNOWN
    values, dtype = slot.parsed, column.parsed_dtype
    has_advice = rule.decimal or rule.day_first is not None or rule.date_format
    is_reread = has_advice or rule.to not in ("integer", column.type_name)
    if column.kind == "text" or (column.is_stored_as_text and is_reread):
        spelling = _spelling(rule, column)
        values, dtype = (
            text.map_batches(spelling.parse, spelling.dtype, is_elementwise=True),
            spelling.dtype,
        )
    target = dtype if rule.to == "datetime" and dtype == pl.Datetime else _PLAIN[rule.to]
    is_alike = dtype.is_temporal() == target.is_temporal() and dtype not in (pl.Time, pl.Duration)
    if column.kind == "other" or not is_alike:
        raise FieldError("to", f"{values_of(column)} cannot become {rule.to}")
    # A day is meant in the column's own time zone.
    converted = values.dt.date() if target == pl.Date else values.cast(target, strict=False)
    if rule.to in ("integer", "boolean") and dtype != target:
        converted = pl.when(converted.cast(dtype) == values).then(converted)  # 1.6 is not 1.
    is_same = column.kind == "number" and target.is_numeric() and not rule.decimal
    is_same &= not column.is_stored_as_text or column.type_name == rule.to
    return converted, Column(name, target), RangeChange() if is_same else _UNKNOWN


def _from_epoch(rule: kinds.Cast, slot: Slot) -> Edit:
    """Excel's days belong to no time zone. Unix time is in UTC."""
    if slot.column.kind != "number":
        raise FieldError("epoch", f"{values_of(slot.column)} are no numbers. Cast them first")
    micros, origin = _EPOCHS[str(rule.epoch)]
    numbers = slot.parsed.cast(pl.Float64)
    # Whole units apart from their fractions, as a float has too few digits for both.
    whole = numbers.floor().cast(pl.Int64, strict=False)
    part = ((numbers - numbers.floor()) * micros).round().cast(pl.Int64, strict=False)
    if rule.epoch == "excel":  # It keeps times to the millisecond.
        part = (part + 500) // 1000 * 1000
    is_a_date = ((numbers - origin) * micros).is_between(*_CALENDAR, closed="left")
    ticks = pl.when(is_a_date).then((whole - origin) * micros + part)
    dtype: pl.DataType = pl.Datetime("us", None if rule.epoch == "excel" else "UTC")
    moments = ticks.cast(dtype)
    if rule.to == "date":
        moments, dtype = moments.dt.date(), pl.Date()
    return moments, Column(slot.column.name, dtype), _UNKNOWN


def _spelling(rule: kinds.Cast, column: Column) -> spellings.Spelling:
    own = spellings.convention(spellings.named(column.spelling)) if column.spelling else None
    if rule.to in ("integer", "number"):
        mark = rule.decimal or ("," if own == "," else ".")
        number = spellings.any_number(mark, is_whole=rule.to == "integer")
        return spellings.with_unit_of(column.spelling, number)
    if rule.to == "boolean":
        return spellings.named("boolean")
    if rule.date_format:
        return spellings.formatted(rule.date_format)
    order = {True: "day first", False: "month first", None: own or ""}[rule.day_first]
    return spellings.any_moment(f" {order}" if "first" in order else "")


def _clip(rule: kinds.Clip, slot: Slot) -> Edit:
    slot.require_typed(*(["number"] if rule.outliers else ["number", "time"]))
    low, high = rule.min, rule.max
    if rule.outliers:
        bounds = rule.fitted[slot.column.name]
        low, high = (end if math.isfinite(end) else None for end in (bounds.low, bounds.high))
        if slot.column.dtype.is_integer():
            low = float(math.ceil(low)) if isinstance(low, float) else low
            high = float(math.floor(high)) if isinstance(high, float) else high
    least, most = slot.numbers([low], "min"), slot.numbers([high], "max")
    cells, column = slot.holding(least + most)
    clipped = cells.clip(
        None if low is None else slot.literal(low, "min").cast(column.dtype),
        None if high is None else slot.literal(high, "max").cast(column.dtype),
    )
    limits = max(least, default=-math.inf), min(most, default=math.inf)
    return clipped, column, RangeChange(limits=limits)


def _fill(rule: kinds.Fill, slot: Slot) -> Edit:
    slot.require_typed("number", "time", "boolean", "text")
    value = rule.fitted[slot.column.name] if rule.value is None else rule.value
    added = slot.numbers([value], "value")
    cells, column = slot.as_text() if slot.column.kind == "text" else slot.holding(added)
    if value in slot.column.placeholders:
        raise FieldError("value", f"{value!r} itself counts as missing. Choose another word")
    filling = slot.literal(value, "value").cast(column.dtype)
    return pl.when(slot.is_missing).then(filling).otherwise(cells), column, RangeChange(added=added)


def _map_values(rule: kinds.Map, slot: Slot) -> Edit:
    added = slot.numbers(list(rule.mapping.values()), "mapping")
    cells, column = slot.holding(added)
    for old, new in rule.mapping.items():
        before, after = (slot.literal(value, "mapping") for value in (old, new))
        cells = pl.when(slot.stored == before).then(after.cast(column.dtype)).otherwise(cells)
    return cells, column, RangeChange(added=added)


def failure(rule: kinds.Check, slot: Slot) -> pl.Expr:
    """Whether each cell fails what a check says of single cells. Null counts as no."""
    # Two bounds catch an infinity by themselves.
    is_enclosed = slot.column.dtype.is_float() and all(
        isinstance(end, int | float) and math.isfinite(end) for end in (rule.min, rule.max)
    )
    tests = [] if is_enclosed else [slot.is_error]
    if rule.min is not None:
        tests.append(_ordered(slot, "min") < slot.literal(rule.min, "min"))
    if rule.max is not None:
        tests.append(_ordered(slot, "max") > slot.literal(rule.max, "max"))
    if rule.allowed is not None:
        tests.append(~slot.is_among(rule.allowed, "allowed"))
    if rule.pattern is not None:
        text = slot.stored.cast(pl.String)
        tests.append(~slot.is_missing & ~text.str.contains(f"^(?:{rule.pattern})$"))
    if rule.outliers:
        _ordered(slot, "outliers")
        tests.append(outlier_test(slot.parsed, slot.column, rule.fitted[slot.column.name]))
    fails = reduce(operator.or_, tests)
    return fails & ~slot.is_missing if slot.column.dtype.is_float() else fails


def within(rule: kinds.Check, slot: Slot) -> RangeChange:
    """To the range of the cells that pass a check."""
    if slot.column.kind != "number":
        return RangeChange()
    bounds = rule.fitted.get(slot.column.name, OutlierBounds())
    allowed = [slot.convert(value, "allowed") for value in rule.allowed or []] or _ANYWHERE
    low = max(bounds.low, min(allowed), *slot.numbers([rule.min]))
    high = min(bounds.high, max(allowed), *slot.numbers([rule.max]))
    return RangeChange(bounds.spikes, (low, high))


def _ordered(slot: Slot, field: str) -> pl.Expr:
    column = slot.column
    if column.kind not in ("number", "time"):
        raise FieldError(field, f"{column.name!r} holds {column.type_name} values. Cast it first")
    # Parsing a float only hides NaN and the infinities, which `failure` deals with anyway.
    return slot.stored if column.dtype.is_float() else slot.parsed
