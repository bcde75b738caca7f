"""The table and all that was done with it, as one file to pass on."""

import streamlit as st

from aliquot.app import page, widgets
from aliquot.app.journal import gather
from aliquot.app.markdown import escape
from aliquot.display import formatting
from aliquot.display.document import Document
from aliquot.display.html import report
from aliquot.display.identifiers import Redactor, in_report
from aliquot.display.profile import headline
from aliquot.display.quality import cells

with page.table_page("Report") as table:
    kept = table.settings("report")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.container().markdown(
            "One HTML file that opens offline: the steps below, the Python that repeats them, and "
            "every column's profile and quality. It quotes values from the table.",
        )
        fraction = None if table.is_small else widgets.amount(kept)
        download = st.container(width="content")
    profile, quality = table.profile(fraction), table.quality(fraction=fraction)
    raw = table.uncleaned.profile() if table.rules else profile
    steps, chosen, identifiers = gather(table), [], False
    if names := in_report(steps.current.values(), profile, raw):
        identifiers = kept.checkbox(
            "identifiers",
            escape(
                f"Include the values of {formatting.listing(names)}, which look like identifiers"
            ),
        )

    def is_included(step: Document, key: str | None) -> bool:
        with st.container(border=True):
            label, words = st.columns([2, 7], vertical_alignment="center")
            words.markdown(f"{escape(step.summary)}  \n:small[:gray[{escape(step.subtitle)}]]")
            with label:
                return kept.checkbox(
                    f"include {key}", f"**{escape(step.title)}**", True, disabled=key is None
                )

    summary = f"{headline(profile)} {cells(quality)}"
    is_included(Document([], "Profile and quality", table.title, summary), None)
    for name, taken in steps.current.items():
        shown = taken.document if identifiers else Redactor(names).document(taken.document)
        if is_included(shown, name):
            chosen.append(taken)
    for words, pages in {
        "Left out, as the table, its rules or its parts have changed since:": steps.outdated,
        "Not done yet:": steps.untaken,
    }.items():
        if pages:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.markdown(words)
                for name in pages:
                    page.link(name, table.entry)

    with download:
        st.download_button(
            "Download the report",
            lambda: report(
                profile, quality, chosen, name=table.title, identifiers=identifiers, raw=raw
            ),
            f"{table.stem()}-report.html",
            "text/html",
            on_click="ignore",
            type="primary",
            icon=":material/download:",
        )
