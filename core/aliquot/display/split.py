"""A split in words and charts: its sizes, classes, drift, leaks and apportioning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from aliquot.display.charts import ACCENT, ESTIMATE, EXACT, MUTED, Chart, alt
from aliquot.display.document import Document, Notes, Plot, Text, TextTable, describes
from aliquot.display.formatting import Line, about, listing, show
from aliquot.engine.formatting import counted, format_share, shorten
from aliquot.stats.drift import NOTABLE

if TYPE_CHECKING:
    from aliquot.api.splitting import Split
    from aliquot.engine.results import Figure
    from aliquot.splitting.report import Leak, SplitReport
    from aliquot.stats.drift import Drift


CLASS = "the classes"
"""What a report calls the stratified columns, as it does not know their names."""
MOST_CLASSES, _MOST_LINES = 12, 10
_LEAKS = {
    "identical rows": "with an identical row in another part",
    "shared groups": "whose group is in another part too",
    "overlapping time": "no later than the end of an earlier part",
}

_MOST_PARTS, _MOST_COLUMNS, _MOST_PARTITIONS = 8, 12, 60
_COLOURS = (EXACT, "#e9a23b", "#4e79a7", "#b07aa1", "#8cb369", "#9c755f", "#d37295", MUTED)


@describes
def describe_split(split: Split, report: SplitReport | None = None) -> Document:
    """With its `report`, if the parts have been checked."""
    asked = map(_percent, split.to_frame()["asked"])
    lines = [line | {"Asked": own} for line, own in zip(_sizes_of(split.sizes), asked, strict=True)]
    verdicts = [leak_verdict(report), drift_verdict(report)] if report else []
    return Document.of(
        Text(method(split)),
        Notes(split.notes),
        TextTable(lines),
        _findings(report) if report else None,
        summary=" ".join([method(split), *verdicts]),
        quotes="\n".join(split.manifest.recipe.stratify) if report else "",
    )


@describes
def describe_report(report: SplitReport) -> Document:
    return Document.of(TextTable(_sizes_of(report.sizes)), Notes(report.notes), _findings(report))


def _sizes_of(rows: dict[str, int]) -> list[Line]:
    total = sum(rows.values())
    return [{"Part": p, "Rows": f"{n:,}", "Share": _percent(n / total)} for p, n in rows.items()]


def _findings(report: SplitReport) -> Document:
    drifts = [_drift_line(own) for own in report.drift if own.drifts]
    return Document.of(
        classes(report),
        leakage(report),
        Text(drift_verdict(report)),
        drifting(report),
        TextTable(drifts[:_MOST_LINES], left=2),
    )


def classes(report: SplitReport) -> Document:
    lines = [
        {"Class ": shorten(own["class"][0])}  # No part's name has a space.
        | {part: f"{rows:,} ({_percent(share)})" for _, part, rows, share, _ in own.iter_rows()}
        for own in _largest_classes(report).iter_slices(len(report.sizes))
    ]
    count = report.balance.height // len(report.sizes)
    hidden = f"The largest {MOST_CLASSES} of {count:,} classes." * (count > MOST_CLASSES)
    return Document.of(
        Plot(balance(report)), TextTable(lines), Text(hidden, "caption"), quotes=CLASS
    )


def leakage(report: SplitReport) -> Document:
    spans = [
        {"Part": s.part, "From": _moment(s.first), "To": _moment(s.last)} for s in report.spans
    ]
    return Document.of(
        Text(leak_verdict(report)),
        *(Text(_leak_sentence(leak, report)) for leak in report.leaks[:_MOST_LINES]),
        None if report.passed else Plot(leaks(report)),
        TextTable(spans),
    )


def drifting(report: SplitReport) -> Plot:
    return distances(report.drift, "parts", "gap from the first part")


def distances(drifts: list[Drift], between: str, title: str) -> Plot:
    """Each column at the first of its drifts, which is its farthest."""
    farthest: dict[str, dict[str, Any]] = {}
    for own in drifts:
        ends = {"distance": own.distance.value, "low": own.distance.low, "high": own.distance.high}
        about_it = {"column": own.column, "part": own.part, "drifts": own.drifts}
        farthest.setdefault(own.column, about_it | ends | {"notable": NOTABLE})
    rows = list(farthest.values())[:_MOST_COLUMNS]
    return Plot(
        Chart(_drift, rows, (len(rows), title)) if rows else None,
        f"How far a column's values differ between the {between}, from 0 (alike) to 1 (apart). A "
        "dot turns red if it is beyond the dashes and chance does not explain that. Lines are 95% "
        "bounds where a sample was read.",
        "There is nothing to compare.",
    )


def _percent(share: float) -> str:
    """With enough digits to tell a near miss from a hit."""
    return f"{share:.2%}" if share >= 0.001 or not share else format_share(share)


def method(split: Split) -> str:
    """How the rows were assigned, and how many each part got."""
    asked = split.manifest.recipe
    ways = {
        f"By {asked.time}": asked.time,
        f"By the hash of {listing(list(asked.key)) or 'row positions'}": asked.key or asked.coin,
        "By whole blocks": asked.blocks,
    }
    promises = {
        f"with even classes of {listing(list(asked.stratify))}": asked.stratify,
        f"with each {listing(list(asked.group))} in one part": asked.group,
        "with identical rows together": asked.duplicates_together,
    }
    way = next((words for words, is_so in ways.items() if is_so), "At random")
    how = ", ".join([way, *(words for words, is_so in promises.items() if is_so)])
    return f"{how}: {listing([f'{name} {rows:,}' for name, rows in split.sizes.items()])} rows."


def _largest_classes(report: SplitReport) -> pl.DataFrame:
    """The balance of as many classes as can be shown, in their own order."""
    stratum = pl.int_range(pl.len()) // len(report.sizes)
    numbered = report.balance.with_columns(stratum=stratum)
    totals = numbered.group_by("stratum").agg(pl.sum("rows"))
    largest = totals.top_k(MOST_CLASSES, by=["rows", "stratum"], reverse=[False, True])
    return numbered.filter(pl.col("stratum").is_in(largest["stratum"].implode()))


def leak_verdict(report: SplitReport) -> str:
    if report.passed:
        return f"No leaks: no {', no '.join(dict.fromkeys(c.kind for c in report.checks))}."
    return f"Leaks: {', '.join(dict.fromkeys(leak.kind for leak in report.leaks))}."


def _leak_sentence(leak: Leak, report: SplitReport) -> str:
    share = format_share(leak.rows / report.sizes[leak.part])
    groups = f": {leak.shared:,} of its {leak.distinct:,}" if leak.kind == "shared groups" else ""
    return f"{leak.part} has {counted(leak.rows, 'row')} ({share}) {_LEAKS[leak.kind]}{groups}."


def drift_verdict(report: SplitReport) -> str:
    if not report.drift:
        return "There is nothing to measure drift on."
    if not report.drifting:
        return f"No drift: no column differs notably from {next(iter(report.sizes))}."
    return f"Drift in {counted(len(report.drifting), 'column')}: {listing(report.drifting)}."


def distance_cells(distance: Figure) -> Line:
    return {
        "Distance": f"{about(distance.exact)}{distance.value:.3f}",
        "Interval": "exact" if distance.exact else f"{distance.low:.3f} to {distance.high:.3f}",
    }


def _drift_line(drift: Drift) -> Line:
    p_value = drift.p_value
    return {
        "Column": shorten(drift.column),
        "Part": drift.part,
        **distance_cells(drift.distance),
        "p": "" if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.2g}",
        "Drifts": "yes" if drift.drifts else "",
    }


def _moment(value: object) -> str:
    return str(value) if isinstance(value, int | float) else show(value)


def _by_part(*, legend: bool = True) -> alt.Color:
    """Parts come in the same order in every chart's rows, and so keep their colours."""
    shown = alt.Legend(orient="top", title=None) if legend else None
    return alt.Color("part:N", sort=None, scale=alt.Scale(range=list(_COLOURS)), legend=shown)


