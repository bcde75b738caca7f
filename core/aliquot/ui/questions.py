"""The Estimate page's form: a question put together from choices, or written in SQL."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from aliquot.estimate import sql
from aliquot.estimate.query import STATISTICS, Query, arity
from aliquot.estimate.result import Estimate
from aliquot.estimate.sql import ExactRows
from aliquot.sandbox import identifier, sql_names
from aliquot.tasks import Progress
from aliquot.ui import defaults, widgets
from aliquot.ui.table import Table
from aliquot.ui.text import python_call

_PRECISIONS = {"within 5%": 0.05, "within 1%": 0.01, "within 0.1%": 0.001}
_ALL_ROWS = "(all rows)"


@dataclass(frozen=True)
class Question:
    table: Table
    start: Callable[[Progress], Estimate | ExactRows]
    rel_error: float
    python: str
    command: str
    condition: str
    """The filter or the query, in words for the report."""

    @property
    def key(self) -> Hashable:
        return "estimate", self.table.version, self.python


def ask(table: Table) -> Question:
    def remembered(name: str) -> dict[str, Any]:
        return widgets.kept("estimate", name, table.version)

    box = st.container(border=True)
    settings = box.container(horizontal=True, vertical_alignment="center")
    form = settings.segmented_control(
        "Ask",
        ["Choose", "SQL"],
        default="Choose",
        required=True,
        label_visibility="collapsed",
        **remembered("form"),
    )
    rel_error = _PRECISIONS[
        settings.selectbox(
            "Stop", _PRECISIONS, 1, label_visibility="collapsed", width=150, **remembered("stop")
        )
    ]
    confidence = settings.selectbox(
        "Confidence",
        [0.9, 0.95, 0.99],
        1,
        format_func="{:.0%} confidence".format,
        label_visibility="collapsed",
        width=180,
        **remembered("level"),
    )
    options = {"rel_error": rel_error, "confidence": None if confidence == 0.95 else confidence}
    blocks = table.dataset.blocks
    if form == "SQL":
        text = box.text_area(
            "One SELECT from the table called data", _example(table), **remembered("sql")
        )

        def start_sql(progress: Progress) -> Estimate | ExactRows:
            started = sql.start(blocks, text, 0, confidence)
            return (
                started
                if isinstance(started, Estimate)
                else sql.run_exactly(blocks, text, started, progress)
            )

        python = f"{table.python}\n{python_call('ds.sql', text, **options)}"
        command = table.command("sql", text, **options)
        return Question(table, start_sql, rel_error, python, command, text)

    with box:
        statistic, columns, parts = _choose(table, remembered)
    query = Query.of(blocks.layout.parsed_schema, statistic, columns, **parts)
    return Question(
        table,
        lambda _: Estimate.start(blocks, query, 0, confidence),
        rel_error,
        f"{table.python}\n{python_call('ds.estimate', statistic, *columns, **parts, **options)}",
        table.command("estimate", statistic, *columns, **parts, **options),
        f"where {parts['where']}" if parts["where"] else "",
    )


def _choose(
    table: Table, remembered: Callable[[str], dict[str, Any]]
) -> tuple[str, list[str], dict[str, Any]]:
    names, measure = table.dataset.columns, defaults.measure(table)
    first, second, third, fourth = st.columns([2, 3, 3, 3])
    statistics = list(STATISTICS)
    statistic = first.selectbox(
        "Statistic",
        statistics,
        statistics.index("mean" if measure else "count"),
        **remembered("statistic"),
    )
    hint = "Pick a column, or type an expression such as tip / fare."
    if statistic == "count":
        chosen = second.selectbox(
            "Of", [_ALL_ROWS, *names], accept_new_options=True, help=hint, **remembered("counted")
        )
        columns = [] if chosen == _ALL_ROWS else [chosen]
    else:
        columns = [
            second.selectbox(
                label,
                names,
                names.index(measure or names[0]),
                accept_new_options=True,
                help=hint,
                **remembered(label),
            )
            for label in ("Of", "And")[: arity(statistic)]
        ]
    q = (
        first.number_input("Level", 0.0, 1.0, 0.9, **remembered("q"))
        if statistic == "quantile"
        else None
    )
    where = third.text_input(
        "Where", placeholder="a SQL condition, such as x > 0", **remembered("where")
    )
    by = fourth.multiselect(
        "For each",
        names,
        defaults.group(table),
        accept_new_options=True,
        placeholder="no groups",
        **remembered("by"),
    )
    return statistic, columns, {"where": where.strip() or None, "by": by or None, "q": q}


def _example(table: Table) -> str:
    names = sql_names(table.dataset.columns)
    keys = [identifier(names[name]) for name in [defaults.group(table)] if name]
    means = [
        f"avg({identifier(names[name])}) as mean" for name in [defaults.measure(table)] if name
    ]
    return f"select {', '.join([*keys, 'count(*) as rows', *means])}\nfrom data\ngroup by all"
