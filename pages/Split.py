"""Train and test parts, with their sizes, balance, drift and leaks."""

import streamlit as st

from aliquot.app import jobs, page, parts, split
from aliquot.app.code import reproduce
from aliquot.app.markdown import escape
from aliquot.app.widgets import draw
from aliquot.display import split as display
from aliquot.display.document import Plot, Text

with page.table_page("Split") as table:
    answer, side = st.columns([5, 2], gap="large")
    with answer:
        jobs.outcome(parts.job(table.version))
        try:
            written = parts.find(table.entry)
        except parts.PartsLost as error:
            st.warning(f"{escape(error)} Write them again.")
            written = None
    if written and table.is_basis(written.basis):
        request = split.request_of(table, written.split)
        with side:
            draw(Text(display.method(written.split)))
            st.button(
                "Split it another way",
                on_click=split.start_over,
                args=(table, written.split),
                help="These parts stay on disk, but the next pages stop using them.",
            )
        with answer:
            st.success(
                f"Wrote the parts to {escape(written.split.path)}. "
                + (
                    "Sparsity and Models now use the train part, and a model is scored on the test part."
                    if written.has_train_part
                    else "Folds have no one train part, so Sparsity and Models use the whole table."
                )
            )
            draw(Plot(display.sizes(written.split)), data=written.split.to_frame)
            split.verdicts(jobs.awaited(split.checked(table, written.split)))
    else:
        with side:
            request = split.ask(table)
        with answer:
            is_whole = table.stored.n_rows <= 2 * split.trial_rows(table)
            with st.container(horizontal=True, vertical_alignment="center"):
                basis = st.container()
                if not is_whole and table.is_small:
                    is_whole = st.toggle("Try every row")
            jobs.watch(trial := request.trial(is_whole=is_whole))
            if trial.error:  # Such as sizes that cannot be met, which other settings will cure.
                jobs.forget(trial.key)
                st.warning(escape(trial.error))
                st.stop()
            outcome = trial.result
            rows = sum(outcome.split.sizes.values())
            basis.caption(
                f"A trial on {'every row' if is_whole else f'{rows:,} random rows'}. Nothing is "
                "written yet: write the parts to carry them on to Sparsity and Models."
            )
            draw(Plot(display.sizes(outcome.split, outcome.scale)))
            split.verdicts(outcome)
    reproduce(request.python, request.command)
