"""What surrounds every page. Each page calls it itself, as a deep link runs no other script."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from aliquot.errors import AliquotError, Cancelled, DatasetError, OutputError
from aliquot.ui import opening, reading, rulebook, tables
from aliquot.ui.tables import Table
from aliquot.ui.text import escape
from aliquot.units import counted
from aliquot.workspace import Entry

PAGES = {
    "app.py": ("Home", ":material/home:"),
    "pages/Profile.py": ("Profile", ":material/analytics:"),
    "pages/Estimate.py": ("Estimate", ":material/query_stats:"),
    "pages/Quality.py": ("Quality", ":material/fact_check:"),
    "pages/Clean.py": ("Clean", ":material/cleaning_services:"),
    "pages/Split.py": ("Split", ":material/call_split:"),
    "pages/Sparsity.py": ("Sparsity", ":material/grain:"),
    "pages/Models.py": ("Models", ":material/model_training:"),
    "pages/Store.py": ("Sample store", ":material/database:"),
    "pages/Blocks.py": ("Blocks", ":material/grid_view:"),
}


@contextmanager
def page(title: str) -> Iterator[Entry | None]:
    """Lay out the navigation, yield the tab's table if it has one, and show errors as messages."""
    st.set_page_config(f"{title} · Aliquot", layout="wide", initial_sidebar_state=210)
    try:
        entry = tables.current()
        with st.sidebar:
            st.header("Aliquot")
            for script in PAGES:
                link(script, entry)
            if entry:
                st.caption(f"Table: {escape(entry.name)}")
        yield entry
    except AliquotError as error:
        _show(error)


@contextmanager
def table_page(title: str, heading: str | None = None, *, raw: bool = False) -> Iterator[Table]:
    """A page about the tab's table. Without one, it offers the demo data.

    The table comes cleaned by its rules, unless the page is `raw` or the user says not to.
    """
    with page(title) as entry:
        heading = heading or f"{title} of"
        rules = rulebook.load(entry) if entry and not raw else None
        if rules and not st.sidebar.toggle(
            f"Apply {counted(len(rules), 'rule')}", True, key="apply", persist_state="session"
        ):
            rules = None
        ending = ", cleaned" if rules else ""
        st.title(f"{heading} {escape(entry.name)}{ending}" if entry else title, anchor=False)
        if entry is None:
            st.info("No table is open yet. Try a demo, or open your own on the home page.")
            opening.demos(then=None)
            st.stop()
        table = ready(entry)
        try:
            yield table.cleaned(rules) if rules else table
        except DatasetError:
            if table.is_ours:
                st.button("Shuffle the source again", on_click=entry.discard_blocks)
            raise


def ready(entry: Entry) -> Table:
    """Like `tables.ready`, but a file that cannot be read gets a form to say how it should be."""
    try:
        return tables.ready(entry)
    except AliquotError as error:
        _show(error)
        if not isinstance(error, Cancelled | DatasetError | OutputError):
            reading.form(entry, None)
        st.stop()


def _show(error: AliquotError) -> None:
    (st.info if isinstance(error, Cancelled) else st.error)(escape(error))


def link(script: str, entry: Entry | None, label: str | None = None) -> None:
    name, icon = PAGES[script]
    query = {"table": entry.key} if entry else None
    st.page_link(script, label=label or name, icon=icon, query_params=query)
