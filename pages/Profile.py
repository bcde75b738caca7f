"""Every column at a glance, then each in full."""

import streamlit as st

from aliquot.charts import wording
from aliquot.output import spreadsheet_csv
from aliquot.ui import frame, navigation, profiling, reading, widgets
from aliquot.ui.text import python_call

with frame.table_page("Profile") as table:
    with st.container(horizontal=True, vertical_alignment="center"):
        headline = st.container()
        fraction = None if table.is_small else widgets.amount("profile", table.version)
    profile = table.profile(fraction)
    headline.write(wording.headline(profile))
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
    reading.panel(table)
    widgets.reproduce(
        f"{table.python}\n{python_call('ds.profile', fraction=fraction)}",
        table.command("profile", fraction=fraction),
    )
