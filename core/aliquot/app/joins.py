"""The further tables that a query on the Estimate page may join."""

from dataclasses import dataclass

import streamlit as st

from aliquot.api import workspace
from aliquot.api.workspace import Entry
from aliquot.app import inputs, jobs
from aliquot.app.code import Expression, python_call
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.table import stem_of
from aliquot.display.formatting import listing
from aliquot.errors import AliquotError
from aliquot.io.table import Table


@dataclass(frozen=True)
class Joined:
    entry: Entry
    """With the corrections that were made to its reading."""
    source: Table

    @property
    def python(self) -> str:
        place, read = self.entry.location, self.entry.read
        return Expression(python_call("aq.scan", place, **read)) if read else place


def tables(kept: Settings, own: Entry) -> dict[str, Joined]:
    """List them with their columns, and offer to add one. One that is out of reach is left out."""
    found = {}
    for name, location in kept.get("tables", {}).items():
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            try:
                joined = Joined(entry := workspace.remembered(location), entry.source())
                columns = _columns(joined)
                found[name] = joined
                about = f"{escape(entry.name)}: {escape(listing(columns, 30))}"
            except AliquotError as error:
                about = f":red[{escape(error)}]"
            st.container().caption(f"**{escape(name)}** is {about}")
            st.button(
                "Remove", f"unjoin-{name}", on_click=_remove, args=(kept, name), type="tertiary"
            )
    with st.popover("Add a table", icon=":material/add:", type="tertiary"):
        _add(kept, own)
    return found


def _columns(joined: Joined) -> list[str]:
    key = "columns", repr(joined.entry), joined.source.fingerprint()
    return jobs.result(key, lambda _: joined.source.info().schema.names())


def _remove(kept: Settings, name: str) -> None:
    kept.change("tables", lambda old: {n: place for n, place in old.items() if n != name}, {})


def _add(kept: Settings, own: Entry) -> None:
    others = {entry.location: entry.name for entry in workspace.entries() if entry.key != own.key}
    with st.form("join", border=False, width=420, clear_on_submit=True):
        typed = st.text_input("A path, a pattern or a URL", placeholder="~/data/zones.csv")
        recent = st.selectbox("Or a recent table", list(others), None, others.__getitem__)
        name = st.text_input("Its name in the query", placeholder="that of its file").strip()
        if not st.form_submit_button("Add", type="primary"):
            return
        try:
            entry = workspace.remembered(inputs.required_path(typed or recent or ""))
            entry.source()
            name = name or stem_of(entry).replace("-", "_")
            if name.lower() in ("data", *map(str.lower, kept.get("tables", {}))):
                raise AliquotError(f"There is a table called {name} already. Give another name.")
        except AliquotError as error:
            st.error(escape(error))
            return
    kept.change("tables", lambda old: old | {name: entry.location}, {})
    st.rerun()
