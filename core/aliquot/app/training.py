"""The Models page's form, and following a training while it runs."""

from dataclasses import dataclass
from typing import Any, get_args

import streamlit as st

from aliquot.api.workspace import Entry
from aliquot.app import downloads, inputs, jobs, journal, models
from aliquot.app.code import python_call
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.app.targets import likely_target
from aliquot.app.widgets import draw
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import for_cells
from aliquot.display import models as display
from aliquot.display.document import Plot
from aliquot.engine.executor import Progress
from aliquot.models.metrics import METRICS, Curve
from aliquot.models.settings import Task
from aliquot.splitting.splitter import RULES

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


@dataclass
class _Live:
    curve: Curve | None = None
    is_enough: bool = False

    def watch(self, curve: Curve) -> bool:
        self.curve = curve
        return self.is_enough


def form(table: PageTable) -> None:
    """The page stops here if nothing can be trained, and while something is."""
    schema, kept = table.schema, table.settings("models")
    targets = schema.of_kind("number", "boolean", "text")
    if not targets or len(schema) < 2:
        st.info(
            "A model needs a column of numbers or classes to predict, and others to learn from."
        )
        st.stop()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        target = kept.selectbox(
            "target",
            "Predict",
            targets,
            likely_target(table, targets),
            placeholder="choose a column",
        )
        model = kept.selectbox("model", "With", _MODELS, "boosting", format_func=_MODELS.get)
        others = [name for name in schema.names if name != target]
        drop = kept.multiselect("drop", "Leaving out", others, placeholder="no column")
        with st.popover("More"):
            options = {"model": model, "drop": drop, **_more(table, kept, others)}
        is_clicked = st.button("Train", type="primary", disabled=target is None)
    key, live = ("train", table.whole.entry.key), _Live()
    if is_clicked:
        given = {name: value for name, value in options.items() if value}
        jobs.restart(key, lambda progress: _train(table, target, given, live, progress), live)
    if job := jobs.find(key):
        job.wait()
        if job.is_running:
            _follow(job)
            st.stop()
        jobs.outcome(key)


def _test_rows(table: PageTable, kept: Settings, others: list[str]) -> dict[str, Any]:
    if table.written:
        # The rows that decide when to stop are held out the way that the test part was.
        config = table.written.split.manifest.recipe
        keys = {"time": config.time, "group": config.group[0] if len(config.group) == 1 else None}
        held_by = {way: name for way, name in keys.items() if name in others}
        return {"test": table.written.entry("test").location, **held_by}
    way = _HOLDOUTS[kept.selectbox("test on", "Test on", _HOLDOUTS, "Random rows")]
    if way is None:
        return {}
    if way == "test":
        path = inputs.typed_path(kept.location("test", "Its path", placeholder="out/test"))
        return {way: path and Entry.of(path).location}
    names = table.schema.of_kind("time") + table.schema.of_kind("number")
    names = names if way == "time" else table.schema.of_kind("text") + names
    offered = set(others)
    names = [name for name in names if name in offered]
    return {way: kept.selectbox(way, "By", names, next(iter(names), None))}


def _more(table: PageTable, kept: Settings, others: list[str]) -> dict[str, Any]:
    automatic: dict[str, Any] = {"default": None, "placeholder": "automatic"}
    left, right = st.container(width=520).columns(2)
    with left:
        labels = {name: metric.label for name, metric in METRICS.items()}
        options = {
            "task": kept.selectbox("task", "Task", [None, *get_args(Task)], **automatic),
            "positive": kept.text_input("positive", "Positive class", placeholder="automatic")
            or None,
            "metric": kept.selectbox(
                "metric", "Metric", [None, *labels], format_func=labels.get, **automatic
            ),
            **_test_rows(table, kept, others),
        }
    with right:
        percent = kept.number_input(
            "percent", "At most this % of rows", 100, min_value=1, max_value=100
        )
        return options | {
            "fraction": percent / 100 if percent < 100 else None,
            "seconds": kept.number_input(
                "seconds", "At most these seconds", None, min_value=1, placeholder="no limit"
            ),
            "member_rows": kept.number_input(
                "member", "Rows for a member", None, min_value=1, placeholder="as many as help"
            ),
            "seed": kept.number_input("seed", "Seed", 0, min_value=0),
        }


def _train(
    table: PageTable, target: str, options: dict[str, Any], live: _Live, progress: Progress
) -> None:
    # Parts in CSV are spelled like their source, and only the split knows how that is.
    test: dict[str, Any] = {"test": table.written.entry("test").source()} if table.written else {}
    model = table.dataset.train(target, watch=live.watch, progress=progress, **options | test)
    file, call = table.output_name("model", ".aqm"), python_call("ds.train", target, **options)
    save = python_call("model.save", file, overwrite=True)
    kept = models.Kept.add(
        table,
        model.save,
        label=f"{target} by {_MODELS[options['model']].lower()}",
        basis=table.basis,
        python=f"{table.python}\nmodel = {call}\nprint(model)\nprint(model.importance())\n{save}",
        command=table.command("train", target, file, **options, overwrite=True),
        rules="" if model.rules else _rules_of_parts(table),
        mistakes=journal.stored(display.mistakes(model)),
    )
    models.fresh[table.whole.entry.key] = kept.name, model
    kept.note(model)


@st.fragment(run_every=0.5)
def _follow(job: jobs.Job[None]) -> None:
    if not job.is_running:
        st.rerun()
    live: _Live = job.latest
    is_ending = live.is_enough or job.is_cancelled
    st.progress(job.done, f"{job.stage}{', and then stopping' * is_ending}…")
    with st.container(horizontal=True):
        live.is_enough |= st.button("Stop and keep", disabled=is_ending)
        st.button("Cancel", on_click=job.cancel, disabled=job.is_cancelled)
    if live.curve:
        with downloads.paused():
            draw(Plot(display.learning_curve(live.curve)))


def _rules_of_parts(table: PageTable) -> str:
    """Parts from an earlier release do not record their rules, so their model cannot carry them."""
    if not table.written or not (rules := table.whole.rules) or not any(for_cells(rules)):
        return ""
    learned = table.written.split.path / RULES
    return (Rules.load(learned) if learned.exists() else rules).to_toml()
