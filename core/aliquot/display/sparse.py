"""Sparsity in words and charts: a matrix's pattern, its columns and rows, its size and its speed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from aliquot.display.charts import ACCENT, EXACT, MUTED, Chart, alt, bars, colour
from aliquot.display.document import Document, Notes, Plot, Rows, Text, TextTable, beside, describes
from aliquot.display.formatting import about
from aliquot.engine.formatting import counted, format_bytes, format_share
from aliquot.sparse.report import WHOLE

if TYPE_CHECKING:
    from aliquot.sparse.report import Sparsity
    from aliquot.sparse.spy import Span, Spy
    from aliquot.sparse.table import SparseTable
    from aliquot.sparse.timing import ModelTiming, TrainingTimes

_BARELY = 0.9

BRUSH = "window"
"""The name of the spy plot's selection."""
_MOST_COLUMNS, _ROW_BINS = 400, 60
_MOST_NAMES = 40
_SHADES = {False: ["#c4e8e2", "#12625a"], True: ["#1d4a44", "#5fd4c4"]}
"""On a light and on a dark page. Emptier is nearer to the page's own colour."""


@describes
def describe_sparsity(result: Sparsity) -> Document:
    return Document.of(
        Text(headline(result)),
        Text(verdict(result), "success" if result.pays else "info"),
        Text(narrowing(result)),
        Notes(result.notes),
        beside(Plot(by_column(result)), Plot(memory(result))),
        sizes(result),
        summary=verdict(result),
    )


@describes
def describe_matrix(table: SparseTable) -> Document:
    return Document.of(Text(f"A sparse matrix of {table.summary}."), Notes(table.notes))


@describes
def describe_spy(view: Spy) -> Document:
    return Document([Plot(spy(view)), Rows(view.to_frame())])


def headline(result: Sparsity) -> str:
    mark = about(result.exact)
    text = (
        f"{counted(result.n_rows, 'row')} × {counted(result.n_columns, 'column')}: "
        f"{mark}{format_share(result.zeros)} of the cells are zero, and "
        f"{mark + format_share(result.missing) if result.missing else 'none are'} missing."
    )
    if result.exact:
        return text
    return f"{text} Read {format_share(result.rows_read / result.n_rows)} of the rows."


def verdict(result: Sparsity) -> str:
    dense, csr = result.shape.dense, result.shape.csr
    size = f"CSR takes {about(result.exact)}{format_bytes(csr)}"
    comparison = (
        f"Sparse {'barely ' * (csr > _BARELY * dense)}pays: {size}, {format_share(csr / dense)} of"
        if result.pays
        else f"Sparse does not pay: {size}, no less than"
    )
    return (
        f"{comparison} the dense array's {format_bytes(dense)}. It stores "
        f"{format_share(result.density)} of the cells, and breaks even at "
        f"{format_share(result.break_even)}."
    )


def narrowing(result: Sparsity) -> str:
    values = "every value" if result.exact else "every value that was read"
    if result.narrowest == "float64":
        return (
            f"No type narrower than float64 holds {values} exactly. Rounded to float32, CSR would "
            f"take {format_bytes(result.shape.csr - 4 * result.shape.stored)}."
        )
    return f"The type {result.narrowest} holds {values} exactly."


def sizes(result: Sparsity) -> TextTable:
    """A line for each form, and a column for each part."""

    def size(amount: int | None, exact: bool) -> str:
        return "" if amount is None else about(exact) + format_bytes(amount)

    narrow = [] if result.narrowest == "float64" else [f"As {result.narrowest}"]
    parts = {WHOLE: "Whole table", **{name: f"Part {name}" for name in result.parts}}
    blank = dict.fromkeys(["Whole table", *narrow, *parts.values()], "")
    lines: dict[str, dict[str, str]] = {}
    for part, form, amount, narrow_amount, exact, suits in result.memory().rows():
        line = lines.setdefault(form, {"Form": form, "Suits": suits or "", **blank})
        line[parts[part]] = size(amount, exact)
        if narrow and part == WHOLE:
            line[narrow[0]] = size(narrow_amount, exact)
    return TextTable(list(lines.values()), left=2)


