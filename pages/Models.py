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
            "The model is an ensemble: each of its members learns from a few random blocks, and "
            "members are added until the score levels off."
        )
        st.stop()
    draw(display.describe_model(kept.model))
    widgets.tabs("models-tab", models.TABS, kept)
    if kept.about.python:
        reproduce(kept.about.python, kept.about.command)
