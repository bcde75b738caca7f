"""Train an ensemble on random blocks, see how good it is, and use it."""

import streamlit as st

from aliquot.app import models, page, training, widgets
from aliquot.app.code import reproduce
from aliquot.app.markdown import escape
from aliquot.app.widgets import draw
from aliquot.display import models as display

with page.table_page("Models", train=True) as table:
    training.form(table)
    kept = models.chosen(table)
    if kept is None:
        st.write(
            "Choose what to predict and press Train. Text, dates and missing values need no "
            "preparation. "
            + (
                f"The score comes from the test part, {escape(table.written.entry('test').name)}."
                if table.written
                else "The score comes from rows that are held out; write a split to choose them."
            )
        )
        st.caption(
            "A small table gets one model of all its rows. A large one gets several on random "
            "blocks, which grow in size and number for as long as that helps."
        )
        st.stop()
    draw(display.describe_model(kept.model))
    widgets.tabs("models-tab", models.tabs(kept), kept)
    if kept.about.python:
        reproduce(*kept.code)
