"""The Sparsity page's tabs."""

from typing import Any, get_args

import streamlit as st

from aliquot.charts import sparse as charts
from aliquot.charts import sparse_wording as wording
from aliquot.output import check_absent
from aliquot.sources.files import check_apart
from aliquot.sparse.report import Sparsity
from aliquot.sparse.selection import default_target
from aliquot.sparse.values import DTYPES, Missing
from aliquot.sparse.writing import writer_for
from aliquot.storage import locate
from aliquot.tasks import Progress
from aliquot.ui import anatomy, defaults, jobs, spying, widgets
from aliquot.ui.sparsity import Request
from aliquot.ui.text import escape

_FEW_CLASSES, _MOST_LINES = 20, 5000


def pattern(request: Request, result: Sparsity) -> None:
    fraction = request.fitting(result)
    key = ("matrix", *request.key, fraction)
    if (earlier := st.session_state.get("matrix", key)) != key:
        jobs.forget(earlier)  # A tab holds one matrix at a time.
    st.session_state["matrix"] = key
    matrix = jobs.result(key, lambda p: request.convert(p, fraction, rounding=True))
    spying.plot(matrix, f"spy-{hash(key)}")
    if fraction < 1:
        st.caption(f"Drawn from {matrix.matrix.shape[0]:,} random rows, in no order.")


def shares(request: Request, result: Sparsity) -> None:
    columns, rows = st.columns(2, gap="large")
    with columns:
        widgets.draw(charts.by_column(result))
    with rows:
        widgets.draw(charts.by_row(result))
    frame = result.to_frame().sort("zeros", maintain_order=True)
    percent = st.column_config.NumberColumn(format="percent")
    st.dataframe(
        frame.head(_MOST_LINES),
        hide_index=True,
        column_config=dict.fromkeys(frame.columns[1:], percent),
    )
    if frame.height > _MOST_LINES:
        st.caption(f"The {_MOST_LINES:,} fullest of {result.n_columns:,} columns.")


def memory(request: Request, result: Sparsity) -> None:
    widgets.draw(charts.memory(result))
    widgets.lines(wording.memory_lines(result))
    st.caption(
        f"{wording.narrowing(result)} Sizes without ≈ are SciPy's own, to the byte. LIL and DOK "
        "hold Python objects, so theirs are always estimates. Build in COO, LIL or DOK, then convert."
    )


def training(request: Request, result: Sparsity) -> None:
    names = request.table.layout.of_kind("text", "number", "boolean")
    labels = defaults.with_values(request.table, names, 2, _FEW_CLASSES)
    if not labels:
        st.info(f"Timing needs a target: a column with 2 to {_FEW_CLASSES} classes.")
        return
    st.caption("Train the same models on the dense array and on CSR, and compare their times.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        likely = labels.index(defaults.target(request.table, labels))
        target = st.selectbox("Target", labels, likely, width=300)
        seconds = st.number_input("Budget in seconds", 1, 600, 20, width=160)
        is_clicked = st.button("Time the training", type="primary")
    key = ("trial", *request.key, target, seconds)
    if not is_clicked and not jobs.find(key):
        return
    fraction = request.fitting(result)
    trial = jobs.result(
        key,
        lambda p: request.convert(p, fraction, target=target, rounding=True).time_training(
            seconds=seconds, progress=p
        ),
    )
    for race, column in zip(trial.races, st.columns(len(trial.races)), strict=True):
        with column:
            st.markdown(f"**{race.model}**")
            colour = {"CSR": "green", "dense": "red", "neither": "gray"}[race.winner]
            st.markdown(f":{colour}-badge[{wording.outcome(race)}]")
            widgets.draw(charts.race(race.dense_seconds, race.csr_seconds))
    widgets.lines(wording.trial_lines(trial))
    st.caption(
        "Measured on this machine, each model on as many rows as its share of the budget allowed, "
        f"and scored on {trial.test_rows:,} other rows."
    )
    options: dict[str, Any] = {"one_hot": request.options["one_hot"], "target": target}
    st.code(request.table.command("sparse", **options, time_training=seconds), "bash")


def export(request: Request, result: Sparsity) -> None:
    table, key = request.table, ("sparse export", *request.key)
    st.caption("Every row is written. An .npz file keeps the encoding, for a test part to reuse.")
    with st.form("export", border=False):
        first, second, third = st.columns(3)
        targets = [default_target(table.layout), *table.layout.of_kind("text", "number", "boolean")]
        options: dict[str, Any] = {
            "target": first.selectbox(
                "Labels", dict.fromkeys(targets), placeholder="none", format_func=_or_none
            ),
            "dtype": second.selectbox("Type", DTYPES, DTYPES.index("float64")),
            "missing_as": third.selectbox("Missing cells become", get_args(Missing)),
            "rounding": st.checkbox("Allow a float type to round"),
        }
        path, overwrite = widgets.destination(
            "Write an .npz, .mtx or .svm to", defaults.output(table, "matrix", ".npz"), key="to"
        )
        is_clicked = st.form_submit_button("Write", type="primary")

    def write(progress: Progress) -> tuple[str, str]:
        target = locate(path).absolute()
        writer_for(target)
        check_absent(target, overwrite=overwrite)
        check_apart(table.entry.source(), target)
        matrix = request.convert(progress, **options)
        matrix.save(target, overwrite=overwrite)
        flags = {"rounding": options["rounding"] or None, "one_hot": request.options["one_hot"]}
        line = table.command("sparse", str(target), **options | flags)
        return f"Wrote {target}, a matrix of {matrix.summary}.", line

    if is_clicked:
        jobs.restart(key, write)
    if written := jobs.outcome(key):
        st.success(escape(written[0]))
        st.code(written[1], "bash", wrap_lines=True)


def _or_none(name: str | None) -> str:
    return "(none)" if name is None else name


TABS = {
    "Pattern": pattern,
    "Columns and rows": shares,
    "Memory": memory,
    "Training time": training,
    "How CSR works": lambda *_: anatomy.editor(),
    "Write a file": export,
}
