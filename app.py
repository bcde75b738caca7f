"""The home page: open a table."""

import streamlit as st

from aliquot.app import home, page

with page.page("Home") as entry:
    st.title("Aliquot", anchor=False)
    st.write(
        "Open a table of any size. Aliquot reads it once, and from then on a random sample of it "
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
        home.recent_tables(recents)
    home.disk_use(recents)
