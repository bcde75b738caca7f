"""The kinds of cleaning rule. They are plain data: nothing in one is ever run as code."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from aliquot.engine.formatting import shorten
from aliquot.errors import first_line
from aliquot.io.options import TypeName

Method = Literal["default", "tukey", "mad"]
Value = bool | int | float | str | datetime | date
Bound = int | float | datetime | date
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[str], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]

_LONGEST = 70


def _compiles(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        reason = next((line for line in str(error).splitlines() if line.startswith("error")), None)
        raise ValueError(f"it is no regular expression ({reason or first_line(error)})") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _one_column(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "column" in fields and "columns" in cls.model_fields:
            rest = {name: value for name, value in fields.items() if name != "column"}
            return fields if "columns" in rest else {**rest, "columns": [fields["column"]]}
        return fields


class OutlierBounds(Entry):
    """What counts as an outlier in one column. Times are on the scale of `floats`."""

    low: int | float = -float("inf")
    high: int | float = float("inf")
    spikes: list[float] = []
    """The sentinel values."""

    @property
    def are_integers(self) -> bool:
        """They are where floats would be too coarse for the column's values."""
        return isinstance(self.low, int) or isinstance(self.high, int)


class _Ranged(Entry):
    min: Bound | None = None
    max: Bound | None = None
    outliers: Method | None = None
    fitted: dict[str, OutlierBounds] = {}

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
    epoch: Literal["seconds", "milliseconds", "excel"] | None = None
    """What numbers count, if they stand for dates: time since 1970, or Excel's days."""

    @model_validator(mode="after")
    def _is_a_time(self) -> Self:
        if self.epoch and self.to not in ("date", "datetime"):
            raise ValueError("with epoch, to must be date or datetime")
        return self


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
    flag_column: Name | None = None
    """A new column of booleans, true in the rows that fail."""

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
    to: Name


class Filter(Entry):
    """Keeps the rows for which the SQL condition is true."""

    do: Literal["filter"]
    where: str


class Derive(Entry):
    """A column from a SQL expression. It replaces one of the same name."""

    do: Literal["derive"]
    column: Name
    sql: str


class Extract(Entry):
    """A column for each group of the `pattern` or, without one, for a number and for its unit."""

    do: Literal["extract"]
    column: str
    pattern: Pattern | None = None
    into: list[Name] = []
    decimal: Literal[".", ","] | None = None


