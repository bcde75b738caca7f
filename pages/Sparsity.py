"""Whether a sparse format pays, what the matrix looks like, and writing it."""

import streamlit as st

from aliquot.app import journal, page, sparsity, widgets
from aliquot.app.code import reproduce
from aliquot.app.markdown import escape
from aliquot.display import sparse as display
from aliquot.display.document import describe
from aliquot.display.formatting import listing

with page.table_page("Sparsity", train=True) as table:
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
        headline.write(display.headline(result))
        (st.success if result.pays else st.info)(display.verdict(result))
        explained = "CSR, or compressed sparse rows, is a matrix that stores no zeros."
        encoded = [f"One-hot encoded: {listing(list(request.one_hot))}."] * bool(request.one_hot)
        st.caption(escape(" ".join([explained, *encoded, *result.notes])))
    try:
        widgets.tabs("sparsity-tab", sparsity.TABS, request, result)
    finally:  # Last, as it takes a moment, but also if a tab stops the page.
        journal.note(table, "sparsity", describe(result), request.python)
    reproduce(request.python, table.command("sparse", **request.options))
