"""A table's columns, and the parsed view of them that every statistic shares.

Storage loses no value, so a column of numbers with a `12kg` among them is stored as text and
carries the spelling that the other cells follow. In the parsed view it is a number column, and
cells that are missing or in error are null.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal, Self, cast

import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW, cells, check_names, check_storable, field_names
from aliquot.io import spellings

Kind = Literal["number", "time", "boolean", "text", "other"]

TEXT_PLACEHOLDERS = ("", " ", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", r"\N")
"""What counts as missing in a text column. `None` and `Nan` are words and names there."""

TYPED_PLACEHOLDERS = (
    *TEXT_PLACEHOLDERS,
    *("na", "Na", "N/a", "<NA>", "NAN", "Nan", "-nan", "NaT", "Null", "None", "none", "NONE"),
)
"""What counts as missing among numbers, dates or booleans, spaces around it aside."""

_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))

METADATA_KEY = "aliquot"
"""Where a Parquet file that Aliquot wrote keeps its text columns' intended types."""

CleanedBy = list[dict[str, Any]]
"""Each set of rules that made raw rows into a table's, first to last, as `AppliedRules` stores it."""


@dataclass(frozen=True)
class Column:
    name: str
    dtype: pl.DataType
    """The type in which the cells are stored."""
    spelling: str | None = None
    """How the source's text is read, if it is."""
    placeholders: tuple[str, ...] = ()
    """The stored text that counts as missing."""

    @property
    def is_stored_as_text(self) -> bool:
        """Whether the cells are meant as numbers or dates, but not all of them fit that type."""
        return self.spelling is not None and self.dtype == pl.String

    @property
    def is_rounded(self) -> bool:
        """Whether the parsed view may lose digits, so that nothing computed from it is exact."""
        return (self.spelling or "").startswith("rounded: ")

    def for_other_rows(self) -> Self:
        """The column for rows that are yet to come, which a decimal's digits may not suit."""
        base = spellings.base_of(self.spelling)
        return replace(self, spelling=f"rounded: {base}") if base else self

    @cached_property
    def parsed_dtype(self) -> pl.DataType:
        return spellings.named(self.spelling).dtype if self.spelling else self.dtype

    @cached_property
    def kind(self) -> Kind:
        dtype = self.parsed_dtype
        if dtype.is_numeric():
            return "number"
        if dtype.is_temporal():
            return "time"
        if dtype == pl.Boolean:
            return "boolean"
        return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"

    @property
    def type_name(self) -> str:
        """The type as it is shown to people."""
        if self.spelling:
            return spellings.named(self.spelling).type_name
        dtype = self.parsed_dtype
        if dtype.is_integer() or dtype.is_float():
            return "integer" if dtype.is_integer() else "number"
        return "text" if self.kind == "text" else dtype.base_type().__name__.lower()

    def is_missing(self, stored: pl.Series) -> pl.Series:
        if stored.dtype.is_float():
            return stored.is_nan().fill_null(True)
        if not self.placeholders:
            return stored.is_null()
        text = stored.cast(pl.String).str.strip_chars() if self.spelling else stored
        return text.is_in(self.placeholders).fill_null(True)

    def parse(self, stored: pl.Series) -> pl.Series:
        """The column's parsed view."""
        values = stored
        if self.spelling and self.is_stored_as_text:
            values = spellings.named(self.spelling).parse(stored.cast(pl.String))
        if self.placeholders:
            values = _blank(values, self.is_missing(stored))
        # A sum is far quicker than a test of each value, and as telling.
        if values.dtype.is_float() and not math.isfinite(values.sum()):
            values = _blank(values, ~values.is_finite())
        return _within_calendar(values, self.parsed_dtype) if self.kind == "time" else values


