"""A profile in words and charts, and random blocks beside other samples."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from aliquot.display.charts import (
    ACCENT,
    EXACT,
    MUTED,
    Chart,
    alt,
    colour,
    placed,
    placed_axis,
)
from aliquot.display.document import Document, Notes, Plot, Text, TextTable, beside, describes
from aliquot.display.formatting import Line, about, interval, listing, show
from aliquot.engine.formatting import (
    counted,
    format_confidence,
    format_number,
    format_share,
    shorten,
)
from aliquot.engine.results import Figure
from aliquot.stats.column_profile import QUANTILES, ColumnProfile

if TYPE_CHECKING:
    from aliquot.stats.associations import Association
    from aliquot.stats.profile import Profile
    from aliquot.stats.randomness import Comparison, Randomness

_DAY = 86_400_000


_MOST_ALERTS, _MOST_PARTS = 20, 40
_UNLIKELY = 0.001


@describes
def describe_profile(profile: Profile) -> Document:
    return Document.of(
        Text(headline(profile)),
        Notes(profile.notes),
        overview(profile),
        alerts(profile).head(_MOST_ALERTS),
    )


def headline(profile: Profile) -> str:
    rows = counted(profile.n_rows, "row")
    if figure := profile.estimates.get("n_rows"):
        rows = f"≈ {rows} ({interval(figure)})"
    shape = f"{rows} × {counted(len(profile.columns), 'column')}."
    if profile.exact:
        return f"{shape} Every row was read, so every number is exact."
    return (
        f"{shape} Read {format_share(profile.fraction)} of the rows: numbers "
        f"marked ≈ are estimates with {format_confidence(profile.confidence)} intervals, and all others are exact."
    )


def overview(profile: Profile) -> TextTable:
    return TextTable([_overview_line(c) for c in profile.columns.values()], left=2)


def _overview_line(column: ColumnProfile) -> Line:
    spans_weeks = isinstance(column.min, datetime) and (column.max - column.min).days > 14

    def brief(value: Any) -> str:
        return re.sub(" [0-9]{2}:.*", "", show(value)) if spans_weeks else show(value)

    return {
        "Column": column.name,
        "Type": column.type,
        "Missing": _share(column, "missing") if column.missing else "",
        "Distinct": show(column.distinct),
        "Mean": show(column.figure("mean")),
        "Std. dev.": show(column.figure("std")),
        "Minimum": brief(column.figure("min")),
        "Median": brief(column.quantiles.get("median")),
        "Maximum": brief(column.figure("max")),
    }


def _share(column: ColumnProfile, count: str) -> str:
    share = getattr(column, count) / (column.count + column.missing + column.errors)
    return about("count" not in column.estimates and count not in column.estimates) + format_share(
        share
    )


def alerts(profile: Profile) -> TextTable:
    lines = [
        {"Alert": alert.kind, "Columns": listing(alert.columns), "Detail": alert.detail}
        for alert in profile.alerts
    ]
    return TextTable(lines, left=3)


def column(own: ColumnProfile, profile: Profile, *, top_values: bool = False) -> Document:
    """One column in full. With `top_values`, its table lists what its chart would draw."""
    values = _statistics(own)
    if top_values:
        values += [(f"Rows of {shorten(top.value)!r}", top.rows) for top in own.top_values]
    counts = {"Missing": "missing", "Errors": "errors", "Zeros": "zeros"}
    shares = {name: f" ({_share(own, key)})" for name, key in counts.items() if getattr(own, key)}
    lines = [{"Statistic": name, "Value": show(v) + shares.get(name, "")} for name, v in values]
    bounds = ["" if figure.exact else _ends(figure) for _, figure in values]
    if any(bounds):
        lines = [line | {"Interval": ends} for line, ends in zip(lines, bounds, strict=True)]
    chart = Plot(distribution(own), otherwise="There are no values to draw, or none that repeat.")
    return Document([TextTable(lines), chart], own.name, own.type, side_by_side=True)


def _ends(figure: Figure) -> str:
    low, high = ("unknown" if end is None else show(end) for end in (figure.low, figure.high))
    return f"{low} to {high}"


def _statistics(column: ColumnProfile) -> list[tuple[str, Figure]]:
    figure = column.figure
    skew = column.estimates.get("skew") or Figure.exactly(column.skew and round(column.skew, 9))
    values = {
        "Missing": figure("missing"),
        "Errors": figure("errors") if column.errors else None,
        "Zeros": figure("zeros"),
        "Distinct": column.distinct,
        "Mean": figure("mean"),
        "Standard deviation": figure("std"),
        "Skewness": skew,
        "Excess kurtosis": figure("kurtosis"),
        "Median abs. deviation": column.mad,
        "Minimum": figure("min"),
        **{
            "Median" if name == "median" else f"{QUANTILES[name]:.0%} quantile": figure
            for name, figure in column.quantiles.items()
        },
        "Maximum": figure("max"),
    }
    return [(name, own) for name, own in values.items() if own and own.value is not None]


def associations(profile: Profile) -> dict[str, Plot]:
    """How the columns go together, by title."""
    is_exact = all(pair.strength.exact for pair in profile.associations)
    basis = "" if is_exact else " These are estimates (≈); point at one for its interval."
    return {
        "Correlations between numbers": Plot(
            heatmap(profile, "pearson"),
            "From −1 (one falls as the other rises) to 1. A wide table shows its closest pairs."
            + basis,
            "Fewer than two numeric columns vary.",
        ),
        "Associations between categories": Plot(
            heatmap(profile, "cramers_v"),
            "From 0 (unrelated) to 1 (one determines the other)." + basis,
            "Fewer than two columns have few values.",
        ),
    }


def missing_values(profile: Profile) -> Plot:
    patterns = [
        (listing(pattern.columns) or "(nothing missing)", pattern.rows)
        for pattern in profile.missing_patterns
    ]
    return Plot(
        ranking(patterns) if patterns else None,
        "The commonest sets of columns that are missing in the same row.",
        "No cell is missing.",
    )


@describes
def describe_randomness(test: Randomness) -> Document:
    if test.p_value is None:
        return Document([Text("No column varies enough to test the blocks.", "info")])
    verdict = "are as alike as random samples" if test.passed else "differ more than expected"
    sentence = (
        f"Over {counted(len(test.p_values), 'column')}, {test.blocks} blocks {verdict} (chi-square "
        f"test, corrected p = {test.p_value:.2g}). A true shuffle fails one time in twenty."
    )
    return Document([Text(sentence, "success" if test.passed else "warning")])


@describes
def describe_comparison(comparison: Comparison) -> Document:
    def method(name: str, p_value: float | None) -> Document:
        if p_value is None:
            verdict = Text("Too nearly constant to test.", "info")
        elif p_value >= _UNLIKELY:
            verdict = Text(f"Like random samples (p = {p_value:.2g}).", "success")
        else:
            verdict = Text(f"Not like random samples (p < {_UNLIKELY}).", "warning")
        shares = "Its rows by the table's deciles or commonest values; even bands are fair."
        charts = (
            Plot(part_values(comparison, name), "Each part (dots) against the whole table (line)."),
            Plot(part_shares(comparison, name), shares),
        )
        return Document([verdict, *charts], name)

    return Document.of(
        Text(
            f"{_truth(comparison)} Here the table is cut into "
            f"equal parts in {len(comparison.p_values)} ways."
        ),
        None if comparison.is_whole else Text("Drawn from a sample of the blocks.", "caption"),
        beside(*(method(name, p_value) for name, p_value in comparison.p_values.items())),
        quotes=comparison.column,
    )


def _truth(comparison: Comparison) -> str:
    name, truth = comparison.column, comparison.truth
    if comparison.statistic == "mean":
        return f"The mean of {name} is {format_number(truth)} in the whole table."
    value = comparison.statistic.removeprefix("share of ")
    return f"In {about(comparison.is_whole)}{format_share(truth)} of the rows, {name} is {value}."


def distribution(column: ColumnProfile) -> Chart | None:
    """A histogram, a spread of dates or the commonest values, whichever the column has."""
    if column.top_values:
        return ranking([(top.value, top.rows) for top in column.top_values])
    if not (bins := column.histogram):
        return None
    regular = next(b for b in bins if not b.is_overflow)
    width = _position(regular.end) - _position(regular.start)
    is_dates = isinstance(column.min, date)
    is_single = column.type == "integer" and width == 1
    shift, width = (0.5 if is_single or not width else 0), width or (_DAY if is_dates else 1)
    rows = []
    for index, b in enumerate(bins):
        start = _position(b.end) - width if b.is_overflow and not index else _position(b.start)
        label = (
            show(b.start)
            if is_single and not b.is_overflow
            else f"{show(b.start)} to {show(b.end)}"
        )
        rows.append(
            {
                "start": start - shift,
                "end": start + width - shift,
                "middle": start + width / 2 - shift,
                "label": label + (" (a long tail, not to scale)" if b.is_overflow else ""),
                **_counted(b.rows),
                **({"colour": MUTED} if b.is_overflow else {}),
            }
        )
    axis = "dates" if is_dates else column.type
    return Chart(_histogram, rows, (axis, any(b.is_overflow for b in bins)))


def _position(value: Any) -> float:
    """A bin's edge on its axis: milliseconds for dates, hours for times of day, else seconds."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.replace(tzinfo=UTC).timestamp() * 1000
    if isinstance(value, time):
        return value.hour + value.minute / 60 + value.second / 3600
    return value.total_seconds() if isinstance(value, timedelta) else float(value)


