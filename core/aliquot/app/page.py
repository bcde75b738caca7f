"""What surrounds every page. Each page calls it itself, as a deep link runs no other script."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import streamlit as st

from aliquot.api.workspace import Entry, discard
from aliquot.app import current, home, jobs, navigation, read_options, records
from aliquot.app.table import PageTable, title_of
from aliquot.engine.formatting import counted
from aliquot.errors import (
    AliquotError,
    Cancelled,
    ClusterError,
    DatasetError,
    OutputError,
    StorageError,
)


@contextmanager
def page(name: str) -> Iterator[Entry | None]:
    """Lay out the navigation, yield the tab's table if it has one, and show errors as messages."""
    label = navigation.PAGES[name].label
    st.set_page_config(f"{label} · Aliquot", layout="wide", initial_sidebar_state=210)
    try:
        entry = current.table_entry()
        navigation.sidebar(entry)
        jobs.scheduler_setting()
        yield entry
    except AliquotError as error:
        jobs.show(error)


@contextmanager
def table_page(name: str, *, raw: bool = False, train: bool = False) -> Iterator[PageTable]:
    """A page about the tab's table. Without one, it offers the demo data.

    The table comes cleaned by its rules unless the page is `raw`, and as the `train` part of its
    split if it has one. The user can switch either off.
    """
    with page(name) as entry:
        if entry is None:
            st.title(navigation.PAGES[name].label, anchor=False)
            st.info("No table is open yet. Try a demo, or open your own on the home page.")
            home.demos(then=None)
            st.stop()
        rules = records.load_rules(entry) if not raw else None
        if rules and not _switch(f"Apply {counted(len(rules), 'rule')}", f"apply-{entry.key}"):
            rules = None
        title = navigation.heading(name, entry, title_of(entry, is_cleaned=bool(rules)))
        stored = table = _ready(entry)
        try:
            table = table.cleaned(rules) if rules else table
            if train and (table := _train_part(table)).written:
                title(table.title)
            yield table
        except DatasetError:
            if (damaged := table if table.written else stored).is_ours:
                st.button("Shuffle the source again", on_click=discard, args=(damaged.stored,))
            raise


def _switch(label: str, key: str) -> bool:
    return st.sidebar.toggle(label, True, key=key, persist_state="session")


def _train_part(table: PageTable) -> PageTable:
    jobs.outcome(records.split_job(table.version))  # The user may have come on ahead of the parts.
    written = records.find_split(table.entry)
    if written is None:
        return table
    if written.basis != table.version:
        st.warning(
            "The table or its rules have changed since it was split, so this page uses all its "
            "rows. Write the parts again to use the train part."
        )
    elif written.has_train_part and _switch("Train part only", f"train-{table.entry.key}"):
        return replace(current.ready(written.entry("train")), parent=table, written=written)
    return table


def _ready(entry: Entry) -> PageTable:
    """Like `current.ready`, but a file that cannot be read gets a form to say how it should be."""
    try:
        return current.ready(entry)
    except AliquotError as error:
        jobs.show(error)
        if not isinstance(
            error, Cancelled | ClusterError | DatasetError | OutputError | StorageError
        ):
            read_options.form(entry, None)
        st.stop()
