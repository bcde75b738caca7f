"""A profile's numbers as the words and cells that every front end shows."""

import re
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from aliquot.cleaning.quality import CLASSES, FAULTS, Quality
from aliquot.cleaning.rules import Rule, unit
from aliquot.engine.columns import distinct_names
from aliquot.engine.formatting import counted, format_in_full, format_number, format_share
from aliquot.engine.limits import GROUPS
from aliquot.engine.results import Bound, Figure, records
from aliquot.sql.estimate import Estimate
from aliquot.stats.associations import MissingPattern
from aliquot.stats.column_profile import QUANTILES, ColumnProfile
from aliquot.stats.profile import Alert, Profile

_LONGEST = 60
_SHOWN_IN_FULL = ("sum", "min", "max", "median", "quantile")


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


def shorten(text: str, length: int = _LONGEST) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def interval(figure: Figure) -> str:
    if isinstance(figure, Bound) and figure.value is not None:
        return f"{format_in_full(figure.low)} to {format_in_full(figure.high)}"
    return "exact" if figure.exact else f"{show(figure.low)} to {show(figure.high)}"


def share(count: float, rows: int) -> str:
    return format_share(count / rows) if count else ""


def headline(profile: Profile) -> str:
    shape = f"{counted(profile.n_rows, 'row')} × {counted(len(profile.columns), 'column')}."
    if profile.exact:
        return f"{shape} Every row was read, so every number is exact."
    return (
        f"{shape} Read {format_share(profile.rows_read / profile.n_rows)} of the rows: numbers "
        f"marked ≈ are estimates with {profile.confidence:.0%} intervals, and all others are exact."
    )


def overview(column: ColumnProfile, rows: int) -> dict[str, str]:
    """A column's line in the table of all columns."""
    spans_weeks = isinstance(column.min, datetime) and (column.max - column.min).days > 14

    def brief(value: Any) -> str:
        return re.sub(" [0-9]{2}:.*", "", show(value)) if spans_weeks else show(value)

    return {
        "Column": column.name,
        "Type": column.type,
        "Missing": share(column.missing, rows),
        "Distinct": show(column.distinct),
        "Mean": show(column.mean),
        "Deviation": show(column.std),
        "Minimum": brief(column.min),
        "Median": brief(column.quantiles.get("median")),
        "Maximum": brief(column.max),
    }


def shape(column: ColumnProfile) -> list[float]:
    """The heights of a column's bars, for a chart the size of a word."""
    return [b.rows.value for b in column.histogram] or [top.rows.value for top in column.top_values]


def details(column: ColumnProfile, rows: int) -> list[dict[str, str]]:
    """Each of a column's statistics, with its interval if it has one."""
    counts = {"Missing": column.missing, "Errors": column.errors or None, "Zeros": column.zeros}
    values: dict[str, Any] = {
        "Distinct": column.distinct,
        "Mean": column.mean,
        "Standard deviation": column.std,
        "Skewness": column.skew and round(column.skew, 9),
        "Excess kurtosis": column.kurtosis,
        "Median abs. deviation": column.mad,
        "Minimum": column.min,
        **{
            "Median" if name == "median" else f"{QUANTILES[name]:.0%} quantile": figure
            for name, figure in column.quantiles.items()
        },
        "Maximum": column.max,
    }
    shown = {
        name: f"{count:,} ({share(count, rows)})" if count else count
        for name, count in counts.items()
    }
    return [line(name, value) for name, value in (shown | values).items() if value is not None]


def line(statistic: str, value: Any) -> dict[str, str]:
    bounds = interval(value) if isinstance(value, Figure) and not value.exact else ""
    return {"Statistic": statistic, "Value": show(value), "Interval": bounds}


def group_label(keys: dict[str, Any] | None) -> str:
    return (
        ", ".join("(missing)" if key is None else str(key) for key in (keys or {}).values())
        or "all rows"
    )


def basis(estimate: Estimate) -> str:
    if estimate.exact:
        return "Exact." if estimate.rows_read else "Exact: it was recorded earlier."
    read = f"Read {counted(estimate.rows_read, 'row')} ({format_share(estimate.fraction)})"
    return f"{read if estimate.rows_read else 'Counted during the shuffle'}; {estimate.assurance}."


