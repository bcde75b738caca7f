"""The linked charts: drawn at once from a few rows, and again when more have been read."""

import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
import streamlit as st

from aliquot.app import downloads, jobs, journal
from aliquot.app.code import reproduce
from aliquot.app.explore import calls
from aliquot.app.explore.selecting import Selecting
from aliquot.app.jobs import Job
from aliquot.app.markdown import escape
from aliquot.display import explore as display
from aliquot.display.bins import CLICKED, PICKED, Look
from aliquot.display.charts import Chart
from aliquot.engine.executor import Progress
from aliquot.exploring.binning import Binned
from aliquot.exploring.explorer import Explorer
from aliquot.sql.query import Measure
from aliquot.stats.bins import Bins, Ranges

_IN_A_ROW = 4
_PATIENCE, _STANDING_BY = 0.08, 3
"""In seconds: how long a sharper look may take to spare a redraw, and the first one to show no bar."""
_WIDE, _SMALL = Look(130, 12, is_linked=True), Look(150, 4, is_linked=True)


@dataclass(frozen=True)
class Linked:
    selecting: Selecting
    measure: Measure
    bins: list[Bins]
    whole: Binned
    selected: Binned | None
    """None while too few of its rows have been seen to draw them."""
    unfinished: list[tuple[Job[Any], Binned]]
    """The jobs that are still reading, each with the look that is drawn."""

    @classmethod
    def of(
        cls, explorer: Explorer, selecting: Selecting, names: list[str], measure: Measure
    ) -> "Linked":
        def key(where: str | None) -> Hashable:
            return selecting.table.version, "explore", tuple(names), where, measure.label

        wheres = list(dict.fromkeys([None, selecting.where]))
        _cancel_all_but(list(map(key, wheres)))
        started = [_start(key(own), partial(explorer.looks, names, own, measure)) for own in wheres]
        states = list(map(_latest, started))
        (whole, _), (selected, is_reading) = states[0], states[-1]
        unfinished = [
            (job, look) for job, (look, is_on) in zip(started, states, strict=True) if is_on
        ]
        drawn = None if is_reading and selected.is_too_few else selected
        return cls(selecting, measure, explorer.bins(names), whole, drawn, unfinished)

    def headline(self) -> None:
        text = display.linked_headline(self.measure, self.selected, self.whole)
        st.markdown(f"#### {escape(text)}", width="content", anchors=False)

    def status(self) -> None:
        """How sure the charts are, or how far the reading has come."""
        if self.unfinished:
            _watch(self)
        else:
            st.caption(escape(display.linked_basis(self.measure, self.selected, self.whole)))

    def charts(self, remove: Callable[[str], None]) -> None:
        pinned = {note.python for note in journal.pins(self.selecting.table).values()}
        wide = [i for i, own in enumerate(self.bins) if isinstance(own, Ranges) and own.is_long]
        small = [i for i in range(len(self.bins)) if i not in wide]
        for place in wide:
            self._card(place, _WIDE, pinned, remove)
        for start in range(0, len(small), _IN_A_ROW):
            for column, place in zip(st.columns(_IN_A_ROW), small[start:], strict=False):
                with column:
                    self._card(place, _SMALL, pinned, remove)
        if self.selected and self.bins:
            downloads.offer(partial(_frame, self.bins, self.selected), "charts")
            reproduce("\n".join([self.selecting.table.python, *map(self._code, self.bins)]))

    def _chart(self, place: int, look: Look) -> Chart:
        bins = self.bins[place]
        is_brushed = bins.column.name in self.selecting.selection.columns
        return display.linked_chart(
            bins, place, self.measure, self.selected, self.whole, is_brushed=is_brushed, look=look
        )

    def _card(
        self, place: int, look: Look, pinned: set[str], remove: Callable[[str], None]
    ) -> None:
        bins, chart = self.bins[place], self._chart(place, look)
        name = bins.column.name
        python = f"{self.selecting.table.python}\n{self._code(bins)}"
        title = f"**{escape(name)}** :small[:gray[{display.unit_of(bins)}]]"
        with st.container(gap=None, key=f"card-{place}"):
            with st.container(
                horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False
            ):
                st.container().markdown(title)
                icon = "check" if python in pinned else "keep"
                pin = partial(self._pin, place, python)
                _icon(icon, "Pin to the report", f"pin-{place}", pin, is_on=bool(self.selected))
                _icon("close", "Remove this chart", f"remove-{place}", partial(remove, name))
            _draw(chart, self.selecting.chart_key(name), partial(self.selecting.pick, bins))

    def _pin(self, place: int, python: str) -> None:
        assert self.selected
        chart, name = self._chart(place, Look(240, 8)), self.bins[place].column.name
        where = self.selecting.where
        document = display.linked_document(name, where, self.measure, self.selected, chart)
        journal.pin(self.selecting.table, document, python)

    def _code(self, bins: Bins) -> str:
        schema = self.selecting.table.schema.parsed
        return calls.for_chart(bins, self.measure, self.selecting.where, schema).code


