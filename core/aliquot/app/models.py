"""The Models page: its form, following a training while it runs, and the trained model's tabs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import polars as pl
import streamlit as st

from aliquot.app import jobs, records, widgets
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw, python_call
from aliquot.cleaning.rule_file import Rules
from aliquot.display import models as display
from aliquot.display.document import Document, Notes, Plot, Text, describe
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.io.storage import cache_folder
from aliquot.models.metrics import METRICS, Curve
from aliquot.models.settings import Task
from aliquot.splitting.splitter import RULES

if TYPE_CHECKING:
    from aliquot.api.models import TrainedModel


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
    table: PageTable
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
            records.note(self.table, "model", describe(model, ranking=ranking), self.python)


@dataclass
class _Live:
    curve: Curve | None = None
    is_enough: bool = False

    def watch(self, curve: Curve) -> bool:
        self.curve = curve
        return self.is_enough


def form(table: PageTable) -> Request | None:
    """What was last asked to be trained on this table. The page stops if nothing can be."""
    schema, key = table.schema, f"models-{table.version}"
    targets = schema.of_kind("number", "boolean", "text")
    if not targets or len(schema) < 2:
        st.info(
            "A model needs a column of numbers or classes to predict, and others to learn from."
        )
        st.stop()
    last: Request | None = st.session_state.get(key) or _asked.get(table.version)
    earlier = last.options if last else {}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        likely = targets.index(last.target if last else table.likely_target(targets))
        target = st.selectbox("Predict", targets, likely, key=f"{key}-target")
        usual = list(_MODELS).index(earlier.get("model", "boosting"))
        model = st.selectbox("With", _MODELS, usual, _MODELS.__getitem__, key=f"{key}-model")
        others = [name for name in schema.names if name != target]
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


def _test_rows(table: PageTable, others: list[str], key: str) -> dict[str, Any]:
    if table.written:
        # The rows that decide when to stop are held out the way that the test part was.
        config = table.written.split.manifest.recipe
        keys = {"time": config.time, "group": config.group[0] if len(config.group) == 1 else None}
        held_by = {way: name for way, name in keys.items() if name in others}
        return {"test": table.written.entry("test").location, **held_by}
    left, right = st.columns(2)
    way = _HOLDOUTS[left.selectbox("Test on", _HOLDOUTS)]
    if way is None:
        return {}
    if way == "test":
        return {way: widgets.typed_path(right.text_input("Its path", placeholder="out/test"))}
    names = table.schema.of_kind("time") + table.schema.of_kind("number")
    names = names if way == "time" else table.schema.of_kind("text") + names
    offered = set(others)
    return {way: right.selectbox("By", [n for n in names if n in offered], key=f"{key}-{way}")}


def _more(table: PageTable, others: list[str], key: str) -> dict[str, Any]:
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
        draw(Plot(display.learning_curve(live.curve)))


def features(request: Request, model: "TrainedModel") -> None:
    def work(progress: Progress) -> pl.DataFrame:
        request.note(model, ranking := model.importance(progress=progress))
        return ranking

    draw(display.features(jobs.result(("importance", model), work)))


def curve(request: Request, model: "TrainedModel") -> None:
    picture = st.empty()
    with picture:
        no_curve = "There is no curve: one member learnt from all the rows that were to be used."
        draw(Plot(display.learning_curve(model.curve), otherwise=no_curve))
    if st.toggle("Compare with one model trained on all the rows", key=f"all-{id(model)}"):
        compared = jobs.result(("reference", model), lambda p: model.with_reference(progress=p))
        with picture:
            draw(Plot(display.learning_curve(model.curve, compared.report.reference)))
        draw(Text(display.reference(compared)))


def use(request: Request, model: "TrainedModel") -> None:
    def saved() -> bytes:
        with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as scratch:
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
            request.table.output_name("predictions", ".parquet"),
            key="to",
        )
        is_clicked = st.form_submit_button("Predict", type="primary")

    def predict(progress: Progress) -> Document:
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
        written = Text(f"Wrote {counted(rows, 'prediction')} to {path}.", "success")
        return Document.of(written, Notes(list(map(str, problems)), "warning"))

    if is_clicked:
        jobs.restart(("predict", model), predict)
    draw(jobs.outcome(("predict", model)))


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
    "Scores and mistakes": lambda _, model: draw(display.mistakes(model)),
    "Save and predict": use,
}
