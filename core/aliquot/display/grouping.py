"""Trends, pivot tables and box plots, in words and charts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aliquot.display.bins import INK, NUMBERS, WHISKER, drawn_limits
from aliquot.display.charts import MUTED, UNPLACED, Chart, alt, colour, placed, placed_axis
from aliquot.display.document import Document, Plot, Text, TextTable, describes
from aliquot.display.explore import document, estimate_cells, measure_name, period_name
from aliquot.display.formatting import about, group_label, interval, show
from aliquot.engine.columns import distinct_names
from aliquot.engine.formatting import counted, shorten
from aliquot.engine.results import Figure, records
from aliquot.exploring.grouping import in_bulk

if TYPE_CHECKING:
    from aliquot.exploring.grouping import Boxes, Pivot, Trend

TOTAL = "All"

_COLOURS = ("#6c7ae0", "#e76f51", "#2a9d8f", "#e9b23b", "#b565c9", "#4aa8d8", "#8a9a3b", "#d9679b")
_MOST_ROWS, _MOST_COLUMNS, _MOST_POINTS = 30, 12, 20_000
_NO_ROWS = "No row is selected."


def _in_full(figure: Figure) -> str:
    return show(figure) if figure.exact else f"{show(figure)} ({interval(figure)})"


def _labels(keys: pl.DataFrame) -> list[str]:
    return list(map(group_label, records(keys))) if keys.width else [TOTAL] * keys.height


def _largest(labels: list[str], sizes: pl.Series, most: int) -> list[str]:
    """In their own order."""
    totals = pl.DataFrame(
        {"label": labels, "size": sizes}, {"label": pl.String, "size": pl.Float64}
    )
    totals = totals.group_by("label", maintain_order=True).sum().with_row_index()
    return (
        totals.top_k(most, by=["size", "index"], reverse=[False, True])
        .sort("index")["label"]
        .to_list()
    )


def _cut(shown: int, every: int, noun: str) -> str:
    return f"The largest {shown} of {every:,} {noun} are shown." if every > shown else ""


@describes
def describe_trend(trend: Trend) -> Document:
    groups, (time, *by), name = trend.groups, trend.names, measure_name(trend.measure)
    starts, figures = groups.keys["k0"], groups.figures()
    if starts.dtype == pl.Datetime:
        starts = starts.dt.replace_time_zone(None)
    labels = _labels(groups.keys.drop("k0")) if by else [name] * len(starts)
    form = "%F" if trend.every.lstrip("0123456789") not in ("s", "m", "h") else "%F %T"
    periods = starts.dt.to_string(form).fill_null("(missing)")
    headings = distinct_names([time, ", ".join(by)])[: 1 + bool(by)]
    lines = [
        dict(zip(headings, words, strict=False)) | estimate_cells(name, figure, headings)
        for *words, figure in zip(periods, labels, figures, strict=True)
    ]
    shown = sorted(_largest(labels, groups.sizes, len(_COLOURS)))
    keys = {label: placed(place, label) for place, label in enumerate(shown)}
    ends, is_near = groups.measures[0].cast(pl.Float64), in_bulk(groups)
    limits = drawn_limits(ends["value"].filter(is_near).to_numpy(), from_zero=False)
    rows = ends.with_columns(
        pl.col("low", "high").clip(*limits),
        time=starts.dt.epoch("ms"),
        period=periods,
        key=pl.Series([keys.get(label) for label in labels], dtype=pl.String),
        group=pl.Series(list(map(shorten, labels)), dtype=pl.String),
        shown=pl.Series(list(map(_in_full, figures)), dtype=pl.String),
    )
    rows, far = rows.filter(is_near).drop_nulls("key"), groups.sizes.filter(~is_near).sum()
    beyond = (
        f"Not drawn: {about(trend.exact)}{counted(int(far), 'row')} with no date, or a far one."
    )
    single = None if by else colour(trend.exact)
    settings = (single, trend.measure.statistic == "count", rows["time"].n_unique() <= 60)
    chart = Chart(_lines, rows.to_dicts(), settings) if 0 < rows.height <= _MOST_POINTS else None
    return document(
        trend,
        f"{name} by {period_name(trend.every)} of {time}" + f" and {', '.join(by)}" * bool(by),
        Plot(
            chart,
            f"{_cut(len(shown), len(set(labels)), 'groups')} {beyond * bool(far)}".strip(),
            "There are too many periods to draw." if rows.height else "There is no period to draw.",
        ),
        TextTable(lines, left=len(headings)),
        quotes=" ".join([*by, name]),
    )


def _lines(single: str | None, from_zero: bool, has_points: bool) -> Any:
    legend = alt.Legend(title=None, orient="top", labelExpr=UNPLACED, symbolOpacity=1)
    colours = alt.Scale(range=[single] if single else list(_COLOURS))
    base = alt.Chart().encode(
        alt.X("time:T", title=None, scale=alt.Scale(type="utc"), axis=alt.Axis(grid=False)),
        alt.Color("key:N", scale=colours, legend=None if single else legend),
    )

    def y(field: str) -> alt.Y:
        scale, axis = alt.Scale(zero=from_zero), alt.Axis(labelExpr=NUMBERS, tickCount=6)
        return alt.Y(f"{field}:Q", title=None, scale=scale, axis=axis, stack=None)

    titles = {"period": "From", "group": "Of", "shown": "Value"}
    tips = [alt.Tooltip(f"{field}:N", title=title) for field, title in titles.items()]
    layers = [
        base.mark_area(opacity=0.22).encode(y("low"), alt.Y2("high")),
        base.mark_line(strokeWidth=1.8).encode(y("value")),
        base.mark_circle(size=36, opacity=int(has_points)).encode(y("value"), tooltip=tips),
    ]
    return alt.LayerChart(layer=layers, height=360)


@describes
def describe_pivot(pivot: Pivot) -> Document:
    body, count, name = pivot.cells, len(pivot.rows), measure_name(pivot.measure)
    downs, acrosses = (_labels(own.keys) for own in (pivot.by_row, pivot.by_column))
    # None stands for a total, as any text might be a group's name.
    cells: dict[tuple[str | None, str | None], Figure] = {(None, None): pivot.total}
    cells |= {(own, None): f for own, f in zip(downs, pivot.by_row.figures(), strict=True)}
    rows: list[str | None] = [*_largest(downs, pivot.by_row.sizes, _MOST_ROWS), None]
    columns: list[str | None] = [None]
    if pivot.columns:
        cells |= {
            (None, own): f for own, f in zip(acrosses, pivot.by_column.figures(), strict=True)
        }
        pairs = zip(_labels(body.keys[:, :count]), _labels(body.keys[:, count:]), strict=True)
        cells |= dict(zip(pairs, body.figures(), strict=True))
        columns[:0] = _largest(acrosses, pivot.by_column.sizes, _MOST_COLUMNS)

    def text(label: str | None) -> str:
        return TOTAL if label is None else label

    headings = distinct_names([", ".join(pivot.rows), *map(text, columns)])
    lines = [
        dict(
            zip(
                headings,
                [text(row), *(_plus_minus(cells.get((row, c))) for c in columns)],
                strict=True,
            )
        )
        for row in rows
    ]
    marks = [
        {
            "y": placed(y, text(row)),
            "x": placed(x, text(column)),
            "cell": f"{shorten(text(row))}, {shorten(text(column))}",
            "shade": None if row is None or (column is None and pivot.columns) else figure.value,
            "brief": show(figure),
            "margin": _margin(figure),
            "shown": _in_full(figure),
        }
        for y, row in enumerate(rows)
        for x, column in enumerate(columns)
        if (figure := cells.get((row, column))) and figure.value is not None
    ]
    cuts = (
        _cut(len(rows) - 1, len(downs), "rows"),
        _cut(len(columns) - 1, len(acrosses) * bool(pivot.columns), "columns"),
    )
    chart = Chart(_shaded, marks, (len(rows), pivot.exact)) if downs else None
    keys = [*pivot.rows, *pivot.columns]
    return document(
        pivot,
        f"{name} by {' and '.join(keys)}",
        Plot(chart, otherwise=_NO_ROWS),
        TextTable(lines),
        Text(" ".join(filter(None, cuts)), "caption"),
        quotes=" ".join([*keys, name]),
    )


def _margin(figure: Figure) -> str:
    """The longer side of the interval."""
    if figure.exact or figure.low is None or figure.low == figure.high:
        return ""
    return f"± {show(float(f'{max(figure.value - figure.low, figure.high - figure.value):.2g}'))}"


def _plus_minus(figure: Figure | None) -> str:
    return "" if not figure or figure.value is None else f"{show(figure)} {_margin(figure)}".strip()


def _shaded(rows: int, is_exact: bool) -> Any:
    plain = {"ticks": False, "domain": False, "labelPadding": 8}
    base = alt.Chart().encode(
        alt.X("x:N", title=None, axis=placed_axis(110, orient="top", labelAngle=0, **plain)),
        alt.Y("y:N", title=None, axis=placed_axis(**plain)),
        tooltip=[alt.Tooltip("cell:N", title="Cell"), alt.Tooltip("shown:N", title="Value")],
    )
    strength = alt.Opacity("shade:Q", scale=alt.Scale(range=[0, 0.75], zero=False), legend=None)
    layers = [
        base.mark_rect(color=MUTED, fillOpacity=0.08, stroke=MUTED, strokeWidth=0.3),
        base.transform_filter("isValid(datum.shade)")
        .mark_rect(color=colour(is_exact))
        .encode(strength),
        base.mark_text(color=INK, dy=0 if is_exact else -6, fontSize=12).encode(text="brief:N"),
        base.mark_text(color=INK, opacity=0.75, dy=8, fontSize=10).encode(text="margin:N"),
    ]
    return alt.LayerChart(layer=layers, height=30 + rows * (26 if is_exact else 36))


@describes
def describe_boxes(boxes: Boxes) -> Document:
    groups, fields = boxes.groups, ("p05", "p25", "median", "p75", "p95")
    quantiles = zip(*(groups.figures(i) for i in range(len(fields))), strict=True)
    labelled = [
        pair
        for pair in zip(_labels(groups.keys), quantiles, strict=True)
        if pair[1][2].value is not None
    ]
    if groups.keys.dtypes[0] in (pl.String, pl.Categorical):
        labelled.sort(key=lambda pair: -pair[1][2].value)
    values = np.array([figure.value for _, own in labelled for figure in own], np.float64)
    limits = drawn_limits(values, from_zero=False)
    rows = [
        {"key": placed(place, label), "group": shorten(label, 200)}
        | {field: figure.value for field, figure in zip(fields, own, strict=True)}
        | {f"{field}_shown": _in_full(figure) for field, figure in zip(fields, own, strict=True)}
        | {"low": max(own[2].low, limits[0]), "high": min(own[2].high, limits[1])}
        for place, (label, own) in enumerate(labelled)
    ]
    caption = "A box spans the middle half of the values, and its line from 5% to 95%."
    caption += " The orange bar is the median's interval." * (not boxes.exact)
    chart = Chart(_boxes, rows, (len(rows), boxes.exact)) if rows else None
    return document(
        boxes,
        f"{boxes.column} in the largest groups of {boxes.by}",
        Plot(chart, caption, _NO_ROWS),
        quotes=f"{boxes.column} {boxes.by}",
    )


def _boxes(count: int, is_exact: bool) -> Any:
    titles = {"p05": "5%", "p25": "25%", "median": "Median", "p75": "75%", "p95": "95%"}
    tips = [alt.Tooltip(f"{field}_shown:N", title=title) for field, title in titles.items()]
    base = alt.Chart().encode(
        alt.Y("key:N", title=None, axis=placed_axis(ticks=False, domain=False, labelPadding=8)),
        tooltip=[alt.Tooltip("group:N", title="Group"), *tips],
    )

    def x(field: str) -> alt.X:
        axis = alt.Axis(labelExpr=NUMBERS, grid=True, tickCount=8)
        return alt.X(f"{field}:Q", title=None, scale=alt.Scale(zero=False), axis=axis)

    layers = [
        base.mark_rule(color=MUTED).encode(x("p05"), x2="p95"),
        base.mark_bar(color=colour(is_exact), height=18, opacity=0.55).encode(x("p25"), x2="p75"),
        base.mark_tick(color=colour(is_exact), thickness=3, size=22, opacity=1).encode(x("median")),
        base.mark_rule(color=WHISKER, strokeWidth=4).encode(x("low"), x2="high"),
    ]
    return alt.LayerChart(layer=layers, height=40 + 30 * count)
