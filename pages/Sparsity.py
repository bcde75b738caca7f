"""Whether a sparse format pays, what the matrix looks like, and writing it."""

import streamlit as st

from aliquot.charts import sparse_wording as wording
from aliquot.ui import anatomy, frame, sparsity
from aliquot.ui.text import escape

TABS = ["Pattern", "Columns and rows", "Memory", "Training time", "How CSR works", "Write a file"]

with frame.table_page("Sparsity") as table:
    answer = st.container()
    with st.expander("Encoding and split"):
        request = sparsity.settings(table)
    with answer:
        result = request.measure()
        if not result.n_rows or not result.n_columns:
            st.info("There are no numbers here to make a matrix of. Choose columns to encode.")
            st.stop()
        st.write(wording.headline(result))
        (st.success if result.pays else st.warning)(wording.verdict(result))
        for note in result.notes:
            st.caption(escape(note))

    pattern, shares, memory, training, csr, export = st.tabs(
        TABS, key="sparsity-tab", on_change="rerun"
    )
    if pattern.open:
        with pattern:
            sparsity.pattern(request, result)
    if shares.open:
        with shares:
            sparsity.shares(result)
    if memory.open:
        with memory:
            sparsity.memory(result)
    if training.open:
        with training:
            sparsity.training(request, result)
    if csr.open:
        with csr:
            anatomy.editor()
    if export.open:
        with export:
            sparsity.export(request)
    request.reproduce()