def _counted(rows: Figure) -> dict[str, Any]:
    return {
        "rows": rows.value,
        "low": rows.low,
        "high": rows.high,
        "shown": show(rows),
        "interval": interval(rows),
        "colour": colour(rows.exact),
    }


def _count_tips() -> list[alt.Tooltip]:
    return [alt.Tooltip("shown:N", title="Rows"), alt.Tooltip("interval:N", title="Interval")]


def _histogram(axis: str, has_tail: bool) -> Any:
    title = {"time": "hour of the day", "duration": "seconds"}.get(axis)
    title = title or ("grey: a long tail, gathered in one bar" if has_tail else None)
    if axis == "dates":
        kind, scale, ticks = "T", alt.Scale(type="utc"), alt.Axis(grid=False)
    else:
        kind, scale = "Q", alt.Scale(zero=False, nice=False)
        ticks = alt.Axis(grid=False, tickMinStep=1 if axis == "integer" else 0, labelSeparation=8)
    bars = (
        alt.Chart()
        .mark_rect(stroke="transparent", opacity=0.9)
        .encode(
            alt.X(f"start:{kind}", title=title, scale=scale, axis=ticks),
            alt.X2("end"),
            alt.Y("rows:Q", title="rows", axis=alt.Axis(format="~s", tickMinStep=1)),
            alt.Y2(datum=0),
            alt.Color("colour:N", scale=None),
            tooltip=[alt.Tooltip("label:N", title="Values"), *_count_tips()],
        )
    )
    whiskers = alt.Chart().mark_rule(color=ACCENT).encode(x=f"middle:{kind}", y="low:Q", y2="high")
    return alt.LayerChart(layer=[bars, whiskers], height=280)