def outcome(timing: ModelTiming) -> str:
    ratio = timing.dense_seconds / timing.csr_seconds
    return {
        "CSR": f"CSR is {ratio:.1f} times as fast",
        "dense": f"CSR loses: dense is {1 / ratio:.1f} times as fast",
        "neither": "no real difference",
    }[timing.winner]


@describes
def describe_trial(trial: TrainingTimes) -> Document:
    def chart(timing: ModelTiming) -> Plot:
        times = [("Dense", timing.dense_seconds, MUTED), ("CSR", timing.csr_seconds, EXACT)]
        drawn = bars((name, seconds, f"{seconds:.3g} s", colour) for name, seconds, colour in times)
        return Plot(drawn, f"{timing.model}: {outcome(timing)}")

    lines = [
        {
            "Model": timing.model,
            "Outcome": outcome(timing),
            "Rows": f"{timing.rows:,}",
            "Dense": f"{timing.dense_seconds:.3g} s",
            "CSR": f"{timing.csr_seconds:.3g} s",
            f"Dense {trial.metric}": f"{timing.dense_score:.4f}",
            f"CSR {trial.metric}": f"{timing.csr_score:.4f}",
        }
        for timing in trial.timings
    ]
    basis = (
        "Measured on this machine, each model on as many rows as its share of the budget allowed, "
        f"and scored on {trial.test_rows:,} other rows."
    )
    return Document.of(
        beside(*map(chart, trial.timings)), TextTable(lines, left=2), Text(basis, "caption")
    )


def spy(view: Spy, *, is_dark: bool = False) -> Chart:
    first, last = pl.col("first_name"), pl.col("last_name")
    rows = view.bins.select(
        "row",
        "row_end",
        "column",
        "column_end",
        "density",
        "missing",
        *(["value"] if view.is_cells else []),
        names=pl.when(first == last).then(first).otherwise(first + " … " + last),
    )
    names: tuple[str, ...] = ()
    if len(shown := range(*view.columns)) <= _MOST_NAMES:
        known = dict(view.bins.select("column", "first_name").iter_rows())
        names = tuple(known.get(column, "") for column in shown)
    return Chart(_spy, rows.to_dicts(), (view.rows, view.columns, view.is_cells, names, is_dark))


def _spy(rows: Span, columns: Span, is_cells: bool, names: tuple[str, ...], is_dark: bool) -> Any:
    def axis(span: Span, *, reverse: bool = False) -> alt.Scale:
        return alt.Scale(domain=list(span), nice=False, zero=False, reverse=reverse)

    ticks = alt.Axis(grid=False, tickMinStep=1, tickCount=10, format=",d")
    named = alt.Axis(
        grid=False,
        values=[column + 0.5 for column in range(*columns)[: len(names)]],
        labelExpr=f"names[floor(datum.value) - {columns[0]}]",
        labelAngle=-35,
        labelLimit=130,
        labelOverlap=False,
        labelFlush=False,
        title=None,
    )
    shade = alt.Color(
        "density:Q",
        title="stored",
        scale=alt.Scale(type="sqrt", domain=[0, 1], range=_SHADES[is_dark], interpolate="rgb"),
        legend=alt.Legend(format="%", values=[0, 0.1, 0.5, 1]),
    )
    cell = alt.when("datum.missing").then(alt.value(ACCENT)).otherwise(alt.value(EXACT))
    details = (
        ["row:Q", "value:Q"]
        if is_cells
        else [
            alt.Tooltip("row:Q", title="from row", format=","),
            alt.Tooltip("density:Q", title="stored", format=".3~%"),
            alt.Tooltip("missing:Q", title="missing cells", format=","),
        ]
    )
    return (
        alt.Chart()
        .mark_rect(stroke="white", strokeWidth=0.5 if is_cells else 0, aria=False)
        .encode(
            alt.X("column:Q", title="column", scale=axis(columns), axis=named if names else ticks),
            alt.X2("column_end:Q"),
            alt.Y("row:Q", title="row", scale=axis(rows, reverse=True), axis=ticks),
            alt.Y2("row_end:Q"),
            color=cell if is_cells else shade,
            tooltip=[alt.Tooltip("names:N", title="column"), *details],
        )
        .add_params(alt.selection_interval(BRUSH, encodings=["x", "y"], zoom=False))
        .add_params(alt.param("names", list(names)))
        # Thousands of SVG elements take a browser a second, and a canvas a moment.
        .properties(height=400, usermeta={"embedOptions": {"renderer": "canvas"}})
    )


