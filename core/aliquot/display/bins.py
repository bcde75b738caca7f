"""The chart of one column's bins: bars or a line with their intervals, before others in grey.

Ranges are drawn by their number, not their values. So calendar periods, steps of 1, 2, 5, the
tails and the missing cells share one axis, and a brush on it picks whole bins.

The designs are plain Vega-Lite: each column has its own, and Altair would take a second for a page.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from aliquot.display.charts import MUTED, UNPLACED, Chart, Spec, placed
from aliquot.engine.columns import Floats
from aliquot.engine.formatting import format_number, shorten
from aliquot.engine.results import Intervals
from aliquot.stats.bins import PERIODS, Bins, Categories, Ranges, used_codes

PICKED, CLICKED = "picked", "clicked"
"""The Vega-Lite parameters that hold a linked chart's brush, and its clicked bars."""
NUMBERS = "abs(datum.value) >= 1000 ? format(datum.value, '.3~s') : format(datum.value, '.3~r')"
"""An axis's labels. With `~s` alone, 0.5 would read 500m."""
WHISKER, INK = "#e9a03b", "currentColor"

_COLOUR: Spec = {"color": {"field": "colour", "type": "nominal", "scale": None}}
_CLICK: Spec = {"type": "point", "fields": ["code"]}
_PADDING = {"top": 6, "bottom": 2, "left": 0, "right": 4}
_LINE_FROM = 24
"""With more periods than this, a line reads better than bars."""


@dataclass(frozen=True)
class Layer:
    """A number for each bin. An end that is NaN has no interval drawn."""

    name: str
    bands: Intervals
    colour: str = MUTED
    show: Callable[[float], str] = format_number
    is_exact: bool = True
    scale: float = 1
    """What it is multiplied by to be drawn."""

    def describe(self, code: int) -> str:
        value, low, high = (float(part[code]) for part in self.bands.parts)
        if np.isnan(value):
            return "no value"
        if self.is_exact or not low < high:
            return self.show(value)
        return f"≈ {self.show(value)} ({self.show(low)} to {self.show(high)})"


@dataclass(frozen=True)
class Look:
    height: int = 150
    ticks: int = 5
    is_share: bool = False
    is_total: bool = True
    """Whether the values add up over rows, so that a catch-all bin may dwarf the others."""
    is_linked: bool = False


@dataclass(frozen=True)
class Ruler:
    """An axis of numbered bins. Its texts are numbers and dates that we wrote, never a user's."""

    span: tuple[float, float]
    places: tuple[float, ...]
    texts: tuple[str, ...]

    @classmethod
    def of(cls, bins: Ranges, places: dict[int, tuple[float, float]], most: int) -> Self:
        ticks = _ticks(bins, places, most)
        span = min(places.values())[0], max(places.values())[1]
        return cls(span, tuple(ticks), tuple(ticks.values()))

    def settings(self) -> Spec:
        label = f"{json.dumps(self.texts)}[indexof({json.dumps(self.places)}, datum.value)]"
        axis = {"values": list(self.places), "labelExpr": label, "grid": False}
        axis |= {"labelFlush": True, "labelPadding": 6}
        scale = {"domain": list(self.span), "nice": False, "zero": False}
        return {"title": None, "axis": axis, "scale": scale}


def slots(bins: Ranges, codes: list[int], ticks: int) -> dict[int, tuple[float, float]]:
    """Where each bin lies on an axis of so many ticks. The catch-alls stand apart."""
    count = len(bins.edges) - 1
    width = max(1, count / 90)
    places = {code: (code - 1.0, float(code)) for code in range(1, count + 1)}
    places[0] = (-1.7 * width, -0.7 * width)
    places[count + 1] = (count + 0.7 * width, count + 1.7 * width)
    start = count + max(width, 0.4 * count / ticks)
    if count + 1 in codes:
        start = max(start + 2 * width, count + width + 1.05 * count / ticks)
    places[count + 2] = (start, start + width)
    return {code: places[code] for code in codes}


def chart(bins: Bins, front: Layer, behind: Layer | None = None, look: Look | None = None) -> Chart:
    look = look or Look()
    codes = used_codes(bins, *(layer.bands.value for layer in (front, behind) if layer))
    grey = behind.bands.value * behind.scale if behind else np.full(len(bins), np.nan)
    parts = [part * front.scale for part in front.bands.parts]
    floor, ceiling = _limits(bins, np.array([parts[0], grey]), look)
    value, low, high, grey = np.clip([*parts, grey], floor, ceiling)
    has_interval = low < high
    rows = [
        {
            "code": code,
            "label": shorten(bins.labels[code], 200),
            "value": value[code],
            "low": low[code] if has_interval[code] else np.nan,
            "high": high[code] if has_interval[code] else np.nan,
            "grey": grey[code],
            "colour": front.colour,
            "shown": front.describe(code),
            "other": behind.describe(code) if behind else "",
        }
        for code in codes
    ]
    names = front.name, behind.name if behind else ""
    if isinstance(bins, Categories):
        for place, row in enumerate(rows):
            brief = front.describe(row["code"]).partition(" (")[0]
            row |= {"key": placed(place, row["label"]), "brief": brief.replace("no value", "")}
        return Chart(_categories, rows, (names, look, len(rows)))
    places = slots(bins, codes, look.ticks)
    for row, (start, end) in zip(rows, places.values(), strict=True):
        row |= {"start": start, "end": end, "is_apart": not 0 < row["code"] < len(bins.edges)}
    return Chart(_ranges, rows, (names, look, Ruler.of(bins, places, look.ticks), _is_line(bins)))