def ranking(counts: Sequence[tuple[str, Figure]]) -> Chart:
    rows = [
        {
            "place": place,
            "label": shorten(label, 300),
            "key": placed(place, label),
            **_counted(count),
        }
        for place, (label, count) in enumerate(counts)
    ]
    return Chart(_ranking, rows, (len(rows),))


def _ranking(count: int) -> Any:
    base = alt.Chart().encode(alt.Y("key:N", title=None, axis=placed_axis(320)))
    bars = base.mark_bar(opacity=0.9).encode(
        alt.X("rows:Q", title="rows", axis=alt.Axis(format="~s", tickMinStep=1)),
        alt.Color("colour:N", scale=None),
        tooltip=[alt.Tooltip("label:N", title="Value"), *_count_tips()],
    )
    whiskers = base.mark_rule(color=ACCENT).encode(x="low:Q", x2="high")
    return alt.LayerChart(layer=[bars, whiskers], height=60 + 26 * count)


def heatmap(profile: Profile, measure: Literal["pearson", "cramers_v"]) -> Chart | None:
    pairs = [pair for pair in profile.associations if pair.measure == measure]
    named = {name for pair in pairs for name in (pair.first, pair.second)}
    keys = {
        name: placed(i, name) for i, name in enumerate(n for n in profile.columns if n in named)
    }

    def cell(pair: Association) -> dict[str, Any]:
        return {
            "x": keys[pair.first],
            "y": keys[pair.second],
            "pair": f"{shorten(pair.first)} and {shorten(pair.second)}",
            "value": pair.strength.value,
            "brief": f"{about(pair.strength.exact).strip()}{pair.strength.value:z.2f}",
            "shown": show(pair.strength),
            "interval": interval(pair.strength),
        }

    return Chart(_heatmap, list(map(cell, pairs)), (measure, len(keys))) if pairs else None


