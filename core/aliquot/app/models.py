"""The models that a table's record keeps, and a tab for each look at one."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import polars as pl
import streamlit as st

import aliquot as aq
from aliquot.api.record import KeptModel, Record
from aliquot.app import inputs, jobs, journal, predictions
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.display import models as display
from aliquot.display.document import Plot, Text, describe
from aliquot.engine.executor import Progress
from aliquot.errors import AliquotError, writing
from aliquot.io.storage import locate
from aliquot.io.transaction import new_file

if TYPE_CHECKING:
    from aliquot.api.models import Model, TrainedModel

_NEEDS_TRAINING = "This needs the rows that training held out, which a model's file lacks."
_THRESHOLDS = {
    "A probability": ("threshold", 0.5),
    "The best F1": ("threshold", None),
    "The least precision": ("precision", 0.9),
    "The least recall": ("recall", 0.9),
}
"""For each way to choose, the option of `with_threshold` and the number to start from."""

fresh: dict[str, tuple[str, "TrainedModel"]] = {}
"""Each table's latest model, with its name, for as long as its held-out rows are in memory."""


@dataclass(frozen=True)
class Kept:
    table: PageTable
    name: str

    @classmethod
    def add(cls, table: PageTable, write: Callable[[Path], object], **about: Any) -> "Kept":
        """Keep the model that `write` puts at a path, and make it the one that the page shows."""
        kept, known = cls(table, secrets.token_hex(4)), KeptModel(time=datetime.now(), **about)
        with writing(kept.path):
            kept.path.parent.mkdir(parents=True, exist_ok=True)
        write(kept.path)
        kept._edit(lambda models: models | {kept.name: known})
        table.settings("models").set("shown", kept.name)
        return kept

    @property
    def path(self) -> Path:
        return self.table.whole.entry.folder / "models" / f"{self.name}.aqm"

    @property
    def about(self) -> KeptModel:
        return self.table.whole.entry.record.models[self.name]

    @property
    def trained(self) -> "TrainedModel | None":
        name, model = fresh.get(self.table.whole.entry.key, (None, None))
        return model if name == self.name else None

    @property
    def model(self) -> "Model":
        return self.trained or jobs.result(self.path, lambda _: aq.load_model(self.path))

    @property
    def code(self) -> tuple[str, str]:
        """The Python and the command that make the model, with the threshold that it has now."""
        python, command = self.about.python, self.about.command
        if python and (threshold := self.about.threshold):
            before, _, after = python.rpartition("print(model)\n")
            python = f"{before}model = model.with_threshold({threshold})\nprint(model)\n{after}"
            command = command.replace("aliquot train", f"aliquot train --threshold={threshold}", 1)
        return python, command

    def set_threshold(self, model: "Model", choice: dict[str, Any]) -> None:
        (model := model.with_threshold(**choice)).save(self.path, overwrite=True)
        jobs.forget(self.path)
        self._update(threshold=model.threshold)
        if self.trained:
            fresh[self.table.whole.entry.key] = self.name, (trained := cast("TrainedModel", model))
            self._update(mistakes=journal.stored(display.mistakes(trained)))
            self.note(trained)

    @property
    def ranking(self) -> pl.DataFrame | None:
        if (pairs := self.about.ranking) is None:
            return None
        types = {"feature": pl.String, "importance": pl.Float64}
        return pl.DataFrame(pairs, types, orient="row").fill_null(float("nan"))

    def rank(self, model: "TrainedModel", progress: Progress) -> None:
        """Measure the features' importance, and put the model in the report with it."""
        self._update(ranking=model.importance(progress=progress).rows())
        self.note(model)

    def note(self, model: "TrainedModel") -> None:
        if self.table.is_basis(self.about.basis or "?"):
            document = describe(model, ranking=self.ranking)
            journal.note(self.table, "model", document, self.code[0], about=self.name)

    def delete(self) -> None:
        self._edit(lambda models: {name: own for name, own in models.items() if name != self.name})
        journal.unpin(self.table, journal.name_of("model", self.name))
        self.path.unlink(missing_ok=True)

    def _update(self, **fields: Any) -> None:
        self._edit(
            lambda models: {
                name: own.model_copy(update=fields) if name == self.name else own
                for name, own in models.items()
            }
        )

    def _edit(self, edit: Callable[[dict[str, KeptModel]], dict[str, KeptModel]]) -> None:
        def edited(record: Record) -> Record:
            return record.with_(models=edit(record.models))

        self.table.whole.entry.change(edited)