def drawn_limits(values: Floats, *, from_zero: bool = True) -> tuple[float, float]:
    """How far intervals are drawn. One that is much wider would flatten all the values."""
    known = values[np.isfinite(values)]
    known = np.append(known, 0) if from_zero or not len(known) else known
    low, high = float(known.min()), float(known.max())
    room = (high - low or abs(high) or 1) / 4
    return low - room, high + room


def _limits(bins: Bins, values: Floats, look: Look) -> tuple[float, float]:
    has_others = isinstance(bins, Categories) and np.nan_to_num(values[:, :-2]).any()
    if look.is_total and has_others:
        values = np.delete(values, -2, axis=1)
    return drawn_limits(values, from_zero=look.is_total or not _is_line(bins))


def _is_line(bins: Bins) -> bool:
    return isinstance(bins, Ranges) and bool(bins.period) and len(bins.edges) > _LINE_FROM


def _ticks(bins: Ranges, places: dict[int, tuple[float, float]], most: int) -> dict[float, str]:
    count = len(bins.edges) - 1
    if bins.period:
        ticks = _calendar_ticks(bins, most)
    elif bins.is_of_single_values:
        step = next(n for n in (1, 2, 5, 10, count) if count <= 1.5 * most * n)
        edges = enumerate(bins.edges[:-1])
        ticks = {i + 0.5: bins.marks[i] for i, edge in edges if edge % step == 0}
    else:
        ticks = _round_ticks(bins, most)
    ends = [_brief(bins, i) for i in (0, count)]
    names = ["earlier", "later"] if bins.period else [f"<{ends[0]}", f"≥{ends[1]}"]
    texts = dict(zip((0, count + 1, count + 2), (*names, "missing"), strict=True))
    apart = {sum(places[code]) / 2: text for code, text in texts.items() if code in places}
    room = 0.75 * count / most
    return {at: ticks[at] for at in ticks if all(abs(at - own) > room for own in apart)} | apart


