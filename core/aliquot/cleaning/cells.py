"""Polars expressions for what a rule asks of one column's cells, and for what it does to them."""

import operator
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial, reduce
from typing import Any

import polars as pl

from aliquot.cleaning.rules import Cast, OutlierBounds, Value
from aliquot.errors import AliquotError
from aliquot.io import spellings
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column

_PLAIN: dict[str, pl.DataType] = {
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}


class FieldError(AliquotError):
    """A rule's field does not suit the column. Whoever knows the rule's number adds it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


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
        if column.is_held_as_text:
            return self.stored.map_batches(column.parse, column.parsed_dtype)
        if column.dtype.is_float():
            return pl.when(self.stored.is_finite()).then(self.stored)
        return pl.when(~self.is_missing).then(self.stored) if column.placeholders else self.stored

    @property
    def is_missing(self) -> pl.Expr:
        if self.column.dtype.is_float():
            return self.stored.is_nan().fill_null(True)
        if self.column.placeholders:
            return self.stored.map_batches(self.column.is_missing, pl.Boolean)
        return self.stored.is_null()

    @property
    def is_error(self) -> pl.Expr:
        if self.column.is_held_as_text:
            return self.parsed.is_null() & ~self.is_missing
        return self.stored.is_infinite() if self.column.dtype.is_float() else pl.lit(False)

    def blanked(self, where: pl.Expr) -> pl.Expr:
        return pl.when(~where.fill_null(False)).then(self.stored)

    def as_text(self) -> "tuple[pl.Expr, Column]":
        """The cells for a rule that edits text. Categories become plain text."""
        column = self.column
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise FieldError(
                "columns", f"{column.name!r} holds {column.type_name} values, not text"
            )
        return self.stored.cast(pl.String), replace(column, dtype=pl.String())

    def require_typed(self, *kinds: str) -> None:
        column = self.column
        if column.is_held_as_text:
            raise FieldError("columns", f"{column.name!r} has text among its values. Cast it first")
        if column.kind not in kinds:
            raise FieldError(
                "columns", f"this does not suit the {column.type_name} values of {column.name!r}"
            )

    def literal(self, value: Value, field: str) -> pl.Expr:
        """A user's value, to compare with the parsed view. A number keeps its own type."""
        converted = self.convert(value, field)
        if self.column.kind == "time":
            return pl.lit(pl.Series([converted]).cast(self.column.parsed_dtype)).first()
        return pl.lit(
            converted, self.column.parsed_dtype if self.column.parsed_dtype.is_float() else None
        )

    def convert(self, value: Value, field: str) -> Any:
        dtype, kind = self.column.parsed_dtype, self.column.kind
        if kind == "text":
            return str(value).lower() if isinstance(value, bool) else str(value)
        if isinstance(value, str) and kind != "other":
            names = {
                "number": ["integer", "number"],
                "boolean": ["boolean"],
                "time": ["date", "datetime", "instant"],
            }
            readings = (spellings.named(name).parse(pl.Series([value]))[0] for name in names[kind])
            value = next((reading for reading in readings if reading is not None), value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if isinstance(value, date) and isinstance(dtype, pl.Datetime):
            moment = pl.Series(
                [value if isinstance(value, datetime) else datetime.fromordinal(value.toordinal())]
            )
            # A time without an offset is meant in the column's own zone.
            return (moment if moment[0].tzinfo else moment.dt.replace_time_zone(dtype.time_zone))[0]
        if {
            "number": is_number,
            "boolean": isinstance(value, bool),
            "time": isinstance(value, date) and dtype == pl.Date,
        }.get(kind):
            return value
        raise FieldError(
            field,
            f"{value!r} is not like the {self.column.type_name} values of {self.column.name!r}",
        )

    def is_among(self, values: list[Value], field: str, *, as_stored: bool = False) -> pl.Expr:
        """Null where the cell is. With `as_stored`, text matches what is stored, parsed or not."""
        tests = []
        if self.column.kind == "text" or (as_stored and self.column.is_held_as_text):
            words = [
                v if isinstance(v, str) else self.convert(v, field)
                for v in values
                if isinstance(v, str) or self.column.kind == "text"
            ]
            tests.append(
                (self.stored if as_stored else self.parsed)
                .cast(pl.String)
                .is_in(pl.Series(words, dtype=pl.String).implode())
            )
            values = (
                [] if self.column.kind == "text" else [v for v in values if not isinstance(v, str)]
            )
        subject = self.stored if as_stored and not self.column.is_held_as_text else self.parsed
        tests += [subject == self.literal(value, field) for value in values]
        return reduce(operator.or_, tests) if tests else pl.when(subject.is_not_null()).then(False)

    def is_outlier(self, fences: OutlierBounds) -> pl.Expr:
        values = (self.parsed.to_physical() if self.column.kind == "time" else self.parsed).cast(
            pl.Float64
        )
        return pl.any_horizontal(
            values < fences.low, values > fences.high, *(values == s for s in fences.spikes)
        )

    def holding(self, values: list[Any]) -> "tuple[pl.Expr, Column]":
        """The cells in a type that also holds these numbers: a median of 2.5 needs floats."""
        dtype = self.column.dtype
        if not dtype.is_numeric() or dtype.is_float():
            return self.stored, self.column
        wanted = pl.Series(values, dtype=pl.Float64, strict=False)
        if wanted.cast(dtype, strict=False).cast(pl.Float64).equals(wanted):
            return self.stored, self.column
        wider = (
            pl.Int64()
            if dtype.is_integer() and all(isinstance(v, int) for v in values)
            else pl.Float64()
        )
        return self.stored.map_batches(partial(_widened, wider), wider), Column(
            self.column.name, wider
        )

    def cast(self, rule: Cast) -> "tuple[pl.Expr, Column]":
        column, name = self.column, self.column.name
        if rule.to == "text":
            if column.kind == "other":
                raise FieldError(
                    "to", f"the {column.type_name} values of {name!r} have no plain text"
                )
            text = pl.when(~self.is_missing).then(self.stored.cast(pl.String))
            return text, Column(
                name,
                pl.String(),
                None,
                column.placeholders if column.kind == "text" else TEXT_PLACEHOLDERS,
            )
        values, dtype = self.parsed, column.parsed_dtype
        has_advice = rule.decimal or rule.day_first is not None or rule.date_format
        if column.kind == "text" or (
            column.is_held_as_text and (has_advice or rule.to not in ("integer", column.type_name))
        ):
            spelling = _spelling(rule, column)
            text = pl.when(~self.is_missing).then(self.stored.cast(pl.String))
            values, dtype = text.map_batches(spelling.parse, spelling.dtype), spelling.dtype
        target = dtype if rule.to == "datetime" and dtype == pl.Datetime else _PLAIN[rule.to]
        if (
            column.kind == "other"
            or dtype.is_temporal() != target.is_temporal()
            or dtype in (pl.Time, pl.Duration)
        ):
            raise FieldError(
                "to", f"the {column.type_name} values of {name!r} cannot become {rule.to}"
            )
        # A day is meant in the column's own time zone.
        converted = values.dt.date() if target == pl.Date else values.cast(target, strict=False)
        if rule.to in ("integer", "boolean") and dtype != target:
            converted = pl.when(converted.cast(dtype) == values).then(converted)  # 1.6 is not 1.
        return converted, Column(name, target)


def _widened(dtype: pl.DataType, values: pl.Series) -> pl.Series:
    widened = values.cast(dtype)
    if not widened.cast(values.dtype, strict=False).equals(values):
        raise FieldError("columns", "this needs floats, which would round the column's values")
    return widened


def _spelling(rule: Cast, column: Column) -> spellings.Spelling:
    own = spellings.convention(spellings.named(column.spelling)) if column.spelling else None
    if rule.to in ("integer", "number"):
        return spellings.any_number(
            rule.decimal or ("," if own == "," else "."), is_whole=rule.to == "integer"
        )
    if rule.to == "boolean":
        return spellings.named("boolean")
    if rule.date_format:
        return spellings.formatted(rule.date_format)
    order = {
        True: " day first",
        False: " month first",
        None: f" {own}" if own and "first" in own else "",
    }
    return spellings.any_moment(order[rule.day_first])
