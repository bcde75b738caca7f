"""The rows that a browser tab has selected: in its address, as chips and as SQL."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import streamlit as st

from aliquot.app import rules
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.cleaning.rule_file import Rules
from aliquot.engine.formatting import shorten
from aliquot.errors import AliquotError
from aliquot.exploring.selection import Condition, Selection
from aliquot.stats.bins import Bins

_PARAMETER, _BOX = "where", "explore-sql"
_SCOPED_PAGES = {"Profile": "analytics", "Quality": "fact_check", "Estimate": "query_stats"}


@dataclass(frozen=True)
class Selecting:
    table: PageTable
    text: str
    selection: Selection
    """Of no conditions, if the text is wrong."""
    error: AliquotError | None = None

    @classmethod
    def of(cls, table: PageTable) -> "Selecting":
        """As the address has it, or else as this tab had it last, or else as any tab had."""
        recorded = table.settings("explore").get("where", "")
        text = st.query_params.get(_PARAMETER) or st.session_state.get(_memory(table), recorded)
        _store(table, text)
        try:
            return cls(table, text, Selection.parse(text, table.schema.parsed))
        except AliquotError as error:
            return cls(table, text, Selection(), error)

    @property
    def where(self) -> str | None:
        return self.text if self.selection else None

    def chart_key(self, name: str) -> str:
        """A chart forgets its brush only when it gets another key."""
        number = self.table.schema.names.index(name)
        return f"chart-{number}-{_erasures()[name]}-{self.table.version[:8]}"

    def pick(self, bins: Bins, codes: Collection[int]) -> None:
        # Several charts may report in one run, so each builds on what the last one left.
        now = Selecting.of(self.table).selection
        _store(self.table, now.picking(bins, codes, self.table.schema.parsed).sql)

    def chips(self) -> None:
        for number, own in enumerate(self.selection.conditions):
            label = escape(shorten(_brief(own.sql), 64))
            look = {"icon": ":material/close:", "icon_position": "right", "help": "Remove"}
            st.button(label, key=f"chip-{number}", on_click=self._remove, args=(own,), **look)  # type: ignore[arg-type]
        if len(self.selection.conditions) > 1:
            st.button("Clear", type="tertiary", on_click=self._replace, args=("",))

    def sql_box(self) -> None:
        if st.session_state.get(_BOX) != self.text:
            st.session_state[_BOX] = self.text
        st.text_input(
            "Selection, in SQL",
            key=_BOX,
            placeholder="Drag across a chart, click a bar, or type a SQL condition",
            label_visibility="collapsed",
            icon=":material/filter_alt:",
            on_change=lambda: self._replace(st.session_state[_BOX].strip()),
        )

    def uses(self) -> None:
        """The ways to take the selection on to other pages."""
        with st.popover("Use these rows", disabled=not self.selection):
            for page, icon in _SCOPED_PAGES.items():
                if st.button(f"{page} of these rows", icon=f":material/{icon}:", type="tertiary"):
                    self.table.set_scope(self.text)
                    self._go_to(page)
            sql = self.selection.sql
            for verb, where in {"keep": sql, "drop": f"NOT COALESCE({sql}, FALSE)"}.items():
                label = f"Add a rule to {verb} them"
                if st.button(label, icon=":material/cleaning_services:", type="tertiary"):
                    rules.add(self.table.entry, Rules().add(do="filter", where=where))
                    self._replace("")
                    self._go_to("Clean")

    def _go_to(self, page: str) -> None:
        st.switch_page(f"pages/{page}.py", query_params={"table": self.table.entry.key})

    def _remove(self, condition: Condition) -> None:
        self._replace(self.selection.without(condition).sql, filter(None, [condition.column]))

    def _replace(self, text: str, brushed: Iterable[str] | None = None) -> None:
        _erasures().update(self.selection.columns if brushed is None else brushed)
        _store(self.table, text)


def _memory(table: PageTable) -> str:
    return f"where-{table.entry.key}"


def _erasures() -> Counter[str]:
    counts: Counter[str] = st.session_state.setdefault("explore-erasures", Counter())
    return counts


def _store(table: PageTable, text: str) -> None:
    if st.session_state.get(_memory(table)) != text:
        table.settings("explore").set("where", text)
    st.session_state[_memory(table)] = text
    if not text and _PARAMETER in st.query_params:
        del st.query_params[_PARAMETER]
    elif text and st.query_params.get(_PARAMETER) != text:
        st.query_params[_PARAMETER] = text


def _brief(sql: str) -> str:
    """For a chip, where `x >= 1 AND x < 5` reads better as `1 ≤ x < 5`."""
    ranged = re.sub(r"^(\S+) >= (.+) AND \1 < (.+)$", r"\2 ≤ \1 < \3", sql)
    return re.sub(r"""(['"])([\w.:+ -]+)\1""", r"\2", ranged).replace(" >= ", " ≥ ")
