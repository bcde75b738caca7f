"""The spy plot, and the window on the matrix that dragging or typing chooses."""

import math
from functools import partial

import streamlit as st

from aliquot.charts import sparse as charts
from aliquot.sparse.spy import COLUMN_BINS, ROW_BINS, Span, Spy
from aliquot.sparse.table import SparseTable

_AXES = ("row", "column")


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
        st.vega_lite_chart(
            spec=charts.spy(view, is_dark=st.context.theme.type == "dark").spec(),
            width="stretch",
            key=chart,
            on_select=partial(_zoom, key, chart, view),
        )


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

    if dragged := st.session_state[chart].selection.get(charts.BRUSH):
        _show(key, span(dragged["row"], view.rows), span(dragged["column"], view.columns))
