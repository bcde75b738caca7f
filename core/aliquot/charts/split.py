"""A split drawn: its sizes, classes, drift, leaks and apportioning."""

from typing import Any

import altair as alt
import polars as pl

from aliquot.api.splitting import Split
from aliquot.charts.drawing import ACCENT, ESTIMATE, EXACT, MUTED, Drawing, canvas
from aliquot.charts.split_wording import largest_classes, percent
from aliquot.charts.wording import shorten
from aliquot.split.drift import NOTABLE
from aliquot.split.report import SplitReport

_MOST_PARTS, _MOST_COLUMNS, _MOST_PARTITIONS = 8, 12, 60
_COLOURS = (EXACT, "#e9a23b", "#4e79a7", "#b07aa1", "#8cb369", "#9c755f", "#d37295", MUTED)


def _by_part(*, legend: bool = True) -> alt.Color:
    """Parts come in the same order in every chart's rows, and so keep their colours."""
    shown = alt.Legend(orient="top", title=None) if legend else None
    return alt.Color("part:N", sort=None, scale=alt.Scale(range=list(_COLOURS)), legend=shown)


def sizes(split: Split, scale: float = 1) -> Drawing:
    """The split of a sample is drawn `scale` times as large, which makes it an estimate."""

    def label(rows: int, share: float) -> str:
        if scale == 1:
            return f"{rows:,} rows, {percent(share)}"
        return f"≈ {float(f'{rows * scale:.3g}'):,.0f} rows, {share:.0%}"

    rows = split.to_frame().head(_MOST_PARTS).to_dicts()
    labelled = [row | {"label": label(row["rows"], row["share"])} for row in rows]
    largest = round(max(max(row["share"], row["asked"]) for row in rows), 2)
    return Drawing(_sizes, labelled, (len(rows), largest))


def _sizes(count: int, largest: float) -> alt.LayerChart:
    parts = canvas().encode(alt.Y("part:N", sort=None, title=None))
    scale = alt.Scale(domain=[0, 1.45 * largest], nice=False)
    bars = parts.mark_bar().encode(alt.X("share:Q", axis=None, scale=scale), _by_part(legend=False))
    asked = parts.mark_tick(color=ACCENT, thickness=2).encode(
        x="asked:Q", tooltip=[alt.Tooltip("asked:Q", format=".2%")]
    )
    labels = (
        parts.transform_calculate(end="max(datum.share, datum.asked)")
        .mark_text(align="left", dx=8, color=MUTED, fontSize=14, fontWeight="bold")
        .encode(x="end:Q", text="label:N")
    )
    return alt.LayerChart(layer=[bars, asked, labels], height=20 + 34 * count)


def balance(report: SplitReport) -> Drawing | None:
    shown = largest_classes(report).filter(pl.col("part").is_in(list(report.sizes)[:_MOST_PARTS]))
    return Drawing(_shares, shown.rename({"class": "bin"}).to_dicts()) if shown.height else None


def spread(report: SplitReport, column: str) -> Drawing:
    own = report.spreads[column]
    rows = [
        {"bin": shorten(name), "part": part, "share": share}
        for part, shares in list(own.shares.items())[:_MOST_PARTS]
        for name, share in zip(own.bins, shares, strict=True)
    ]
    return Drawing(_shares, rows)


def _shares() -> alt.Chart:
    bars: alt.Chart = (
        canvas()
        .mark_bar()
        .properties(height=300)
        .encode(
            alt.X("bin:N", sort=None, title=None, axis=alt.Axis(labelAngle=-30, labelLimit=130)),
            alt.XOffset("part:N", sort=None),
            alt.Y("share:Q", title="share of the part's rows", axis=alt.Axis(format="%")),
            _by_part(),
            tooltip=["bin:N", "part:N", alt.Tooltip("share:Q", format=".2%")],
        )
    )
    return bars


def drift(report: SplitReport) -> Drawing | None:
    """Each column in the part where it is farthest from the first."""
    farthest = report.to_frame().unique("column", keep="first", maintain_order=True)
    rows = farthest.head(_MOST_COLUMNS).with_columns(notable=NOTABLE).to_dicts()
    return Drawing(_drift, rows, (len(rows),)) if rows else None


def _drift(count: int) -> alt.LayerChart:
    every = alt.Axis(labelOverlap=False, labelFlush=False, labelLimit=220)
    columns = canvas().encode(alt.Y("column:N", sort=None, title=None, axis=every))
    colour = (
        alt.when("datum.drifts")
        .then(alt.value(ACCENT))
        .when("datum.low < datum.high")
        .then(alt.value(ESTIMATE))
        .otherwise(alt.value(EXACT))
    )
    bounds = columns.mark_rule(strokeWidth=2, opacity=0.5).encode(
        alt.X("low:Q", title="gap from the first part", axis=alt.Axis(tickCount=6)),
        x2="high:Q",
        color=colour,
    )
    dots = columns.mark_circle(size=70, opacity=1).encode(
        x="distance:Q",
        color=colour,
        tooltip=["column:N", "part:N", alt.Tooltip("distance:Q", format=".3f")],
    )
    notable = canvas().mark_rule(color=MUTED, strokeDash=[4, 4]).encode(x="mean(notable):Q")
    return alt.LayerChart(layer=[notable, bounds, dots], height=70 + 22 * count)


def leaks(report: SplitReport) -> Drawing:
    shown = list(report.sizes)[:_MOST_PARTS]
    rows: list[dict[str, Any]] = [
        {
            "check": check.kind,
            "part": check.part,
            "share": check.rows / max(report.sizes[check.part], 1),
            "label": f"{check.rows:,}" if check.rows else "none",
        }
        for check in report.checks
        if check.part in shown
    ]
    return Drawing(_leaks, rows, (len(rows),))


def _leaks(count: int) -> alt.LayerChart:
    scale = alt.Scale(domain=[0, 1], padding=0)
    checks = canvas().encode(
        alt.Y("check:N", sort=None, title=None),
        alt.YOffset("part:N", sort=None),
        alt.X("share:Q", title="share of the part's rows", scale=scale, axis=alt.Axis(format="%")),
    )
    labels = checks.mark_text(align="left", dx=4, color=MUTED).encode(text="label:N")
    return alt.LayerChart(
        layer=[checks.mark_bar().encode(_by_part()), labels], height=120 + 26 * count
    )


def apportioning(split: Split) -> Drawing:
    """How far each partition's rows for a part are from its quota."""
    shown = split.apportioning().filter(
        pl.col("partition") < _MOST_PARTITIONS,
        pl.col("part").is_in(list(split.sizes)[:_MOST_PARTS]),
    )
    return Drawing(
        _apportioning, shown.with_columns(over=pl.col("rows") - pl.col("quota")).to_dicts()
    )


def _apportioning() -> alt.Chart:
    bars: alt.Chart = (
        canvas()
        .mark_bar()
        .properties(height=280)
        .encode(
            alt.X("partition:O", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
            alt.XOffset("part:N", sort=None),
            alt.Y("over:Q", title="rows above the quota", axis=alt.Axis(tickCount=5)),
            _by_part(),
            tooltip=["part:N", alt.Tooltip("quota:Q", format=",.2f"), "rows:Q"],
        )
    )
    return bars
