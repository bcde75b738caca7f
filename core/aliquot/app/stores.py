"""The ways to get a sample store on its page: the demo, a new one, or one that is there."""

import os
import secrets
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath

import streamlit as st
from pydantic import ValidationError

from aliquot.api import store_demo, workspace
from aliquot.api.sample_store import SampleStore
from aliquot.api.workspace import Entry
from aliquot.app import current, home, jobs, widgets
from aliquot.app.inputs import required_path, typed_names
from aliquot.app.markdown import escape
from aliquot.errors import AliquotError, writing
from aliquot.io.listing import is_store
from aliquot.io.storage import Location, locate
from aliquot.io.transaction import new_file
from aliquot.store.folder import stand_ins
from aliquot.store.spec import MOST_BUCKETS, Spec

_opened: dict[str, SampleStore] = {}
"""By key."""

_DEMO_SECONDS = 10


def remember(path: Location) -> str:
    """List a store among the known ones, and give its key."""
    entry = Entry.of(path)
    with new_file(_record(entry.key), overwrite=True) as draft:
        draft.write_text(entry.model_dump_json(), encoding="utf-8")
    return entry.key


def known() -> dict[str, str]:
    """The stores that are still there, by key, latest first. S3 is not asked, as it may be slow."""
    stores, records = {}, workspace.data_folder("stores").glob("*.json")
    for record in sorted(records, key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValidationError):
            location = Entry.model_validate_json(record.read_bytes()).location
            if location.startswith("s3://") or is_store(Path(location)):
                stores[record.stem] = location
    return stores


def demos() -> Path:
    return workspace.data_folder("demo-stores")


def is_demo_store(location: str) -> bool:
    return Path(location).resolve().parent == demos().resolve()


def remove(key: str, location: str) -> None:
    """Take a store off the list. Only a demo, which the app made, is deleted too."""
    jobs.forget(("demo", location))
    _opened.pop(key, None)
    with writing(_record(key)):
        if is_demo_store(location):
            for entry in (table.entry for table in home.recent()):
                if location in (entry.location, entry.location.rpartition("@")[0]):
                    current.delete(entry)
            shutil.rmtree(location)
        _record(key).unlink(missing_ok=True)


def _record(key: str) -> Path:
    return workspace.data_folder("stores") / f"{key}.json"


def current_store() -> SampleStore | None:
    """The store that the address names, or else the one that this tab had last."""
    key = widgets.from_address("store")
    if not (path := known().get(key)):
        return None
    widgets.set_address("store", key)
    try:
        return reopen(key, path)
    except AliquotError as error:
        close()
        st.error(escape(error))
        return None


def reopen(key: str, path: str) -> SampleStore:
    # The folder may hold another store by now.
    if key not in _opened or _opened[key].spec != Spec.load(locate(path)):
        _opened[key] = SampleStore.open(path)
    _opened[key].snapshots()  # Fail here, where the tab can let go, if the catalog is out of reach.
    return _opened[key]


def choose(store: SampleStore, catalog: str = "") -> None:
    if catalog:  # The other pages open the store by its path.
        stand_ins[store.spec] = catalog
    key = remember(store.path)
    _opened[key] = store
    widgets.set_address("store", key)
    st.rerun()


def close() -> None:
    widgets.set_address("store", None)


def ways_in() -> None:
    with st.container(border=True):
        st.markdown(
            "**A day of ad requests** (synthetic)  \nOne process writes features as requests come "
            "in. Another writes the clicks, hours late and by key alone. Watch them meet."
        )
        if st.button("Run the demo", type="primary"):
            _start_demo()
    creating, opening = st.columns(2, gap="large")
    with creating:
        _create()
    with opening:
        _open()


def _start_demo() -> None:
    folder = demos() / f"requests-{secrets.token_hex(2)}"
    store_demo.create_demo(folder)
    jobs.start(("demo", str(folder)), partial(store_demo.run_demo, folder, _DEMO_SECONDS))
    choose(SampleStore.open(folder))


def running_demo(store: SampleStore) -> jobs.Job[None] | None:
    job = jobs.find(("demo", str(store.path)))
    if job and job.error and not job.is_cancelled:
        st.error(escape(job.error))
    return job if job and job.is_running else None


def _create() -> None:
    st.subheader("Create a store", anchor=False)
    with st.form("create", border=False):
        folder = st.text_input(
            "A new or empty folder", placeholder="~/data/samples, or s3://bucket/samples"
        )
        left, right = st.columns(2)
        key = left.text_input("Key columns", placeholder="request_id, or user, item")
        partition_by = right.text_input("Partition by", placeholder="hour (optional)")
        with st.expander("Buckets, event time and catalog"):
            buckets = st.number_input("Hash buckets in each partition", 1, MOST_BUCKETS)
            event_time = st.text_input("The column by which a newer update outranks an older one")
            catalog = st.text_input(
                "A PostgreSQL URL in place of SQLite; on S3 that, or a local .sqlite file",
                type="password",
            )
        if st.form_submit_button("Create"):
            made = SampleStore.create(
                required_path(folder),
                key=typed_names(key),
                partition_by=typed_names(partition_by),
                buckets=buckets,
                event_time=event_time or None,
                catalog=catalog or None,
            )
            choose(made, catalog)


def _open() -> None:
    st.subheader("Open a store", anchor=False)
    with st.form("open", border=False):
        folder = st.text_input(
            "The store's folder", placeholder="~/data/samples, or s3://bucket/samples"
        )
        catalog = st.text_input("Its PostgreSQL URL, if that needs a password", type="password")
        if st.form_submit_button("Open"):
            choose(SampleStore.open(required_path(folder), catalog=catalog or None), catalog)
    for key, path in known().items():
        with st.container(horizontal=True, vertical_alignment="center"):
            name, icon = escape(PurePath(path).name), ":material/history:"
            if st.button(name, key=f"store-{key}", help=escape(path), type="tertiary", icon=icon):
                choose(reopen(key, path))
            st.space("stretch")
            is_demo = is_demo_store(path)
            with st.popover("Delete" if is_demo else "Forget", key=f"ask-{key}"):
                st.write(
                    "This deletes the demo store, and the blocks and rules kept for its versions."
                    if is_demo
                    else "This takes the store off the list. Its files stay."
                )
                label = "Delete for good" if is_demo else "Take it off"
                st.button(label, key=f"remove-{key}", on_click=remove, args=(key, path))
