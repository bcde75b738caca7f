"""Histograms, linked charts and contrasts, in words and charts."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aliquot.display import bins as charts
from aliquot.display.bins import Layer, Look
from aliquot.display.charts import Chart, alt, colour
from aliquot.display.document import Document, Notes, Plot, Text, TextTable, beside, describes
from aliquot.display.formatting import about, interval, show
from aliquot.engine.formatting import (
    counted,
    format_confidence,
    format_number,
    format_share,
    shorten,
)
from aliquot.engine.results import Figure, Intervals
from aliquot.exploring.histogram import Histogram, drawn_codes
from aliquot.sql.query import TOTALS
from aliquot.stats.bins import UNITS, Ranges

if TYPE_CHECKING:
    from aliquot.exploring.binning import Binned
    from aliquot.exploring.contrast import Contrast
    from aliquot.exploring.differences import Difference
    from aliquot.exploring.looks import Explored, Reading
    from aliquot.sql.query import Measure
    from aliquot.stats.bins import Bins

_MOST_PANELS, _MOST_PICTURES, _IN_A_ROW = 6, 12, 3


def measure_name(measure: Measure) -> str:
    return measure.label if measure.arguments else "Rows"


def basis(reading: Reading) -> str:
    if reading.exact:
        return "Exact."
    share = format_share(reading.rows_read / reading.table_rows)
    return f"Estimated from {share} of the rows, with {format_confidence(reading.confidence)} intervals."


def document(result: Explored, what: str, *parts: Any, quotes: str) -> Document:
    """`what` it shows, how sure that is, and the parts."""
    condition = f" where {result.where.label}" if result.where else ""
    sentence = f"{what}{condition}. {basis(result.reading)}"
    unseen = result.reading.unseen_rows
    notes = [f"Other groups are possible, of up to {counted(unseen, 'row')} each."] * bool(unseen)
    return Document.of(
        Text(sentence), Notes(notes, "caption"), *parts, summary=sentence, quotes=quotes + condition
    )


def in_rows(parts: list[Any]) -> list[Document]:
    return [beside(*parts[i : i + _IN_A_ROW]) for i in range(0, len(parts), _IN_A_ROW)]


def linked_headline(measure: Measure, selected: Binned | None, whole: Binned) -> str:
    every = f"{show(_whole_numbers(whole.rows))} rows"
    if selected is None:
        return f"A few of {every}"
    if selected is not whole:
        share = format_share(min(1, selected.rows.value / max(whole.rows.value, 1)))
        every = f"{show(_whole_numbers(selected.rows))} of {every} ({share})"
    has_total = measure.arguments and not np.isnan(selected.total.value)
    return f"{every} · {measure.label} {show(selected.total)}" if has_total else every


def linked_basis(measure: Measure, selected: Binned | None, whole: Binned) -> str:
    """With the intervals of the headline's numbers."""
    own = selected or whole
    sentences = [basis(own.reading)]
    if not own.rows.exact:
        sentences.append(f"There are {interval(_whole_numbers(own.rows))} rows.")
    if measure.arguments and not own.total.exact and not np.isnan(own.total.value):
        sentences.append(f"The {measure.statistic} is {interval(own.total)}.")
    if own is not whole:
        scaled = ", scaled down to the selection" * (measure.statistic in TOTALS)
        sentences.append(f"In grey is the whole table{scaled}.")
    return " ".join(sentences)


def linked_document(
    name: str, where: str | None, measure: Measure, selected: Binned, chart: Chart
) -> Document:
    condition = f" where {where}, before the whole table in grey" if where else ""
    what = f"{measure_name(measure)} by {name}{condition}"
    sentence = f"{what}. {basis(selected.reading)}"
    return Document([Text(sentence), Plot(chart)], summary=sentence, quotes=what)


def unit_of(bins: Bins) -> str:
    """What to know of an axis besides its labels."""
    if not isinstance(bins, Ranges):
        return ""
    if bins.period:
        return f"by {period_name(bins.period)}"
    return "log scale" * bins.is_logarithmic


def period_name(every: str) -> str:
    count, unit = every.rstrip("smhdwoqy"), UNITS[every.lstrip("0123456789")]
    return unit if count == "1" else f"{count} {unit}s"


