"""The Models page's form, and following a training while it runs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import polars as pl
import streamlit as st

from aliquot.charts import models as charts
from aliquot.charts import sections
from aliquot.models.curve import Curve
from aliquot.models.metrics import METRICS
from aliquot.models.settings import Task
from aliquot.tasks import Progress
from aliquot.ui import defaults, jobs, journal, widgets
from aliquot.ui.table import Table
from aliquot.ui.text import python_call

if TYPE_CHECKING:
    from aliquot.models.trained import TrainedModel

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
_asked: dict[str, "Request"] = {}
"""The latest request for each version of a table, so that a reload finds its training again."""


@dataclass(frozen=True)
class Request:
    table: Table
    target: str
    options: dict[str, Any]

    @property
    def key(self) -> tuple[str, ...]:
        return "train", self.table.version, self.target, repr(self.options)

    @property
    def python(self) -> str:
        call = python_call("ds.train", self.target, **self.options)
        return f"{self.table.python}\nmodel = {call}\nmodel.importance()\nmodel.save('model.aqm')"

    @property
    def command(self) -> str:
        return self.table.command("train", self.target, "model.aqm", **self.options)

    def note(self, model: "TrainedModel", ranking: pl.DataFrame | None = None) -> None:
        """Put the model in the report, unless another has been asked for since."""
        if _asked[self.table.version].key == self.key:
            journal.note(self.table, "model", sections.model(model, ranking), self.python)


@dataclass
class _Live:
    curve: Curve | None = None
    is_enough: bool = False

    def watch(self, curve: Curve) -> bool:
        self.curve = curve
        return self.is_enough


def form(table: Table) -> Request | None:
    """What was last asked to be trained on this table. The page stops if nothing can be."""
    layout, key = table.layout, f"models-{table.version}"
    targets = layout.of_kind("number", "boolean", "text")
    if not targets or len(layout) < 2:
        st.info(
            "A model needs a column of numbers or classes to predict, and others to learn from."
        )
        st.stop()
    last: Request | None = st.session_state.get(key) or _asked.get(table.version)
    earlier = last.options if last else {}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        likely = targets.index(last.target if last else defaults.target(table, targets))
        target = st.selectbox("Predict", targets, likely, key=f"{key}-target")
        usual = list(_MODELS).index(earlier.get("model", "boosting"))
        model = st.selectbox("With", _MODELS, usual, _MODELS.__getitem__, key=f"{key}-model")
        others = [name for name in layout.names if name != target]
        dropped = [name for name in earlier.get("drop", []) if name != target]
        drop = st.multiselect(
            "Leaving out", others, dropped, key=f"{key}-drop", placeholder="no column"
        )
        with st.popover("More"):
            more = _more(table, others, key)
        is_clicked = st.button("Train", type="primary")
    if is_clicked:
        if last:
            jobs.forget(last.key)
        options = {"model": model, "drop": drop, **more}
        last = Request(table, target, {name: value for name, value in options.items() if value})
        st.session_state[key] = _asked[table.version] = last
    return last


def _test_rows(table: Table, others: list[str], key: str) -> dict[str, Any]:
    if table.written:
        # The rows that decide when to stop are held out the way that the test part was.
        recipe = table.written.split.manifest.recipe
        keys = {"time": recipe.time, "group": recipe.group[0] if len(recipe.group) == 1 else None}
        held_by = {way: name for way, name in keys.items() if name in others}
        return {"test": table.written.entry("test").location, **held_by}
    left, right = st.columns(2)
    way = _HOLDOUTS[left.selectbox("Test on", _HOLDOUTS)]
    if way is None:
        return {}
    if way == "test":
        return {way: widgets.typed_path(right.text_input("Its path", placeholder="out/test"))}
    names = table.layout.of_kind("time") + table.layout.of_kind("number")
    names = names if way == "time" else table.layout.of_kind("text") + names
    offered = set(others)
    return {way: right.selectbox("By", [n for n in names if n in offered], key=f"{key}-{way}")}


def _more(table: Table, others: list[str], key: str) -> dict[str, Any]:
    left, right = st.columns(2)
    options: dict[str, Any] = {
        "task": left.selectbox("Task", get_args(Task), None, placeholder="automatic"),
        "metric": right.selectbox(
            "Metric", METRICS, None, lambda name: METRICS[name].label, placeholder="automatic"
        ),
        **_test_rows(table, others, key),
    }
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


def trained(request: Request) -> "TrainedModel":
    """The model. Until there is one, the page stops here and shows the curve as it grows."""
    live, table, options = _Live(), request.table, request.options

    def work(progress: Progress) -> "TrainedModel":
        # Parts in CSV are spelled like their source, and only the split knows how that is.
        test: dict[str, Any] = (
            {"test": table.written.entry("test").source()} if table.written else {}
        )
        model = table.dataset.train(
            request.target, watch=live.watch, progress=progress, **options | test
        )
        request.note(model)
        return model

    job = jobs.start(request.key, work, live)
    job.wait()
    if job.is_running:
        _follow(job)
        st.stop()
    return jobs.awaited(job)


@st.fragment(run_every=0.5)
def _follow(job: "jobs.Job[TrainedModel]") -> None:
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
