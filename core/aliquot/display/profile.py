"""The charts of a profile, and of random blocks beside other samples."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal

import altair as alt
import polars as pl

from aliquot.display.charts import (
    ACCENT,
    ESTIMATE,
    EXACT,
    MUTED,
    Chart,
    canvas,
    placed,
    placed_axis,
)
from aliquot.display.formatting import interval, pattern_name, shorten, show
from aliquot.engine.results import Figure
from aliquot.stats.associations import Association
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.profile import Profile
from aliquot.stats.randomness import Comparison

_DAY = 86_400_000
_COUNT_TIPS = [alt.Tooltip("shown:N", title="Rows"), alt.Tooltip("interval:N", title="Interval")]

_MOST_PARTS = 40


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
        "colour": EXACT if rows.exact else ESTIMATE,
    }


def _histogram(axis: str, has_tail: bool) -> alt.LayerChart:
    title = {"time": "hour of the day", "duration": "seconds"}.get(axis)
    title = title or ("grey: a long tail, gathered in one bar" if has_tail else None)
    if axis == "dates":
        kind, scale, ticks = "T", alt.Scale(type="utc"), alt.Axis(grid=False)
    else:
        kind, scale = "Q", alt.Scale(zero=False, nice=False)
        ticks = alt.Axis(grid=False, tickMinStep=1 if axis == "integer" else 0, labelSeparation=8)
    bars = (
        canvas()
        .mark_rect(stroke="transparent", opacity=0.9)
        .encode(
            alt.X(f"start:{kind}", title=title, scale=scale, axis=ticks),
            alt.X2("end"),
            alt.Y("rows:Q", title="rows", axis=alt.Axis(format="~s", tickMinStep=1)),
            alt.Y2(datum=0),
            alt.Color("colour:N", scale=None),
            tooltip=[alt.Tooltip("label:N", title="Values"), *_COUNT_TIPS],
        )
    )
    whiskers = canvas().mark_rule(color=ACCENT).encode(x=f"middle:{kind}", y="low:Q", y2="high")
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


def _ranking(count: int) -> alt.LayerChart:
    base = canvas().encode(alt.Y("key:N", title=None, axis=placed_axis(320)))
    bars = base.mark_bar(opacity=0.9).encode(
        alt.X("rows:Q", title="rows", axis=alt.Axis(format="~s", tickMinStep=1)),
        alt.Color("colour:N", scale=None),
        tooltip=[alt.Tooltip("label:N", title="Value"), *_COUNT_TIPS],
    )
    whiskers = base.mark_rule(color=ACCENT).encode(x="low:Q", x2="high")
    return alt.LayerChart(layer=[bars, whiskers], height=60 + 26 * count)


def missingness(profile: Profile) -> Chart | None:
    patterns = [(pattern_name(pattern), pattern.rows) for pattern in profile.missing_patterns]
    return ranking(patterns) if patterns else None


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
            "shown": show(pair.strength),
            "interval": interval(pair.strength),
        }

    return Chart(_heatmap, list(map(cell, pairs)), (measure, len(keys))) if pairs else None


def _heatmap(measure: str, size: int) -> alt.LayerChart:
    title = "Pearson's r" if measure == "pearson" else "Cramér's V"
    colours = alt.Scale(domain=[-1, 0, 1], range=[ACCENT, "#eef0f2", EXACT], interpolate="rgb")
    if measure != "pearson":
        colours = alt.Scale(domain=[0, 1], range=["#eef0f2", EXACT], interpolate="rgb")
    base = canvas().encode(
        alt.X("x:N", title=None, axis=placed_axis(170, labelAngle=-45)),
        alt.Y("y:N", title=None, axis=placed_axis(170)),
    )
    tips = [
        alt.Tooltip("pair:N", title="Columns"),
        alt.Tooltip("shown:N", title=title),
        _COUNT_TIPS[1],
    ]
    layers = [
        base.mark_rect().encode(alt.Color("value:Q", title=title, scale=colours), tooltip=tips)
    ]
    if size <= 16:
        numbers = base.mark_text(color="#1c2430", fontSize=11)
        layers.append(numbers.encode(alt.Text("value:Q", format=".2f"), tooltip=tips))
    return alt.LayerChart(layer=layers, height=110 + size * (28 if size <= 16 else 16))


def part_values(comparison: Comparison, method: str) -> Chart:
    """Each part's statistic against the whole table's, on a scale that all methods share."""
    values = [*comparison.parts["value"].drop_nulls(), comparison.truth]
    rows = comparison.parts.filter(method=method).with_columns(truth=comparison.truth)
    return Chart(_part_values, rows.to_dicts(), (min(values), max(values)))


def _part_values(low: float, high: float) -> alt.LayerChart:
    scale = alt.Scale(domain=[low, high], zero=False, padding=10)
    dots = (
        canvas()
        .mark_circle(color=EXACT, size=40, opacity=0.9)
        .encode(
            alt.X("part:Q", title="part", axis=alt.Axis(grid=False, tickMinStep=1)),
            alt.Y("value:Q", title=None, scale=scale),
            tooltip=["part:Q", alt.Tooltip("value:Q", format=",.4~r")],
        )
    )
    truth = canvas().mark_rule(color=ACCENT, strokeWidth=2).encode(y="mean(truth):Q")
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


def _part_shares() -> alt.Chart:
    first_only = alt.Axis(labelExpr="datum.value < 0 ? 'table' : ''", labelAngle=0, ticks=False)
    bars: alt.Chart = (
        canvas()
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
    return bars
