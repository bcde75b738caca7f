"""The Sparsity page's settings and its tabs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import polars as pl
import streamlit as st

import aliquot as aq
from aliquot.charts import sparse as charts
from aliquot.charts import sparse_wording as wording
from aliquot.inputs import Table as AnyTable
from aliquot.output import check_absent, check_not_source
from aliquot.sparse.report import WHOLE, Sparsity
from aliquot.sparse.selection import default_target
from aliquot.sparse.table import SparseTable
from aliquot.sparse.values import DTYPES, Missing
from aliquot.sparse.writing import writer_for
from aliquot.tasks import Progress
from aliquot.ui import jobs, spying, widgets
from aliquot.ui.tables import Table
from aliquot.ui.text import escape, python_call

_QUICK_BYTES, _MATRIX_BYTES = 2 * 10**9, 5 * 10**8
_FEW_CATEGORIES, _FEW_CLASSES = 5000, 20
_MOST_LINES = 5000


class _Name(str):
    """A variable in the code that is shown, which takes no quotes."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class Request:
    table: Table
    one_hot: tuple[str, ...]
    fraction: float
    split: str | tuple[tuple[str, float], ...] | None

    @property
    def key(self) -> tuple[object, ...]:
        return self.table.version, self.one_hot

    def source(self, fraction: float) -> AnyTable:
        """The file itself where it will do, as the sizes are compared with its own."""
        is_as_filed = fraction == 1 and not self.table.rules
        return self.table.entry.source() if is_as_filed else self.table.dataset

    @property
    def options(self) -> dict[str, Any]:
        return {
            "one_hot": list(self.one_hot) or None,
            "split": dict(self.split) if isinstance(self.split, tuple) else self.split,
            "fraction": self.fraction if self.fraction < 1 else None,
        }

    def measure(self) -> Sparsity:
        given = {name: value for name, value in self.options.items() if value}
        return jobs.result(
            ("sparsity", *self.key, self.fraction, self.split),
            lambda p: aq.sparsity(self.source(self.fraction), progress=p, **given),
        )

    def convert(self, progress: Progress, fraction: float = 1, **options: Any) -> SparseTable:
        source = self.source(fraction)
        return aq.to_sparse(
            source, one_hot=self.one_hot, fraction=fraction, progress=progress, **options
        )

    def fitting(self, result: Sparsity) -> float:
        """The share of the rows whose matrix the app is willing to hold."""
        return min(self.fraction, _MATRIX_BYTES / result.shape.csr)

    def reproduce(self) -> None:
        measure = python_call("aq.sparsity", _Name("ds"), **self.options)
        convert = python_call("aq.to_sparse", _Name("ds"), one_hot=self.options["one_hot"])
        widgets.reproduce(
            f"{self.table.python}\n{measure}.memory()\ntable = {convert}\n"
            "table.matrix, table.spy()",
            self.table.command("sparse", **self.options),
        )


def settings(table: Table) -> Request:
    blocks, key = table.dataset.blocks, f"sparsity-{table.version}"
    names = blocks.layout.of_kind("text", "number", "boolean", "time")
    few = _with_few_values(table, blocks.layout.of_kind("text"), _FEW_CATEGORIES)
    one_hot = st.multiselect("Columns to one-hot encode", names, few, key=f"{key}-one-hot")
    planned, written = st.columns(2)
    percent = planned.slider(
        "Test part of a planned split", 0, 50, 20, 5, "%d%%", key=f"{key}-test"
    )
    folder = written.text_input("Or the folder of a split that was made", key=f"{key}-split")
    shares = (("train", (100 - percent) / 100), ("test", percent / 100)) if percent else None
    fraction = min(1, float(f"{_QUICK_BYTES / max(blocks.outline().size, 1):.2g}"))
    if fraction < 1 and st.toggle("Read every row", key=f"{key}-exact"):
        fraction = 1
    return Request(table, tuple(one_hot), fraction, folder.strip() or shares)


def pattern(request: Request, result: Sparsity) -> None:
    fraction = request.fitting(result)
    key = ("matrix", *request.key, fraction)
    if (earlier := st.session_state.get("matrix", key)) != key:
        jobs.forget(earlier)  # A tab holds one matrix at a time.
    st.session_state["matrix"] = key
    matrix = jobs.result(key, lambda p: request.convert(p, fraction, rounding=True))
    if fraction < 1:
        st.caption(f"Drawn from {matrix.matrix.shape[0]:,} random rows, in no order.")
    spying.plot(matrix, f"spy-{hash(key)}")


def shares(result: Sparsity) -> None:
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


def memory(result: Sparsity) -> None:
    widgets.draw(charts.memory(result.memory().filter(pl.col("part") == WHOLE)))
    widgets.lines(wording.memory_lines(result))
    st.caption(
        f"{wording.narrowing(result)} Sizes without ≈ are SciPy's own, to the byte. LIL and DOK "
        "hold Python objects, so theirs are always estimates. Build in COO, LIL or DOK, then convert."
    )


def training(request: Request, result: Sparsity) -> None:
    names = request.table.dataset.blocks.layout.of_kind("text", "number", "boolean")
    labels = _with_few_values(request.table, names, _FEW_CLASSES)
    if not labels:
        st.info(f"Timing needs a target: a column with 2 to {_FEW_CLASSES} classes.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        target = st.selectbox("Target", labels, len(labels) - 1, width=300)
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


def export(request: Request) -> None:
    layout = request.table.dataset.blocks.layout
    with st.form("export", border=False):
        path = st.text_input("Write to", placeholder="~/matrix.npz, or .mtx, or .svm").strip()
        first, second, third = st.columns(3)
        targets = [default_target(layout), *layout.of_kind("text", "number", "boolean")]
        options = {
            "target": first.selectbox("Labels", dict.fromkeys(targets), format_func=_or_none),
            "dtype": second.selectbox("Type", DTYPES, DTYPES.index("float64")),
            "missing_as": third.selectbox("Missing cells become", get_args(Missing)),
            "rounding": st.checkbox("Allow a float type to round"),
        }
        overwrite = st.checkbox("Replace the file if it exists")
        is_clicked = st.form_submit_button("Write", type="primary")
    if not path:
        st.caption("An .npz file keeps the vocabulary, for encoding a test part the same way.")
        return
    target, key = Path(path).expanduser().absolute(), ("sparse export", *request.key, path)

    def write(progress: Progress) -> str:
        writer_for(target)
        check_absent(target, overwrite=overwrite)
        check_not_source(target, request.table.entry.source().paths)
        table = request.convert(progress, **options)
        table.save(target, overwrite=overwrite)
        return table.summary

    if is_clicked:
        jobs.forget(key)
    if is_clicked or jobs.find(key):
        st.success(f"Wrote {escape(target)}, a matrix of {jobs.result(key, write)}.")
        options |= {"rounding": options["rounding"] or None, "one_hot": request.options["one_hot"]}
        st.code(request.table.command("sparse", str(target), **options), "bash")


def _with_few_values(table: Table, names: list[str], most: int) -> list[str]:
    """Judged before cleaning, which costs nothing. A column that a rule renamed is let through."""
    distinct = table.stored.distinct
    return [name for name in names if name not in distinct or 2 <= distinct[name].value <= most]


def _or_none(name: str | None) -> str:
    return "(none)" if name is None else name