def sizes(split: Split, scale: float = 1) -> Chart:
    """The split of a sample is drawn `scale` times as large, which makes it an estimate."""

    def label(rows: int, share: float) -> str:
        if scale == 1:
            return f"{rows:,} rows, {_percent(share)}"
        return f"≈ {float(f'{rows * scale:.3g}'):,.0f} rows, {share:.0%}"

    rows = split.to_frame().head(_MOST_PARTS).to_dicts()
    labelled = [row | {"label": label(row["rows"], row["share"])} for row in rows]
    largest = round(max(max(row["share"], row["asked"]) for row in rows), 2)
    return Chart(_sizes, labelled, (len(rows), largest))


def _sizes(count: int, largest: float) -> Any:
    parts = alt.Chart().encode(alt.Y("part:N", sort=None, title=None))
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


def balance(report: SplitReport) -> Chart | None:
    shown = _largest_classes(report).filter(pl.col("part").is_in(list(report.sizes)[:_MOST_PARTS]))
    return Chart(_shares, shown.rename({"class": "bin"}).to_dicts()) if shown.height else None


def spread(report: SplitReport, column: str) -> Chart:
    own = report.spreads[column]
    rows = [
        {"bin": shorten(name), "part": part, "share": share}
        for part, shares in list(own.shares.items())[:_MOST_PARTS]
        for name, share in zip(own.bins, shares, strict=True)
    ]
    return Chart(_shares, rows)


