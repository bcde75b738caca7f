"""The charts of a table's quality, and of what rules do to it."""

import altair as alt
import polars as pl

from aliquot.cleaning.quality import FAULTS, Quality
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
from aliquot.display.estimate import convergence

MOST_COLUMNS, _ALL_LABELS = 20, 12
_COLOURS = {"missing": MUTED, "error": "#d1495b", "outlier": "#edae49", "valid": EXACT}


def ratios(quality: Quality, *, zoom: bool) -> Chart:
    """Stacked shares of the dirtiest columns. Zoomed, the axis ends where the dirt does."""
    rows, columns = [], quality.to_frame().sort("valid", maintain_order=True).head(MOST_COLUMNS)
    for place, column in enumerate(columns.iter_rows(named=True)):
        start = 0.0
        for kind in (*FAULTS, "valid"):
            share, low, high = (column[kind + end] for end in ("", "_low", "_high"))
            has_whisker = kind != "valid" and low < high
            rows.append(
                {
                    "key": placed(place, column["column"]),
                    "class": kind,
                    "share": share,
                    "low": low,
                    "high": high,
                    "start": start,
                    "end": start + share,
                    "from": start + low if has_whisker else None,
                    "to": start + high if has_whisker else None,
                }
            )
            start += share
    dirt = 1 - min(columns["valid_low"], default=1)
    return Chart(
        _ratios, rows, (columns.height, min(1.0, 1.15 * dirt) if zoom and dirt > 1e-12 else 1.0)
    )


def _ratios(count: int, reach: float) -> alt.LayerChart:
    base = canvas().encode(alt.Y("key:N", title=None, axis=placed_axis(180)))
    colours = alt.Scale(domain=list(_COLOURS), range=list(_COLOURS.values()))
    bars = base.mark_bar(clip=True).encode(
        alt.X(
            "start:Q",
            title="share of cells",
            scale=alt.Scale(domain=[0, reach], nice=False),
            axis=alt.Axis(format="~%", tickCount=6),
        ),
        alt.X2("end"),
        alt.Color("class:N", scale=colours, legend=alt.Legend(orient="top", title=None)),
        opacity=alt.when("datum.class == 'valid'").then(alt.value(0.25)).otherwise(alt.value(1)),
        tooltip=[
            "class:N",
            *(alt.Tooltip(f"{name}:Q", format=".4~%") for name in ("share", "low", "high")),
        ],
    )
    whiskers = base.mark_rule(color=ESTIMATE, strokeWidth=2, clip=True).encode(x="from:Q", x2="to")
    return alt.LayerChart(layer=[bars, whiskers], height=100 + 22 * count)


def ratio_convergence(quality: Quality, column: str) -> Chart | None:
    history = quality.history().filter(column=column)
    curves = (
        history.select(
            "rows_read",
            group=pl.struct(kind=pl.lit(kind)),
            value=kind,
            low=f"{kind}_low",
            high=f"{kind}_high",
        )
        for kind in FAULTS
    )
    colours = {kind: _COLOURS[kind] for kind in FAULTS}
    return convergence(pl.concat(curves), is_exact=quality.exact, shares=colours)


def distribution(bars: pl.DataFrame, when: str) -> Chart | None:
    rows = [
        {"key": placed(position, label), "label": label[:300], "rows": count}
        for position, label, count, _ in bars.filter(when=when).rows()
    ]
    return Chart(_distribution, rows, (when, len(rows))) if rows else None


def _distribution(when: str, count: int) -> alt.Chart:
    labels = placed_axis(110, labelAngle=-45, labelOverlap=count > _ALL_LABELS and "greedy")
    bars: alt.Chart = (
        canvas()
        .mark_bar(color=ACCENT if when == "before" else EXACT, opacity=0.85)
        .properties(height=240)
        .encode(
            alt.X("key:N", title=when, axis=labels),
            alt.Y("rows:Q", title="rows read", axis=alt.Axis(format="~s")),
            tooltip=[alt.Tooltip("label:N", title="from"), alt.Tooltip("rows:Q", format=",")],
        )
    )
    return bars
