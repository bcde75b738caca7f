"""Estimates, exact answers and bootstraps in words and charts."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import polars as pl

from aliquot.display.charts import ACCENT, ESTIMATE, Chart, alt, colour, placed, placed_axis
from aliquot.display.document import Document, Notes, Part, Plot, Rows, Text, TextTable, describes
from aliquot.display.formatting import Line, about, group_label, interval, listing, show
from aliquot.engine.columns import distinct_names
from aliquot.engine.formatting import counted, format_confidence, format_in_full, format_share
from aliquot.engine.results import Figure, records
from aliquot.sql.query import COUNTING

if TYPE_CHECKING:
    from aliquot.sql.bootstrap import Bootstrap
    from aliquot.sql.estimate import Estimate
    from aliquot.sql.exact_rows import ExactRows

MOST_CURVES, MOST_INTERVALS = 6, 40
MOST_LINES = 1000


@describes
def describe_estimate(estimate: Estimate, where: str = "", most: int = MOST_LINES) -> Document:
    """`where` is the filter or the query, which the estimate itself does not spell out."""
    is_drawn = estimate.is_grouped and estimate.measure_names
    asked = question(estimate) + (f" ({where})" if where else "")
    return Document.of(
        Text(f"{asked}. {basis(estimate)}"),
        groups(estimate, estimate.measure_names[-1]) if is_drawn else None,
        values(estimate, most),
        Notes(estimate.notes),
        summary=f"{asked}: {_first_values(estimate)}. {basis(estimate)}",
        quotes=quoted_in(estimate),
    )


@describes
def describe_rows(answer: ExactRows, query: str = "") -> Document:
    """Without its `query` it is the table alone, so that a script can read what a command prints."""
    rows = Document.of(Rows(answer.rows), Notes(answer.notes))
    if not query:
        return rows
    asked = f"{query}: {counted(answer.rows.height, 'row')}{', exact' * answer.exact}."
    quotes = "\n".join([query, *answer.rows.columns])
    return Document([Text(asked), rows], "Query", summary=asked, quotes=quotes)


@describes
def describe_bootstrap(result: Bootstrap) -> Document:
    lines: list[Line] = [
        {
            "term": term,
            "value": format_in_full(figure.value) if figure.exact else show(figure),
            "interval": interval(figure),
            "standard error": show(result.std_errors[term]),
        }
        for term, figure in result.figures.items()
    ]
    return Document.of(
        Text(
            f"Bootstrap for the {result.target}, with {format_confidence(result.confidence)} intervals. "
            f"Read {counted(result.rows_read, 'row')}."
        ),
        TextTable(lines),
        Notes(result.notes),
    )


def question(estimate: Estimate) -> str:
    """What was asked, but for its filter."""
    keys = estimate.key_names
    asked = listing([estimate.label(name) for name in estimate.measure_names])
    return " for each ".join(filter(None, [asked, listing(keys)]))


def basis(estimate: Estimate) -> str:
    if estimate.exact:
        return "Exact." if estimate.rows_read else "Exact: it was recorded earlier."
    read = f"Read {counted(estimate.rows_read, 'row')} ({format_share(estimate.fraction)})"
    return f"{read if estimate.rows_read else 'Counted when the table was opened'}; {estimate.assurance}."


def quoted_in(estimate: Estimate) -> str:
    """The parts of a question whose values show in it or in its answer. A count shows none."""
    names = []
    for query in estimate.plan.queries:
        shown = [a for m in query.measures if m.statistic not in COUNTING for a in m.arguments]
        shown += [a for a in query.arguments if not a.column]
        parts = [*query.keys, *shown, *filter(None, [query.where])]
        names += [name for part in parts for name in part.columns]
        names += query.joins.columns if query.joins else []
    if (rest := estimate.plan.remainder) and rest.select.tables:
        names += estimate.to_frame().columns
    return "\n".join(names)


def groups(estimate: Estimate, column: str) -> Plot:
    found, bound = estimate.by_group(column=column), estimate.bounds.get(column)
    chart = intervals(found, is_exact=estimate.exact, bound=bound)
    return Plot(chart, first_groups(found.height, MOST_INTERVALS) if chart else "")


def first_groups(count: int, most: int) -> str:
    return f"The first {most} of {count:,} groups." if count > most else ""


def values(estimate: Estimate, most: int = MOST_LINES) -> Part:
    if not (lines := estimate_lines(estimate, most)):
        return Text("(no rows)")
    return TextTable(lines, total=estimate.to_frame().height)


def estimate_lines(estimate: Estimate, most: int = MOST_LINES) -> list[Line]:
    """A line for each group, with each statistic's interval beside it unless all is exact."""
    frame, measured = estimate.to_frame().head(most), estimate.measure_names
    columns, names = [], iter(frame.columns)
    for name in names:
        if name not in measured:
            columns.append((name, [group_label(row) for row in records(frame[[name]])]))
            continue
        next(names), next(names)
        columns.append((name, _labels(estimate, name, most)))
        if not estimate.is_final:
            heading = distinct_names([*frame.columns, f"{name} interval"])[-1]
            columns.append((heading, list(map(_interval, estimate.figures(name)[:most]))))
    return [{name: cells[row] for name, cells in columns} for row in range(frame.height)]


def _interval(figure: Figure) -> str:
    """A list has one for each of its values."""
    cells: list[Any] = [figure.value, figure.low, figure.high]
    if isinstance(cells[0], list):
        return ", ".join(interval(Figure(*own)) for own in zip(*cells, strict=True))
    return "" if figure.low is None and figure.value is None else interval(figure)