def _icon(name: str, hint: str, key: str, act: Callable[[], None], *, is_on: bool = True) -> None:
    icon = f":material/{name}:"
    st.button("", key, hint, act, icon=icon, type="tertiary", disabled=not is_on, size="small")


def _draw(chart: Chart, key: str, pick: Callable[[list[int]], None]) -> None:
    """While its design stays the same, a chart takes new rows and keeps its brush."""
    key += f"-{hash(chart.settings)}"

    def report() -> None:
        # A chart that has just appeared reports an empty brush, which must not undo a selection.
        if (now := _picked(st.session_state[key], chart)) != _picked(before, chart):
            pick(now)

    rows = pa.Table.from_pylist(chart.rows)
    before = st.vega_lite_chart(rows, chart.template(), width="stretch", key=key, on_select=report)


def _picked(state: Any, chart: Chart) -> list[int]:
    """The bins under a brush, or else those that were clicked."""
    chosen = state["selection"]
    if ends := (chosen.get(PICKED) or {}).get("start"):
        low, high = sorted(ends)
        touched = [row for row in chart.rows if row["start"] < high and low < row["end"]]
        covered = [row for row in touched if low <= (row["start"] + row["end"]) / 2 <= high]
        return [row["code"] for row in covered or touched]
    return [int(point["code"]) for point in chosen.get(CLICKED) or ()]


def _frame(every: list[Bins], found: Binned) -> pl.DataFrame:
    return pl.concat(
        pl.DataFrame(
            {"column": bins.column.name, "bin": bins.labels}
            | dict(zip(("value", "low", "high"), bands.parts, strict=True)),
            nan_to_null=True,
        ).filter(counts > 0)
        for bins, bands, counts in zip(every, found.cells, found.counts, strict=True)
    )


def _cancel_all_but(keys: list[Hashable]) -> None:
    """Nobody waits for this tab's earlier selections, one of which may be reading every row."""
    for key in set(st.session_state.get("explore-jobs", ())) - set(keys):
        if (job := jobs.find(key)) and job.is_running:
            job.cancel()
    st.session_state["explore-jobs"] = keys


def _start(key: Hashable, work: Callable[[Progress], Iterator[Binned]]) -> Job[Any]:
    earlier = jobs.find(key)
    return (jobs.restart if earlier and earlier.is_cancelled else jobs.start)(key, work)


def _latest(job: Job[Any]) -> tuple[Binned, bool]:
    """A job's sharpest look so far, and whether there will be another."""
    started = time.monotonic()
    while job.is_running and (waited := time.monotonic() - started) < _STANDING_BY:
        if job.latest and (waited > _PATIENCE or job.stage == "Reading"):
            break
        job.wait(0.01)
    is_running = job.is_running
    if job.latest is None or job.error:
        jobs.awaited(job)
        is_running = False
    return job.latest, is_running


@st.fragment(run_every=0.3)
def _watch(linked: Linked) -> None:
    if any(not job.is_running or job.latest is not look for job, look in linked.unfinished):
        st.rerun()
    job, _ = linked.unfinished[-1]
    if job.stage == "Reading":
        st.progress(job.done, "The sample has too few of these rows, so every row is being read…")
    else:
        st.caption("Sharpening…")
