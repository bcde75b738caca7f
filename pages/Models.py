"""Train an ensemble on random blocks, see how good it is, and use it."""

import streamlit as st

from aliquot.app import models, page, widgets
from aliquot.app.widgets import draw, escape
from aliquot.display import models as display

with page.table_page("Models", train=True) as table:
    request = models.form(table)
    if request is None:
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
    model = models.trained(request)
    draw(display.describe_model(model))
    widgets.tabs("models-tab", models.TABS, request, model)
    widgets.reproduce(request.python, request.command)
