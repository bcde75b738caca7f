"""Train and test parts, with their sizes, balance, drift and leaks."""

import streamlit as st

from aliquot.charts import split as charts
from aliquot.charts import split_wording as wording
from aliquot.split.keys import PARTITION_ROWS
from aliquot.ui import frame, jobs, split, widgets
from aliquot.ui.text import escape

with frame.table_page("Split") as table:
    answer, side = st.columns([5, 2], gap="large")
    with side:
        request = split.settings(table)
        job = request.job(is_asked=st.button("Write the parts", type="primary", width="stretch"))
    request.reproduce()
    with answer:
        if job is None:
            st.info("This table is too large for a trial run. Write the parts to see their report.")
            st.stop()
        jobs.watch(job)
        if job.error:
            st.warning(escape(job.error))
            st.stop()
        parts, report = job.result.split, job.result.report
        if job.result.is_kept:
            st.success(f"Wrote the parts to {escape(parts.path)}.")
        else:
            st.caption("A trial run on every row. Writing the parts gives these very ones.")
        widgets.draw(charts.sizes(parts))
        with st.container(horizontal=True):
            st.badge(wording.leak_verdict(report), color="green" if report.passed else "red")
            verdict = escape(wording.drift_verdict(report))
            st.badge(verdict, color="orange" if report.drifting else "green")
        if parts.notes:
            st.info("\n".join(f"- {escape(note)}" for note in parts.notes[:8]))

        drift, balance, leaks, apportioning = st.tabs(
            ["Drift", "Class balance", "Leaks", "Apportioning"], key="view", on_change="rerun"
        )
    if drift.open:
        with drift:
            st.caption(
                "The largest gap between two parts' shares of rows, from 0 to 1. Lines are 95% "
                "bounds where a sample was read. Beyond the dashes a gap is notable."
            )
            widgets.draw(charts.drift(report), "There is nothing to compare.")
            if columns := list(dict.fromkeys(own.column for own in report.drift)):
                widgets.draw(charts.spread(report, st.selectbox("Look closer at", columns)))
    if balance.open:
        with balance:
            widgets.draw(charts.balance(report), "Choose a column whose classes to keep even.")
            if lines := wording.balance(report):
                st.caption(wording.hidden_classes(report))
                widgets.lines(lines)
    if leaks.open:
        with leaks:
            widgets.draw(charts.leaks(report))
            for leak in report.leaks[:10]:
                st.write(escape(wording.leak_sentence(leak, report)))
            if report.spans:
                widgets.lines(wording.spans(report))
    if apportioning.open:
        with apportioning:
            if parts.manifest.partitions:
                st.caption(
                    f"Rows are dealt in partitions of {PARTITION_ROWS:,}. In a plain split each "
                    "gives a part its quota, rounded at random so that the totals are exact."
                )
                widgets.draw(charts.apportioning(parts))
                st.dataframe(parts.apportioning().head(10_000), hide_index=True)
            else:
                st.caption("Whole blocks were dealt, so no rows were apportioned.")
