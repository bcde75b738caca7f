"""Every column at a glance, then each in full."""

import streamlit as st

from aliquot.app import page, widgets
from aliquot.app.code import python_call, reproduce
from aliquot.app.profile import TABS, reading_panel
from aliquot.app.widgets import draw
from aliquot.display import profile as display
from aliquot.display.document import Notes

with page.table_page("Profile", scoped=True) as table:
    with st.container(horizontal=True, vertical_alignment="center"):
        headline = st.container()
        fraction = None if table.is_small else widgets.amount(table.settings("profile"))
    profile = table.profile(fraction)
    headline.write(display.headline(profile))
    draw(Notes(table.stored.manifest.notes, "warning"))
    widgets.tabs("tab", TABS, table, profile)

    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button("Download as JSON", profile.to_json, "profile.json", "application/json")
        page.link("Report", table.entry, "Get it as a report")
    reading_panel(table)
    reproduce(
        f"{table.python}\nprint({python_call('ds.profile', fraction=fraction)})",
        table.command("profile", fraction=fraction),
    )
