"""The Estimate page's answer, as it narrows."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import streamlit as st

from aliquot.app import downloads, jobs, journal, widgets
from aliquot.app.code import reproduce
from aliquot.app.markdown import escape
from aliquot.app.question import Question
from aliquot.app.settings import Settings
from aliquot.app.widgets import draw
from aliquot.display import estimate as display
from aliquot.display import formatting
from aliquot.display.document import Document, Notes, Plot, Text, describe
from aliquot.display.identifiers import in_result
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.engine.results import scalars
from aliquot.errors import Cancelled
from aliquot.sql.estimate import EXPRESSION, Estimate
from aliquot.sql.exact_rows import ExactRows


def answer(question: Question) -> None:
    """Start on the question if nobody has yet, and show the answer as it stands."""
    reached = question.table.settings("answer")
    fraction = reached.get("fraction") if reached.get("question") == question.key else None

    def work(progress: Progress) -> Iterator[Estimate | ExactRows]:
        if not isinstance(started := question.start(progress), Estimate):
            yield started
        elif fraction:
            yield started.refine(fraction=fraction, progress=progress)
        else:
            yield from started.steps(rel_error=question.rel_error, progress=progress)

    job = jobs.start(question.key, work)
    job.wait()
    if job.is_running:
        st.fragment(_live, run_every=0.4)(job, reached)
        return
    if job.error and not isinstance(job.error, Cancelled):
        jobs.forget(question.key)
        if job.latest is None:
            raise job.error
        jobs.show(job.error)
    if (found := job.latest) is None:
        st.button("Start again", on_click=jobs.forget, args=(question.key,))
        return
    if isinstance(found, ExactRows):
        draw(describe(found), Text(f"{counted(found.rows.height, 'row')}.", "caption"))
        _keep(question, found, describe(found, query=question.condition), {})
        return
    column = _show(found, reached, lambda: _steer(question, found, was_stopped=bool(job.error)))
    # The share that was read gives the same rows again, however the user came to it.
    stop = {"fraction": _share_drawn(found)} if found.rows_read else {}
    reached.update({"question": question.key, "fraction": stop.get("fraction")})
    views = {"Values": _values}
    if column is not None and found.statistic(column) != EXPRESSION:
        views |= {"Block by block": _blocks, "Why blocks?": _methods}
    try:
        if column is not None:
            widgets.tabs("estimate-tab", views, question, found, column)
    finally:  # Also if a tab stops the page.
        document = describe(found, where=question.condition, most=journal.MOST_LINES)
        _keep(question, found, document, stop or {"rel_error": question.rel_error})


def _share_drawn(estimate: Estimate) -> float:
    """Unlike `estimate.fraction`, it leaves out the tail index, which would add a block."""
    if estimate.is_final:
        return 1
    blocks = estimate.run.blocks
    return estimate.run.blocks_read * int(blocks.sizes.sum()) / (len(blocks) * blocks.table_rows)


def _keep(
    question: Question, found: Estimate | ExactRows, document: Document, stop: dict[str, float]
) -> None:
    table, python = question.table, question.python(**stop)
    settings = table.settings("estimate").all()
    about, names = question.python(), in_result(found) if question.joined else []
    journal.note(
        table, "estimate", document, python, about=about, settings=settings, identifiers=names
    )
    reproduce(python, question.command(**stop))


def _live(job: jobs.Job[Any], kept: Settings) -> None:
    if not job.is_running:
        st.rerun()

    def stop() -> None:
        st.button("Stop", on_click=job.cancel, type="primary")
        st.progress(job.done, escape(job.stage), width=200)

    if isinstance(job.latest, Estimate):
        with downloads.paused():
            _show(job.latest, kept, stop)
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

    if not estimate.is_final:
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


def _show(estimate: Estimate, kept: Settings, controls: Callable[[], None]) -> str | None:
    """The answer and its pictures. Gives the column that they are about, if there are any."""
    with st.container(horizontal=True, vertical_alignment="center"):
        asked, basis = escape(display.question(estimate)), escape(display.basis(estimate))
        st.markdown(f"**{asked}.** {basis}", width="stretch")
        controls()
    draw(Notes(estimate.notes, "caption"))
    if not (names := estimate.measure_names) or not len(estimate):
        draw(display.values(estimate), data=estimate.to_frame)
        return None
    column: str = names[-1]
    if len(names) > 1:
        column = kept.selectbox("drawn", "Draw", names, column, width=300)
    history = estimate.by_group(column=column, history=True)
    curves = display.convergence(history, is_exact=estimate.exact)
    places = st.columns(2 if curves else 1, gap="large")
    with places[0]:
        if estimate.is_grouped:
            draw(display.groups(estimate, column), data=estimate.to_frame)
        else:
            line = display.estimate_lines(estimate)[0]
            st.metric(escape(estimate.label(column)), escape(line[column] or "no value"))
            st.caption(escape(line.get(f"{column} interval", "")))
    if curves:
        with places[1]:
            caption = "How the answer and its interval settled as more rows were read."
            draw(Plot(curves, caption), data=estimate.history)
    return column


def _values(question: Question, estimate: Estimate, column: str) -> None:
    draw(display.values(estimate), data=estimate.to_frame)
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
