"""The ways in which text spells numbers, dates and booleans, and how to read each.

A spelling reads a whole column with one cheap conversion, then gives a second, careful look
only to the cells that this left over.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cache
from typing import NamedTuple

import polars as pl

from aliquot.errors import AliquotError
from aliquot.io import amounts
from aliquot.io.options import TypeName

_MOST_DIGITS = 28
"""A decimal holds 38, which leaves room for the sum of ten billion cells."""
_NANOSECOND_YEARS = 1678, 2261


class Digits(NamedTuple):
    """The most that any cell has before and after its decimal mark."""

    whole: int = 0
    fraction: int = 0

    def __or__(self, other: "Digits") -> "Digits":
        return Digits(*map(max, self, other))


@dataclass(frozen=True)
class Spelling(ABC):
    name: str
    """Stored in manifests: a released name keeps its meaning."""
    type_name: TypeName
    dtype: pl.DataType
    shape: str
    """A pattern that matches the stripped cells which this spelling may be able to read."""
    within: tuple[str, ...] = ()
    """Spellings that read every cell that this one reads, to the same value."""

    def matches(self, cell: str) -> bool:
        return _compiled(self.shape).fullmatch(cell) is not None

    def count_matches(self, sample: Sequence[str]) -> int:
        return sum(map(bool, map(_compiled(self.shape).fullmatch, sample)))

    def parse(self, text: pl.Series) -> pl.Series:
        """The cells' values, null where a cell is not spelled this way."""
        values = self._read_plain(text)
        if values.null_count() == text.null_count():
            return values
        left = (values.is_null() & text.is_not_null()).arg_true()
        odd = text.gather(left).str.strip_chars()
        shaped = odd.str.contains(f"(?i)^(?:{self.shape})$")
        if not shaped.any():
            return values
        return values.scatter(left.filter(shaped), self._read_odd(odd.filter(shaped)))

    def digits(self, text: pl.Series) -> Digits:
        """Those of the cells that this reads as datetimes. A far year counts as too many."""
        years = self.parse(text).dt.year()
        fractions = text.filter(years.is_not_null()).str.extract(r":[0-9]{2}\.([0-9]*[1-9])")
        is_near = years.is_between(*_NANOSECOND_YEARS).all()
        return Digits(0 if is_near else _MOST_DIGITS + 1, _most(fractions.str.len_bytes()))

    def holding(self, digits: Digits) -> str:
        """The name of its variant that rounds no cell, or else of the one that says it does."""
        is_time = self.dtype.is_temporal()
        if sum(digits) > (9 if is_time else _MOST_DIGITS):
            return f"rounded: {self.name}"
        return f"ns: {self.name}" if is_time else f"scale {digits.fraction}: {self.name}"

    @abstractmethod
    def _read_plain(self, text: pl.Series) -> pl.Series: ...

    @abstractmethod
    def _read_odd(self, text: pl.Series) -> pl.Series: ...


def _most(counts: pl.Series) -> int:
    return max(0, int(counts.max() or 0))  # type: ignore[arg-type]


@cache
def _compiled(shape: str) -> re.Pattern[str]:
    return re.compile(shape, re.IGNORECASE | re.ASCII)


class _Boolean(Spelling):
    def _read_plain(self, text: pl.Series) -> pl.Series:
        words = {"true": True, "false": False}
        return text.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)

    _read_odd = _read_plain


_SPACES = " \u00a0\u202f'"
_SIGN = "[-+\u2212]?"


@dataclass(frozen=True)
class _Number(Spelling):
    decimal: str = "."
    unit: str | None = None
    """If it reads amounts too: their one unit, or "" for none."""

    def parse(self, text: pl.Series) -> pl.Series:
        return super().parse(self._bare(text))

    def _bare(self, text: pl.Series) -> pl.Series:
        if self.unit is None:
            return text
        numbers, units = amounts.split(text)
        is_own = units.is_in([self.unit, amounts.NEGATIVE, amounts.OTHER_DIGITS])
        return numbers.zip_with(is_own.fill_null(True), text)

    def _read_plain(self, text: pl.Series) -> pl.Series:
        if self.decimal == "," and not self.dtype.is_integer():
            text = text.str.replace_many([",", "."], [".", "not a decimal mark"])
        values = text.cast(self.dtype, strict=False)
        if self.dtype.is_float() and not values.is_finite().all():
            # "NaN" is a placeholder, and "1e999" is no infinity.
            return values.set(~values.is_finite().fill_null(True), None)
        return values

    def _read_odd(self, text: pl.Series) -> pl.Series:
        values = self._plain(text).cast(self.dtype, strict=False)
        if self.dtype.is_float():
            return values.set(values.is_infinite() & text.str.contains("[0-9]"), None)
        return values

    def _plain(self, text: pl.Series) -> pl.Series:
        grouping = _SPACES + ("," if self.decimal == "." else ".")
        return text.str.replace_many(
            {**dict.fromkeys(grouping, ""), self.decimal: ".", "\u2212": "-"}
        )

    def digits(self, text: pl.Series) -> Digits:
        numbers = self._plain(self._bare(text).filter(self.parse(text).is_finite()))
        parts = numbers.str.extract_groups(r"0*([0-9]*)\.?([0-9]*?)0*(?:[eE](\S+))?\s*$")
        whole, fraction, exponent = parts.struct.unnest()
        shift = exponent.cast(pl.Float64).fill_null(0)
        return Digits(_most(whole.str.len_bytes() + shift), _most(fraction.str.len_bytes() - shift))


