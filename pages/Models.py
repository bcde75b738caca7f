"""Train an ensemble on random blocks, see how good it is, and use it."""

import streamlit as st

from aliquot.charts import models_wording as wording
from aliquot.ui import frame, models, training
from aliquot.ui.text import escape

TABS = {
    "Learning curve": models.curve,
    "Features": models.features,
    "Mistakes": models.mistakes,
    "Save and predict": models.use,
}

with frame.table_page("Models") as table:
    request = training.form(table)
    if request is None:
        st.caption(
            "Each member of the ensemble learns from a few random blocks, and members are added "
            "until the score levels off. Text, dates and missing values need no preparation."
        )
        st.stop()
    model = training.trained(request)
    st.markdown(f"**Predicting {escape(model.target)}.** {escape(wording.headline(model))}")
    st.caption(escape(wording.effort(model)))
    for note in model.notes:
        st.warning(escape(note))

    tabs = st.tabs(list(TABS), key="models-tab", on_change="rerun")
    for tab, show in zip(tabs, TABS.values(), strict=True):
        if tab.open:
            with tab:
                show(model)
    request.reproduce()
