"""The Models page's form, and following a training while it runs."""

from dataclasses import dataclass
from typing import Any, get_args

import streamlit as st

from aliquot.charts import models as charts
from aliquot.models.curve import Curve
from aliquot.models.metrics import METRICS
from aliquot.models.settings import Task
from aliquot.models.trained import TrainedModel
from aliquot.sparse.selection import default_target
from aliquot.tasks import Progress
from aliquot.ui import jobs, widgets
from aliquot.ui.tables import Table
from aliquot.ui.text import python_call

_HOLDOUTS = {
    "Random rows": None,
    "Whole groups": "group",
    "The latest rows": "time",
    "Another table": "test",
}
_MODELS = {
    "boosting": "Gradient boosting",
    "linear": "Linear or logistic",
    "forest": "Random forest",
    "tree": "Decision tree",
}


@dataclass(frozen=True)
class Request:
    table: Table
    target: str
    options: dict[str, Any]

    @property
    def key(self) -> tuple[str, ...]:
        return "train", self.table.version, self.target, repr(self.options)

    def reproduce(self) -> None:
        call = python_call("ds.train", self.target, **self.options)
        widgets.reproduce(
            f"{self.table.python}\nmodel = {call}\nmodel.score, model.importance()\n"
            "model.save('model.aqm')\nmodel.predict('new.csv')",
            f"{self.table.command('train', self.target, 'model.aqm', **self.options)}\n"
            "aliquot predict model.aqm new.csv predictions.parquet",
        )


@dataclass
class _Live:
    curve: Curve | None = None
    is_enough: bool = False

    def watch(self, curve: Curve) -> bool:
        self.curve = curve
        return self.is_enough


def form(table: Table) -> Request | None:
    """What this tab last asked to have trained."""
    layout, key = table.dataset.blocks.layout, f"models-{table.version}"
    targets = layout.of_kind("number", "boolean", "text")
    if not targets or len(layout) < 2:
        st.info(
            "A model needs a column of numbers or classes to predict, and others to learn from."
        )
        return None
    likely = default_target(layout) or next(iter(layout.of_kind("boolean")), table.likely_measure)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        index = targets.index(likely) if likely in targets else len(targets) - 1
        target = st.selectbox("Predict", targets, index, key=f"{key}-target")
        model = st.selectbox("With", _MODELS, format_func=_MODELS.__getitem__, key=f"{key}-model")
        others = [name for name in layout.names if name != target]
        drop = st.multiselect("Leaving out", others, key=f"{key}-drop", placeholder="no column")
        with st.popover("More"):
            more = _more(table, others, key)
        is_clicked = st.button("Train", type="primary")
    if is_clicked:
        options = {"model": model, "drop": drop, **more}
        request = Request(table, target, {name: value for name, value in options.items() if value})
        if (earlier := st.session_state.get(key)) is not None:
            jobs.forget(earlier.key)
        st.session_state[key] = request
    chosen: Request | None = st.session_state.get(key)
    return chosen


def _more(table: Table, others: list[str], key: str) -> dict[str, Any]:
    left, right = st.columns(2)
    options: dict[str, Any] = {
        "task": left.selectbox("Task", get_args(Task), None, placeholder="automatic"),
        "metric": right.selectbox(
            "Metric", METRICS, None, lambda name: METRICS[name].label, placeholder="automatic"
        ),
    }
    way = _HOLDOUTS[left.selectbox("Test on", _HOLDOUTS)]
    if way == "test":
        options[way] = right.text_input("Its path", placeholder="out/test").strip()
    elif way:
        layout = table.dataset.blocks.layout
        keys = layout.of_kind("time") + layout.of_kind("number")
        keys = keys if way == "time" else layout.of_kind("text") + keys
        options[way] = right.selectbox("By", [n for n in keys if n in others], key=f"{key}-{way}")
    left, right = st.columns(2)
    percent = left.number_input("At most this % of rows", 1, 100, 100)
    return options | {
        "fraction": percent / 100 if percent < 100 else None,
        "seconds": right.number_input(
            "At most these seconds", 1, value=None, placeholder="no limit"
        ),
        "member_rows": left.number_input(
            "Rows for a member", 1, value=None, placeholder="automatic"
        ),
        "seed": right.number_input("Seed", 0),
    }


def trained(request: Request) -> TrainedModel:
    """The model. Until there is one, the page stops here and shows the curve as it grows."""
    live = _Live()

    def work(progress: Progress) -> TrainedModel:
        dataset = request.table.dataset
        return dataset.train(request.target, watch=live.watch, progress=progress, **request.options)

    job = jobs.start(request.key, work, live)
    job.wait()
    if job.is_running:
        _follow(job)
        st.stop()
    return jobs.result(request.key, work)


@st.fragment(run_every=0.5)
def _follow(job: jobs.Job[TrainedModel]) -> None:
    if not job.is_running:
        st.rerun()
    live: _Live = job.latest
    is_ending = live.is_enough or job.is_cancelled
    st.progress(job.done, "Finishing this batch…" if is_ending else f"{job.stage}…")
    with st.container(horizontal=True):
        live.is_enough |= st.button("Stop and keep", disabled=is_ending)
        st.button("Cancel", on_click=job.cancel, disabled=job.is_cancelled)
    if live.curve:
        widgets.draw(charts.learning_curve(live.curve))
