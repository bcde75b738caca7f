"""How a later table differs from this one, and whether it would pass a gate."""

import streamlit as st

from aliquot.app import compare, page, widgets
from aliquot.app.code import reproduce
from aliquot.app.widgets import draw
from aliquot.display import compare as display
from aliquot.display.document import Notes, Text

with page.table_page("Compare") as table:
    pair = compare.choose(table)
    if pair is None:
        st.stop()
    found = pair.comparison()
    draw(Text(f"{display.headline(found)} {display.basis(found)}"))
    widgets.tabs("compare-tab", compare.TABS, pair, found)
    draw(Notes(found.notes, "caption"))
    if st.session_state["compare-tab"] != "Gate":
        reproduce(pair.python, pair.command)