def question(estimate: Estimate) -> str:
    """What was asked, but for its filter."""
    keys = [key.column or key.label for key in estimate.answer.query.keys]
    asked = listing([estimate.label(name) for name in estimate.measure_names])
    return asked + (f" for each {listing(keys)}" if keys else "")


def first_values(estimate: Estimate, most: int = 3) -> str:
    """The last statistic in the first groups."""
    name = estimate.measure_names[-1]
    groups = estimate.by_group(column=name)
    values = [
        (f"{group_label(row['group'])} " if estimate.is_grouped else "") + (cell or "no value")
        for row, cell in zip(records(groups.head(most)), labels(estimate, name, most), strict=True)
    ]
    more = [f"and {groups.height - most:,} more"] if groups.height > most else []
    return "; ".join(values + more) or "no rows"


def estimate_lines(estimate: Estimate, most: int | None = None) -> list[dict[str, str]]:
    """A line for each group, with each statistic's interval beside it unless all is exact."""
    frame, measured = estimate.to_frame().head(most or GROUPS), estimate.measure_names
    columns, names = [], iter(frame.columns)
    for name in names:
        if name not in measured:
            columns.append((name, [group_label(row) for row in records(frame[[name]])]))
            continue
        next(names), next(names)
        columns.append((name, labels(estimate, name, most)))
        if not estimate.answer.exact:
            heading = distinct_names([*frame.columns, f"{name} interval"])[-1]
            columns.append((heading, list(map(interval, estimate.figures(name)[:most]))))
    return [{name: cells[row] for name, cells in columns} for row in range(frame.height)]


def labels(estimate: Estimate, column: str, most: int | None = None) -> list[str]:
    """A statistic in the first groups. An exact total or value of the column is not rounded."""
    is_in_full = estimate.exact and estimate.statistic(column) in _SHOWN_IN_FULL

    def label(figure: Figure) -> str:
        if is_in_full and isinstance(figure.value, float):
            return format_in_full(figure.value)
        return "" if figure.value is None else show(figure)

    return list(map(label, estimate.figures(column)[:most]))


def _share_figure(value: float, low: float, high: float) -> str:
    if high - low < 1e-12:
        return format_share(value) if value > 1e-12 else ""
    return f"≈ {format_share(value)} ({format_share(low)} to {format_share(high)})"


def quality_headline(quality: Quality) -> str:
    rows = quality.valid_rows
    basis = (
        "Every row was read."
        if quality.exact
        else f"Read {format_share(quality.fraction)} of the rows; {quality.confidence:.0%} intervals."
    )
    return f"Fully valid rows: {_share_figure(rows.value, rows.low, rows.high) or '0%'}. {basis}"


def quality_cells(quality: Quality) -> str:
    """One empty column leaves no row fully valid, so the cells say more."""
    frame = quality.to_frame()

    def share(kind: str) -> str:
        value, low, high = (frame[kind + end].to_numpy().mean() for end in ("", "_low", "_high"))
        return ("≈ " if high - low > 1e-12 else "") + format_share(float(value))

    missing, errors, outliers = map(share, FAULTS)
    return f"Of all cells, {missing} are missing, {errors} are errors and {outliers} are outliers."


def quality_lines(quality: Quality) -> list[dict[str, str]]:
    return [
        {"Column": row["column"]}
        | {
            kind.capitalize(): _share_figure(row[kind], row[f"{kind}_low"], row[f"{kind}_high"])
            for kind in CLASSES
        }
        for row in quality.to_frame().iter_rows(named=True)
    ]


def before_and_after(figures: dict[str, dict[str, Figure]]) -> list[dict[str, str]]:
    titles = {"count": "Values", "std": "Deviation", "min": "Minimum", "max": "Maximum"}
    return [
        {
            "Statistic": titles.get(name, name.capitalize()),
            **{when.capitalize(): show(found.get(name)) for when, found in figures.items()},
        }
        for name in figures["before"] | figures["after"]
    ]


def rule_count(rule: Rule, count: Figure) -> str:
    """How much a rule changes. Nothing, if it works on whole columns."""
    what = unit(rule).replace("s ", " ", count.exact and count.value == 1)
    return f"{count} {what}" if what else ""


def listing(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shorten, names[:most])) + more


def alert_line(alert: Alert) -> dict[str, str]:
    return {"Alert": alert.kind, "Columns": listing(alert.columns), "Detail": alert.detail}


def pattern_name(pattern: MissingPattern) -> str:
    return listing(pattern.columns) or "(nothing missing)"
