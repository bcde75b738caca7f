"""The Clean page's parts: rules to accept, what they do to a column, and writing the result."""

import streamlit as st

from aliquot.charts import quality as charts
from aliquot.charts import wording
from aliquot.quality.describe import describe
from aliquot.quality.effect import Effect
from aliquot.quality.rulefile import Rules
from aliquot.ui import defaults, jobs, rulebook, widgets
from aliquot.ui.table import Table
from aliquot.ui.text import escape

_MOST_SUGGESTIONS = 6


def suggestions(table: Table, rules: Rules) -> None:
    """`table` is cleaned by the `rules` already, so nothing is suggested twice."""
    search = st.session_state.get(key := f"duplicates-{table.entry.key}") or None
    found = table.result(
        ("suggest", search), lambda p: table.dataset.suggestions(duplicates=search, progress=p)
    )
    if not found.items:
        st.caption("Nothing more to suggest." if rules else "Nothing to suggest.")
    for number, suggestion in enumerate(found.items[:_MOST_SUGGESTIONS]):
        subject = "" if suggestion.column is None else f" in {escape(suggestion.column)}"
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.container().markdown(
                f"**{suggestion.kind.capitalize()}**{subject}  \n"
                f":small[:gray[{escape(suggestion.evidence)}]]",
            )
            st.button(
                "Accept",
                key=f"accept-{number}",
                help=f"Adds: {escape(' · '.join(map(describe, suggestion.rules)))}",
                on_click=rulebook.change,
                args=(table.entry, rules + suggestion.rules),
            )
    if len(found) > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            everything = (table.entry, rules + found.rules)
            st.button(
                f"Accept all {len(found):,}",
                on_click=rulebook.change,
                args=everything,
                type="primary",
            )
            if len(found) > _MOST_SUGGESTIONS:
                with st.popover("List them all"), st.container(width=700):
                    widgets.preview(found.to_frame())
    if search or not found.has_searched_duplicates:
        st.checkbox("Look for duplicate rows, which reads every row", key=key)


def before_and_after(table: Table, effect: Effect) -> None:
    st.subheader("Before and after", anchor=False)
    name = st.selectbox("Column", effect.columns, width=320)
    figures, bars = table.result(
        ("column", name), lambda _: (effect.statistics(name), effect.distribution(name))
    )
    numbers, before, after = st.columns([4, 3, 3])
    with numbers:
        widgets.lines(wording.before_and_after(figures))
    for when, place in (("before", before), ("after", after)):
        with place:
            widgets.draw(charts.distribution(bars, when), f"No values {when}.")


def export(table: Table) -> None:
    st.subheader("Write the cleaned table", anchor=False)
    st.caption("The other pages need no file: they apply the rules as they read.")
    key = ("write", table.version)
    with st.form("write", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        target, overwrite = widgets.destination(
            "Write a .parquet, .csv or .aq to",
            defaults.output(table, "clean", ".parquet"),
            key="to",
        )
        if st.form_submit_button("Write"):
            jobs.restart(
                key, lambda p: table.dataset.write(target, overwrite=overwrite, progress=p)
            )
    if report := jobs.outcome(key):
        written = f"Wrote {report.rows_out:,} of {report.rows_in:,} rows to {report.path}."
        st.success(escape(" ".join([written, *report.notes])))
        widgets.preview(report.to_frame())