def _whole(group: str) -> str:
    """Digits, in groups of three or not. The Indian 1,23,456 has groups of two as well."""
    lakhs = "(?:,[0-9]{2})*" if group == "," else ""
    return rf"(?:[0-9]+|[1-9][0-9]{{0,2}}{lakhs}(?:[{group}{_SPACES}][0-9]{{3}})+)"


def _fractional(group: str, decimal: str) -> str:
    digits = rf"(?:{_whole(group)}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"{_SIGN}(?:{digits}(?:e[-+]?[0-9]+)?|inf|infinity)"


_YEAR_1000 = (date(1000, 1, 1) - date(1970, 1, 1)).days
_YEAR, _ONE_OR_TWO = "[0-9]{4}", "[0-9]{1,2}"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLEAR_DAY = (
    rf"{_YEAR}[-/.]{_ONE_OR_TWO}[-/.]{_ONE_OR_TWO}|{_ONE_OR_TWO}[- ]{_MONTH}[- ]{_YEAR}"
    rf"|{_MONTH} {_ONE_OR_TWO},? {_YEAR}"
)
_DAYS = {
    "": _CLEAR_DAY,
    # Nobody writes the month first with dots.
    " day first": rf"{_CLEAR_DAY}|{_ONE_OR_TWO}[-/.]{_ONE_OR_TWO}[-/.]{_YEAR}",
    " month first": rf"{_CLEAR_DAY}|{_ONE_OR_TWO}[-/]{_ONE_OR_TWO}[-/]{_YEAR}",
}
_CLOCK = rf"(?:T| |, ){_ONE_OR_TWO}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]+)?)?(?: ?[ap]m)?"
_ZONE = " ?(?:Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)"
_TIMESTAMP_PARTS = re.compile(
    r"(\w+)(\W+)(\w+)(\W+)(\d+)(?:(\D+)\d+:\d+(:[\d.]+)?( ?[ap]m)?(.+)?)?", re.IGNORECASE
)
_SHORT_YEAR = re.compile(
    rf"({_ONE_OR_TWO}|{_MONTH})([-/. ])({_ONE_OR_TWO}|{_MONTH})([-/. ]|, )([0-9]{{2}})"
    r"(?:(,? )\d+:\d+(:[\d.]+)?( ?[ap]m)?)?",
    re.IGNORECASE,
)


def _clock_format(before: str | None, seconds: str | None, half: str | None) -> str:
    if not before:
        return ""
    rest = ":%S%.f" if seconds else ""
    return f"{before}%I:%M{rest} %p" if half else f"{before}%H:%M{rest}"


@dataclass(frozen=True)
class _Timestamp(Spelling):
    month_first: bool = False

    def _format_of(self, cell: str) -> str:
        """The strptime format of a cell that has this spelling's shape."""
        parts = _TIMESTAMP_PARTS.fullmatch(cell)
        assert parts is not None
        first, gap, second, other_gap, _, before_clock, seconds, half, zone = parts.groups()
        if first.isdigit() and len(first) == 4:
            fields = "Ymd"
        elif first.isalpha() or second.isalpha():
            fields = "BdY" if first.isalpha() else "dBY"
        else:
            fields = "mdY" if self.month_first else "dmY"
        day = f"%{fields[0]}{gap}%{fields[1]}{other_gap}%{fields[2]}"
        return day + _clock_format(before_clock, seconds, half) + ("%#z" if zone else "")

    def _read_plain(self, text: pl.Series) -> pl.Series:
        first = text.drop_nulls().head(20)
        if not (example := next(filter(self.matches, first), None)):
            return text.clear(len(text)).cast(self.dtype)
        values = _strptime(text, self._format_of(example), self.dtype)
        # strptime takes the 24 of 24-01-05 for the year 24.
        early = values.cast(pl.Date).to_physical() < _YEAR_1000
        return values.set(early.fill_null(False), None) if early.any() else values

    def _read_odd(self, text: pl.Series) -> pl.Series:
        text = text.str.replace(" ?UTC$", "Z")
        examples = text.filter(text.str.replace_all("[0-9]", "0").is_first_distinct())
        formats = sorted(set(map(self._format_of, filter(self.matches, examples))))
        readings = [_strptime(text, format, self.dtype) for format in formats]
        return pl.select(pl.coalesce(*readings, text.clear(len(text)).cast(self.dtype))).to_series()


