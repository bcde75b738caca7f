"""The home page: open a table."""

import streamlit as st

from aliquot import workspace
from aliquot.ui import frame, navigation, opening, warming
from aliquot.ui.recents import recent
from aliquot.ui.text import escape
from aliquot.units import format_bytes

with frame.page("Home") as entry:
    st.title("Aliquot", anchor=False)
    st.write(
        "Open a table of any size. Aliquot shuffles it once, and from then on a small part of it "
        "answers for the whole, in moments and with error bars that hold."
    )
    st.subheader("Try a demo", anchor=False)
    opening.demos()

    st.subheader("Open your own table", anchor=False)
    opening.own_table()
    navigation.link(
        "Store", entry, "Do your samples arrive in pieces? Gather them in a sample store"
    )

    warming.start()

    if recents := recent():
        st.subheader("Recent tables", anchor=False)
        places = {workspace.folder("tables").parent, workspace.data_folder("tables").parent}
        st.caption(
            f"They take {format_bytes(sum(recent.size for recent in recents))} in "
            f"{' and '.join(map(escape, sorted(places)))}."
        )
        opening.recent_tables(recents)
