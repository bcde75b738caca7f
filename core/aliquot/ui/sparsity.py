"""The Sparsity page's settings, and the measuring and converting that they ask for."""

from dataclasses import dataclass, replace
from typing import Any, Self

import streamlit as st

import aliquot as aq
from aliquot.inputs import Table as AnyTable
from aliquot.sparse.report import Sparsity
from aliquot.sparse.table import SparseTable
from aliquot.tasks import Progress
from aliquot.ui import defaults, jobs, widgets
from aliquot.ui.table import Table
from aliquot.ui.text import Code, python_call

_WHOLE_BYTES, _QUICK_BYTES, _MATRIX_BYTES = 3 * 10**7, 10**7, 5 * 10**8
_FEW_CATEGORIES = 5000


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

    @property
    def python(self) -> str:
        measure = python_call("aq.sparsity", Code("ds"), **self.options)
        convert = python_call("aq.to_sparse", Code("ds"), one_hot=self.options["one_hot"])
        return f"{self.table.python}\n{measure}.memory()\nmatrix = {convert}.matrix"

    def reading_as_asked(self) -> Self:
        """Offer to read more of a table that gets only a quick look."""
        asked = self.fraction < 1 and widgets.amount("sparsity", self.table.version)
        return replace(self, fraction=max(asked or 0, self.fraction))


def settings(table: Table) -> Request:
    layout, key = table.layout, f"sparsity-{table.version}"
    most = min(_FEW_CATEGORIES, max(table.stored.n_rows // 2, 2))  # Beyond that they are names.
    one_hot = st.multiselect(
        "Columns to one-hot encode",
        layout.of_kind("text", "number", "boolean", "time"),
        defaults.with_values(table, layout.of_kind("text"), 2, most),
        help="Each value of such a column becomes a column of zeros and ones.",
        **widgets.kept(key, "one-hot"),
    )
    planned, written = st.columns(2)
    usual = 0 if table.written else 20
    percent = planned.slider(
        "Test part of a planned split", 0, 50, usual, 5, "%d%%", key=f"{key}-test"
    )
    folder = written.text_input("Or the folder of a split that was made", key=f"{key}-split")
    shares = (("train", (100 - percent) / 100), ("test", percent / 100)) if percent else None
    size = table.dataset.blocks.outline().size
    fraction = 1 if size <= _WHOLE_BYTES else float(f"{_QUICK_BYTES / size:.1g}")
    return Request(table, tuple(one_hot), fraction, widgets.typed_path(folder) or shares)
