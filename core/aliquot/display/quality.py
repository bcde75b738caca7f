"""A table's quality, and what rules do to it, in words and charts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from aliquot.cleaning.quality import CLASSES, FAULTS
from aliquot.cleaning.rules import describe, unit
from aliquot.display.charts import ACCENT, ESTIMATE, EXACT, MUTED, Chart, alt, placed, placed_axis
from aliquot.display.document import Code, Document, Notes, Plot, Text, TextTable, describes
from aliquot.display.estimate import convergence
from aliquot.display.formatting import about, show
from aliquot.engine.columns import col
from aliquot.engine.formatting import counted, format_confidence, format_share
from aliquot.engine.results import Bound, Figure

if TYPE_CHECKING:
    from aliquot.cleaning.effect import Effect
    from aliquot.cleaning.export import Cleaning
    from aliquot.cleaning.flaws import Flaw, Flaws
    from aliquot.cleaning.quality import Quality
    from aliquot.cleaning.rules import Rule
    from aliquot.cleaning.suggestions import Suggestions

NO_FLAWS = "No stray spaces, variants, units, negative values or duplicate rows were seen."
NO_REMEDY = "The decimal mark is unclear, so give it in a rule of your own."
MOST_COLUMNS, _FEWEST_COLUMNS, _ALL_LABELS = 20, 8, 12
_COLOURS = {"missing": MUTED, "error": "#d1495b", "outlier": "#edae49", "valid": EXACT}


@describes
def describe_quality(quality: Quality) -> Document:
    found = quality.flaws()
    return Document.of(
        Text(headline(quality)),
        dirtiest(quality),
        shares(quality),
        describe_flaws(found) if found else None,
        summary=cells(quality),
    )


@describes
def describe_flaws(found: Flaws) -> Document:
    """It shows no cell's value, so a saved page has nothing to leave out."""
    lines = [
        {
            "Flaw": flaw.kind,
            "Column": flaw.column or "",
            "Mended by": ", ".join(rule.do for rule in flaw.rules),
            "Rows": flaw_share(flaw),
        }
        for flaw in found
    ]
    unsearched = "Duplicate rows take a pass to count: ask for them with duplicates."
    return Document.of(
        TextTable(lines, left=3) if lines else Text(NO_FLAWS),
        None if found.has_searched_duplicates else Text(unsearched, "caption"),
    )


def flaw_examples(flaw: Flaw) -> pl.DataFrame:
    """Stray spaces show only between quotes."""
    if flaw.kind != "stray spaces" or flaw.column is None:
        return flaw.examples
    return flaw.examples.with_columns(pl.format('"{}"', col(flaw.column)).alias(flaw.column))


def flaw_share(flaw: Flaw) -> str:
    if isinstance(share := flaw.share, Bound):
        return f"at least {format_share(share.value)}"
    return _share_figure(share.value, share.low, share.high)


def headline(quality: Quality) -> str:
    rows = quality.valid_rows
    valid = _share_figure(rows.value, rows.low, rows.high) or "0%"
    read = f"Read {format_share(quality.fraction)} of the rows; {format_confidence(quality.confidence)} intervals."
    basis = "Every row was read." if quality.exact else read
    kinds = ", ".join(dict.fromkeys(flaw.kind for flaw in quality.flaws()))
    flaws = f"There are also {kinds}. " if kinds else ""
    return f"{cells(quality)} Fully valid rows: {valid}. {flaws}{basis}"


def cells(quality: Quality) -> str:
    """One empty column leaves no row fully valid, so the cells say more."""
    frame = quality.to_frame()

    def share(kind: str) -> str:
        value, low, high = (frame[kind + end].to_numpy().mean() for end in ("", "_low", "_high"))
        return about(high - low <= 1e-12) + format_share(float(value))

    missing, errors, outliers = map(share, FAULTS)
    return f"Of all cells, {missing} are missing, {errors} are errors and {outliers} are outliers."


def dirtiest(quality: Quality, *, zoom: bool = True) -> Plot:
    shown = _dirtiest_columns(quality).height
    is_cut = shown < quality.to_frame().height
    return Plot(
        ratios(quality, zoom=zoom),
        "An error does not fit its column's type or breaks one of your checks. An outlier lies far "
        "from the rest." + f" These are the {shown} worst columns." * is_cut,
    )


