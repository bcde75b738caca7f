"""The pages in the order of the work, and what surrounds each.

Each page lays that out itself, as a deep link runs no other script.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import streamlit as st

from aliquot.api.cache import discard
from aliquot.api.record import RecordError
from aliquot.api.workspace import Entry
from aliquot.app import current, downloads, home, jobs, parts, profile, rules
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable, stem_of, title_of
from aliquot.engine.formatting import counted
from aliquot.errors import (
    AliquotError,
    Cancelled,
    ClusterError,
    DatasetError,
    OutputError,
    RuleError,
    StorageError,
)

_STYLE = """<style>
.st-key-next a { border: 1px solid #2a9d8f; border-radius: .5rem; padding: .1rem .75rem; }
.st-key-next { padding-top: 1rem; }
[data-testid=stSidebarHeader] { height: 2rem; margin-bottom: 0; }
h1 { overflow-wrap: anywhere; }
</style>"""


@dataclass(frozen=True)
class _Page:
    label: str
    icon: str
    heading: str = ""
    """What stands before the table's name."""
    then: str | None = None


_GROUPS = {
    "Start here": {
        "Home": _Page("Home", "home"),
        "Store": _Page("Sample store", "database"),
    },
    "Understand": {
        "Profile": _Page("Profile", "analytics", "Profile of", "Explore"),
        "Explore": _Page("Explore", "explore", "Exploring", "Estimate"),
        "Estimate": _Page("Estimate", "query_stats", "Estimates from", "Quality"),
        "Blocks": _Page("Blocks", "grid_view", "Blocks of"),
    },
    "Check and clean": {
        "Quality": _Page("Quality", "fact_check", "Quality of", "Clean"),
        "Clean": _Page("Clean", "cleaning_services", "Cleaning", "Split"),
        "Compare": _Page("Compare", "difference", "Comparing"),
    },
    "Train and share": {
        "Split": _Page("Split", "call_split", "Split of", "Sparsity"),
        "Sparsity": _Page("Sparsity", "grain", "Sparsity of", "Models"),
        "Models": _Page("Models", "model_training", "Models from", "Report"),
        "Report": _Page("Report", "description", "Report on"),
    },
}
PAGES = {name: own for group in _GROUPS.values() for name, own in group.items()}


def _script(name: str) -> str:
    return "app.py" if name == "Home" else f"pages/{name}.py"


def link(name: str, entry: Entry | None, label: str | None = None, **settings: Any) -> None:
    settings = {"icon": f":material/{PAGES[name].icon}:"} | settings
    query = {"table": entry.key} if entry else None
    st.page_link(_script(name), label=label or PAGES[name].label, query_params=query, **settings)


def _sidebar(entry: Entry | None) -> None:
    st.html(_STYLE)
    with st.sidebar:
        st.header("Aliquot", anchor=False)
        st.caption(escape(entry.name) if entry else "No table is open")
        for heading, names in _GROUPS.items():
            with st.container(gap="xsmall"):
                st.caption(f"**{heading}**")
                for name in names:
                    link(name, entry)


def _heading(name: str, entry: Entry, subject: str) -> Callable[[str], object]:
    """The title, beside the way to the next step. Gives a function that changes its subject."""
    about = PAGES[name]
    with st.container(horizontal=True, vertical_alignment="center"):
        place = st.container().empty()
        if about.then:
            with st.container(key="next", width="content"):
                arrow = {"icon": ":material/arrow_forward:", "icon_position": "right"}
                link(about.then, entry, f"Next: {about.then}", **arrow)

    def entitle(subject: str) -> None:
        place.title(f"{about.heading} {escape(subject)}", anchor=False)

    entitle(subject)
    return entitle


@contextmanager
def page(name: str) -> Iterator[Entry | None]:
    """Lay out the navigation, yield the tab's table if it has one, and show errors as messages."""
    label = PAGES[name].label
    st.set_page_config(f"{label} · Aliquot", layout="wide", initial_sidebar_state=210)
    try:
        try:
            entry = current.table_entry()
        except RecordError as error:  # The other tables are still within reach.
            entry = None
            st.error(escape(error))
        downloads.begin(f"{stem_of(entry)}-{name.lower()}" if entry else name.lower())
        _sidebar(entry)
        jobs.scheduler_setting()
        yield entry
    except AliquotError as error:
        jobs.show(error)
        st.stop()  # The error may have come before the page's own code.


@contextmanager
def table_page(
    name: str, *, raw: bool = False, scoped: bool = False, train: bool = False
) -> Iterator[PageTable]:
    """A page about the tab's table. Without one, it offers the demo data.

    The table comes cleaned by its rules unless the page is `raw`, `scoped` to the user's selection,
    and as the `train` part of its split if it has one. The user can switch each off.
    """
    with page(name) as entry:
        if entry is None:
            st.title(PAGES[name].label, anchor=False)
            st.info("No table is open yet. Try a demo, or open your own on the home page.")
            home.demos(then=None)
            st.stop()
        given = rules.load(entry) if not raw else None
        if given and not _switch(f"Apply {counted(len(given), 'rule')}", f"apply-{entry.key}"):
            given = None
        title = _heading(name, entry, title_of(entry, is_cleaned=bool(given)))
        stored = table = _ready(entry)
        downloads.protect(table.stored)
        try:
            table = table.cleaned(given) if given else table
            table = _selection(table) if scoped else _train_part(table) if train else table
            title(table.title)
            yield table
        except RuleError as error:
            jobs.show(error)
            if name != "Clean":
                link("Clean", entry, "Change the rules")
            st.stop()
        except DatasetError as error:
            damaged = table if table.written else stored
            if damaged.is_ours and not damaged.is_gone and str(damaged.stored.folder) in str(error):
                st.button("Read the source again", on_click=discard, args=(damaged.stored,))
            raise


def _switch(label: str, key: str) -> bool:
    return st.sidebar.toggle(label, True, key=key, persist_state="session")


def _selection(table: PageTable) -> PageTable:
    if not table.scope or not _switch("Selected rows only", f"scope-{table.entry.key}"):
        return table
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(f"Only the rows where {escape(table.scope)}", width="content")
        st.button("Use all rows", on_click=table.set_scope, args=(None,), type="tertiary")
    return table.filtered(table.scope)


def _train_part(table: PageTable) -> PageTable:
    jobs.outcome(parts.job(table.version))  # The user may have come on ahead of the parts.
    try:
        written = parts.find(table.entry)
    except parts.PartsLost as error:
        st.warning(f"{escape(error)} So this page uses all the table's rows.")
        return table
    if written is None:
        return table
    if not table.is_basis(written.basis):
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
            profile.reading_form(entry, None)
        st.stop()
