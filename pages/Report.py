"""The table and all that was done with it, as one file to pass on."""

import streamlit as st

from aliquot.app import navigation, widgets
from aliquot.app import page as frame
from aliquot.app import report as reporting
from aliquot.app import table as defaults
from aliquot.app.widgets import escape
from aliquot.display import formatting
from aliquot.display.html import report
from aliquot.display.identifiers import in_profiles

with frame.table_page("Report") as table:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.container().markdown(
            "One HTML file that opens offline: the steps below, the Python that repeats them, and "
            "every column's profile and quality. It quotes values from the table.",
        )
        fraction = None if table.is_small else widgets.amount("report", table.version)
        download = st.container(width="content")
    profile, quality = table.profile(fraction), table.quality(fraction=fraction)
    raw = reporting.uncleaned(table).profile() if table.rules else profile
    identifiers = False
    if names := in_profiles(profile, raw):
        identifiers = st.checkbox(
            escape(
                f"Include the values of {formatting.listing(names)}, which look like identifiers"
            ),
            **widgets.kept("identifiers", table.entry.key),
        )
    steps, chosen = reporting.gather(table), []

    def step(title: str, about: str, sentence: str, key: str | None) -> bool:
        with st.container(border=True):
            label, words = st.columns([2, 7], vertical_alignment="center")
            words.markdown(f"{escape(sentence)}  \n:small[:gray[{escape(about)}]]")
            box = widgets.kept("include", table.entry.key, key)
            return label.checkbox(f"**{title}**", True, disabled=key is None, **box)

    summary = f"{formatting.headline(profile)} {formatting.quality_cells(quality)}"
    step("Profile and quality", table.title, summary, None)
    for name, section in steps.current.items():
        if step(section.title, section.table, section.sentences[0], name):
            chosen.append(section)
    for words, pages in {
        "Left out, as the table, its rules or its parts have changed since:": steps.outdated,
        "Not done yet:": steps.untaken,
    }.items():
        if pages:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.markdown(words)
                for page in pages:
                    navigation.link(page, table.entry)

    download.download_button(
        "Download the report",
        lambda: report(
            profile, quality, chosen, name=table.title, identifiers=identifiers, raw=raw
        ),
        f"{defaults.stem(table)}-report.html",
        "text/html",
        on_click="ignore",
        type="primary",
        icon=":material/download:",
    )
