"""A chart's design apart from its data, as Altair takes far longer to build one than to fill it.

Users' text reaches a chart only as data, never as a field's name or inside an expression.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import altair as alt

from aliquot.display.formatting import shorten
from aliquot.engine.results import plain

EXACT, ESTIMATE, MUTED, ACCENT = "#2a9d8f", "#6c7ae0", "#9aa3ad", "#e76f51"
"""Legible on light and on dark backgrounds."""

Design = Callable[..., alt.Chart | alt.LayerChart | alt.FacetChart]


@dataclass(frozen=True)
class Chart:
    design: Design
    rows: list[dict[str, Any]]
    settings: tuple[Hashable, ...] = ()
    """The design's arguments."""

    def spec(self) -> dict[str, Any]:
        """The chart in Vega-Lite."""
        return {**_build(self.design, self.settings), "data": {"values": plain(self.rows)}}


def canvas() -> alt.Chart:
    """A chart whose rows come later, from its `Chart`."""
    return alt.Chart()


def placed(place: int, label: str) -> str:
    """A label for `placed_axis`. Its place orders it, and keeps two that begin alike apart."""
    return f"{place:02} {shorten(label)}"


def placed_axis(width: int = 220, **settings: Any) -> alt.Axis:
    settings = {"labelOverlap": False, "labelFlush": False} | settings
    return alt.Axis(labelExpr="slice(datum.label, 3)", labelLimit=width, **settings)


def bars(amounts: Iterable[tuple[str, float, str, str]]) -> Chart:
    """A bar for each name, amount, label and colour."""
    rows: list[dict[str, Any]] = [
        {"key": placed(place, name), "amount": amount, "label": label, "colour": colour}
        for place, (name, amount, label, colour) in enumerate(amounts)
    ]
    return Chart(_bars, rows, (len(rows), max((row["amount"] for row in rows), default=0) or 1))


def _bars(count: int, longest: float) -> alt.LayerChart:
    with_room_for_labels = alt.Scale(domain=[0, 1.25 * longest], nice=False)
    base = canvas().encode(
        alt.Y("key:N", title=None, axis=placed_axis()),
        alt.X("amount:Q", axis=None, scale=with_room_for_labels),
    )
    layers = [
        base.mark_bar().encode(alt.Color("colour:N", scale=None)),
        base.mark_text(align="left", dx=4, color=MUTED).encode(text="label:N"),
    ]
    return alt.LayerChart(layer=layers, height=24 + 26 * count)


@lru_cache(256)
def _build(design: Design, settings: tuple[Hashable, ...]) -> dict[str, Any]:
    return _without_data(design(*settings).to_dict(validate=False))


def _without_data(spec: dict[str, Any]) -> dict[str, Any]:
    """Altair gives each layer an empty table of its own, and the chart a theme."""
    kept = {key: part for key, part in spec.items() if key not in ("config", "data", "datasets")}
    return kept | ({"layer": list(map(_without_data, spec["layer"]))} if "layer" in spec else {})
