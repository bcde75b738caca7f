"""Why a few blocks can answer for the whole table."""

import streamlit as st

from aliquot.app import page
from aliquot.app.code import python_call, reproduce
from aliquot.app.widgets import draw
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
    likely = table.likely_measure() or names[0]
    name = table.settings("blocks").selectbox("column", "Column", names, likely)
    comparison = table.result(("sampling", name), lambda _: dataset.compare_sampling(name))
    draw(describe(comparison))
    draw(describe(table.result("randomness", lambda _: dataset.randomness())))
    compare = python_call("ds.compare_sampling", name)
    reproduce(f"{table.python}\nprint({compare})\nprint(ds.randomness())")
