"""Which sample store a browser tab is looking at, the ways to get one, and work done on it."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import streamlit as st

from aliquot.api.sample_store import SampleStore
from aliquot.errors import AliquotError
from aliquot.store import demo
from aliquot.store.spec import MOST_BUCKETS, Spec
from aliquot.store.version import StoreVersion
from aliquot.tasks import Progress
from aliquot.ui import jobs, store_list, widgets
from aliquot.ui.text import command, escape, python_call

T = TypeVar("T")

DEMO_SECONDS = 10
_opened: dict[str, SampleStore] = {}
"""By key. A catalog's password lives here and nowhere else."""


@dataclass(frozen=True)
class Shown:
    """A store, at the version that the page shows."""

    store: SampleStore
    version: StoreVersion
    wanted: int | str | None

    def result(self, what: object, work: Callable[[StoreVersion], T]) -> T:
        """Something about this version, which is worked out once."""
        return jobs.result((self.version.fingerprint(), what), lambda _: work(self.version))

    def call(self, method: str, *arguments: object, **keywords: object) -> str:
        return python_call(f"store.{method}", *arguments, **keywords, version=self.wanted)

    def reproduce(self, python: str, name: str, *words: str, **options: Any) -> None:
        """Show some code, and the command that reads the same from this version."""
        self._show(python, command("store", name, self.version.name, *words, **options))

    def reproduce_change(self, python: str, name: str, *words: str, **options: Any) -> None:
        self._show(python, command("store", name, str(self.store.path), *words, **options))

    def _show(self, python: str, line: str) -> None:
        opening = python_call("aq.SampleStore.open", str(self.store.path))
        widgets.reproduce(f"import aliquot as aq\n\nstore = {opening}\n{python}", line)


def current() -> SampleStore | None:
    """The store that the address names, or else the one that this tab had last."""
    key = st.query_params.get("store") or st.session_state.get("store") or ""
    if not (path := store_list.known().get(key)):
        return None
    st.session_state["store"] = key
    if st.query_params.get("store") != key:
        st.query_params["store"] = key
    try:
        return _reopen(key, path)
    except AliquotError as error:
        close()
        st.error(escape(error))
        return None


def _reopen(key: str, path: Path) -> SampleStore:
    # The folder may hold another store by now.
    if key not in _opened or _opened[key].spec != Spec.load(path):
        _opened[key] = SampleStore.open(path)
    _opened[key].snapshots()  # Fail here, where the tab can let go, if the catalog is out of reach.
    return _opened[key]


def choose(store: SampleStore) -> None:
    key = store_list.remember(store.path)
    _opened[key] = store
    st.session_state["store"] = st.query_params["store"] = key
    st.rerun()


def close() -> None:
    st.session_state.pop("store", None)
    st.query_params.pop("store", None)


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
    folder = store_list.demos() / f"requests-{secrets.token_hex(2)}"
    demo.create_demo(folder)
    jobs.start(("demo", folder), partial(demo.run_demo, folder, DEMO_SECONDS))
    choose(SampleStore.open(folder))


def running_demo(store: SampleStore) -> jobs.Job[None] | None:
    job = jobs.find(("demo", store.path))
    if job and job.error and not job.is_cancelled:
        st.error(escape(job.error))
    return job if job and job.is_running else None


def _create() -> None:
    st.subheader("Create a store", anchor=False)
    with st.form("create", border=False):
        folder = st.text_input("A new or empty folder", placeholder="~/data/samples")
        left, right = st.columns(2)
        key = left.multiselect("Key", [], accept_new_options=True, placeholder="request_id")
        partition_by = right.multiselect(
            "Partition by", [], accept_new_options=True, placeholder="hour (optional)"
        )
        with st.expander("Buckets, event time and catalog"):
            buckets = st.number_input("Hash buckets in each partition", 1, MOST_BUCKETS)
            event_time = st.text_input("The column by which a newer update outranks an older one")
            catalog = st.text_input("A PostgreSQL URL, in place of SQLite", type="password")
        if st.form_submit_button("Create"):
            made = SampleStore.create(
                widgets.required_path(folder),
                key=key,
                partition_by=partition_by,
                buckets=buckets,
                event_time=event_time or None,
                catalog=catalog or None,
            )
            choose(made)


def _open() -> None:
    st.subheader("Open a store", anchor=False)
    with st.form("open", border=False):
        folder = st.text_input("The store's folder", placeholder="~/data/samples")
        catalog = st.text_input("Its PostgreSQL URL, if that needs a password", type="password")
        if st.form_submit_button("Open"):
            choose(SampleStore.open(widgets.required_path(folder), catalog=catalog or None))
    for key, path in store_list.known().items():
        with st.container(horizontal=True, vertical_alignment="center"):
            name, icon = escape(path.name), ":material/history:"
            if st.button(name, key=f"store-{key}", help=escape(path), type="tertiary", icon=icon):
                choose(_reopen(key, path))
            st.space("stretch")
            is_demo = store_list.is_demo(path)
            with st.popover("Delete" if is_demo else "Forget", key=f"ask-{key}"):
                st.write(
                    "This deletes the demo store, and the blocks and rules kept for its versions."
                    if is_demo
                    else "This takes the store off the list. Its files stay."
                )
                label = "Delete for good" if is_demo else "Take it off"
                st.button(label, key=f"remove-{key}", on_click=_remove, args=(key, path))


def _remove(key: str, path: Path) -> None:
    jobs.forget(("demo", path))
    _opened.pop(key, None)
    store_list.remove(key, path)


def act(store: SampleStore, work: Callable[[Progress], str]) -> None:
    """Start a change to the store, whose result is a sentence for `outcome` to show."""
    jobs.start(("change", store.path), work)
    st.rerun()


def outcome(store: SampleStore) -> None:
    """The page stops here while a change is under way."""
    place = st.container()  # Always there, so that the tabs below keep their state.
    if jobs.find(key := ("change", store.path)):
        with place:
            if sentence := jobs.outcome(key):
                jobs.forget(key)
                st.success(escape(sentence))