def linked_chart(
    bins: Bins,
    place: int,
    measure: Measure,
    selected: Binned | None,
    whole: Binned,
    *,
    is_brushed: bool,
    look: Look,
) -> Chart:
    """The selection, if it is known yet, before the whole table in grey.

    A total in grey is scaled down to the selection's, as one can then compare their shapes.
    """
    is_total = measure.statistic in TOTALS
    every = Layer("Whole table", whole.cells[place], is_exact=whole.reading.exact)
    if selected is None:
        nothing = Intervals.exactly(np.full(len(bins), np.nan))
        return charts.chart(
            bins, Layer("Selected", nothing), every, replace(look, is_total=is_total)
        )
    own, is_exact = selected.cells[place], selected.reading.exact
    is_exact |= not measure.arguments and np.array_equal(own.low, own.high)
    has_rows = selected.counts[place] > 0
    if not is_total or is_brushed:
        own = Intervals(*(np.where(has_rows, part, np.nan) for part in own.parts))
    if is_total and has_rows.any():
        alike = whole.counts[place][has_rows if is_brushed else slice(None)].sum()
        every = replace(every, scale=min(1, selected.rows.value / max(alike, 1)))
    if selected is whole:
        every = replace(every, scale=np.nan)
    front = Layer("Selected", own, colour(is_exact), is_exact=is_exact)
    return charts.chart(bins, front, every, replace(look, is_total=is_total))


