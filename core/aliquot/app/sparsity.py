"""The Sparsity page: its settings, and a tab for each look at the matrix."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import streamlit as st
from scipy.sparse import csr_array

import aliquot as aq
from aliquot.api.inputs import TableLike
from aliquot.app import downloads, inputs, jobs, widgets
from aliquot.app.code import Expression, python_call
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.app.targets import likely_target
from aliquot.app.widgets import draw
from aliquot.display import sparse as display
from aliquot.display.document import Plot, TextTable, beside, describe
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import format_share
from aliquot.io.matrices import Array
from aliquot.io.storage import locate
from aliquot.io.transaction import check_absent
from aliquot.sparse.encoding import DTYPES, Missing
from aliquot.sparse.report import Sparsity
from aliquot.sparse.spy import COLUMN_BINS, ROW_BINS, Span, Spy
from aliquot.sparse.table import SparseTable
from aliquot.sparse.vocabulary import default_target
from aliquot.sparse.writers import writer_for

_WHOLE_BYTES, _QUICK_BYTES, _MATRIX_BYTES = 3 * 10**7, 10**7, 5 * 10**8
_FEW_CATEGORIES = 5000

EXAMPLE = [[1, 0, 0, 0], [0, 1, 2, 0], [0, 0, 0, 0], [2, 1, 1, 1]]

_AXES = ("row", "column")

_FEW_CLASSES = 20


@dataclass(frozen=True)
class Request:
    table: PageTable
    one_hot: tuple[str, ...]
    fraction: float
    split: str | tuple[tuple[str, float], ...] | None

    @property
    def key(self) -> tuple[object, ...]:
        return self.table.version, self.one_hot

    def source(self, fraction: float) -> TableLike:
        """The file itself where it will do, as the sizes are compared with its own."""
        is_as_filed = fraction == 1 and not self.table.rules
        return self.table.in_order if is_as_filed else self.table.dataset

    @property
    def options(self) -> dict[str, Any]:
        return {
            "one_hot": list(self.one_hot) or None,
            "split": dict(self.split) if isinstance(self.split, tuple) else self.split,
            "fraction": self.fraction if self.fraction < 1 else None,
        }

    def measure(self) -> Sparsity:
        given = {name: value for name, value in self.options.items() if value}
        return jobs.result(
            ("sparsity", *self.key, self.fraction, self.split),
            lambda p: aq.sparsity(self.source(self.fraction), progress=p, **given),
        )

    def convert(self, progress: Progress, fraction: float = 1, **options: Any) -> SparseTable:
        source = self.source(fraction)
        return aq.to_sparse(
            source, one_hot=self.one_hot, fraction=fraction, progress=progress, **options
        )

    def fitting(self, result: Sparsity) -> float:
        """The share of the rows whose matrix the app is willing to hold."""
        return min(self.fraction, _MATRIX_BYTES / result.shape.csr)

    @property
    def python(self) -> str:
        table, options = self.table, self.options
        if self.fraction == 1 and not table.rules:
            call = python_call("aq.sparsity", table.location, **options | table.options)
            return f"import aliquot as aq\n\nprint({call})"
        return f"{table.python}\nprint({python_call('aq.sparsity', Expression('ds'), **options)})"

    def reading_as_asked(self) -> Self:
        """Offer to read more of a table that gets only a quick look."""
        asked = self.fraction < 1 and widgets.amount(self.table.settings("sparsity"))
        return replace(self, fraction=max(asked or 0, self.fraction))


def settings(table: PageTable) -> Request:
    schema, kept = table.schema, table.settings("sparsity")
    most = min(_FEW_CATEGORIES, max(table.stored.n_rows // 2, 2))  # Beyond that they are names.
    one_hot = kept.multiselect(
        "one-hot",
        "Columns to one-hot encode",
        schema.of_kind("text", "number", "boolean", "time"),
        table.with_values(schema.of_kind("text"), 2, most),
        help="Each value of such a column becomes a column of zeros and ones.",
    )
    planned, written = st.columns(2)
    usual = 0 if table.written else 20
    with planned:
        scale: dict[str, Any] = {"min_value": 0, "max_value": 50, "step": 5, "format": "%d%%"}
        percent = kept.slider("test", "Test part of a planned split", usual, **scale)
    with written:
        folder = kept.location("split", "Or the folder of a split that was made")
    shares = (("train", (100 - percent) / 100), ("test", percent / 100)) if percent else None
    fraction = 1 if table.size <= _WHOLE_BYTES else _QUICK_BYTES / table.size
    if table.is_gone and not table.stored.is_complete:
        fraction = min(fraction, table.stored.share_held / 2)
    fraction = float(f"{fraction:.1g}")
    return Request(table, tuple(one_hot), fraction, inputs.typed_path(folder) or shares)


@st.fragment
def csr_editor() -> None:
    left, right = st.columns(2, gap="large")
    with left:
        st.caption("Change any cell, or add a row. An empty cell is missing, and is stored as NaN.")
        cells = st.data_editor(np.array(EXAMPLE, float), num_rows="dynamic", key="anatomy")
    matrix = csr_array(np.array(cells, float))
    if not matrix.shape[0]:
        return
    with right:
        rows = range(matrix.shape[0])
        row = st.radio("Show row", rows, min(1, rows[-1]), horizontal=True, key="anatomy-row")
        start, end = matrix.indptr[row : row + 2]
        st.markdown(_line("indptr", matrix.indptr, row, row + 2))
        st.markdown(_line("indices", matrix.indices, start, end))
        st.markdown(_line("data", matrix.data, start, end))
        st.caption(
            f"Row {row} lies from `indptr[{row}]` = {start} to before `indptr[{row + 1}]` = {end}. "
            + (
                "That slice of `data` holds its values, and that of `indices` their columns."
                if end > start
                else "The two are equal, so the row stores nothing."
            )
        )


def _line(name: str, numbers: Array, start: int, end: int) -> str:
    items = [
        f":orange-background[**{number:g}**]" if start <= place < end else f"{number:g}"
        for place, number in enumerate(numbers)
    ]
    return f"`{name}` &ensp; {' &ensp; '.join(items)}"


@st.fragment
def plot(table: SparseTable, key: str) -> None:
    if not table.matrix.nnz:
        st.info("The matrix stores nothing, so there is no pattern to draw.")
        return
    picture = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        edges, buttons = st.container(horizontal=True), st.container(horizontal=True, width=440)
        by_density = buttons.toggle("Fullest columns first", key=f"{key}-order")
        key = f"{key}-{by_density}"
        sizes = table.matrix.shape[0], table.n_used_columns if by_density else table.matrix.shape[1]
        with edges:
            rows, columns = (_span(key, *axis) for axis in zip(_AXES, sizes, strict=True))
    view = table.spy(rows=rows, columns=columns, by_density=by_density)
    corner = (
        (rows[0], min(rows[1], rows[0] + ROW_BINS)),
        (columns[0], min(columns[1], columns[0] + COLUMN_BINS)),
    )
    whole = (0, sizes[0]), (0, sizes[1])
    buttons.button("Cells", on_click=_show, args=(key, *corner), disabled=view.is_cells)
    buttons.button(
        "Zoom out", on_click=_show, args=(key, *whole), disabled=(rows, columns) == whole
    )
    with picture:
        st.caption(
            "Each square is one stored cell, and orange ones are missing."
            if view.is_cells
            else "The stronger the colour, the fewer the zeros. Drag over a part to zoom in."
        )
        chart = f"{key}-{rows}-{columns}"
        drawn = display.spy(view, is_dark=st.context.theme.type == "dark")
        st.vega_lite_chart(
            spec=drawn.spec(),
            width="stretch",
            key=chart,
            on_select=partial(_zoom, key, chart, view),
        )
        downloads.offer(view.to_frame, "pattern", chart=drawn)


def _span(key: str, axis: str, size: int) -> Span:
    st.session_state.setdefault(f"{key}-last-{axis}", size - 1)
    first, last = (
        st.number_input(f"{end.title()} {axis}", 0, size - 1, key=f"{key}-{end}-{axis}", width=115)
        for end in ("first", "last")
    )
    return min(first, last), max(first, last) + 1


def _show(key: str, *spans: Span) -> None:
    for axis, (start, end) in zip(_AXES, spans, strict=True):
        st.session_state[f"{key}-first-{axis}"] = start
        st.session_state[f"{key}-last-{axis}"] = end - 1


def _zoom(key: str, chart: str, view: Spy) -> None:
    def span(ends: list[float], within: Span) -> Span:
        start = min(max(math.floor(min(ends)), within[0]), within[1] - 1)
        return start, min(max(math.ceil(max(ends)), start + 1), within[1])

    if dragged := st.session_state[chart].selection.get(display.BRUSH):
        _show(key, span(dragged["row"], view.rows), span(dragged["column"], view.columns))


def pattern(request: Request, result: Sparsity) -> None:
    fraction = request.fitting(result)
    key = ("matrix", *request.key, fraction)
    if (earlier := st.session_state.get("matrix", key)) != key:
        jobs.forget(earlier)  # A tab holds one matrix at a time.
    st.session_state["matrix"] = key
    matrix = jobs.result(key, lambda p: request.convert(p, fraction, rounding=True))
    plot(matrix, f"spy-{hash(key)}")
    if fraction < 1:
        st.caption(f"Drawn from {matrix.matrix.shape[0]:,} random rows, in no order.")


def shares(request: Request, result: Sparsity) -> None:
    draw(beside(Plot(display.by_column(result)), Plot(display.by_row(result))))
    frame = result.to_frame().sort("zeros", maintain_order=True)
    lines = [
        {name: cell if isinstance(cell, str) else format_share(cell) for name, cell in row.items()}
        for row in frame.head(widgets.MOST_ROWS).iter_rows(named=True)
    ]
    draw(TextTable(lines, total=frame.height), data=frame)


def memory(request: Request, result: Sparsity) -> None:
    draw(Plot(display.memory(result)), display.sizes(result), data=result.memory)
    st.caption(
        f"{display.narrowing(result)} Sizes without ≈ are SciPy's own, to the byte. LIL and DOK "
        "hold Python objects, so theirs are always estimates. Build in COO, LIL or DOK, then convert."
    )


def training(request: Request, result: Sparsity) -> None:
    names = request.table.schema.of_kind("text", "number", "boolean")
    labels = request.table.with_values(names, 2, _FEW_CLASSES)
    if not labels:
        st.info(f"Timing needs a target: a column with 2 to {_FEW_CLASSES} classes.")
        return
    st.caption("Train the same models on the dense array and on CSR, and compare their times.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kept, likely = request.table.settings("sparsity"), likely_target(request.table, labels)
        target = kept.selectbox("target", "Target", labels, likely or labels[-1], width=300)
        seconds = kept.number_input(
            "seconds", "Budget in seconds", 20, min_value=1, max_value=600, width=160
        )
        is_clicked = st.button("Time the training", type="primary")
    key = ("trial", *request.key, target, seconds)
    if not is_clicked and not jobs.find(key):
        return
    fraction = request.fitting(result)
    trial = jobs.result(
        key,
        lambda p: request.convert(p, fraction, target=target, rounding=True).time_training(
            seconds=seconds, progress=p
        ),
    )
    draw(describe(trial))
    options: dict[str, Any] = {"one_hot": request.options["one_hot"], "target": target}
    st.code(request.table.command("sparse", **options, time_training=seconds), "bash")


def export(request: Request, result: Sparsity) -> None:
    table, key = request.table, ("sparse export", *request.key)
    st.caption("Every row is written. An .npz file keeps the encoding, for a test part to reuse.")
    with table.settings("sparsity").form("export", border=False) as form:
        usual, names = (
            default_target(table.schema),
            table.schema.of_kind("text", "number", "boolean"),
        )
        with st.container(horizontal=True):
            options: dict[str, Any] = {
                "target": form.selectbox(
                    "labels", "Labels", [usual, *names], usual, placeholder="(none)"
                ),
                "dtype": form.selectbox("type", "Type", DTYPES, "float64"),
                "missing_as": form.selectbox(
                    "missing", "Missing cells become", get_args(Missing), "nan"
                ),
            }
        options["rounding"] = form.checkbox("rounding", "Allow a float type to round")
        suggested = table.output_name("matrix", ".npz")
        path, overwrite = inputs.destination(
            "Write an .npz, .mtx or .svm to", suggested, form, "to"
        )
        is_clicked = form.submit("Write", type="primary")

    def write(progress: Progress) -> tuple[str, str]:
        target = locate(path).absolute()
        writer_for(target)
        check_absent(target, overwrite=overwrite)
        table.stored.check_apart(target)
        matrix = request.convert(progress, **options)
        matrix.save(target, overwrite=overwrite)
        flags = {"rounding": options["rounding"] or None, "one_hot": request.options["one_hot"]}
        line = table.command("sparse", str(target), **options | flags, overwrite=True)
        return f"Wrote {target}, a matrix of {matrix.summary}.", line

    if is_clicked:
        jobs.restart(key, write)
    if written := jobs.outcome(key):
        st.success(escape(written[0]))
        st.code(written[1], "bash", wrap_lines=True)


TABS = {
    "Pattern": pattern,
    "Columns and rows": shares,
    "Memory": memory,
    "Training time": training,
    "How CSR works": lambda *_: csr_editor(),
    "Write a file": export,
}
