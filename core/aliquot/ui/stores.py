"""Which sample store a browser tab is looking at, and work done on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import streamlit as st

from aliquot.api.sample_store import SampleStore
from aliquot.errors import AliquotError
from aliquot.storage import locate
from aliquot.store.spec import Spec
from aliquot.store.version import StoreVersion
from aliquot.tasks import Progress
from aliquot.ui import jobs, store_list, widgets
from aliquot.ui.text import command, escape, python_call

T = TypeVar("T")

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


def release(key: str) -> None:
    _opened.pop(key, None)


def choose(store: SampleStore) -> None:
    key = store_list.remember(store.path)
    _opened[key] = store
    st.session_state["store"] = st.query_params["store"] = key
    st.rerun()


def close() -> None:
    st.session_state.pop("store", None)
    st.query_params.pop("store", None)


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
