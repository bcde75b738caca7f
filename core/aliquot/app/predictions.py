"""Predicting with a model on the Models page: for which table, and a look at what was written."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import streamlit as st

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.api.workspace import remembered
from aliquot.app import downloads, inputs, jobs, widgets
from aliquot.app.code import command
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.cleaning.rule_file import Rules
from aliquot.display.document import Notes, Text
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError
from aliquot.io.storage import locate

if TYPE_CHECKING:
    from aliquot.api.models import Model

_PREVIEW_ROWS = 200


def offer(table: PageTable, file: Path, model: "Model", rules: str) -> None:
    """`rules` cleaned the rows that the model in this `file` learnt from, if it lacks them itself."""
    kept, key = table.settings("predictions"), ("predict", file)
    typed = kept.location("source", "Predict for", placeholder="this table, or ~/data/new.csv")
    try:
        entry = remembered(path) if (path := inputs.typed_path(typed)) else table.whole.entry
        source = entry.source() if path else table.whole.in_order
        info = jobs.result(("info", repr(entry), source.fingerprint()), lambda _: source.info())
    except AliquotError as error:
        jobs.show(error)
        return
    with kept.form("predict", border=False) as form:
        target, options = _ask(form, table, info.schema.names(), rules, model)
        is_clicked = form.submit("Predict", type="primary")

    def predict(progress: Progress) -> None:
        from aliquot.api.models import write_predictions  # It brings scikit-learn with it.

        problems: list[Warning] = []
        output = str(locate(target).absolute())
        rows = write_predictions(
            model, source, output, progress=progress, warn=problems.append, **options
        )
        again: dict[str, Any] = options | entry.read | {"overwrite": True}
        written = {
            "path": output,
            "fingerprint": as_table(output, {}).fingerprint(),
            "text": f"Wrote {counted(rows, 'prediction')} for {entry.name} to {output}.",
            "notes": list(map(str, problems)),
            "command": command("predict", str(file), entry.location, output, **again),
        }
        kept.set(file.stem, written)

    if is_clicked:
        jobs.restart(key, predict)
    jobs.outcome(key)
    if (written := kept.get(file.stem)) and locate(written["path"]).exists():
        _preview(written)


def _ask(
    form: Settings, table: PageTable, names: list[str], rules: str, model: "Model"
) -> tuple[str, dict[str, Any]]:
    left, right = st.columns(2)
    with left:
        keep = form.multiselect(
            "keep", "Columns that identify a row", names, placeholder="none: rows keep their order"
        )
        is_raw = rules and form.checkbox(
            "clean",
            "Clean it first, as the parts were cleaned",
            True,
            help="The model learnt from cleaned rows. The rules change cells, and drop no row.",
        )
        is_clean = model.rules and form.checkbox(
            "cleaned",
            "Its rows are cleaned already",
            help="The model then skips its rules. A split's parts say so themselves.",
        )
    with right:
        suggested = table.output_name("predictions", ".parquet")
        target, overwrite = inputs.destination("Write a .parquet or .csv to", suggested, form, "to")
    cleaning = Rules.parse(rules) if is_raw else None
    options = {"keep": keep, "rules": cleaning, "overwrite": overwrite}
    return target, options | ({"cleaned": True} if is_clean else {})


def _preview(written: dict[str, Any]) -> None:
    """Nothing, once the file is no longer what was written."""
    if (file := as_table(written["path"], {})).fingerprint() != written["fingerprint"]:
        return
    draw(Text(written["text"], "success"), Notes(written["notes"], "warning"))
    rows = jobs.result(("predictions", written["fingerprint"]), lambda _: aq.scan(file))
    is_large = file.info().size > downloads.MOST_BYTES
    widgets.rows(rows.head(_PREVIEW_ROWS).collect(), rows, is_large=is_large)
    st.caption(f"At most the first {_PREVIEW_ROWS} are shown. The download has all.")
    st.code(written["command"], "bash", wrap_lines=True)
