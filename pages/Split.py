"""Train and test parts, with their sizes, balance, drift and leaks."""

import streamlit as st

from aliquot.charts import split as charts
from aliquot.charts import split_wording as wording
from aliquot.ui import frame, jobs, parts, split_settings, split_views, splitting, widgets
from aliquot.ui.text import escape

with frame.table_page("Split") as table:
    answer, side = st.columns([5, 2], gap="large")
    with answer:
        jobs.outcome(parts.writing(table.version))
    written = parts.find(table.entry)
    if written and written.basis == table.version:
        request = splitting.request_of(table, written.split)
        with side:
            st.write(escape(wording.recipe(written.split)))
            st.button(
                "Split it another way",
                on_click=split_settings.start_over,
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
            widgets.draw(charts.sizes(written.split))
            split_views.verdicts(jobs.awaited(splitting.checked(table, written.split)))
    else:
        with side:
            request = split_settings.ask(table)
        with answer:
            is_whole = table.stored.n_rows <= 2 * splitting.trial_rows(table)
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
            widgets.draw(charts.sizes(outcome.split, outcome.scale))
            split_views.verdicts(outcome)
    widgets.reproduce(request.python, request.command)
