"""A small matrix to edit, beside the three arrays in which CSR keeps it."""

import numpy as np
import streamlit as st
from scipy.sparse import csr_array

from aliquot.sources.vectors import Array

EXAMPLE = [[1, 0, 0, 0], [0, 1, 2, 0], [0, 0, 0, 0], [2, 1, 1, 1]]


@st.fragment
def editor() -> None:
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
