"""A table for samples that arrive in pieces."""

import streamlit as st

from aliquot.api.workspace import remembered
from aliquot.app import downloads, home, page, stores, widgets
from aliquot.app import store as tabs
from aliquot.app.markdown import escape
from aliquot.app.widgets import draw

with page.page("Store"):
    heading = st.container(horizontal=True, vertical_alignment="bottom")
    store = stores.current_store()
    if store is None:
        heading.title("Sample store", anchor=False)
        st.write(
            "Features come from one stream, and labels later from another. Upsert each into one "
            "table by key, from as many processes as you like, and read them joined."
        )
        stores.ways_in()
        st.stop()

    heading.title(f"Sample store {escape(store.path.name)}", anchor=False)
    heading.button("Another store", on_click=stores.close)
    if demo := stores.running_demo(store):
        tabs.live(store, demo)
        st.stop()
    tabs.outcome(store)

    answer, picker, onward = st.columns([6, 2, 2], vertical_alignment="center")
    wanted = picker.selectbox(
        "Version",
        [None, *store.snapshots(), *reversed(store.versions[-1000:])],
        format_func=lambda v: f"version {v}" if isinstance(v, int) else v or "latest version",
        label_visibility="collapsed",
        placeholder="latest version",
        key=f"version-{store.spec.id}",
    )
    shown = tabs.Shown(store, store.at(wanted), wanted)
    downloads.protect(shown.version)
    with answer:
        draw(shown.headline())
        rows = shown.result("rows", lambda version: version.n_rows)
    if onward.button("Profile this version", type="primary", disabled=not rows, width="stretch"):
        home.open_table(remembered(f"{store.path}@{wanted or shown.version.version}"))

    first = "Label coverage" if rows else "Upsert"
    widgets.tabs("store-tab", tabs.TABS, shown, first=first)