def chosen(table: PageTable) -> Kept | None:
    """The model to show, of all that were trained on this table or loaded for it."""
    known = table.whole.entry.record.models
    with st.container(horizontal=True, vertical_alignment="center"):
        if known:
            labels = {
                name: f"{number}. {own.label}, {own.time:%d %b %H:%M}"
                for number, (name, own) in enumerate(known.items(), 1)
            }
            names, bare = list(reversed(known)), {"label_visibility": "collapsed"}
            name = table.settings("models").selectbox(
                "shown", "Model", names, names[0], format_func=labels.get, **bare
            )
            with st.popover("Delete", key=f"delete-{name}"):
                st.button("Delete this model for good", on_click=Kept(table, name).delete)
        with st.popover("Load a saved model"):
            _load(table)
    if not known:
        return None
    if (basis := known[name].basis) and not table.is_basis(basis):
        st.info("This model learnt from other rows, rules or parts than the page has now.")
    return Kept(table, name)


def _load(table: PageTable) -> None:
    def keep(name: str, content: Callable[[], bytes]) -> None:
        def write(path: Path) -> None:
            with new_file(path) as draft:
                draft.write_bytes(content())
                try:
                    aq.load_model(draft)
                except AliquotError as error:
                    raise AliquotError(str(error).replace(str(draft), name)) from None

        Kept.add(table, write, label=name)
        st.rerun()

    try:
        with st.form("load", border=False, width=420):
            typed = st.text_input("A model's path", placeholder="~/models/delay.aqm")
            if st.form_submit_button("Load"):
                aq.load_model(path := locate(inputs.required_path(typed)))
                keep(path.name, path.read_bytes)
        count = len(table.whole.entry.record.models)  # Another key empties the widget.
        if upload := st.file_uploader("Or upload its file", key=f"model-file-{count}"):
            keep(upload.name, upload.getvalue)
    except AliquotError as error:
        st.error(escape(error))


def features(kept: Kept) -> None:
    if kept.about.ranking is None and (model := kept.trained):
        jobs.result(("importance", kept.name), lambda progress: kept.rank(model, progress))
    if (ranking := kept.ranking) is None:
        st.caption(f"{_NEEDS_TRAINING} Its features are {escape(', '.join(kept.model.features))}.")
        return
    draw(display.features(ranking), data=ranking)


def curve(kept: Kept) -> None:
    def compare(trained: "TrainedModel", progress: Progress) -> None:
        (compared := trained.with_reference(progress=progress)).save(kept.path, overwrite=True)
        fresh[kept.table.whole.entry.key] = kept.name, compared

    picture = st.container()
    jobs.outcome(key := ("reference", kept.name))
    model = kept.model
    with picture:
        no_curve = "There is no curve: one member learnt from all the rows that were to be used."
        chart = display.learning_curve(model.curve, model.report.reference)
        draw(Plot(chart, otherwise=no_curve), data=model.to_frame)
    if model.report.reference:
        draw(Text(display.reference(model)))
    elif (
        st.button(
            "Compare with one model trained on all the rows",
            disabled=(trained := kept.trained) is None,
            help=None if trained else f"{_NEEDS_TRAINING} Train it again.",
        )
        and trained
    ):
        jobs.restart(key, lambda progress: compare(trained, progress))
        st.rerun()


def mistakes(kept: Kept) -> None:
    stored = kept.about.mistakes
    draw(journal.restored(stored) if stored else Text(_NEEDS_TRAINING, "caption"))


def threshold(kept: Kept) -> None:
    model = kept.model
    if model.probabilities is None:
        st.caption("The model was saved without its precision and recall. Train it again.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        way = st.selectbox("Choose by", _THRESHOLDS, width=260)
        option, default = _THRESHOLDS[way]
        value = default and st.number_input(
            option.capitalize(), 0.00001, 1.0, default, 0.05, "%g", width=180
        )
        is_clicked = st.button("Save it with the model", type="primary")
    if is_clicked:
        try:
            kept.set_threshold(model, {option: value or "f1"})
        except AliquotError as error:
            st.error(escape(error))
        else:
            st.rerun()
    if model.threshold is None:
        draw(Text(f"It predicts the likeliest class. {display.at_threshold(model)}"))
    draw(display.probabilities(model))


def use(kept: Kept) -> None:
    name = f"{kept.table.stem()}-model.aqm"
    st.download_button("Download the model", kept.path.read_bytes, name, "application/zip")
    if kept.about.rules:
        st.warning(
            "This model's file lacks the rules that cleaned its parts, so it needs clean rows. "
            "Write the parts again and train again for one that takes raw rows."
        )
    predictions.offer(kept.table, kept.path, kept.model, kept.about.rules)


TABS = {
    "Features": features,
    "Learning curve": curve,
    "Scores and mistakes": mistakes,
    "Threshold": threshold,
    "Save and predict": use,
}


def tabs(kept: Kept) -> dict[str, Callable[[Kept], None]]:
    has_two_classes = len(kept.model.ensemble.target.classes) == 2
    return {name: show for name, show in TABS.items() if has_two_classes or show is not threshold}
