"""Small pieces that several pages lay out the same way."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import streamlit as st

from aliquot.charts.drawing import ESTIMATE, Drawing

AMOUNTS = {"A quick look": None, "10% of rows": 0.1, "Every row": 1.0}
"""How much of a table to read, as its `fraction`."""

_ROW_HEIGHT, _MOST_ROWS = 35, 20
_MOST_COLUMNS, _LONGEST_CELL = 200, 500


def draw(drawing: Drawing | None, otherwise: str = "") -> None:
    if drawing:
        st.vega_lite_chart(spec=drawing.spec(), width="stretch")
    else:
        st.caption(otherwise)


def lines(rows: Sequence[Mapping[str, Any]], **settings: Any) -> Any:
    """A table of text in which estimates look different from exact numbers."""
    frame = pl.DataFrame(rows, infer_schema_length=None).to_pandas()
    is_estimate = frame.map(lambda cell: isinstance(cell, str) and cell.startswith("≈"))
    if is_estimate.any(axis=None) and len(rows) <= _MOST_COLUMNS:
        colours = is_estimate.map(lambda estimate: f"color: {ESTIMATE}" if estimate else "")
        frame = frame.style.apply(lambda _: colours, axis=None)
    height = _ROW_HEIGHT * (min(len(rows), _MOST_ROWS) + 1) + 3
    return st.dataframe(frame, hide_index=True, height=height, **settings)


def preview(rows: pl.DataFrame) -> None:
    """Rows of the user's table, cut to what a browser shows quickly."""
    shown = rows[:, :_MOST_COLUMNS]
    st.dataframe(shown.with_columns(pl.selectors.string().str.head(_LONGEST_CELL)), hide_index=True)
    if rows.width > shown.width:
        st.caption(f"The first {shown.width} of {rows.width:,} columns.")


def reproduce(python: str, command: str | None = None) -> None:
    with st.expander("Do this in Python" + (" or on the command line" if command else "")):
        st.code(python, "python", wrap_lines=True)
        if command:
            st.code(command, "bash", wrap_lines=True)