def _first_values(estimate: Estimate, most: int = 3) -> str:
    """The last statistic in the first groups."""
    if not estimate.measure_names:
        return counted(estimate.to_frame().height, "row")
    name = estimate.measure_names[-1]
    groups = estimate.by_group(column=name)
    values = [
        (f"{group_label(row['group'])} " if estimate.is_grouped else "") + (cell or "no value")
        for row, cell in zip(records(groups.head(most)), _labels(estimate, name, most), strict=True)
    ]
    more = [f"and {groups.height - most:,} more"] if groups.height > most else []
    named = f"{estimate.label(name)}: " * (len(estimate.measure_names) > 1)
    return named + "; ".join(values + more) if values else "no rows"


def _labels(estimate: Estimate, column: str, most: int) -> list[str]:
    """A statistic in the first groups. An exact one is not rounded."""

    def label(figure: Figure) -> str:
        if estimate.exact and isinstance(figure.value, float | Decimal):
            return format_in_full(figure.value)
        if isinstance(figure.value, list):
            return f"{about(estimate.exact)}[{', '.join(map(show, figure.value))}]"
        return "" if figure.value is None else show(figure)

    return list(map(label, estimate.figures(column)[:most]))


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


def _tips() -> list[alt.Tooltip]:
    return [alt.Tooltip(f"{field}:Q", format=",.5~r") for field in ("value", "low", "high")]


def _is_grouped(rows: list[dict[str, Any]]) -> bool:
    return len({row["group"] for row in rows}) > 1


def _by_group(is_grouped: bool, colours: tuple[tuple[str, str], ...] = ()) -> Any:
    if not is_grouped:
        return alt.value(ESTIMATE)
    scale = alt.Scale(scheme="tableau10")
    if colours:
        scale = alt.Scale(domain=list(dict(colours)), range=list(dict(colours).values()))
    legend = alt.Legend(orient="top", title=None, symbolOpacity=1, columns=3, labelLimit=110)
    return alt.Color("group:N", scale=scale, legend=legend)


def _convergence(
    floor: float, ceiling: float, is_grouped: bool, shares: tuple[tuple[str, str], ...]
) -> Any:
    x = alt.X(
        "rows_read:Q",
        title="rows read",
        scale=alt.Scale(type="log", nice=False),
        axis=alt.Axis(format="~s", tickCount=4),
    )
    scale = alt.Scale(domain=[floor, ceiling], nice=False)
    ticks = alt.Axis(format="~%") if shares else alt.Axis()
    base = alt.Chart().encode(color=_by_group(is_grouped, shares))
    band = base.mark_area(opacity=0.18, clip=True).encode(
        x, alt.Y("bottom:Q", scale=scale, axis=ticks, title=None, stack=None), y2="top"
    )
    tips = [
        alt.Tooltip("group:N"),
        alt.Tooltip("rows_read:Q", title="rows read", format=","),
        *_tips(),
    ]
    line = base.mark_line(point=True, clip=True).encode(x, y="value:Q", tooltip=tips)
    truth = base.mark_rule(strokeDash=[6, 4], strokeWidth=1.5).encode(y="value:Q")
    return alt.LayerChart(layer=[band, line, truth.transform_filter("datum.is_true")], height=300)


def intervals(
    groups: pl.DataFrame, *, is_exact: bool, truth: float | None = None, bound: str | None = None
) -> Chart | None:
    """`bound` is "at least" or "at most" for values that are only that."""
    mark = "" if is_exact else f"{bound or '≈'} "
    rows = [
        row
        | {"key": placed(place, row["group"]), "label": mark + show(row["value"]), "truth": truth}
        for place, row in enumerate(_labelled(groups, MOST_INTERVALS))
    ]
    return Chart(_intervals, rows, (len(rows), is_exact)) if rows else None


def _intervals(count: int, is_exact: bool) -> Any:
    base = alt.Chart().encode(
        alt.Y("key:N", title=None, axis=placed_axis()), tooltip=[alt.Tooltip("group:N"), *_tips()]
    )
    ticks = alt.Axis(tickCount=5, format=",~f")
    x = alt.X("low:Q", title=None, scale=alt.Scale(zero=False, padding=40), axis=ticks)
    bars = base.mark_rule(color=colour(is_exact), strokeWidth=3, opacity=0.6).encode(x, x2="high")
    dots = base.mark_circle(color=colour(is_exact), size=70, opacity=1).encode(x="value:Q")
    truth = alt.Chart().mark_rule(color=ACCENT, strokeDash=[6, 4]).encode(x="mean(truth):Q")
    labels = base.transform_filter("isValid(datum.value)").mark_text(
        dy=-12, color=colour(is_exact), fontSize=13, fontWeight="bold"
    )
    layers = [bars, dots, labels.encode(x="value:Q", text="label:N"), truth]
    return alt.LayerChart(layer=layers, height=max(min(300, 80 + 60 * count), 50 + 32 * count))


def block_values(values: pl.DataFrame) -> Chart | None:
    rows = [row for row in _labelled(values, MOST_CURVES) if row["value"] is not None]
    return Chart(_block_values, rows, (_is_grouped(rows),)) if rows else None


def _block_values(is_grouped: bool) -> Any:
    return (
        alt.Chart()
        .mark_bar(opacity=0.6)
        .properties(height=260)
        .encode(
            alt.X("value:Q", bin=alt.Bin(maxbins=40), title="the value in one block"),
            alt.Y("count():Q", title="blocks", stack=None, axis=alt.Axis(tickMinStep=1)),
            color=_by_group(is_grouped),
        )
    )
