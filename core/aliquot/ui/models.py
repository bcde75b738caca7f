"""The Models page's tabs, for a model that has been trained."""

import tempfile
from pathlib import Path

import streamlit as st

from aliquot import workspace
from aliquot.api.models import write_predictions
from aliquot.charts import models as charts
from aliquot.charts import models_wording as wording
from aliquot.models.trained import TrainedModel
from aliquot.ui import jobs, widgets
from aliquot.ui.text import escape
from aliquot.units import counted


def curve(model: TrainedModel) -> None:
    picture = st.empty()
    with picture:
        widgets.draw(charts.learning_curve(model.curve))
    if st.toggle("Compare with one model trained on all the rows", key=f"all-{id(model)}"):
        compared = jobs.result(("reference", model), lambda p: model.with_reference(progress=p))
        with picture:
            widgets.draw(charts.learning_curve(model.curve, compared.report.reference))
        st.write(wording.reference(compared))


def features(model: TrainedModel) -> None:
    ranking = jobs.result(("importance", model), lambda p: model.importance(progress=p))
    st.caption(
        "How much of the score is lost when a feature is shuffled, on validation rows. Features "
        "that say the same thing cover for each other."
    )
    widgets.draw(charts.importance(ranking))


def mistakes(model: TrainedModel) -> None:
    picture, numbers = st.columns(2, gap="large")
    with picture:
        if model.ensemble.target.is_classes:
            st.caption("Test rows by their class and the likeliest one")
            widgets.draw(charts.confusion(model.confusion()))
        else:
            st.caption("Residuals of test rows drawn at random")
            widgets.draw(charts.residuals(model.residuals()))
    with numbers:
        widgets.lines(wording.score_lines(model))


def use(model: TrainedModel) -> None:
    def saved() -> bytes:
        with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
            model.save(path := Path(scratch, "model"))
            return path.read_bytes()

    st.download_button("Download the model", saved, "model.aqm", "application/zip")
    with st.form("predict"):
        left, right = st.columns(2)
        source = left.text_input("Predict for", placeholder="~/data/new.csv").strip()
        path = right.text_input("Write to", placeholder="~/predictions.parquet, or .csv").strip()
        overwrite = st.checkbox("Replace the file if it exists")
        is_clicked = st.form_submit_button("Predict", type="primary")
    key = ("predict", model, source, path)
    if is_clicked:
        jobs.forget(key)
    if source and path and (is_clicked or jobs.find(key)):
        rows = jobs.result(
            key, lambda p: write_predictions(model, source, path, overwrite=overwrite, progress=p)
        )
        st.success(f"Wrote {counted(rows, 'prediction')} to {escape(path)}.")
