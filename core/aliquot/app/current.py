"""Which table a browser tab is looking at, and getting it ready."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

import streamlit as st

from aliquot.api import cache, workspace
from aliquot.api.dataset import Dataset
from aliquot.api.workspace import Entry
from aliquot.app import downloads, jobs, preview, widgets
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.engine.executor import Progress
from aliquot.errors import AliquotError
from aliquot.io.listing import MANIFEST
from aliquot.io.table import Address, Table
from aliquot.sampling.blocks import Blocks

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
    """The table as it is now. The page stops here, with a first look, while it is being read."""
    if make := _makers.get(entry.key):
        jobs.result(("make", entry.key), make)
        _makers.pop(entry.key, None)
        jobs.forget(("make", entry.key))
    job = jobs.find(key := _job_key(entry))
    held: Blocks | None = job.result if job and not job.is_running and not job.error else None
    first_look = None
    if held is None or not _is_snapshot(held):
        try:
            source = entry.source()
            if held is not None and not _is_current(held, source):
                jobs.forget(key)
            first_look = partial(preview.show, source) if _has_first_look(source) else None
        except AliquotError as error:
            return _without_source(entry, held, error)
    with downloads.paused():
        jobs.watch(job := jobs.start(key, entry.open), first_look)
    if _is_snapshot(blocks := jobs.awaited(job)):
        _offer_to_read_again(entry, blocks)
    elif not cache.is_cached(blocks):
        _offer_to_refresh(entry, blocks)
    return PageTable(entry, Dataset(blocks))


def shuffle_every_row(entry: Entry) -> None:
    jobs.restart(_job_key(entry), partial(entry.open, keep_all=True))


def _job_key(entry: Entry) -> tuple[str, str]:
    return "open", str(entry.folder)


def _is_snapshot(blocks: Blocks) -> bool:
    """Whether they are of a source that cannot tell whether it has changed."""
    return cache.is_cached(blocks) and blocks.manifest.fingerprint is None


def _is_current(blocks: Blocks, source: Table) -> bool:
    now = cache.current(source)
    return now is not None and now.fingerprint() == blocks.fingerprint()


def _has_first_look(source: Table) -> bool:
    """A source without a fingerprint, such as a query, would be read a second time for it."""
    return source.blocks is None and source.fingerprint() is not None


def _read_at(blocks: Blocks) -> str:
    made = Path(str(blocks.folder), MANIFEST).stat().st_mtime
    return f"{datetime.fromtimestamp(made):%d %b at %H:%M}"


def _without_source(entry: Entry, held: Blocks | None, error: AliquotError) -> PageTable:
    """What was last read of a table that is out of reach."""
    if held is None or not cache.is_cached(held) or not held.folder.exists():
        if (last := cache.latest(Address(location=entry.location, options=entry.options))) is None:
            raise error
        jobs.restart(_job_key(entry), lambda _: last)  # The blocks keep what was read in memory.
        held = last
    limit = "" if held.is_complete else " Estimates work, but nothing that needs every row does."
    st.warning(f"{escape(error)} This is the table as it was read on {_read_at(held)}.{limit}")
    return PageTable(entry, Dataset(held), is_gone=True)


def _offer_to_read_again(entry: Entry, blocks: Blocks) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        said = f"Read on {_read_at(blocks)}. This source cannot tell whether it has changed since."
        st.caption(said, width="content")
        again = partial(jobs.forget, _job_key(entry))
        st.button("Read again", f"again-{entry.key}", on_click=again, type="tertiary")


def _offer_to_refresh(entry: Entry, blocks: Blocks) -> None:
    """A dataset of the user's own changes only when they ask."""
    if note := blocks.outdated():
        with st.container(horizontal=True, vertical_alignment="center"):
            st.warning(escape(note))
            if blocks.source.find() is not None:
                refresh = partial(_refresh, entry, blocks)
                st.button("Refresh the dataset", f"refresh-{entry.key}", on_click=refresh)


def _refresh(entry: Entry, blocks: Blocks) -> None:
    jobs.restart(_job_key(entry), partial(cache.refresh, blocks))
