"""Which table a browser tab is looking at, and getting it ready."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from aliquot.api import workspace
from aliquot.api.dataset import Dataset
from aliquot.api.workspace import Entry
from aliquot.app import jobs, widgets
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import format_bytes
from aliquot.io.storage import cache_folder
from aliquot.sampling.blocks import Blocks

ASK_ABOVE = 5 * 10**9
_chosen: dict[str, Entry] = {}
"""By key, so that a reload finds a table whose blocks are still being written."""
_makers: dict[str, Callable[[Progress], object]] = {}


def table_entry() -> Entry | None:
    """The table that the address names, or else the one that this tab had last."""
    key = widgets.from_address("table")
    entry = _chosen.get(key) or workspace.find(key)
    if entry:
        widgets.set_address("table", key)
    return entry


def choose(entry: Entry, make: Callable[[Progress], object] | None = None) -> None:
    """Make a table this tab's. `make` first writes its source, if that does not exist yet."""
    job = jobs.find(_job_key(entry))
    if job and (not job.is_running or _chosen.get(entry.key) != entry):
        jobs.forget(_job_key(entry))
    _chosen[entry.key] = entry
    if make:
        _makers[entry.key] = make
    widgets.set_address("table", entry.key)


def delete(entry: Entry) -> None:
    jobs.forget(_job_key(entry))
    _chosen.pop(entry.key, None)
    entry.delete()
    if st.session_state.get("table") == entry.key:
        widgets.set_address("table", None)


def ready(entry: Entry) -> PageTable:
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
    return PageTable(entry, Dataset(jobs.result(key, entry.open)))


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
            f"{escape(cache_folder('tables'))}. At least half is freed again at the end, and "
            "you can delete the rest from the home page."
        )
        st.button("Go ahead", type="primary", on_click=partial(agreed.add, entry.key))
        st.stop()
