"""Predicting with a model on the Models page: for which table, and a look at what was written."""

from typing import TYPE_CHECKING, Any

import streamlit as st

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.api.workspace import remembered
from aliquot.app import downloads, inputs, jobs, widgets
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.cleaning.rule_file import Rules
from aliquot.display.document import Notes, Text
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError
from aliquot.io.storage import locate
from aliquot.io.table import Table

if TYPE_CHECKING:
    from aliquot.api.models import Model

_PREVIEW_ROWS = 200


def offer(table: PageTable, name: str, model: "Model", rules: str) -> None:
    """`rules` are those that cleaned the rows which the model of this `name` learnt from."""
    kept = table.settings("predictions")
    typed = kept.text_input("source", "Predict for", placeholder="this table, or ~/data/new.csv")
    try:
        path = inputs.typed_path(typed)
        source = remembered(path).source() if path else table.whole.in_order
        columns = jobs.result(
            ("columns", source.name, source.fingerprint()), lambda _: source.info()
        ).schema.names()
    except AliquotError as error:
        jobs.show(error)
        return
    with kept.form("predict", border=False) as form:
        left, right = st.columns(2)
        with left:
            keep = form.multiselect(
                "keep",
                "Columns that identify a row",
                columns,
                placeholder="none: rows keep their order",
            )
            is_raw = rules and form.checkbox(
                "clean",
                "Clean it first, as the parts were cleaned",
                True,
                help="The model learnt from cleaned rows. The rules change cells, and drop no row.",
            )
        suggested = table.output_name("predictions", ".parquet")
        with right:
            target, overwrite = inputs.destination(
                "Write a .parquet or .csv to", suggested, form, "to"
            )
        if form.submit("Predict", type="primary"):
            cleaning = Rules.parse(rules) if is_raw else None
            options = {"keep": keep, "rules": cleaning, "overwrite": overwrite}
            jobs.restart(
                ("predict", name),
                lambda progress: kept.set(name, _write(model, source, target, options, progress)),
            )
    jobs.outcome(("predict", name))
    if written := kept.get(name):
        _preview(written)


def _write(
    model: "Model", source: Table, target: str, options: dict[str, Any], progress: Progress
) -> dict[str, Any]:
    from aliquot.api.models import write_predictions  # It brings scikit-learn with it.

    problems: list[Warning] = []
    path = str(locate(target).absolute())
    rows = write_predictions(
        model, source, path, progress=progress, warn=problems.append, **options
    )
    return {
        "path": path,
        "fingerprint": as_table(path, {}).fingerprint(),
        "text": f"Wrote {counted(rows, 'prediction')} for {source.name} to {path}.",
        "notes": list(map(str, problems)),
    }


def _preview(written: dict[str, Any]) -> None:
    """Nothing, once the file is no longer what was written."""
    path = written["path"]
    if (
        not locate(path).exists()
        or (file := as_table(path, {})).fingerprint() != written["fingerprint"]
    ):
        return
    draw(Text(written["text"], "success"), Notes(written["notes"], "warning"))
    rows = jobs.result((path, written["fingerprint"]), lambda _: aq.scan(path))
    is_large = file.info().size > downloads.MOST_BYTES
    widgets.rows(rows.head(_PREVIEW_ROWS).collect(), rows, is_large=is_large)
    st.caption(f"At most the first {_PREVIEW_ROWS} are shown. The download has all.")
