"""The home page: open a table."""

import streamlit as st

from aliquot.app import home, page
from aliquot.app.widgets import escape
from aliquot.engine.formatting import format_bytes
from aliquot.io.storage import cache_home, data_home

with page.page("Home") as entry:
    st.title("Aliquot", anchor=False)
    st.write(
        "Open a table of any size. Aliquot shuffles it once, and from then on a small part of it "
        "answers for the whole, in moments and with error bars that hold."
    )
    st.subheader("Try a demo", anchor=False)
    home.demos()

    st.subheader("Open your own table", anchor=False)
    home.own_table()
    page.link("Store", entry, "Do your samples arrive in pieces? Gather them in a sample store")

    home.preload()

    if recents := home.recent():
        st.subheader("Recent tables", anchor=False)
        places = {cache_home(), data_home()}
        st.caption(
            f"They take {format_bytes(sum(recent.size for recent in recents))} in "
            f"{' and '.join(map(escape, sorted(places)))}."
        )
        home.recent_tables(recents)
