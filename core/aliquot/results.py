"""What all results share: a number that says how sure it is, and a view in notebooks."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from aliquot.units import format_number


@dataclass(frozen=True)
class Figure:
    """A value for the whole table: exact, or an estimate with its interval."""

    value: float
    low: float
    high: float
    exact: bool = False

    @classmethod
    def exactly(cls, value: float) -> Self:
        return cls(value, value, value, True)

    def __str__(self) -> str:
        value, low, high = map(format_number, (self.value, self.low, self.high))
        return value if self.exact else f"≈ {value} ({low} to {high})"


class Result(ABC):
    @abstractmethod
    def to_frame(self) -> pl.DataFrame: ...

    def to_html(self) -> str:
        """A page that stands alone, and opens offline."""
        from aliquot.charts.notebook import page

        return page(self)

    def _repr_html_(self) -> str:
        from aliquot.charts.notebook import view

        return view(self)


def plain(value: Any) -> Any:
    """A result as JSON's types. What JSON cannot hold becomes text, and NaN becomes null."""
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dicts())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
