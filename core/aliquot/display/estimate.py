"""The charts of an estimate."""

import math
from typing import Any

import altair as alt
import polars as pl

from aliquot.display.charts import ACCENT, ESTIMATE, EXACT, Chart, canvas, placed, placed_axis
from aliquot.display.formatting import group_label, show
from aliquot.engine.results import records

MOST_CURVES, MOST_INTERVALS = 6, 40
_NUMBER = ",.5~r"
_TIPS = [alt.Tooltip(f"{field}:Q", format=_NUMBER) for field in ("value", "low", "high")]


def _labelled(rows: pl.DataFrame, most: int) -> list[dict[str, Any]]:
    """The rows of the first groups, each with a label. `rows` has the keys in the struct `group`."""
    if not rows["value"].dtype.is_numeric():
        return []
    first = rows.select("group").unique(maintain_order=True).head(most)
    kept = rows.join(first, "group", how="semi", nulls_equal=True, maintain_order="left")
    kept = kept.cast({pl.Decimal: pl.Float64})
    return [{**row, "group": group_label(row["group"])} for row in records(kept)]


def convergence(
    history: pl.DataFrame, *, is_exact: bool, shares: dict[str, str] | None = None
) -> Chart | None:
    """Each estimate and its band against the rows read, and the true value once it is known.

    If the values are `shares`, it gives each group's colour.
    """
    rows = [
        row
        for row in _labelled(history, MOST_CURVES)
        if row["value"] is not None and row["rows_read"]
    ]
    looks = sorted({row["rows_read"] for row in rows})
    if len(looks) < 2:
        return None
    # The first bands are so wide that they would flatten the rest.
    later = [row for row in rows if row["rows_read"] >= looks[len(looks) // 4]]
    ends = [row[end] for row in later for end in ("low", "value", "high") if row[end] is not None]
    finite = [end for end in ends if math.isfinite(end)] or [0]
    pad = 0.15 * (max(finite) - min(finite)) or (0.01 if shares else 1)
    floor, ceiling = 0 if shares else min(finite) - pad, max(finite) + pad
    for row in rows:
        row["bottom"] = max(-math.inf if row["low"] is None else row["low"], floor - 9 * pad)
        row["top"] = min(math.inf if row["high"] is None else row["high"], ceiling + 9 * pad)
        row["is_true"] = is_exact and row["rows_read"] == looks[-1]
    settings = floor, ceiling, _is_grouped(rows), tuple((shares or {}).items())
    return Chart(_convergence, rows, settings)


def _is_grouped(rows: list[dict[str, Any]]) -> bool:
    return len({row["group"] for row in rows}) > 1


def _by_group(is_grouped: bool, colours: tuple[tuple[str, str], ...] = ()) -> Any:
    if not is_grouped:
        return alt.value(ESTIMATE)
    scale = alt.Scale(scheme="tableau10")
    if colours:
        scale = alt.Scale(domain=list(dict(colours)), range=list(dict(colours).values()))
    legend = alt.Legend(orient="top", title=None, symbolOpacity=1, columns=3)
    return alt.Color("group:N", scale=scale, legend=legend)


def _convergence(
    floor: float, ceiling: float, is_grouped: bool, shares: tuple[tuple[str, str], ...]
) -> alt.LayerChart:
    x = alt.X(
        "rows_read:Q",
        title="rows read",
        scale=alt.Scale(type="log", nice=False),
        axis=alt.Axis(format="~s", tickCount=4),
    )
    scale = alt.Scale(domain=[floor, ceiling], nice=False)
    ticks = alt.Axis(format="~%") if shares else alt.Axis()
    base = canvas().encode(color=_by_group(is_grouped, shares))
    band = base.mark_area(opacity=0.18, clip=True).encode(
        x, alt.Y("bottom:Q", scale=scale, axis=ticks, title=None, stack=None), y2="top"
    )
    tips = [
        alt.Tooltip("group:N"),
        alt.Tooltip("rows_read:Q", title="rows read", format=","),
        *_TIPS,
    ]
    line = base.mark_line(point=True, clip=True).encode(x, y="value:Q", tooltip=tips)
    truth = base.mark_rule(strokeDash=[6, 4], strokeWidth=1.5).encode(y="value:Q")
    return alt.LayerChart(layer=[band, line, truth.transform_filter("datum.is_true")], height=300)


def intervals(
    groups: pl.DataFrame, *, is_exact: bool, truth: float | None = None, bound: str | None = None
) -> Chart | None:
    """`bound` is "at least" or "at most" for values that are only that."""
    about = "" if is_exact else f"{bound or '≈'} "
    rows = [
        row
        | {"key": placed(place, row["group"]), "label": about + show(row["value"]), "truth": truth}
        for place, row in enumerate(_labelled(groups, MOST_INTERVALS))
    ]
    return Chart(_intervals, rows, (len(rows), is_exact)) if rows else None


def _intervals(count: int, is_exact: bool) -> alt.LayerChart:
    colour = EXACT if is_exact else ESTIMATE
    base = canvas().encode(
        alt.Y("key:N", title=None, axis=placed_axis()), tooltip=[alt.Tooltip("group:N"), *_TIPS]
    )
    x = alt.X(
        "low:Q", title=None, scale=alt.Scale(zero=False, padding=40), axis=alt.Axis(tickCount=5)
    )
    bars = base.mark_rule(color=colour, strokeWidth=3, opacity=0.6).encode(x, x2="high")
    dots = base.mark_circle(color=colour, size=70, opacity=1).encode(x="value:Q")
    truth = canvas().mark_rule(color=ACCENT, strokeDash=[6, 4]).encode(x="mean(truth):Q")
    labels = base.transform_filter("isValid(datum.value)").mark_text(
        dy=-12, color=colour, fontSize=13, fontWeight="bold"
    )
    layers = [bars, dots, labels.encode(x="value:Q", text="label:N"), truth]
    return alt.LayerChart(layer=layers, height=max(min(300, 80 + 60 * count), 50 + 32 * count))


def block_values(values: pl.DataFrame) -> Chart | None:
    rows = [row for row in _labelled(values, MOST_CURVES) if row["value"] is not None]
    return Chart(_block_values, rows, (_is_grouped(rows),)) if rows else None


def _block_values(is_grouped: bool) -> alt.Chart:
    bars: alt.Chart = (
        canvas()
        .mark_bar(opacity=0.6)
        .properties(height=260)
        .encode(
            alt.X("value:Q", bin=alt.Bin(maxbins=40), title="the value in one block"),
            alt.Y("count():Q", title="blocks", stack=None, axis=alt.Axis(tickMinStep=1)),
            color=_by_group(is_grouped),
        )
    )
    return bars
