"""Why a few blocks can answer for the whole table."""

import streamlit as st

from aliquot.app import page, widgets
from aliquot.app import table as defaults
from aliquot.app.widgets import escape, python_call
from aliquot.display import profile as charts
from aliquot.engine.formatting import counted, format_bytes, format_number
from aliquot.stats.randomness import METHODS

with page.table_page("Blocks", raw=True) as table:
    dataset = table.dataset
    names = table.schema.of_kind("number", "time", "boolean", "text")
    if dataset.n_blocks < 2 or not names:
        st.info("This table is too small to have blocks to compare.")
        st.stop()
    st.write(
        f"The {dataset.n_rows:,} rows were shuffled into {dataset.n_blocks:,} blocks of about "
        f"{dataset.blocks.sizes[0]:,} ({format_bytes(sum(dataset.blocks.manifest.block_bytes))} on "
        "disk). Each is a random sample of the whole table, which a stretch of the file seldom is."
    )
    name = st.selectbox(
        "Column",
        names,
        names.index(defaults.measure(table) or names[0]),
        key=f"blocks-{table.version}",
    )
    comparison = table.result(("sampling", name), lambda _: dataset.compare_sampling(name))
    st.caption(
        f"Above: each part's {escape(comparison.statistic)} (dots) against the whole table's, "
        f"{format_number(comparison.truth)} (line). Below: how its rows fall into the table's "
        "tenths, or its commonest values; even bands mean a fair sample."
        + ("" if comparison.is_whole else " Drawn from a sample of the blocks.")
    )
    for method, column in zip(METHODS, st.columns(3), strict=True):
        with column:
            st.subheader(method, anchor=False)
            p_value = comparison.p_values[method]
            if p_value is None:
                st.badge("too near to constant to test", color="gray")
            elif p_value >= 0.001:
                st.badge(f"like random samples (p = {p_value:.2g})", color="green")
            else:
                st.badge("not like random samples (p < 0.001)", color="red")
            widgets.draw(charts.part_values(comparison, method))
            widgets.draw(charts.part_shares(comparison, method))

    test = table.result("randomness", lambda _: dataset.randomness())
    if test.p_value is not None:
        verdict = "are as alike as random samples" if test.passed else "differ more than expected"
        (st.success if test.passed else st.warning)(
            f"Over {counted(len(test.p_values), 'column')}, {test.blocks} blocks {verdict} "
            f"(chi-square test, corrected p = {test.p_value:.2g}). A true shuffle fails one time "
            "in twenty."
        )
    compare = python_call("ds.compare_sampling", name)
    widgets.reproduce(
        f"{table.python}\nds.randomness().to_frame()\n{compare}.to_frame()",
        table.command("partition", "table.aq") if table.is_ours else None,
    )