class Threshold(Entry):
    """What a quality gate accepts. Shares and drift are those of each of `columns`, or of all."""

    columns: list[str] = []
    max_missing: Share | None = None
    max_error: Share | None = None
    max_outlier: Share | None = None
    min_valid_rows: Share | None = None
    required: list[str] = []
    """Columns that must be there, whatever their type."""
    types: dict[str, TypeName] = {}
    min_rows: NonNegativeInt | None = None
    max_rows: NonNegativeInt | None = None
    unique_key: list[str] = []
    """Columns in all of which no two rows may agree."""
    max_duplicates: Share | None = None
    """The share of rows that may repeat an earlier one: in the `unique_key`, or else in full."""
    min_distinct: NonNegativeInt | None = None
    max_drift: Share | None = None
    max_ratio: Annotated[float, Field(ge=1)] | None = None
    """How many times as common or as rare as in the reference a category or outliers may be."""
    reference: Name | None = None
    """The path of the table that drift is measured from."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_rows is not None and (self.min_rows or 0) > self.max_rows:
            raise ValueError(f"min_rows is {self.min_rows}, above max_rows, {self.max_rows}")
        if self.reference and self.max_drift is None:
            raise ValueError("a reference needs a max_drift")
        if self.max_ratio and self.max_drift is None:
            raise ValueError("a max_ratio needs a max_drift")
        return self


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
    | Derive
    | Extract
)


def has_to_learn(rule: Rule) -> bool:
    """Whether a rule still lacks values that it takes from a sample of the table."""
    if isinstance(rule, Fill | Clip | Check) and is_learned(rule):
        return not set(rule.columns) <= set(rule.fitted)
    return False


def is_learned(rule: Rule) -> bool:
    """Whether a rule takes values from the data, and so must not take them from test rows."""
    if isinstance(rule, Fill):
        return rule.strategy is not None
    return isinstance(rule, Clip | Check) and rule.outliers is not None


def for_cells(rules: Iterable[Rule]) -> Iterator[Rule]:
    """Those that change or make cells. The others may name a column that new rows lack."""
    for rule in rules:
        if isinstance(rule, Check) and rule.on_fail != "blank":
            if rule.flag_column:
                yield rule.model_copy(update={"on_fail": "flag"})
        elif not isinstance(rule, Filter | DropDuplicates):
            yield rule


def columns_of(rule: Rule) -> list[str]:
    return [rule.column] if isinstance(rule, Rename | Extract) else getattr(rule, "columns", [])


def as_word(value: Value) -> str:
    """A rule's value for a column of text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(rule: Rule) -> str:
    names = columns_of(rule)
    subject = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    match rule:
        case MarkMissing():
            return f"mark {_listed(rule.values)} as missing in {subject}"
        case Cast():
            order = {True: "day first", False: "month first", None: None}[rule.day_first]
            mark = rule.decimal and f"decimal mark {rule.decimal!r}"
            since = "Excel's day numbers" if rule.epoch == "excel" else f"{rule.epoch} since 1970"
            advice = mark, order, rule.date_format, rule.epoch and f"from {since}"
            return ", ".join(filter(None, (f"read {subject} as {rule.to}", *advice)))
        case Trim():
            return f"trim spaces in {subject}"
        case Case():
            return f"put {subject} in {rule.to} case"
        case Map():
            pairs = (f"{old!r} with {new!r}" for old, new in rule.mapping.items())
            return f"in {subject}, replace {_cut(', '.join(pairs))}"
        case Replace():
            return f"in {subject}, replace /{_cut(rule.pattern)}/ with {rule.replacement!r}"
        case Clip():
            return f"clip {subject} to be {' and '.join(_bounds(rule))}"
        case Check():
            return _check(rule, subject)
        case Fill():
            learned = f" ({next(iter(rule.fitted.values()))})" if len(rule.fitted) == 1 else ""
            value = f"the {rule.strategy}{learned}" if rule.strategy else _listed([rule.value])
            return f"fill gaps in {subject} with {value}"
        case DropDuplicates():
            return "drop duplicate rows" + (f", judged by {subject}" if subject else "")
        case DropColumns():
            return f"drop {subject}"
        case Rename():
            return f"rename {subject} to {rule.to}"
        case Filter():
            return f"keep the rows where {_cut(rule.where)}"
        case Derive():
            return f"derive {rule.column} as {_cut(rule.sql)}"
        case Extract():
            what = (
                f"the groups of /{_cut(rule.pattern)}/" if rule.pattern else "a number and a unit"
            )
            into = f" into {', '.join(rule.into)}" if rule.into else ""
            return f"extract {what} from {subject}{into}"


def _check(rule: Check, subject: str) -> str:
    traits = _bounds(rule)
    traits += [] if rule.allowed is None else [f"one of {_listed(rule.allowed)}"]
    traits += [] if rule.pattern is None else [f"like /{_cut(rule.pattern)}/"]
    demands = [f"{subject} is {' and '.join(traits or ['valid'])}"] * bool(traits or not rule.where)
    demands += [_cut(rule.where)] if rule.where else []
    action = "drop the row" if rule.on_fail == "drop" else f"{rule.on_fail} the cell"
    noted = f", noted in {rule.flag_column}" if rule.flag_column else ""
    return f"check that {' and '.join(demands)}, or {action}{noted}"


def _bounds(rule: Check | Clip) -> list[str]:
    ends = {"at least": rule.min, "at most": rule.max}
    bounds = [f"{words} {end}" for words, end in ends.items() if end is not None]
    return bounds + [f"within the {rule.outliers} outlier bounds"] * bool(rule.outliers)


def _listed(values: Iterable[object]) -> str:
    return _cut(", ".join(repr(v) if isinstance(v, str) else str(v) for v in values))


def unit(rule: Rule) -> str:
    """What a rule's count counts. Nothing, if it works on whole columns."""
    match rule:
        case DropColumns() | Rename():
            return ""
        case Filter() | DropDuplicates() | Check(on_fail="drop"):
            return "rows dropped"
        case Derive() | Extract():
            return "cells made"
        case Check(on_fail="flag"):
            return "cells flagged"
        case Cast(to="text"):
            return "cells changed"
        case Cast() | Check() | MarkMissing():
            return "cells blanked"
    return "cells changed"


def _cut(text: str) -> str:
    return shorten(text, _LONGEST)