@describes
def describe_histogram(histogram: Histogram) -> Document:
    bins, *others = histogram.axes
    names = [own.column.name for own in histogram.axes]
    frame = histogram.to_frame()
    words = [frame[:, 0], frame[:, 1]] if others else [frame[:, 0]]
    figures = (Figure(n, low, high, histogram.exact) for n, low, high in frame[:, -3:].iter_rows())
    lines = [
        dict(zip(names[::-1], labels, strict=True)) | estimate_cells("Rows", figure, names)
        for *labels, figure in zip(*words, figures, strict=True)
    ]

    def plot(counts: Intervals, caption: str, height: int) -> Plot:
        layer = Layer("Rows", counts, colour(histogram.exact), is_exact=histogram.exact)
        return Plot(charts.chart(bins, layer, look=Look(height, height // 30)), caption)

    plots: list[Any]
    if not others:
        plots = [plot(histogram.counts, "", 240)]
    elif isinstance(others[0], Ranges) and isinstance(bins, Ranges):
        plots = [Plot(_density(histogram, bins, others[0]), f"{names[1]} against {names[0]}")]
    else:
        panels = [
            plot(Intervals(*(part[:, code] for part in histogram.counts.parts)), label, 150)
            for code in drawn_codes(histogram, 1)[:_MOST_PANELS]
            for label in [f"{names[1]}: {shorten(others[0].labels[code])}"]
        ]
        plots = in_rows(panels)
    table = TextTable(lines, left=len(names))
    return document(
        histogram, f"Rows by {' and '.join(names)}", *plots, table, quotes=" ".join(names)
    )


def estimate_cells(heading: str, figure: Figure, taken: list[str]) -> dict[str, str]:
    """Under headings that none of a table's own columns has."""
    cells = {heading: show(figure)} | ({} if figure.exact else {"Interval": interval(figure)})
    return {name + " " * (name in taken): text for name, text in cells.items()}


def _whole_numbers(figure: Figure) -> Figure:
    return Figure(round(figure.value), round(figure.low), round(figure.high), figure.exact)


def _density(histogram: Histogram, across: Ranges, up: Ranges) -> Chart:
    xs, ys = (
        charts.slots(own, drawn_codes(histogram, n), 10) for n, own in enumerate((across, up))
    )
    flat = Intervals(*(part.ravel() for part in histogram.counts.parts))
    layer = Layer("Rows", flat, is_exact=histogram.exact)
    rows = [
        dict(zip(("x", "x2", "y", "y2"), (*xs[x], *ys[y]), strict=True))
        | {
            "rows": histogram.counts.value[x, y],
            "across": across.labels[x],
            "up": up.labels[y],
            "shown": layer.describe(x * len(up) + y),
        }
        for x, y in np.argwhere(histogram.counts.value).tolist()
    ]
    return Chart(
        _density_design, rows, (charts.Ruler.of(across, xs, 10), charts.Ruler.of(up, ys, 10))
    )


def _density_design(across: charts.Ruler, up: charts.Ruler) -> Any:
    shades = alt.Scale(type="log", scheme="viridis")
    legend = alt.Legend(format="~s", gradientLength=240)
    titles = {"across": "Across", "up": "Up", "shown": "Rows"}
    return (
        alt.Chart(height=400)
        .mark_rect()
        .encode(
            alt.X("x:Q", **across.settings()),
            alt.X2("x2"),
            alt.Y("y:Q", **up.settings()),
            alt.Y2("y2"),
            alt.Color("rows:Q", title="rows", scale=shades, legend=legend),
            tooltip=[alt.Tooltip(f"{field}:N", title=title) for field, title in titles.items()],
        )
    )


@describes
def describe_contrast(contrast: Contrast) -> Document:
    assert contrast.where
    rows = f"{show(contrast.selected_rows)} row{'s' * (contrast.selected_rows.value != 1)}"
    found, tested = contrast.differences, counted(contrast.tested, "other column")
    verdict = f"differ from the rest in {len(found):,} of {tested}"
    if not found:
        verdict = f"are like the rest in all {tested}, but for what chance explains or is slight"
    sentence = f"The {rows} where {contrast.where.label} {verdict}."
    if not (contrast.selected_rows.value and contrast.other_rows.value):
        side = "Every" if contrast.selected_rows.value else "No"
        sentence = f"{side} row has {contrast.where.label}, so there is nothing to compare."
    lines = [
        {"Column": own.drift.column, "Selected against the rest": in_words(own)}
        | estimate_cells("Distance", own.drift.distance, [])
        for own in found
    ]

    def picture(own: Difference) -> Document:
        legend = ". The rest are in grey." * (own is found[0])
        caption = f"{own.drift.column}: {in_words(own)}{legend}"
        return Document(
            [Plot(overlay(own, "Selected", "The rest"), caption)], quotes=own.drift.column
        )

    return Document.of(
        Text(sentence),
        *in_rows(list(map(picture, found[:_MOST_PICTURES]))),
        TextTable(lines, left=2, quoting="Selected against the rest"),
        summary=sentence,
        quotes=contrast.where.label,
    )


def overlay(difference: Difference, name: str, behind: str) -> Chart:
    rest, own = difference.sides
    return charts.chart(
        difference.bins,
        Layer(name, own.shares, colour(own.is_exact), format_share, own.is_exact),
        Layer(behind, rest.shares, show=format_share, is_exact=rest.is_exact),
        Look(is_share=True),
    )


def in_words(difference: Difference, form: str = "{own} against {rest}") -> str:
    """The medians if they tell the difference, and else the bin that is most over-represented."""
    (rest, own), bins = difference.sides, difference.bins
    gaps = own.shares.value - rest.shares.value
    marks = about(own.is_exact), about(rest.is_exact)
    is_missing = abs(gaps[-1]) > 0.7 * difference.drift.distance.value
    middle = np.searchsorted((own.shares.value + rest.shares.value).cumsum(), 1)
    around = gaps.cumsum()[max(middle - 1, 0) : middle + 1]
    is_shift = abs(around.mean()) > difference.drift.distance.value / 3 and not is_missing
    if own.median != rest.median and None not in (own.median, rest.median) and is_shift:
        first, second = (_brief(side.median, bins) for side in (own, rest))
        return f"median {form.format(own=marks[0] + first, rest=marks[1] + second)}"
    code = len(bins) - 1 if is_missing else int(np.argmax(gaps[:-2] if len(bins) > 2 else gaps))
    if not is_missing and gaps[code] < difference.drift.distance.value / 10:
        return "spread over many rare values"
    first, second = (format_share(side.shares.value[code]) for side in (own, rest))
    shares = form.format(own=marks[0] + first, rest=marks[1] + second)
    return f"{shorten(bins.labels[code], 30)}: {shares} of rows"


def _brief(value: Any, bins: Bins) -> str:
    if isinstance(bins, Ranges) and bins.period:
        return str(value)[: len(bins.marks[0]) if bins.edges.dtype != pl.Date else 10]
    return format_number(value) if bins.column.kind == "number" else str(value).partition(".")[0]
