"""A chart's design apart from its data, as Altair takes far longer to build one than to fill it.

Users' text reaches a chart only as data, never as a field's name or inside an expression.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from aliquot.engine.formatting import shorten
from aliquot.engine.results import plain


class _Altair:
    """Imports Altair on first use, so that a terminal, which draws no chart, never waits for it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("altair"), name)


if TYPE_CHECKING:
    import altair as alt
else:
    alt = _Altair()

__all__ = ["alt"]  # For type checkers, which see it as an import.

EXACT, ESTIMATE, MUTED, ACCENT = "#2a9d8f", "#6c7ae0", "#9aa3ad", "#e76f51"
"""Legible on light and on dark backgrounds."""

Design = Callable[..., Any]
"""Gives a chart without data, in Altair or as a `Spec`."""
Spec = dict[str, Any]
"""Vega-Lite, or a part of it."""
UNPLACED = "slice(datum.label, 3)"
"""A `placed` label as an axis or a legend shows it."""


@dataclass(frozen=True)
class Chart:
    design: Design | dict[str, Any]
    """Or, once it is `built`, the Vega-Lite that it gave."""
    rows: list[dict[str, Any]]
    settings: tuple[Hashable, ...] = ()
    """The design's arguments."""

    def built(self) -> Chart:
        """The same chart in JSON's types, so that it can be stored."""
        return Chart(self.template(), plain(self.rows))

    def spec(self) -> dict[str, Any]:
        """The chart in Vega-Lite."""
        return {**self.template(), "data": {"values": plain(self.rows)}}

    def template(self) -> dict[str, Any]:
        """The chart in Vega-Lite, without its rows."""
        return self.design if isinstance(self.design, dict) else _build(self.design, self.settings)


def placed(place: int, label: str) -> str:
    """A label for `placed_axis`. Its place orders it, and keeps two that begin alike apart."""
    return f"{place:02} {shorten(label)}"


def placed_axis(width: int = 220, **settings: Any) -> alt.Axis:
    settings = {"labelOverlap": False, "labelFlush": False} | settings
    return alt.Axis(labelExpr=UNPLACED, labelLimit=width, **settings)


def bars(amounts: Iterable[tuple[str, float, str, str]]) -> Chart:
    """A bar for each name, amount, label and colour."""
    rows: list[dict[str, Any]] = [
        {"key": placed(place, name), "amount": amount, "label": label, "colour": colour}
        for place, (name, amount, label, colour) in enumerate(amounts)
    ]
    return Chart(_bars, rows, (len(rows), max((row["amount"] for row in rows), default=0) or 1))


def _bars(count: int, longest: float) -> alt.LayerChart:
    with_room_for_labels = alt.Scale(domain=[0, 1.25 * longest], nice=False)
    base = alt.Chart().encode(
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
    chart = design(*settings)
    return chart if isinstance(chart, dict) else _without_data(chart.to_dict(validate=False))


def _without_data(spec: dict[str, Any]) -> dict[str, Any]:
    """Altair gives each layer an empty table of its own, and the chart a theme."""
    kept = {key: part for key, part in spec.items() if key not in ("config", "data", "datasets")}
    return kept | ({"layer": list(map(_without_data, spec["layer"]))} if "layer" in spec else {})


def colour(is_exact: bool) -> str:
    return EXACT if is_exact else ESTIMATE