class _Formatted(Spelling):
    """Dates in a format that the user gave."""

    def count_matches(self, sample: Sequence[str]) -> int:
        return self._read_plain(pl.Series(sample)).count()

    def _read_plain(self, text: pl.Series) -> pl.Series:
        return _strptime(text, self.name.partition(_FORMATTED)[2], self.dtype)

    _read_odd = _read_plain


def _strptime(text: pl.Series, format: str, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Date:
        return text.str.to_date(format, strict=False, cache=False)
    values = text.str.to_datetime(format, time_unit="us", strict=False, cache=False)
    if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns":
        text = text.set(~values.dt.year().is_between(*_NANOSECOND_YEARS).fill_null(False), None)
        values = text.str.to_datetime(format, time_unit="ns", strict=False, cache=False)
    return values.cast(dtype)


def _timestamps() -> list[Spelling]:
    naive, zoned = pl.Datetime("us"), pl.Datetime("us", "UTC")
    spellings: list[Spelling] = []
    for order, day in _DAYS.items():
        orders = [order] if order else list(_DAYS)
        kinds: list[tuple[str, TypeName, pl.DataType, str, list[str]]] = [
            ("date", "date", pl.Date(), f"(?:{day})", ["date", "datetime"]),
            ("datetime", "datetime", naive, f"(?:{day})(?:{_CLOCK})?", ["datetime"]),
            ("instant", "datetime", zoned, f"(?:{day}){_CLOCK}{_ZONE}", ["instant"]),
        ]
        for kind, type_name, dtype, shape, wider in kinds:
            within = tuple(a + b for a in wider for b in orders if a + b != kind + order)
            spellings.append(
                _Timestamp(kind + order, type_name, dtype, shape, within, "month" in order)
            )
    return spellings


_POINT, _COMMA = ("integer 1,000", "number"), ("integer 1.000", "number 0,5")
_FORMATTED = "format "

SPELLINGS: tuple[Spelling, ...] = (
    _Boolean("boolean", "boolean", pl.Boolean(), "true|false"),
    _Number("integer", "integer", pl.Int64(), _SIGN + _whole(""), _POINT + _COMMA),
    _Number(_POINT[0], "integer", pl.Int64(), _SIGN + _whole(","), _POINT[1:]),
    _Number(_POINT[1], "number", pl.Float64(), _fractional(",", ".")),
    _Number(_COMMA[0], "integer", pl.Int64(), _SIGN + _whole("."), _COMMA[1:], ","),
    _Number(_COMMA[1], "number", pl.Float64(), _fractional(".", ","), (), ","),
    *_timestamps(),
)
"""Narrowest first: the first spelling that fits a column gives it its type."""

_BY_NAME = {spelling.name: spelling for spelling in SPELLINGS}
_VARIANT = re.compile(r"(rounded|ns|scale ([0-9]+)): (.+)", re.DOTALL)
"""For cells with more digits than a float or a microsecond holds. See `Spelling.holding`."""
_AMOUNT = re.compile(r"amount(?: in (\S+))?: (.+)")


def named(name: str) -> Spelling:
    if name in _BY_NAME:
        return _BY_NAME[name]
    if amount := _AMOUNT.fullmatch(name):
        return in_unit(amount[1] or "", named(amount[2]))
    if (variant := _VARIANT.fullmatch(name)) is None:
        return formatted(name.removeprefix(_FORMATTED))
    base = named(variant[3])
    if variant[1] == "rounded":
        return base
    if isinstance(base.dtype, pl.Datetime):
        return replace(base, name=name, dtype=pl.Datetime("ns", base.dtype.time_zone))
    return replace(base, name=name, dtype=pl.Decimal(38, int(variant[2])))


def base_of(name: str | None) -> str | None:
    """The spelling that this one is a variant of, if it is one."""
    variant = _VARIANT.fullmatch(name or "")
    return variant[3] if variant else None


def in_unit(unit: str, spelling: Spelling) -> Spelling:
    """A spelling of numbers, made to read amounts in one unit as well."""
    if not isinstance(spelling, _Number):
        return replace(
            spelling, within=tuple(in_unit(unit, named(n)).name for n in spelling.within)
        )
    name = f"amount in {unit}: {spelling.name}" if unit else f"amount: {spelling.name}"
    return replace(spelling, name=name, within=(), unit=unit)


def unit_of(name: str | None) -> str | None:
    """The unit of a spelling of amounts, which may be "". Other spellings have None."""
    spelling = named(name) if name else None
    return spelling.unit if isinstance(spelling, _Number) else None


def with_unit_of(name: str | None, spelling: Spelling) -> Spelling:
    """For a cast to other numbers, which must still read the amounts that a column holds."""
    unit = unit_of(name)
    return spelling if unit is None else in_unit(unit, spelling)


def formatted(date_format: str) -> Spelling:
    name = _FORMATTED + date_format
    if not re.search("%[-_0]?[HIklRTXcs]", date_format):
        return _Formatted(name, "date", pl.Date(), ".+")
    zone = "UTC" if re.search("%[:#]*z", date_format) else None
    return _Formatted(name, "datetime", pl.Datetime("us", zone), ".+")


@cache
def checked_format(date_format: str) -> Spelling:
    """The spelling of a user's format, which must read back a date that it wrote."""
    # To Polars, Python's `.%f` is a count of nanoseconds.
    exact = date_format.replace(".%f", "%.f")
    spelling, moment = formatted(exact), pl.Series([datetime(2024, 1, 31, tzinfo=UTC)])
    with suppress(pl.exceptions.PolarsError):
        read = spelling.parse(moment.dt.strftime(exact.replace("%#z", "%z")))
        # With %Z, Polars ignores the rest of the cell.
        if "%Z" not in exact and read.dt.year().to_list() == [2024]:
            return spelling
    raise AliquotError(
        f"date_format is {date_format!r}; it must be a format such as %d/%m/%y or "
        "%Y%m%d %H:%M, with a year, minutes after any hour, and %z for a zone."
    )


def short_year_formats(text: Sequence[str]) -> list[str]:
    """The formats with a year of two digits that read all these cells, the likeliest first."""
    if not (parts := _SHORT_YEAR.fullmatch(text[0])):
        return []
    first, gap, second, other_gap, _, before_clock, seconds, half = parts.groups()
    month = "B" if len(max(first, second, key=len)) > 3 else "b"
    if first.isalpha() or second.isalpha():
        orders = [f"{month}dy"] if first.isalpha() else [f"d{month}y", f"y{month}d"]
    else:
        orders = ["dmy", "mdy", "ymd"]
    clock = _clock_format(before_clock, seconds, half)
    formats = (f"%{a}{gap}%{b}{other_gap}%{c}{clock}" for a, b, c in map(tuple, orders))
    return [each for each in formats if not formatted(each).parse(pl.Series(text)).has_nulls()]


class _FirstOf(Spelling):
    """Reads each cell by the first of the spellings `within` that fits it."""

    def parse(self, text: pl.Series) -> pl.Series:
        values = text.clear(len(text)).cast(self.dtype)
        for name in self.within:
            if len(left := (values.is_null() & text.is_not_null()).arg_true()):
                read = named(name).parse(text.gather(left))
                converted = read.cast(self.dtype, strict=False)
                if self.dtype.is_integer():
                    converted = converted.set(converted.ne_missing(read), None)  # 1.6 is not 1.
                values = values.scatter(left, converted)
        return values

    _read_plain = _read_odd = parse


def any_number(decimal: str, *, is_whole: bool) -> Spelling:
    """For a cast that the user asked for."""
    whole, fractional = _POINT if decimal == "." else _COMMA
    return (
        _FirstOf("", "integer", pl.Int64(), "", (whole, fractional))
        if is_whole
        else named(fractional)
    )


def any_moment(order: str) -> Spelling:
    """For a cast that the user asked for. Times with an offset come out in UTC."""
    return _FirstOf("", "datetime", pl.Datetime("us"), "", (f"datetime{order}", f"instant{order}"))


def convention(spelling: Spelling) -> str | None:
    """The convention that a spelling assumes, where writers differ: a decimal mark or an order."""
    if isinstance(spelling, _Number) and not spelling.name.endswith("integer"):
        return spelling.decimal
    return next((order.strip() for order in _DAYS if order and order in spelling.name), None)


def looks_dated(cell: str) -> bool:
    return any(spelling.matches(cell) for spelling in SPELLINGS if spelling.dtype.is_temporal())


def looks_typed(cell: str) -> bool:
    return any(spelling.matches(cell) for spelling in SPELLINGS) or amounts.looks_like_amount(cell)
