"""What all results share: a number that says how sure it is, and a view in notebooks."""

import json
import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import Floats
from aliquot.engine.formatting import format_in_full, format_number
from aliquot.engine.options import validated

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Figure:
    """A value for the whole table: exact, or an estimate with its interval.

    `low` and `high` are the ends of the interval. Both equal `value` if it is `exact`.

    >>> print(aq.Figure(12.3, low=11.8, high=12.9))
    ≈ 12.3 (11.8 to 12.9)
    """

    value: float
    low: float
    high: float
    exact: bool = False

    @classmethod
    @validated
    def exactly(cls, value: Any) -> Self:
        """A value that is known, whether a number, a date or any other cell.

        >>> aq.Figure.exactly(3)
        Figure(value=3, low=3, high=3, exact=True)
        """
        return cls(value, value, value, True)

    def __str__(self) -> str:
        value, low, high = map(format_number, (self.value, self.low, self.high))
        return value if self.exact else f"≈ {value} ({low} to {high})"


@dataclass(frozen=True)
class Bound(Figure):
    """The extreme or the distinct count seen so far, which the table's own may only exceed."""

    word: str = "at least"

    def __str__(self) -> str:
        value = format_in_full(self.value)
        return value if self.low == self.high else f"{self.word} {value}"


class Display(Protocol):
    def as_text(self, result: "Result") -> str: ...
    def as_notebook(self, result: "Result") -> str: ...
    def as_page(self, result: "Result", *, identifiers: bool) -> str: ...
    def as_file(self, result: "Result", path: str | os.PathLike[str], overwrite: bool) -> None: ...


class Result(ABC):
    """A subclass that is a dataclass needs `repr=False`, to keep the text that it gets here."""

    _display: ClassVar[Display]
    """Attached by `aliquot.api`, as it lies above the engine."""
    _json_fields: ClassVar[tuple[str, ...]] = ()
    _json_frame: ClassVar[str] = "rows"
    """JSON holds those attributes, and then `to_frame()` under this key."""
    _shows_charts: ClassVar[bool] = False
    """Whether a notebook draws its charts."""

    @abstractmethod
    def to_frame(self) -> pl.DataFrame: ...

    def to_pandas(self) -> "pd.DataFrame":
        """`to_frame` as a pandas frame, in which a column of integers with gaps stays integers.

        >>> ds.estimate("count", by="origin").to_pandas().shape
        (3, 4)
        """
        frame = self.to_frame()
        table = frame.to_pandas()
        for cells in frame:
            if cells.dtype.is_integer() and cells.has_nulls():
                table[cells.name] = cells.to_pandas(use_pyarrow_extension_array=True)
        return table

    @validated
    def write_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `to_frame` to a `path` on a disk or S3. A file is replaced only with `overwrite`.

        Text that a spreadsheet would run as a formula gets a quote before it.

        >>> ds.estimate("count", by="origin").write_csv("origins.csv")
        >>> pl.read_csv("origins.csv")["origin"].to_list()
        ['EWR', 'JFK', 'LGA']
        """
        _display().as_file(self, path, overwrite)

    def __len__(self) -> int:
        return self.to_frame().height

    def __bool__(self) -> bool:
        """A result without rows is a result all the same."""
        return True

    def to_json(self) -> str:
        """The result as one line of JSON, as the commands print it with `--json`."""
        fields = {name: getattr(self, name) for name in self._json_fields}
        return json.dumps(plain(fields | {self._json_frame: self.to_frame()}))

    @validated
    def to_html(self, *, identifiers: bool = False) -> str:
        """A page that stands alone, and opens offline.

        The values of columns that identify people or things are left out, unless `identifiers`.
        """
        return _display().as_page(self, identifiers=identifiers)

    def __repr__(self) -> str:
        return _display().as_text(self)

    def _repr_html_(self) -> str:
        return _display().as_notebook(self)


def _display() -> Display:
    if not hasattr(Result, "_display"):  # A result was unpickled before the library was used.
        import_module("aliquot.api")
    return Result._display


def has_nanoseconds(dtype: pl.DataType) -> bool:
    return dtype == pl.Time or getattr(dtype, "time_unit", None) == "ns"


def scalars(values: pl.Series) -> list[Any]:
    """Like `to_list`, but times keep their nanoseconds: as pandas' scalars, or else as text."""
    if isinstance(values.dtype, pl.Struct) and values.dtype.fields:
        fields = records(values.struct.unnest())
        return [None if gap else own for gap, own in zip(values.is_null(), fields, strict=True)]
    if not has_nanoseconds(values.dtype) or not (values.to_physical() % 1000 != 0).any():
        return values.to_list()
    if values.dtype == pl.Time:
        return values.dt.to_string("%T%.9f").to_list()
    return [scalar.as_py() for scalar in values.to_arrow()]


def records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Like `to_dicts`, with `scalars`."""
    columns = (scalars(values.alias("")) for values in frame)
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def plain(value: Any) -> Any:
    """A result as JSON's types. What JSON cannot hold becomes text, and NaN becomes null."""
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, pl.DataFrame):
        return plain(records(value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


Ends = tuple[float | Floats, float | Floats]
"""A range, or one for each group."""


@dataclass(frozen=True)
class Intervals:
    """Values with their intervals, one for each group. NaN stands for no value."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def exactly(cls, value: npt.ArrayLike) -> Self:
        values = np.atleast_1d(np.asarray(value, np.float64))
        return cls(values, values, values)

    @property
    def parts(self) -> tuple[Floats, Floats, Floats]:
        return self.value, self.low, self.high

    def within(self, limits: Ends) -> "Intervals":
        """Cut to what is possible, while each interval still holds its value."""
        value, low, high = (np.clip(part, *limits) for part in self.parts)
        return Intervals(value, np.fmin(low, value), np.fmax(high, value))

    def figures(self, *, exact: bool) -> list[Figure]:
        return [Figure(v, low, high, exact) for v, low, high in np.array(self.parts).T.tolist()]
