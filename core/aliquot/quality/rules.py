"""The kinds of cleaning rule. They are plain data: nothing in one is ever run as code."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from aliquot.errors import first_line
from aliquot.sources.options import TypeName

Method = Literal["default", "tukey", "mad"]
Value = bool | int | float | str | datetime | date
Bound = int | float | datetime | date


def _compiles(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        reason = next((line for line in str(error).splitlines() if line.startswith("error")), None)
        raise ValueError(f"it is no regular expression ({reason or first_line(error)})") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
Names = Annotated[list[str], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _one_column(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "column" in fields and "columns" in cls.model_fields:
            rest = {name: value for name, value in fields.items() if name != "column"}
            return fields if "columns" in rest else {**rest, "columns": [fields["column"]]}
        return fields


class Fences(Entry):
    """What counts as an outlier in one column. Times are on the scale of `floats`."""

    low: float = -float("inf")
    high: float = float("inf")
    spikes: list[float] = []


class _Ranged(Entry):
    min: Bound | None = None
    max: Bound | None = None
    outliers: Method | None = None
    fitted: dict[str, Fences] = {}

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        is_comparable = type(self.min) is type(self.max) or (
            isinstance(self.min, int | float) and isinstance(self.max, int | float)
        )
        if self.min is not None and is_comparable and self.min > self.max:  # type: ignore[operator]
            raise ValueError(f"min is {self.min}, above max, {self.max}")
        return self


class MarkMissing(Entry):
    do: Literal["mark_missing"]
    columns: Names
    values: Annotated[list[Value], Field(min_length=1)]


class Cast(Entry):
    """Cells that do not fit the type become missing."""

    do: Literal["cast"]
    columns: Names
    to: TypeName
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    date_format: str | None = None


class Trim(Entry):
    do: Literal["trim"]
    columns: Names


class Case(Entry):
    do: Literal["case"]
    columns: Names
    to: Literal["lower", "upper", "title"]


class Map(Entry):
    do: Literal["map"]
    columns: Names
    mapping: Annotated[dict[str, Value], Field(min_length=1)]


class Replace(Entry):
    do: Literal["replace"]
    columns: Names
    pattern: Pattern
    replacement: str = ""


class Clip(_Ranged):
    do: Literal["clip"]
    columns: Names

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        if (self.min is None and self.max is None) == (self.outliers is None):
            raise ValueError("give min or max, or else outliers")
        return self


class Check(_Ranged):
    """A missing cell passes every check. One that is not of its column's type fails all."""

    do: Literal["check"]
    columns: list[str] = []
    allowed: list[Value] | None = None
    pattern: Pattern | None = None
    where: str | None = None
    on_fail: Literal["flag", "blank", "drop"] = "flag"

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        is_about_cells = any(
            v is not None for v in (self.min, self.max, self.outliers, self.allowed, self.pattern)
        )
        if not self.columns and (is_about_cells or not self.where):
            raise ValueError("give columns")
        return self


class Fill(Entry):
    do: Literal["fill"]
    columns: Names
    value: Value | None = None
    strategy: Literal["mean", "median", "mode"] | None = None
    fitted: dict[str, Value] = {}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.value is None) == (self.strategy is None):
            raise ValueError("give either value or strategy")
        return self


class DropDuplicates(Entry):
    """Keeps the first in the source of the rows that agree in `columns`, or in all."""

    do: Literal["drop_duplicates"]
    columns: list[str] = []


class DropColumns(Entry):
    do: Literal["drop_columns"]
    columns: Names


class Rename(Entry):
    do: Literal["rename"]
    column: str
    to: Annotated[str, Field(min_length=1)]


class Filter(Entry):
    """Keeps the rows for which the SQL condition is true."""

    do: Literal["filter"]
    where: str


class Threshold(Entry):
    """What a quality gate accepts, in each of `columns` or in all."""

    columns: list[str] = []
    max_missing: Share | None = None
    max_error: Share | None = None
    max_outlier: Share | None = None
    min_valid_rows: Share | None = None


Rule = (
    MarkMissing
    | Cast
    | Trim
    | Case
    | Map
    | Replace
    | Clip
    | Check
    | Fill
    | DropDuplicates
    | DropColumns
    | Rename
    | Filter
)


def needs_the_table(rule: Rule) -> bool:
    """Whether a rule cannot judge a batch of rows by itself."""
    if isinstance(rule, Fill | Clip | Check) and is_learned(rule):
        return not set(rule.columns) <= set(rule.fitted)
    return isinstance(rule, DropDuplicates)


def is_learned(rule: Rule) -> bool:
    """Whether a rule takes values from the data, and so must not take them from test rows."""
    if isinstance(rule, Fill):
        return rule.strategy is not None
    return isinstance(rule, Clip | Check) and rule.outliers is not None
