"""The Estimate page's answer: steering the work, and showing where it stands."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import streamlit as st

from aliquot.charts import estimate as charts
from aliquot.charts import sections, wording
from aliquot.errors import Cancelled
from aliquot.estimate.result import Estimate
from aliquot.estimate.sql import ExactRows
from aliquot.results import scalars
from aliquot.tasks import Progress
from aliquot.ui import jobs, journal, widgets
from aliquot.ui.questions import Question
from aliquot.ui.text import escape

_MOST_ROWS = 1000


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
    section = sections.estimate(job.latest, question.condition)
    journal.note(question.table, "estimate", section, question.python)
    if isinstance(job.latest, ExactRows):
        st.info(escape(" ".join(job.latest.notes)))
        widgets.preview(job.latest.rows.head(_MOST_ROWS))
        st.caption(f"{job.latest.rows.height:,} rows; at most {_MOST_ROWS:,} are shown.")
        return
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
        asked, basis = escape(wording.question(estimate)), escape(wording.basis(estimate))
        st.markdown(f"**{asked}.** {basis}", width="stretch")
        controls()
    for note in estimate.notes:
        st.caption(escape(note))
    names = estimate.measure_names
    column = st.selectbox("Draw", names, len(names) - 1, width=300) if len(names) > 1 else names[0]
    history = estimate.by_group(column=column, history=True)
    curves = charts.convergence(history, is_exact=estimate.exact)
    places = st.columns(2 if curves else 1, gap="large")
    with places[0]:
        if estimate.is_grouped:
            groups = estimate.by_group(column=column)
            bound = estimate.bounds.get(column)
            widgets.draw(charts.intervals(groups, is_exact=estimate.exact, bound=bound))
        else:
            line = wording.estimate_lines(estimate)[0]
            st.metric(escape(estimate.label(column)), escape(line[column] or "no value"))
            st.caption(escape(line.get(f"{column} interval", "")))
    if curves:
        with places[1]:
            st.caption("How the answer and its interval settled as more rows were read")
            widgets.draw(curves)
    return column


def _values(question: Question, estimate: Estimate, column: str) -> None:
    if lines := wording.estimate_lines(estimate, _MOST_ROWS):
        widgets.lines(lines)
    _difference(estimate, column)


def _blocks(question: Question, estimate: Estimate, column: str) -> None:
    st.caption(
        "What each block would say on its own. The estimate pools their rows; it is not their "
        "average."
    )
    found = jobs.result(
        ("blocks", question.key, column), lambda _: estimate.block_values(column=column)
    )
    widgets.draw(charts.block_values(found), "There are no numbers to draw.")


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
    widgets.draw(charts.intervals(groups, is_exact=False, truth=rows["truth"][0]))


def _difference(estimate: Estimate, column: str) -> None:
    groups = estimate.by_group(column=column).drop_nulls("value").head(_MOST_ROWS)
    if groups.height < 2 or not groups["value"].dtype.is_numeric():
        return
    keys = scalars(groups["group"])
    labels = list(map(wording.group_label, keys))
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