def _round_ticks(bins: Ranges, most: int) -> dict[float, str]:
    """Evenly spaced edges, through the roundest of them."""
    marks = [_brief(bins, place) for place in range(len(bins.edges))]
    if bins.is_logarithmic and bins.column.kind == "number":
        powers = [i for i, edge in enumerate(bins.edges) if f"{edge:e}".startswith("1.0")]
        return {float(i): marks[i] for i in powers[:: len(powers) // (most + 2) + 1]}
    steps = (1, 3, 6, 12) if bins.column.kind == "time" else (1, 2, 5, 10)
    step = next((n for n in steps if len(marks) <= (most + 1) * n), len(marks) // most)
    digits = [len(mark.replace(",", "").strip("-0.")) + ("5" in mark) / 4 for mark in marks]
    first = min(range(step), key=lambda at: (min(digits[at::step]), np.mean(digits[at::step])))
    return {float(i): marks[i] for i in range(first, len(marks), step)}


def _brief(bins: Ranges, place: int) -> str:
    edge = bins.edges[place] if bins.column.kind == "number" else 0
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(edge) < 1000 * size and edge % (size / 10) == 0:
            return f"{edge / size:g}{suffix}"
    return bins.marks[place]


def _calendar_ticks(bins: Ranges, most: int) -> dict[float, str]:
    """The edges at which a longer period begins."""
    edges, length = bins.edges, PERIODS[bins.period]
    for period in (name for name, own in PERIODS.items() if own >= length):
        starts = edges.dt.truncate(period)
        is_new = (starts != starts.shift()).fill_null(edges[0] == starts[0])
        if is_new.sum() <= most + 1:
            break
    forms = {"1y": "%Y", "1mo": "%b %Y", "1d": "%b %-d", "1m": "%H:%M", "1s": "%H:%M:%S"}
    form = next(form for name, form in forms.items() if PERIODS[period] >= PERIODS[name])
    texts = starts.dt.to_string(form)
    return {float(i): texts[i] for i in is_new.arg_true()}


def _layer(mark: str, encoding: Spec, *transform: Spec, **style: Any) -> Spec:
    """Only the layer with the tooltips describes its marks to a screen reader."""
    described = {"type": mark, "aria": "tooltip" in encoding, **style}
    return {"mark": described, "encoding": encoding, "transform": list(transform)}


def _hover(names: tuple[str, str], look: Look, encoding: Spec, cursor: str, *params: Spec) -> Spec:
    """A clear rectangle over each bin, so that even a low bar is easy to point at."""
    titles = {"label": "Bin", "shown": names[0], "other": names[1]}
    tips = [{"field": name, "type": "nominal", "title": own} for name, own in titles.items() if own]
    layer = _layer("rect", encoding | {"tooltip": tips}, opacity=0)
    if not look.is_linked:
        return layer
    return layer | {"mark": layer["mark"] | {"cursor": cursor}, "params": list(params)}


def _ranges(names: tuple[str, str], look: Look, ruler: Ruler, is_line: bool) -> Spec:
    is_floating = is_line and not look.is_total
    labels = {"format": ".2~%"} if look.is_share else {"labelExpr": NUMBERS}
    axis = {"tickCount": 3, "minExtent": 30, "labelPadding": 6, **labels}
    up = {"title": None, "axis": axis, "scale": {"zero": not is_floating}, "stack": None}
    middle = {"calculate": "(datum.start + datum.end) / 2", "as": "middle"}
    apart, inner = (
        {"filter": "datum.is_apart" if is_line else "true"},
        {"filter": "!datum.is_apart"},
    )

    def at(x: str, y: str) -> Spec:
        return {"x": _amount(x, ruler.settings()), "y": _amount(y, up)}

    def bars(field: str, inset: str, encoding: Spec, **style: Any) -> Spec:
        left = {"calculate": f"datum.start + {inset} * (datum.end - datum.start)", "as": "left"}
        right = {"calculate": "datum.start + datum.end - datum.left", "as": "right"}
        corners = at("left", field) | {"x2": {"field": "right"}, "y2": {"datum": 0}}
        return _layer("rect", corners | encoding, apart, left, right, **style)

    value, band = at("middle", "value") | _COLOUR, at("middle", "low") | {"y2": {"field": "high"}}
    layers = [
        bars("grey", "0.03", {}, color=MUTED, opacity=0.4),
        bars("value", "(isValid(datum.grey) ? 0.17 : 0.06)", _COLOUR),
    ]
    if is_floating:
        layers = [_layer("circle", value, apart, middle, opacity=1)]
    layers.append(_layer("rule", band, apart, middle, color=WHISKER, strokeWidth=1.5))
    if is_line:
        grey, opacity = ("line", 0.8) if is_floating else ("area", 0.3)
        layers += [
            _layer(grey, at("middle", "grey"), inner, middle, color=MUTED, opacity=opacity),
            _layer("area", band | _COLOUR, inner, middle, opacity=0.3),
            _layer("line", value, inner, middle, strokeWidth=1.6),
        ]
    shade = {"fill": MUTED, "fillOpacity": 0.18, "stroke": MUTED}
    brush = {"type": "interval", "encodings": ["x"], "mark": shade, "zoom": False}
    params = {"name": PICKED, "select": brush}, {"name": CLICKED, "select": _CLICK}
    across = {"x": _amount("start", ruler.settings()), "x2": {"field": "end"}}
    layers.append(_hover(names, look, across, "crosshair", *params))
    return {"layer": layers, "height": look.height, "padding": _PADDING}


def _categories(names: tuple[str, str], look: Look, count: int) -> Spec:
    step = min(26, look.height / max(count, 1)) if look.is_linked else 22
    axis = {"labelExpr": UNPLACED, "labelLimit": 130, "labelOverlap": False, "labelPadding": 6}
    axis |= {"ticks": False, "domain": False, "labelFlush": False}
    down = {"y": {"field": "key", "type": "nominal", "title": None, "axis": axis}}
    with_room_for_labels = {"nice": False, "range": [0, {"expr": "width - 72"}]}

    def at(x: str) -> Spec:
        return down | {
            "x": _amount(x, {"axis": None, "scale": with_room_for_labels, "stack": None})
        }

    label = {"align": "right", "x": "width", "color": INK, "opacity": 0.7, "fontSize": 11}
    click = {"name": CLICKED, "select": _CLICK | {"toggle": "true"}}
    layers = [
        _layer("bar", at("grey"), color=MUTED, opacity=0.4),
        _layer("bar", at("value") | _COLOUR, height={"band": 0.6 if names[1] else 0.9}),
        _layer("rule", at("low") | {"x2": {"field": "high"}}, color=WHISKER, strokeWidth=1.5),
        _layer("text", down | {"text": {"field": "brief", "type": "nominal"}}, **label),
        _hover(names, look, down, "pointer", click),
    ]
    return {"layer": layers, "height": round(step * count) + 10, "padding": _PADDING}


def _amount(field: str, settings: Spec) -> Spec:
    return {"field": field, "type": "quantitative", **settings}
