"""Why a few blocks can answer for the whole table."""

import streamlit as st

from aliquot.app import page, widgets
from aliquot.app.widgets import draw, python_call
from aliquot.display.document import describe
from aliquot.engine.formatting import format_bytes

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
        names.index(table.likely_measure() or names[0]),
        key=f"blocks-{table.version}",
    )
    comparison = table.result(("sampling", name), lambda _: dataset.compare_sampling(name))
    draw(describe(comparison))
    draw(describe(table.result("randomness", lambda _: dataset.randomness())))
    compare = python_call("ds.compare_sampling", name)
    widgets.reproduce(
        f"{table.python}\nds.randomness().to_frame()\n{compare}.to_frame()",
        table.command("partition", "table.aq") if table.is_ours else None,
    )
