"""Every column at a glance, then each in full."""

import streamlit as st

from aliquot.app import page, widgets
from aliquot.app.profile import TABS, reading_panel
from aliquot.app.widgets import draw, python_call
from aliquot.display import profile as display
from aliquot.display.document import Notes
from aliquot.io.writers import spreadsheet_csv

with page.table_page("Profile") as table:
    with st.container(horizontal=True, vertical_alignment="center"):
        headline = st.container()
        fraction = None if table.is_small else widgets.amount("profile", table.version)
    profile = table.profile(fraction)
    headline.write(display.headline(profile))
    draw(Notes(table.dataset.notes, "warning"))
    widgets.tabs("tab", TABS, table, profile)

    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button("Download as JSON", profile.to_json, "profile.json", "application/json")
        st.download_button(
            "Download as CSV",
            lambda: spreadsheet_csv(profile.to_frame()),
            "profile.csv",
            "text/csv",
        )
        page.link("Report", table.entry, "Get it as a report")
    reading_panel(table)
    widgets.reproduce(
        f"{table.python}\n{python_call('ds.profile', fraction=fraction)}",
        table.command("profile", fraction=fraction),
    )
