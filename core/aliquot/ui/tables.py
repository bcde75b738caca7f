"""Which table a browser tab is looking at, and getting it ready."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from aliquot import workspace
from aliquot.blocks.stored import Blocks
from aliquot.dataset import Dataset
from aliquot.tasks import Progress
from aliquot.ui import jobs
from aliquot.ui.text import command, escape, python_call
from aliquot.units import format_bytes
from aliquot.workspace import Entry

ASK_ABOVE = 5 * 10**9
_chosen: dict[str, Entry] = {}
"""By key, so that a reload finds a table whose blocks are still being written."""
_makers: dict[str, Callable[[Progress], object]] = {}


@dataclass(frozen=True)
class Table:
    entry: Entry
    dataset: Dataset

    @property
    def version(self) -> str:
        """Changes whenever results must be computed again."""
        return self.dataset.blocks.fingerprint()

    @property
    def is_ours(self) -> bool:
        """Whether the app made the blocks, or the user did."""
        return self.dataset.path.parent == self.entry.folder

    @property
    def likely_measure(self) -> str | None:
        """A numeric column to show first: amounts and delays are skewed, keys and years are not."""
        facts = self.dataset.blocks.facts
        varied = [
            n for n in facts.layout.of_kind("number") if self.dataset.blocks.distinct[n].value > 20
        ]
        skewed = [name for name in varied if abs(facts[name].moments.skew) > 1]
        return next(iter(skewed + varied), None)

    @property
    def likely_group(self) -> str | None:
        """The text column with the fewest values, if it has a few."""
        distinct = self.dataset.blocks.distinct
        few = [
            n for n in self.dataset.blocks.layout.of_kind("text") if 2 <= distinct[n].value <= 12
        ]
        return min(few, key=lambda name: distinct[name].value, default=None)

    @property
    def read(self) -> dict[str, Any]:
        """The reading options that the user set."""
        return self.entry.options.model_dump(exclude_defaults=True)

    @property
    def python(self) -> str:
        """Code that leaves this table in `ds`."""
        if not self.is_ours:
            return f"import aliquot as aq\n\nds = {python_call('aq.open', self.entry.location)}"
        call = python_call("aq.partition", self.entry.location, "table.aq", **self.read)
        return f"import aliquot as aq\n\nds = {call}"

    def command(self, name: str, *words: str, **options: Any) -> str:
        return command(name, self.entry.location, *words, **self.read, **options)


def current() -> Entry | None:
    """The table that the address names, or else the one that this tab had last."""
    key = st.query_params.get("table") or st.session_state.get("table") or ""
    entry = _chosen.get(key) or workspace.find(key)
    if entry:
        st.session_state["table"] = key
        if st.query_params.get("table") != key:
            st.query_params["table"] = key
    return entry


def choose(entry: Entry, make: Callable[[Progress], object] | None = None) -> None:
    """Make a table this tab's. `make` first writes its source, if that does not exist yet."""
    job = jobs.find(_job_key(entry))
    if job and (not job.is_running or _chosen.get(entry.key) != entry):
        jobs.forget(_job_key(entry))
    _chosen[entry.key] = entry
    if make:
        _makers[entry.key] = make
    st.session_state["table"] = st.query_params["table"] = entry.key


def delete(entry: Entry) -> None:
    jobs.forget(_job_key(entry))
    _chosen.pop(entry.key, None)
    entry.delete()
    if st.session_state.get("table") == entry.key:
        del st.session_state["table"]
        st.query_params.pop("table", None)


def ready(entry: Entry) -> Table:
    """The table as blocks. The page stops here, with a progress bar, while they are written."""
    key = _job_key(entry)
    if make := _makers.get(entry.key):
        jobs.result(("make", entry.key), make)
        _makers.pop(entry.key, None)
        jobs.forget(("make", entry.key))
    job = jobs.find(key)
    if job and not job.is_running and not job.error and not _is_fresh(entry, job.result):
        jobs.forget(key)
    if not jobs.find(key):
        _confirm_size(entry)
    return Table(entry, Dataset(jobs.result(key, entry.open)))


def _job_key(entry: Entry) -> tuple[str, str]:
    return "open", str(entry.folder)


def _is_fresh(entry: Entry, blocks: Blocks) -> bool:
    now = entry.current_blocks()
    return now is not None and now.fingerprint() == blocks.fingerprint()


def _confirm_size(entry: Entry) -> None:
    needed, agreed = entry.disk_needed(), st.session_state.setdefault("agreed", set())
    if needed > ASK_ABOVE and entry.key not in agreed:
        st.warning(
            f"Opening this table writes up to {format_bytes(needed)} to "
            f"{escape(workspace.folder('tables'))}. At least half is freed again at the end, and "
            "you can delete the rest from the home page."
        )
        st.button("Go ahead", type="primary", on_click=partial(agreed.add, entry.key))
        st.stop()
