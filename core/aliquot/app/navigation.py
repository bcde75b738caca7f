"""The pages in the order of the work, and the links between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from aliquot.api.workspace import Entry
from aliquot.app.widgets import escape


@dataclass(frozen=True)
class Page:
    label: str
    icon: str
    heading: str = ""
    """What stands before the table's name."""
    then: str | None = None


PAGES = {
    "Home": Page("Home", "home"),
    "Store": Page("Sample store", "database"),
    "Profile": Page("Profile", "analytics", "Profile of", "Estimate"),
    "Estimate": Page("Estimate", "query_stats", "Estimates from", "Quality"),
    "Quality": Page("Quality", "fact_check", "Quality of", "Clean"),
    "Clean": Page("Clean", "cleaning_services", "Cleaning", "Split"),
    "Split": Page("Split", "call_split", "Split of", "Sparsity"),
    "Sparsity": Page("Sparsity", "grain", "Sparsity of", "Models"),
    "Models": Page("Models", "model_training", "Models from", "Report"),
    "Report": Page("Report", "description", "Report on"),
    "Blocks": Page("Blocks", "grid_view", "Blocks of"),
}
_STYLE = """<style>
.st-key-next a { border: 1px solid #2a9d8f; border-radius: .5rem; padding: .1rem .75rem; }
.st-key-next { padding-top: 1rem; }
h1 { overflow-wrap: anywhere; }
</style>"""


def script(name: str) -> str:
    return "app.py" if name == "Home" else f"pages/{name}.py"


def link(name: str, entry: Entry | None, label: str | None = None, **settings: Any) -> None:
    settings = {"icon": f":material/{PAGES[name].icon}:"} | settings
    query = {"table": entry.key} if entry else None
    st.page_link(script(name), label=label or PAGES[name].label, query_params=query, **settings)


def sidebar(entry: Entry | None) -> None:
    st.html(_STYLE)
    with st.sidebar:
        st.header("Aliquot", anchor=False)
        for name in PAGES:
            if name == "Profile":
                st.caption(escape(entry.name) if entry else "No table is open")
            link(name, entry)


def heading(name: str, entry: Entry, subject: str) -> Callable[[str], object]:
    """The title, beside the way to the next step. Gives a function that changes its subject."""
    page = PAGES[name]
    with st.container(horizontal=True, vertical_alignment="center"):
        place = st.container().empty()
        if page.then:
            with st.container(key="next", width="content"):
                arrow = {"icon": ":material/arrow_forward:", "icon_position": "right"}
                link(page.then, entry, f"Next: {page.then}", **arrow)

    def entitle(subject: str) -> None:
        place.title(f"{page.heading} {escape(subject)}", anchor=False)

    entitle(subject)
    return entitle
