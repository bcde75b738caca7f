"""The Quality page's list of flaws, each with example rows and a button that mends it."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from aliquot.app import jobs, rules, widgets
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.cleaning.flaws import Flaw, Flaws
from aliquot.cleaning.quality import Quality
from aliquot.display import quality as display

_MOST, _IN_SIGHT = 30, 4


def listing(
    table: PageTable, quality: Quality, kept: Settings, key: object, top: DeltaGenerator
) -> None:
    """At the `top` of the page if there are any, as the four classes would hide them."""
    search = bool(kept.get("duplicates"))
    found = jobs.result(
        ("flaws", key, search), lambda progress: quality.flaws(duplicates=search, progress=progress)
    )
    with top if found else st.container():
        _list(table, found, kept)


def _list(table: PageTable, found: Flaws, kept: Settings) -> None:
    st.subheader("Flaws in valid cells", anchor=False)
    if not found:
        st.caption(display.NO_FLAWS)
    is_long = len(found.items) > _IN_SIGHT
    with st.container(height=250 if is_long else "content", border=is_long):
        for number, flaw in enumerate(found.items[:_MOST]):
            _flaw(table, flaw, number)
    if len(found.items) > _MOST:
        widgets.draw(display.describe_flaws(found), data=found.to_frame)
    if kept.get("duplicates") or not found.has_searched_duplicates:
        kept.checkbox("duplicates", "Count duplicate rows, which reads every row")


def _flaw(table: PageTable, flaw: Flaw, number: int) -> None:
    subject = "" if flaw.column is None else f" in {escape(flaw.column)}"
    stored = rules.load(table.entry).rules
    is_added = bool(flaw.rules) and all(rule in stored for rule in flaw.rules)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.container().markdown(
            f"**{flaw.kind.capitalize()}**{subject}: {escape(display.flaw_share(flaw))} of the rows  \n"
            f":small[:gray[{escape(flaw.remedy or display.NO_REMEDY)}]]"
        )
        with st.popover("Examples"), st.container(width=800):
            widgets.rows(display.flaw_examples(flaw), flaw.examples)
        st.button(
            "Added" if is_added else "Mend",
            key=f"mend-{number}",
            help="Adds the rule to those on the Clean page.",
            disabled=is_added or not flaw.rules,
            on_click=rules.add,
            args=(table.whole.entry, flaw.rules),
        )