def _heatmap(measure: str, size: int) -> Any:
    title = "Pearson's r" if measure == "pearson" else "Cramér's V"
    colours = alt.Scale(domain=[-1, 0, 1], range=[ACCENT, "#eef0f2", EXACT], interpolate="rgb")
    if measure != "pearson":
        colours = alt.Scale(domain=[0, 1], range=["#eef0f2", EXACT], interpolate="rgb")
    base = alt.Chart().encode(
        alt.X("x:N", title=None, axis=placed_axis(170, labelAngle=-45)),
        alt.Y("y:N", title=None, axis=placed_axis(170)),
    )
    tips = [
        alt.Tooltip("pair:N", title="Columns"),
        alt.Tooltip("shown:N", title=title),
        _count_tips()[1],
    ]
    layers = [
        base.mark_rect().encode(alt.Color("value:Q", title=title, scale=colours), tooltip=tips)
    ]
    if size <= 16:
        numbers = base.mark_text(color="#1c2430", fontSize=11)
        layers.append(numbers.encode(alt.Text("brief:N"), tooltip=tips))
    return alt.LayerChart(layer=layers, height=110 + size * (28 if size <= 16 else 16))


def part_values(comparison: Comparison, method: str) -> Chart:
    """Each part's statistic against the whole table's, on a scale that all methods share."""
    values = [*comparison.parts["value"].drop_nulls(), comparison.truth]
    rows = comparison.parts.filter(method=method).with_columns(truth=comparison.truth)
    return Chart(_part_values, rows.to_dicts(), (min(values), max(values)))


def _part_values(low: float, high: float) -> Any:
    scale = alt.Scale(domain=[low, high], zero=False, padding=10)
    dots = (
        alt.Chart()
        .mark_circle(color=EXACT, size=40, opacity=0.9)
        .encode(
            alt.X("part:Q", title="part", axis=alt.Axis(grid=False, tickMinStep=1)),
            alt.Y("value:Q", title=None, scale=scale),
            tooltip=["part:Q", alt.Tooltip("value:Q", format=",.4~r")],
        )
    )
    truth = alt.Chart().mark_rule(color=ACCENT, strokeWidth=2).encode(y="mean(truth):Q")
    return alt.LayerChart(layer=[dots, truth], height=230)


def part_shares(comparison: Comparison, method: str) -> Chart:
    """How each part's rows fall into the table's deciles, with the table itself at the left."""
    shares = comparison.shares.filter(method=method)
    every = -(-shares["part"].n_unique() // _MOST_PARTS)
    whole = shares.filter(part=1).with_columns(
        label=pl.lit("whole table"), part=-2 * every, share="overall"
    )
    parts = shares.filter((pl.col("part") - 1) % every == 0).with_columns(
        label=pl.col("part").cast(pl.String)
    )
    rows = pl.concat([whole, parts], how="vertical_relaxed").select(
        "part", "label", "position", "bin", "share"
    )
    return Chart(_part_shares, rows.to_dicts())


def _part_shares() -> Any:
    first_only = alt.Axis(labelExpr="datum.value < 0 ? 'table' : ''", labelAngle=0, ticks=False)
    return (
        alt.Chart()
        .mark_bar()
        .properties(height=230)
        .encode(
            alt.X("part:O", title="the table, then its parts", axis=first_only),
            alt.Y("share:Q", title=None, axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1])),
            alt.Color("position:O", scale=alt.Scale(scheme="viridis"), legend=None),
            alt.Order("position:O"),
            opacity=alt.when("datum.part < 0").then(alt.value(1)).otherwise(alt.value(0.75)),
            tooltip=[
                alt.Tooltip("label:N", title="part"),
                alt.Tooltip("bin:N", title="values"),
                alt.Tooltip("share:Q", format=".1%"),
            ],
        )
    )