def _shares() -> Any:
    return (
        alt.Chart()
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


def _drift(count: int, title: str) -> Any:
    every = alt.Axis(labelOverlap=False, labelFlush=False, labelLimit=220)
    columns = alt.Chart().encode(alt.Y("column:N", sort=None, title=None, axis=every))
    colour = (
        alt.when("datum.drifts")
        .then(alt.value(ACCENT))
        .when("datum.low < datum.high")
        .then(alt.value(ESTIMATE))
        .otherwise(alt.value(EXACT))
    )
    bounds = columns.mark_rule(strokeWidth=2, opacity=0.5).encode(
        alt.X("low:Q", title=title, axis=alt.Axis(tickCount=6)),
        x2="high:Q",
        color=colour,
    )
    dots = columns.mark_circle(size=70, opacity=1).encode(
        x="distance:Q",
        color=colour,
        tooltip=["column:N", "part:N", alt.Tooltip("distance:Q", format=".3f")],
    )
    notable = alt.Chart().mark_rule(color=MUTED, strokeDash=[4, 4]).encode(x="mean(notable):Q")
    return alt.LayerChart(layer=[notable, bounds, dots], height=70 + 22 * count)


def leaks(report: SplitReport) -> Chart:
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
    return Chart(_leaks, rows, (len(rows),))


def _leaks(count: int) -> Any:
    scale = alt.Scale(domain=[0, 1], padding=0)
    checks = alt.Chart().encode(
        alt.Y("check:N", sort=None, title=None),
        alt.YOffset("part:N", sort=None),
        alt.X("share:Q", title="share of the part's rows", scale=scale, axis=alt.Axis(format="%")),
    )
    labels = checks.mark_text(align="left", dx=4, color=MUTED).encode(text="label:N")
    return alt.LayerChart(
        layer=[checks.mark_bar().encode(_by_part()), labels], height=120 + 26 * count
    )


def apportioning(split: Split) -> Chart:
    """How far each partition's rows for a part are from its quota."""
    shown = split.apportioning().filter(
        pl.col("partition") < _MOST_PARTITIONS,
        pl.col("part").is_in(list(split.sizes)[:_MOST_PARTS]),
    )
    return Chart(
        _apportioning, shown.with_columns(over=pl.col("rows") - pl.col("quota")).to_dicts()
    )


def _apportioning() -> Any:
    return (
        alt.Chart()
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