def shares(quality: Quality) -> TextTable:
    lines = [
        {"Column": row["column"]}
        | {
            kind.capitalize(): _share_figure(row[kind], row[f"{kind}_low"], row[f"{kind}_high"])
            for kind in CLASSES
        }
        for row in quality.to_frame().iter_rows(named=True)
    ]
    return TextTable(lines)


def _share_figure(value: float, low: float, high: float) -> str:
    if high - low < 1e-12:
        return format_share(value) if value > 1e-12 else ""
    return f"≈ {format_share(value)} ({format_share(low)} to {format_share(high)})"


@describes
def describe_suggestions(found: Suggestions) -> Document:
    lines = [
        {"Suggestion": own.kind, "Column": own.column or "", "Evidence": own.evidence}
        for own in found
    ]
    table = TextTable(lines, left=3, quoting="Evidence")
    return Document([table if lines else Text("Nothing to suggest.")])


@describes
def describe_effect(effect: Effect) -> Document:
    kept = f"{counted(len(effect.view.rules), 'rule')}. Rows kept: {effect.rows_kept}."
    return Document.of(Text(kept), _rules(effect.view.rules, effect.counts), summary=kept)


@describes
def describe_cleaning(done: Cleaning) -> Document:
    written = f"Wrote {done.rows_out:,} of {counted(done.rows_in, 'row')} to {done.path}."
    counts = map(Figure.exactly, done.counts)
    return Document.of(Text(written, "success"), Notes(done.notes), _rules(done.rules, counts))


def cleaning_step(effect: Effect, before: Quality, after: Quality) -> Document:
    described = describe_effect(effect)
    return Document.of(
        described,
        Text(f"Before: {cells(before)}"),
        Text(f"After: {cells(after)}"),
        Code(effect.view.given.to_toml(), "The rule file"),
        summary=described.summary,
    )


def _rules(rules: Iterable[Rule], counts: Iterable[Figure]) -> TextTable:
    lines = [
        {"Rule": describe(rule), "Effect": rule_count(rule, count)}
        for rule, count in zip(rules, counts, strict=True)
    ]
    return TextTable(lines, quoting="Rule")


def rule_count(rule: Rule, count: Figure) -> str:
    """How much a rule changes. Nothing, if it works on whole columns."""
    what = unit(rule).replace("s ", " ", count.exact and count.value == 1)
    return f"{count} {what}" if what else ""


def before_and_after(effect: Effect, column: str) -> Document:
    """It reads the column's blocks."""
    figures, counts = effect.statistics(column), effect.distribution(column)
    titles = {"count": "Values", "std": "Std. dev.", "min": "Minimum", "max": "Maximum"}
    lines = [
        {"Statistic": titles.get(name, name.capitalize())}
        | {when.capitalize(): show(found.get(name)) for when, found in figures.items()}
        for name in figures.get("before", {}) | figures["after"]
    ]
    charts = (Plot(distribution(counts, when), "", f"No values {when}.") for when in figures)
    return Document([TextTable(lines), *charts], quotes=column, side_by_side=True)


def _dirtiest_columns(quality: Quality) -> pl.DataFrame:
    """Those with faults, and a few more for scale."""
    ranked = quality.to_frame().sort("valid", maintain_order=True)
    faulty = int((ranked["valid"] < 1 - 1e-12).sum())
    return ranked.head(min(MOST_COLUMNS, max(faulty, _FEWEST_COLUMNS)))


def ratios(quality: Quality, *, zoom: bool) -> Chart:
    """Stacked shares of the dirtiest columns. Zoomed, the axis ends with the faults."""
    rows, columns = [], _dirtiest_columns(quality)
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
    faults = 1 - min(columns["valid_low"], default=1)
    return Chart(
        _ratios, rows, (columns.height, min(1.0, 1.15 * faults) if zoom and faults > 1e-12 else 1.0)
    )


def _ratios(count: int, reach: float) -> Any:
    base = alt.Chart().encode(alt.Y("key:N", title=None, axis=placed_axis(180)))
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


def _distribution(when: str, count: int) -> Any:
    labels = placed_axis(110, labelAngle=-45, labelOverlap=count > _ALL_LABELS and "greedy")
    return (
        alt.Chart()
        .mark_bar(color=ACCENT if when == "before" else EXACT, opacity=0.85)
        .properties(height=240)
        .encode(
            alt.X("key:N", title=when, axis=labels),
            alt.Y("rows:Q", title="rows read", axis=alt.Axis(format="~s")),
            tooltip=[alt.Tooltip("label:N", title="from"), alt.Tooltip("rows:Q", format=",")],
        )
    )
