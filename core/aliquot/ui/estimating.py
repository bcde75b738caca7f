"""The Estimate page's parts: asking a question, steering the work, and showing the answer."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import streamlit as st

from aliquot.charts import estimate as charts
from aliquot.charts import wording
from aliquot.errors import Cancelled
from aliquot.estimate import sql
from aliquot.estimate.query import STATISTICS, Query, arity
from aliquot.estimate.result import Estimate
from aliquot.estimate.sql import ExactRows
from aliquot.sandbox import identifier, sql_names
from aliquot.tasks import Progress
from aliquot.ui import jobs, widgets
from aliquot.ui.tables import Table
from aliquot.ui.text import escape, python_call

_PRECISIONS = {"within 5%": 0.05, "within 1%": 0.01, "within 0.1%": 0.001}
_ALL_ROWS = "(all rows)"
_MOST_ROWS = 1000


@dataclass(frozen=True)
class Question:
    key: Hashable
    start: Callable[[Progress], Estimate | ExactRows]
    rel_error: float
    python: str
    command: str


def ask(table: Table) -> Question:
    def remembered(name: str) -> dict[str, Any]:
        return {"key": f"estimate-{name}-{table.version}", "persist_state": "session"}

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

        python, command = (
            python_call("ds.sql", text, **options),
            table.command("sql", text, **options),
        )
        return Question(
            (table.version, text, rel_error, confidence), start_sql, rel_error, python, command
        )

    with box:
        statistic, columns, parts = _choose(table, remembered)
    query = Query.of(blocks.layout.parsed_schema, statistic, columns, **parts)
    return Question(
        (table.version, statistic, *columns, str(parts), rel_error, confidence),
        lambda _: Estimate.start(blocks, query, 0, confidence),
        rel_error,
        python_call("ds.estimate", statistic, *columns, **parts, **options),
        table.command("estimate", statistic, *columns, **parts, **options),
    )


def _choose(
    table: Table, remembered: Callable[[str], dict[str, Any]]
) -> tuple[str, list[str], dict[str, Any]]:
    names, measure = table.dataset.columns, table.likely_measure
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
        table.likely_group,
        accept_new_options=True,
        placeholder="no groups",
        **remembered("by"),
    )
    return statistic, columns, {"where": where.strip() or None, "by": by or None, "q": q}


def _example(table: Table) -> str:
    names = sql_names(table.dataset.columns)
    keys = [identifier(names[name]) for name in [table.likely_group] if name]
    means = [f"avg({identifier(names[name])}) as mean" for name in [table.likely_measure] if name]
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

    job = jobs.start(("estimate", question.key), work)
    job.wait()
    if job.is_running:
        st.fragment(_live, run_every=0.25)(job)
        return
    if job.error and not isinstance(job.error, Cancelled):
        jobs.forget(("estimate", question.key))
        raise job.error
    if job.latest is None:
        st.button("Start again", on_click=jobs.forget, args=(("estimate", question.key),))
    elif isinstance(job.latest, ExactRows):
        st.info(escape(job.latest.notes[0]))
        widgets.preview(job.latest.rows.head(_MOST_ROWS))
        st.caption(f"{job.latest.rows.height:,} rows; at most {_MOST_ROWS:,} are shown.")
    else:
        column = _show(
            job.latest, lambda: _steer(question, job.latest, was_stopped=bool(job.error))
        )
        _explore(question, job.latest, column)


def _live(job: jobs.Job[Any]) -> None:
    if not job.is_running:
        st.rerun()

    def stop() -> None:
        st.button("Stop", on_click=job.cancel, type="primary")
        st.progress(job.done, job.stage, width=200)

    if isinstance(job.latest, Estimate):
        _show(job.latest, stop)
    else:
        stop()


def _steer(question: Question, estimate: Estimate, *, was_stopped: bool) -> None:
    def resume(**stop: Any) -> None:
        key = ("estimate", question.key)
        jobs.forget(key)

        def work(progress: Progress) -> Iterator[Estimate]:
            if stop.get("fraction") == 1:
                yield estimate.refine(progress=progress, **stop)
            else:
                yield from estimate.steps(progress=progress, **stop)

        jobs.start(key, work, estimate)

    if not estimate.exact:
        goal = (
            {"rel_error": question.rel_error}
            if was_stopped
            else {"fraction": min(1, 2 * estimate.fraction) or 1}
        )
        st.button(
            "Continue",
            on_click=resume,
            kwargs=goal,
            help=None if was_stopped else "Read as much again.",
        )
        st.button("Compute exactly", on_click=resume, kwargs={"fraction": 1})


def _show(estimate: Estimate, controls: Callable[[], None]) -> str:
    """The answer and its pictures. Gives the column that they are about."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{escape(wording.basis(estimate))}**", width="stretch")
        controls()
    for note in estimate.notes:
        st.caption(escape(note))
    names = estimate.measure_names
    column = st.selectbox("Draw", names, len(names) - 1, width=300) if len(names) > 1 else names[0]
    groups = estimate.by_group(column=column)
    result, curve = st.columns(2, gap="large")
    with result:
        if estimate.is_grouped:
            widgets.draw(charts.intervals(groups, is_exact=estimate.exact))
        else:
            line = wording.estimate_lines(estimate)[0]
            st.metric(escape(estimate.label(column)), escape(line[column] or "no value"))
            st.caption(escape(line.get(f"{column} interval", "")))
    with curve:
        widgets.draw(
            charts.convergence(
                estimate.by_group(column=column, history=True), is_exact=estimate.exact
            )
        )
    return column


def _explore(question: Question, estimate: Estimate, column: str) -> None:
    values, blocks, methods = st.tabs(
        ["Values", "Block by block", "Why blocks?"], key="estimate-tab", on_change="rerun"
    )
    if values.open:
        with values:
            if lines := wording.estimate_lines(estimate, _MOST_ROWS):
                widgets.lines(lines)
            _difference(estimate, column)
    key = (question.key, column)
    if blocks.open:
        with blocks:
            st.caption(
                "What each block would say on its own. The estimate pools their rows; it is not their average."
            )
            found = jobs.result(("blocks", *key), lambda _: estimate.block_values(column=column))
            widgets.draw(charts.block_values(found), "There are no numbers to draw.")
    if methods.open:
        with methods:
            st.caption(
                "The statistic of all groups together, with its bootstrap interval, from equally many rows "
                "taken in three ways. The dashed line is the exact value."
            )
            rows = jobs.result(
                ("methods", *key),
                lambda progress: estimate.compare_methods(column=column, progress=progress),
            )
            groups = rows.with_columns(group=pl.struct("method"))
            widgets.draw(charts.intervals(groups, is_exact=False, truth=rows["truth"][0]))


def _difference(estimate: Estimate, column: str) -> None:
    groups = estimate.by_group(column=column).drop_nulls("value").head(_MOST_ROWS)
    if groups.height < 2 or not groups["value"].dtype.is_numeric():
        return
    keys, labels = groups["group"].to_list(), list(map(wording.group_label, groups["group"]))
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
