"""Why a few blocks can answer for the whole table."""

import streamlit as st

from aliquot.app import current, page
from aliquot.app.code import python_call, reproduce
from aliquot.app.widgets import draw
from aliquot.display.document import describe
from aliquot.engine.formatting import format_bytes

with page.table_page("Blocks", raw=True) as table:
    dataset = table.dataset
    names = table.schema.of_kind("number", "time", "boolean", "text")
    blocks, size = table.stored, sum(table.stored.manifest.block_bytes)
    if len(blocks) < 2 or not names:
        st.info("This table is too small to have blocks to compare.")
        st.stop()
    held = "" if blocks.is_complete else f"a random {dataset.rows_kept:,} of "
    st.write(
        f"The blocks hold {held}the table's {dataset.n_rows:,} rows: {len(blocks):,} blocks of "
        f"about {blocks.sizes[0]:,} ({format_bytes(size)} on disk). Each is a random sample of the "
        "whole table, which a stretch of the file seldom is."
    )
    if not blocks.is_complete:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            st.container().caption(
                "Exact answers come from the source. A full shuffle keeps every row as blocks, for "
                f"a split by blocks or to do without the source. It takes about "
                f"{format_bytes(size / blocks.share_held)}, and twice that while it runs."
            )
            if table.is_ours and not table.is_gone:
                st.button(
                    "Shuffle every row", on_click=current.shuffle_every_row, args=(table.entry,)
                )
            elif not table.is_gone:
                st.code(
                    python_call("aq.partition", table.location, table.output_name("blocks", ".aq"))
                )
    likely = table.likely_measure() or names[0]
    name = table.settings("blocks").selectbox("column", "Column", names, likely)
    comparison = table.result(("sampling", name), lambda _: dataset.compare_sampling(name))
    draw(describe(comparison))
    draw(describe(table.result("randomness", lambda _: dataset.randomness())))
    compare = python_call("ds.compare_sampling", name)
    reproduce(f"{table.python}\nprint({compare})\nprint(ds.randomness())")
