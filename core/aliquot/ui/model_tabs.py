"""The Models page's tabs, for a model that has been trained."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
import streamlit as st

from aliquot import workspace
from aliquot.charts import models as charts
from aliquot.charts import models_wording as wording
from aliquot.quality.rulefile import Rules
from aliquot.split.refitting import RULES
from aliquot.tasks import Progress
from aliquot.ui import defaults, jobs, widgets
from aliquot.ui.text import escape
from aliquot.ui.training import Request
from aliquot.units import counted

if TYPE_CHECKING:
    from aliquot.models.trained import TrainedModel


def features(request: Request, model: "TrainedModel") -> None:
    def work(progress: Progress) -> pl.DataFrame:
        request.note(model, ranking := model.importance(progress=progress))
        return ranking

    st.caption(wording.IMPORTANCE)
    widgets.draw(charts.importance(jobs.result(("importance", model), work)))


def curve(request: Request, model: "TrainedModel") -> None:
    picture = st.empty()
    with picture:
        widgets.draw(
            charts.learning_curve(model.curve),
            "There is no curve: one member learnt from all the rows that were to be used.",
        )
    if st.toggle("Compare with one model trained on all the rows", key=f"all-{id(model)}"):
        compared = jobs.result(("reference", model), lambda p: model.with_reference(progress=p))
        with picture:
            widgets.draw(charts.learning_curve(model.curve, compared.report.reference))
        st.write(wording.reference(compared))


def mistakes(request: Request, model: "TrainedModel") -> None:
    picture, numbers = st.columns(2, gap="large")
    with picture:
        if model.ensemble.target.is_classes:
            st.caption("Test rows by their class and the likeliest one")
            widgets.draw(charts.confusion(model.confusion()))
        else:
            st.caption("Residuals of test rows drawn at random")
            widgets.draw(charts.residuals(model.residuals()))
    with numbers:
        st.caption("The baseline is the score of a model that ignores the features")
        widgets.lines(wording.score_lines(model))


def use(request: Request, model: "TrainedModel") -> None:
    def saved() -> bytes:
        with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
            model.save(path := Path(scratch, "model"))
            return path.read_bytes()

    st.download_button("Download the model", saved, "model.aqm", "application/zip")
    rules = _rules_of_parts(request)
    with st.form("predict"):
        typed = st.text_input("Predict for", placeholder="~/data/new.csv")
        is_raw = rules and st.checkbox(
            "Clean it first, as the parts were cleaned",
            True,
            help="The model learnt from cleaned rows. The rules change cells, and drop no row.",
        )
        path, overwrite = widgets.destination(
            "Write a .parquet or .csv to",
            defaults.output(request.table, "predictions", ".parquet"),
            key="to",
        )
        is_clicked = st.form_submit_button("Predict", type="primary")

    def predict(progress: Progress) -> tuple[str, list[Warning]]:
        from aliquot.api.models import write_predictions  # It brings scikit-learn with it.

        problems: list[Warning] = []
        rows = write_predictions(
            model,
            widgets.required_path(typed),
            path,
            rules=rules if is_raw else None,
            overwrite=overwrite,
            progress=progress,
            warn=problems.append,
        )
        return f"Wrote {counted(rows, 'prediction')} to {path}.", problems

    if is_clicked:
        jobs.restart(("predict", model), predict)
    if outcome := jobs.outcome(("predict", model)):
        written, problems = outcome
        st.success(escape(written))
        for problem in problems:
            st.warning(escape(problem))


def _rules_of_parts(request: Request) -> Rules | None:
    """A model of parts that were written clean knows nothing of the rules that cleaned them."""
    table = request.table
    if not table.written or not table.whole.rules:
        return None
    learned = table.written.split.path / RULES
    return Rules.load(learned) if learned.exists() else table.whole.rules


TABS = {
    "Features": features,
    "Learning curve": curve,
    "Scores and mistakes": mistakes,
    "Save and predict": use,
}
