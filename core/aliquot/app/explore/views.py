"""The other views of a selection: its contrast, two columns, a pivot table, and its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from aliquot.app import downloads, journal, widgets
from aliquot.app.code import python_call, reproduce
from aliquot.app.explore.calls import Call
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.display.document import Document, Plot, TextTable, describe
from aliquot.engine.executor import Progress
from aliquot.engine.results import Result
from aliquot.exploring.drawing import Drawn, draw
from aliquot.exploring.explorer import Explorer
from aliquot.exploring.grouping import boxes
from aliquot.exploring.looks import Plan, is_read_whole
from aliquot.exploring.selection import condition
from aliquot.sql.query import Expression, Measure

_PERIODS = {"Hour": "1h", "Day": "1d", "Week": "1w", "Month": "1mo", "Year": "1y"}


@dataclass(frozen=True)
class Views:
    table: PageTable
    explorer: Explorer
    kept: Settings
    where: str | None
    measure: Measure

    def contrast(self) -> None:
        if self.where:
            self._ask("contrast")
        else:
            st.info(
                "Select some rows, and this ranks the columns in which they differ from the rest."
            )

    def pair(self) -> None:
        """The chart that suits two columns' types."""
        explorer, names = self.explorer, self.explorer.names
        if len(names) < 2:
            st.info("This table has only one column that can be drawn.")
            return
        controls = st.container(horizontal=True, vertical_alignment="bottom")
        with controls:
            x = self.kept.selectbox("x", "One column", names, explorer.telling[0], width=220)
            others = [name for name in names if name != x]
            default = next((name for name in explorer.telling if name != x), others[0])
            y = self.kept.selectbox("y", "Another", others, default, width=220)
        x, y = sorted(
            (x, y), key=lambda name: (name not in explorer.times, not explorer.is_few(name))
        )
        is_number = self.table.schema[y].kind == "number"
        if x in explorer.times and (explorer.is_few(y) or is_number):
            self._trend(controls, x, y)
        elif explorer.is_few(y):
            self._ask("pivot", self.measure, rows=x, columns=y)
        elif explorer.is_few(x) and is_number:
            self._boxes(x, y)
        else:
            column, by = (y, x) if explorer.is_few(x) else (x, y)
            self._ask("histogram", column, by=by)

    def pivot(self) -> None:
        explorer = self.explorer
        few = [name for name in explorer.telling if explorer.is_few(name)]
        texts = self.table.schema.of_kind("text")
        few.sort(key=lambda name: (name not in texts, -len(explorer.bins([name])[0])))
        with st.container(horizontal=True, vertical_alignment="bottom"):
            more = {"accept_new_options": True, "width": 320, "placeholder": "A column, or SQL"}
            rows = self.kept.multiselect("rows", "Rows", explorer.names, few[:1], **more)
            others = [name for name in explorer.names if name not in rows]
            columns = self.kept.multiselect("across", "Columns", others, few[1:2], **more)
            fraction = None if is_read_whole(explorer.blocks) else widgets.amount(self.kept)
        if rows:
            self._ask("pivot", self.measure, rows=rows, columns=columns or None, fraction=fraction)
        else:
            st.info("Choose the columns whose values go down the table.")

    def rows(self) -> None:
        dataset, blocks = self.table.dataset, self.table.dataset.blocks
        where = condition(self.where, blocks.schema.parsed)

        def some(progress: Progress) -> Drawn:
            plan = Plan(progress=progress)
            return draw(blocks, dataset.columns, where, plan, widgets.MOST_ROWS).inside

        found = self.table.result(("rows", self.where), some)
        is_all = found.count.exact and found.count.value == found.rows.height
        which = f"{found.rows.height:,} of the rows, at random. The download has them all."
        st.caption("All the rows." if is_all else which)
        is_large = found.count.value * blocks.manifest.row_bytes > downloads.MOST_BYTES
        chosen = self.table.filtered(self.where) if self.where else self.table
        widgets.rows(found.rows, found.rows if is_all else chosen.dataset.scan, is_large=is_large)
        reproduce(f"{chosen.python}\nprint(ds.head())")

    def _trend(self, controls: DeltaGenerator, time: str, other: str) -> None:
        explorer, kept = self.explorer, self.kept
        has_hours = self.table.schema[time].type_name != "date"
        periods = ["Auto", *(name for name in _PERIODS if has_hours or name != "Hour")]
        with controls:
            every = _PERIODS.get(kept.segmented_control("every", "Each", periods, "Auto"))
            if not explorer.is_few(other):
                groups = [None, *(name for name in explorer.names if name not in (time, other))]
                by = kept.selectbox("colour", "Colour", groups, None, placeholder="None", width=180)
        if explorer.is_few(other):
            self._ask("trend", time, self.measure, every=every, by=other)
        else:
            measure = self.measure if self.measure.arguments else Measure("mean", ())
            column = Expression.parse(other, self.table.schema.parsed)
            self._ask("trend", time, replace(measure, arguments=(column,)), every=every, by=by)

    def _boxes(self, by: str, name: str) -> None:
        def work(progress: Progress) -> Result:
            return boxes(self.table.dataset.blocks, name, by, self.where, Plan(progress=progress))

        call = python_call("ds.pivot", "quantile", name, rows=by, where=self.where)
        self._show(work, f"for q in (0.05, 0.25, 0.5, 0.75, 0.95):\n    print({call[:-1]}, q=q))")

    def _ask(self, method: str, *arguments: str | Measure, **options: Any) -> None:
        """Draw what a method of the dataset gives for the selection, with that call as its code."""
        call = Call.of(method, *arguments, **options, where=self.where)
        ask = partial(getattr(self.table.dataset, method), *call.arguments, **call.options)
        self._show(
            lambda progress: ask(progress=progress), call.code, has_table=method == "contrast"
        )

    def _show(
        self, work: Callable[[Progress], Result], code: str, *, has_table: bool = False
    ) -> None:
        result, python = self.table.result(code, work), f"{self.table.python}\n{code}"
        document = describe(result)
        if not has_table and any(isinstance(p, Plot) and p.chart for p in document.walk()):
            document = _without_tables(document)
        widgets.draw(document, data=result.to_frame)
        is_pinned = any(note.python == python for note in journal.pins(self.table).values())
        st.button(
            "Pinned to the report" if is_pinned else "Pin to the report",
            icon=":material/keep:",
            disabled=is_pinned,
            on_click=journal.pin,
            args=(self.table, document, python),
        )
        reproduce(python)


def _without_tables(document: Document) -> Document:
    return replace(document, parts=[p for p in document.parts if not isinstance(p, TextTable)])