def by_column(sparsity: Sparsity) -> Chart:
    """Columns from the fullest to the emptiest. Of many, evenly spaced ones stand for the rest."""
    columns = sparsity.to_frame().sort("zeros", maintain_order=True).with_row_index("place")
    step = columns.height // _MOST_COLUMNS + 1
    shown = columns.gather_every(step).with_columns(end=pl.col("place") + step)
    stacked = [
        shown.with_columns(kind=pl.lit("set"), low=0.0, high="nonzero"),
        shown.with_columns(kind=pl.lit("missing"), low="nonzero", high=1 - pl.col("zeros")),
    ]
    return Chart(_by_column, pl.concat(stacked).to_dicts())


def _kinds() -> alt.Color:
    scale = alt.Scale(domain=["set", "missing"], range=[EXACT, ACCENT])
    return alt.Color("kind:N", title=None, scale=scale, legend=alt.Legend(orient="top"))


def _by_column() -> Any:
    shares = [alt.Tooltip(f"{name}:Q", format=".3~%") for name in ("zeros", "missing", "nonzero")]
    roots = alt.Axis(format="%", values=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1])
    return (
        alt.Chart()
        .mark_rect()
        .encode(
            alt.X("place:Q", title="columns, fullest first", scale=alt.Scale(nice=False)),
            alt.X2("end:Q"),
            alt.Y("high:Q", title="share of rows", scale=alt.Scale(type="sqrt"), axis=roots),
            alt.Y2("low:Q"),
            _kinds(),
            tooltip=["column:N", *shares],
        )
        .properties(height=300)
    )


def by_row(sparsity: Sparsity) -> Chart:
    """How many cells of a row are set, and how many are missing."""
    rows = sparsity.by_row().rename({"nonzero": "set"})
    counts = rows.unpivot(["set", "missing"], index="rows", variable_name="kind")
    counts = counts.filter((pl.col("kind") == "set") | (pl.col("value") > 0))
    step = int(counts["value"].to_numpy().max(initial=0)) // _ROW_BINS + 1
    bins = counts.group_by("kind", start=pl.col("value") // step * step).agg(pl.sum("rows"))
    share = pl.col("rows") / max(sparsity.rows_read, 1)
    bins = bins.with_columns(end=pl.col("start") + step, share=share, zero=0)
    return Chart(_by_row, bins.sort("kind", "start").to_dicts())


def _by_row() -> Any:
    return (
        alt.Chart()
        .mark_rect(opacity=0.85)
        .encode(
            alt.X("start:Q", title="cells in a row", axis=alt.Axis(tickMinStep=1)),
            alt.X2("end:Q"),
            alt.Y("share:Q", title="share of rows", axis=alt.Axis(format="%")),
            alt.Y2("zero:Q"),
            _kinds(),
            tooltip=[alt.Tooltip("start:Q", title="cells"), alt.Tooltip("share:Q", format=".3~%")],
        )
        .properties(height=300)
    )


def memory(sparsity: Sparsity) -> Chart:
    whole = sparsity.memory().filter(part=WHOLE)
    return bars(
        (form, size, about(exact) + format_bytes(size), colour(exact))
        for form, size, exact in whole.select("form", "bytes", "exact").rows()
    )
