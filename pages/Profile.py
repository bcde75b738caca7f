"""Every column at a glance, then each in full."""

import streamlit as st

from aliquot.app import navigation, page, read_options, widgets
from aliquot.app import profile as profiling
from aliquot.app.widgets import python_call
from aliquot.display import formatting
from aliquot.io.writers import spreadsheet_csv

with page.table_page("Profile") as table:
    with st.container(horizontal=True, vertical_alignment="center"):
        headline = st.container()
        fraction = None if table.is_small else widgets.amount("profile", table.version)
    profile = table.profile(fraction)
    headline.write(formatting.headline(profile))
    widgets.notes(table.dataset.notes)
    widgets.tabs("tab", profiling.TABS, table, profile)

    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button("Download as JSON", profile.to_json, "profile.json", "application/json")
        st.download_button(
            "Download as CSV",
            lambda: spreadsheet_csv(profile.to_frame()),
            "profile.csv",
            "text/csv",
        )
        navigation.link("Report", table.entry, "Get it as a report")
    read_options.panel(table)
    widgets.reproduce(
        f"{table.python}\n{python_call('ds.profile', fraction=fraction)}",
        table.command("profile", fraction=fraction),
    )
