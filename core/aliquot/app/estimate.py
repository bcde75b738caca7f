"""The Estimate page: a question from choices or in SQL, and its answer as it narrows."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import streamlit as st

from aliquot.app import jobs, records, widgets
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw, escape, python_call
from aliquot.display import estimate as display
from aliquot.display import formatting
from aliquot.display.document import Notes, Plot, Text, describe
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.engine.results import scalars
from aliquot.errors import Cancelled
from aliquot.sql import planner
from aliquot.sql.estimate import Estimate, start_estimate
from aliquot.sql.planner import ExactRows
from aliquot.sql.query import STATISTICS, Query, arity
from aliquot.sql.sandbox import identifier, sql_names

_PRECISIONS = {"within 5%": 0.05, "within 1%": 0.01, "within 0.1%": 0.001}
_ALL_ROWS = "(all rows)"


@dataclass(frozen=True)
class Question:
    table: PageTable
    start: Callable[[Progress], Estimate | ExactRows]
    rel_error: float
    python: str
    command: str
    condition: str
    """The filter or the query, in words for the report."""

    @property
    def key(self) -> Hashable:
        return "estimate", self.table.version, self.python


def ask(table: PageTable) -> Question:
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
            started = planner.start(blocks, text, 0, confidence)
            return (
                started
                if isinstance(started, Estimate)
                else planner.run_exactly(blocks, text, started, progress)
            )

        python = f"{table.python}\n{python_call('ds.sql', text, **options)}"
        command = table.command("sql", text, **options)
        return Question(table, start_sql, rel_error, python, command, text)

    with box:
        statistic, columns, parts = _choose(table, remembered)
    query = Query.of(blocks.schema.parsed, statistic, columns, **parts)
    return Question(
        table,
        lambda _: start_estimate(blocks, query, 0, confidence),
        rel_error,
        f"{table.python}\n{python_call('ds.estimate', statistic, *columns, **parts, **options)}",
        table.command("estimate", statistic, *columns, **parts, **options),
        f"where {parts['where']}" if parts["where"] else "",
    )


def _choose(
    table: PageTable, remembered: Callable[[str], dict[str, Any]]
) -> tuple[str, list[str], dict[str, Any]]:
    names, measure = table.dataset.columns, table.likely_measure()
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
        table.likely_group(),
        accept_new_options=True,
        placeholder="no groups",
        **remembered("by"),
    )
    return statistic, columns, {"where": where.strip() or None, "by": by or None, "q": q}


def _example(table: PageTable) -> str:
    names = sql_names(table.dataset.columns)
    keys = [identifier(names[name]) for name in [table.likely_group()] if name]
    means = [f"avg({identifier(names[name])}) as mean" for name in [table.likely_measure()] if name]
    return f"select {', '.join([*keys, 'count(*) as rows', *means])}\nfrom data\ngroup by all"


def answer(question: Question) -> None:
    """Start on the question if nobody has yet, and show the answer as it stands."""

    def work(progress: Progress) -> Iterator[Estimate | ExactRows]:
        started = question.start(progress)
        yield from (
            started.steps(rel_error=question.rel_error, progress=progress)
            if isinstance(started, Estimate)
            else [started]
        )

    job = jobs.start(question.key, work)
    job.wait()
    if job.is_running:
        st.fragment(_live, run_every=0.4)(job)
        return
    if job.error and not isinstance(job.error, Cancelled):
        jobs.forget(question.key)
        raise job.error
    if job.latest is None:
        st.button("Start again", on_click=jobs.forget, args=(question.key,))
        return
    if isinstance(job.latest, ExactRows):
        query = describe(job.latest, query=question.condition)
        records.note(question.table, "estimate", query, question.python)
        draw(describe(job.latest), Text(f"{counted(job.latest.rows.height, 'row')}.", "caption"))
        return
    estimate = describe(job.latest, where=question.condition, most=records.MOST_LINES)
    records.note(question.table, "estimate", estimate, question.python)
    column = _show(job.latest, lambda: _steer(question, job.latest, was_stopped=bool(job.error)))
    views = {"Values": _values, "Block by block": _blocks, "Why blocks?": _methods}
    widgets.tabs("estimate-tab", views, question, job.latest, column)


def _live(job: jobs.Job[Any]) -> None:
    if not job.is_running:
        st.rerun()

    def stop() -> None:
        st.button("Stop", on_click=job.cancel, type="primary")
        st.progress(job.done, escape(job.stage), width=200)

    if isinstance(job.latest, Estimate):
        _show(job.latest, stop)
    else:
        stop()


def _steer(question: Question, estimate: Estimate, *, was_stopped: bool) -> None:
    def resume(**stop: Any) -> None:
        def work(progress: Progress) -> Iterator[Estimate]:
            if stop.get("fraction") == 1:
                yield estimate.refine(progress=progress, **stop)
            else:
                yield from estimate.steps(progress=progress, **stop)

        jobs.restart(question.key, work, estimate)

    if not estimate.answer.exact:
        stopping = (
            {"rel_error": question.rel_error}
            if was_stopped
            else {"fraction": min(1, 2 * estimate.fraction) or 1}
        )
        st.button(
            "Continue",
            on_click=resume,
            kwargs=stopping,
            help=None if was_stopped else "Read as much again.",
        )
        st.button("Compute exactly", on_click=resume, kwargs={"fraction": 1})


def _show(estimate: Estimate, controls: Callable[[], None]) -> str:
    """The answer and its pictures. Gives the column that they are about."""
    with st.container(horizontal=True, vertical_alignment="center"):
        asked, basis = escape(display.question(estimate)), escape(display.basis(estimate))
        st.markdown(f"**{asked}.** {basis}", width="stretch")
        controls()
    draw(Notes(estimate.notes, "caption"))
    names = estimate.measure_names
    column = st.selectbox("Draw", names, len(names) - 1, width=300) if len(names) > 1 else names[0]
    history = estimate.by_group(column=column, history=True)
    curves = display.convergence(history, is_exact=estimate.exact)
    places = st.columns(2 if curves else 1, gap="large")
    with places[0]:
        if estimate.is_grouped:
            draw(display.groups(estimate, column))
        else:
            line = display.estimate_lines(estimate)[0]
            st.metric(escape(estimate.label(column)), escape(line[column] or "no value"))
            st.caption(escape(line.get(f"{column} interval", "")))
    if curves:
        with places[1]:
            draw(Plot(curves, "How the answer and its interval settled as more rows were read."))
    return column


def _values(question: Question, estimate: Estimate, column: str) -> None:
    draw(display.values(estimate))
    _difference(estimate, column)


def _blocks(question: Question, estimate: Estimate, column: str) -> None:
    st.caption(
        "What each block would say on its own. The estimate pools their rows; it is not their "
        "average."
    )
    found = jobs.result(
        ("blocks", question.key, column), lambda _: estimate.block_values(column=column)
    )
    draw(Plot(display.block_values(found), otherwise="There are no numbers to draw."))


def _methods(question: Question, estimate: Estimate, column: str) -> None:
    st.caption(
        "The statistic of all groups together, with its interval, from equally many "
        "rows taken in three ways. The dashed line is the exact value."
    )
    rows = jobs.result(
        ("methods", question.key, column),
        lambda progress: estimate.compare_methods(column=column, progress=progress),
    )
    groups = rows.with_columns(group=pl.struct("method"))
    draw(Plot(display.intervals(groups, is_exact=False, truth=rows["truth"][0])))


def _difference(estimate: Estimate, column: str) -> None:
    groups = estimate.by_group(column=column).drop_nulls("value").head(widgets.MOST_ROWS)
    if groups.height < 2 or not groups["value"].dtype.is_numeric():
        return
    keys = scalars(groups["group"])
    labels = list(map(formatting.group_label, keys))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        pair = [
            tuple(
                keys[
                    st.selectbox(
                        label, range(len(keys)), i, format_func=labels.__getitem__, width=200
                    )
                ].values()
            )
            for i, label in enumerate(("This group", "minus this one"))
        ]
        st.markdown(f"is **{escape(estimate.difference(*pair, column=column))}**")
