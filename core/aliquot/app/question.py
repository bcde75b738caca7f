"""The Estimate page's question: from choices or in SQL, or one that was asked earlier."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from aliquot.app import joins, journal
from aliquot.app.code import python_call
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.engine.columns import identifier
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import shorten
from aliquot.sql.estimate import Estimate, start_estimate
from aliquot.sql.exact_rows import ExactRows
from aliquot.sql.query import STATISTICS, Query, arity
from aliquot.sql.sandbox import sql_names

_PRECISIONS = {0.05: "within 5%", 0.01: "within 1%", 0.001: "within 0.1%"}
_ALL_ROWS = "(all rows)"


@dataclass(frozen=True)
class Question:
    table: PageTable
    start: Callable[[Progress], Estimate | ExactRows]
    rel_error: float
    name: str
    words: list[str]
    options: dict[str, Any]
    """With `name` and `words`, the call of a method, or the command of the same name."""
    condition: str
    """The filter or the query, in words for the report."""
    joined: dict[str, joins.Joined] = field(default_factory=dict)

    @property
    def key(self) -> str:
        versions = [own.source.fingerprint() for own in self.joined.values()]
        return f"{self.table.version} {versions} {self.python(rel_error=self.rel_error)}"

    def python(self, **stop: float) -> str:
        tables = {name: own.python for name, own in self.joined.items()} or None
        call = python_call(f"ds.{self.name}", *self.words, tables=tables, **self.options, **stop)
        return f"{self.table.python}\nprint({call})"

    def command(self, **stop: float) -> str | None:
        if any(own.entry.read for own in self.joined.values()):
            return None  # The command has no reading options for them.
        tables = {name: own.entry.location for name, own in self.joined.items()}
        return self.table.command(self.name, *self.words, table=tables, **self.options, **stop)


def ask(table: PageTable) -> Question:
    kept, box, blocks = table.settings("estimate"), st.container(border=True), table.dataset.blocks
    bare: dict[str, Any] = {"label_visibility": "collapsed"}
    with box.container(horizontal=True, vertical_alignment="center"):
        form = kept.segmented_control("form", "Ask", ["Choose", "SQL"], "Choose", **bare)
        rel_error = kept.selectbox(
            "stop", "Stop", _PRECISIONS, 0.01, format_func=_PRECISIONS.get, width=150, **bare
        )
        level = "{:.0%} confidence".format
        confidence = kept.selectbox(
            "level", "Confidence", [0.9, 0.95, 0.99], 0.95, format_func=level, width=180, **bare
        )
        _earlier(table, kept)
    options = {"confidence": None if confidence == 0.95 else confidence}
    if form == "SQL":
        with box:
            text = kept.text_area("sql", "One SELECT from the table called data", _example(table))
            joined = joins.tables(kept, table.entry)

        def start_sql(progress: Progress) -> Estimate | ExactRows:
            from aliquot.sql import statement  # It brings sqlglot with it.

            tables = {name: own.source for name, own in joined.items()}
            return statement.start(blocks, text, tables, confidence=confidence, progress=progress)

        return Question(table, start_sql, rel_error, "sql", [text], options, text, joined)

    with box:
        statistic, columns, parts = _choose(table, kept)
    query = Query.of(blocks.schema.parsed, statistic, columns, **parts)
    return Question(
        table,
        lambda _: start_estimate(blocks, query, 0, confidence),
        rel_error,
        "estimate",
        [statistic, *columns],
        parts | options,
        f"where {parts['where']}" if parts["where"] else "",
    )


def _earlier(table: PageTable, kept: Settings) -> None:
    notes = journal.notes(table, "estimate")
    with st.popover("Earlier questions", type="tertiary"):
        for name, note in reversed(notes.items()):
            if note.settings is not None:
                label = escape(shorten(note.document.summary, 110))
                st.button(
                    label, name, on_click=kept.restore, args=(note.settings,), type="tertiary"
                )
        st.caption("The last ten are kept, with their answers for the report.")


def _choose(table: PageTable, kept: Settings) -> tuple[str, list[str], dict[str, Any]]:
    names, measure = table.dataset.columns, table.likely_measure()
    first, second, third, fourth = st.columns([2, 3, 3, 3])
    with first:
        statistic = kept.selectbox(
            "statistic", "Statistic", STATISTICS, "mean" if measure else "count"
        )
        limits = {"min_value": 0.0, "max_value": 1.0}
        q = kept.number_input("q", "Level", 0.9, **limits) if statistic == "quantile" else None
    hint = "Pick a column, or type an expression such as tip / fare."
    with second:
        typed: dict[str, Any] = {"accept_new_options": True, "help": hint}
        if statistic == "count":
            chosen = kept.selectbox("counted", "Of", [_ALL_ROWS, *names], _ALL_ROWS, **typed)
            columns = [] if chosen == _ALL_ROWS else [chosen]
        else:
            columns = [
                kept.selectbox(label.lower(), label, names, measure or names[0], **typed)
                for label in ("Of", "And")[: arity(statistic)]
            ]
    with third:
        where = kept.text_input("where", "Where", placeholder="a SQL condition, such as x > 0")
    with fourth:
        likely = [name for name in [table.likely_group()] if name]
        by = kept.multiselect(
            "by", "For each", names, likely, accept_new_options=True, placeholder="no groups"
        )
    return statistic, columns, {"where": where.strip() or None, "by": by or None, "q": q}


def _example(table: PageTable) -> str:
    names = sql_names(table.dataset.columns)
    keys = [identifier(names[name]) for name in [table.likely_group()] if name]
    means = [f"avg({identifier(names[name])}) as mean" for name in [table.likely_measure()] if name]
    return f"select {', '.join([*keys, 'count(*) as rows', *means])}\nfrom data\ngroup by all"
