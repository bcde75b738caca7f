"""Whether a sparse format pays, what the matrix looks like, and writing it."""

import streamlit as st

from aliquot.charts import sections
from aliquot.charts import sparse_wording as wording
from aliquot.charts.wording import listing
from aliquot.ui import frame, journal, sparse_tabs, sparsity, widgets
from aliquot.ui.text import escape

with frame.table_page("Sparsity", train=True) as table:
    answer = st.container()
    with st.expander("Encoding and split"):
        request = sparsity.settings(table)
    with answer:
        with st.container(horizontal=True, vertical_alignment="center"):
            headline = st.container()
            request = request.reading_as_asked()
        result = request.measure()
        if not result.n_rows or not result.n_columns:
            st.info("There are no numbers here to make a matrix of. Choose columns to encode.")
            st.stop()
        headline.write(wording.headline(result))
        (st.success if result.pays else st.info)(wording.verdict(result))
        explained = "CSR, or compressed sparse rows, is a matrix that stores no zeros."
        encoded = [f"One-hot encoded: {listing(list(request.one_hot))}."] * bool(request.one_hot)
        st.caption(escape(" ".join([explained, *encoded, *result.notes])))
    try:
        widgets.tabs("sparsity-tab", sparse_tabs.TABS, request, result)
    finally:  # Last, as it takes a moment, but also if a tab stops the page.
        journal.note(table, "sparsity", sections.sparsity(result), request.python)
    widgets.reproduce(request.python, table.command("sparse", **request.options))