def _within_calendar(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Databases write `infinity` as a date far beyond the years 1 to 9999. It is an error too.

    The values may be those of `dtype`, or the integers behind them.
    """
    if dtype == pl.Date:
        per_day = 1
    elif isinstance(dtype, pl.Datetime) and dtype.time_unit != "ns":
        per_day = 86_400 * (10**3 if dtype.time_unit == "ms" else 10**6)
    else:
        return values
    ticks, low, high = values.to_physical(), _FIRST_DAY * per_day, (_LAST_DAY + 1) * per_day
    if cast(int, ticks.min() or 0) >= low and cast(int, ticks.max() or 0) < high:
        return values
    return _blank(values, (ticks < low) | (ticks >= high))


def _blank(values: pl.Series, where: pl.Series) -> pl.Series:
    return values.zip_with(~where.fill_null(True), values.clear(1)) if where.any() else values


def check_schema(schema: Mapping[str, pl.DataType]) -> None:
    """Refuse names, at any depth, that no file could be written with."""
    check_storable(each for name, dtype in schema.items() for each in (name, *field_names(dtype)))


@dataclass(frozen=True)
class TableSchema:
    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        check_schema({column.name: column.dtype for column in self})

    @classmethod
    def of(cls, schema: pl.Schema) -> Self:
        """The schema of a frame whose types are what they seem."""
        return cls(
            tuple(
                Column(name, dtype, None, TEXT_PLACEHOLDERS if dtype == pl.String else ())
                for name, dtype in schema.items()
            )
        )

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __getitem__(self, name: str) -> Column:
        check_names([name], self._by_name)
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    @cached_property
    def stored(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self})

    @cached_property
    def numbered(self) -> pl.Schema:
        """As stored, and followed by the rows' numbers."""
        return pl.Schema({**self.stored, ROW: pl.Int64()})

    @cached_property
    def parsed(self) -> pl.Schema:
        return pl.Schema({column.name: column.parsed_dtype for column in self})

    def of_kind(self, *kinds: Kind) -> list[str]:
        return [column.name for column in self if column.kind in kinds]

    def select(self, names: Iterable[str]) -> Self:
        return replace(self, columns=tuple(self[name] for name in dict.fromkeys(names)))

    def parse(self, stored: pl.DataFrame) -> pl.DataFrame:
        """The parsed view of any of the columns. Columns that are not the table's pass through."""
        known = self._by_name
        return pl.DataFrame(
            {
                name: known[name].parse(cells(stored, name)) if name in known else stored[name]
                for name in stored.columns
            }
        )

    def metadata(self, cleaning: str | None = None) -> dict[str, str]:
        """Parquet metadata that lets a written table read back with this schema, and find its rules."""
        special = {
            column.name: {"spelling": column.spelling, "placeholders": column.placeholders}
            for column in self
            if column.dtype == pl.String and column.placeholders != TEXT_PLACEHOLDERS
        }
        content: dict[str, object] = {"version": 1, "columns": special}
        content |= {"cleaning": cleaning} if cleaning else {}
        return {METADATA_KEY: json.dumps(content)} if special or cleaning else {}


def agreed_columns(tables: Iterable[tuple[pl.Schema, Mapping[str, Column]]]) -> dict[str, Column]:
    """What several tables declare of their columns, once they are one table."""
    tables = list(tables)
    declared = {name: column for _, own in tables for name, column in own.items()}
    return {
        name: column
        if all(own.get(name) == column for schema, own in tables if name in schema)
        else column.for_other_rows()
        for name, column in declared.items()
    }


def _described(metadata: dict[bytes, bytes] | None) -> Any:
    return json.loads((metadata or {}).get(METADATA_KEY.encode(), "{}"))


def cleaning_in(metadata: dict[bytes, bytes] | None) -> str | None:
    """The key under which the file's rules are recorded."""
    key: str | None = _described(metadata).get("cleaning")
    return key


def columns_in(metadata: dict[bytes, bytes] | None) -> dict[str, Column]:
    """The text columns that `TableSchema.metadata` described."""
    described = _described(metadata).get("columns", {})
    return {
        name: Column(name, pl.String(), column["spelling"], tuple(column["placeholders"]))
        for name, column in described.items()
    }
