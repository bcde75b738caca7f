"""Cells, figures and lists of names as the text that every front end shows."""

from datetime import datetime, time
from decimal import Decimal
from typing import Any

import polars as pl

from aliquot.engine.formatting import format_in_full, format_number, shorten
from aliquot.engine.results import Bound, Figure, records

Line = dict[str, str]
"""A row of a table of text, by heading."""


def show(value: Any) -> str:
    """Any cell or statistic, briefly. An estimate is marked, without its interval."""
    if isinstance(value, Bound):
        return "" if value.value is None else str(value)
    if isinstance(value, Figure):
        if not value.exact and isinstance(value.value, datetime | time):
            return f"≈ {value.value.replace(microsecond=0)}"
        return show(value.value) if value.exact else f"≈ {show(value.value)}"
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return format_number(value)
    return shorten(str(value))


def about(is_exact: bool) -> str:
    """What stands before a number to mark it as an estimate."""
    return "" if is_exact else "≈ "


def cell_lines(frame: pl.DataFrame) -> list[Line]:
    """Rows of data, in which nothing is cut short and only a float's rounding is hidden."""

    def text(value: Any) -> str:
        return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)

    return [{name: text(value) for name, value in row.items()} for row in records(frame)]


def interval(figure: Figure) -> str:
    if isinstance(figure, Bound) and figure.value is not None:
        return f"{format_in_full(figure.low)} to {format_in_full(figure.high)}"
    return "exact" if figure.exact else f"{show(figure.low)} to {show(figure.high)}"


def group_label(keys: dict[str, Any] | None) -> str:
    def label(key: Any) -> str:
        return "(missing)" if key is None else str(key) or "(empty)"

    return ", ".join(map(label, keys.values())) if keys else "all rows"


def listing(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shorten, names[:most])) + more
