"""Write rules, see their effect at once, and only then run them over the table."""

from pathlib import Path

import streamlit as st

from aliquot.charts import quality as charts
from aliquot.charts import wording
from aliquot.errors import RuleError
from aliquot.ui import frame, jobs, rule_editor, rulebook, widgets
from aliquot.ui.text import escape, python_call

with frame.table_page("Clean", "Cleaning", raw=True) as table:
    rules = rulebook.load(table.entry)
    key = (table.version, rules.to_toml())
    suggested, chosen = st.columns(2, gap="large")
    with chosen:
        st.subheader("Your rules", anchor=False)
        try:
            cleaned = table.cleaned(rules).dataset
            effect = jobs.result(("effect", *key), lambda _: cleaned.effect())
        except RuleError as error:
            st.error(escape(error))
            rule_editor.listing(table, rules, None)
            rule_editor.actions(table, rules, table.dataset.columns)
            st.stop()
        st.caption(
            f"Rows kept: {escape(effect.rows_kept)}"
            if rules
            else "None yet. The table itself never changes."
        )
        rule_editor.listing(table, rules, effect)
        rule_editor.actions(table, rules, cleaned.columns)
    results = st.container()
    widgets.reproduce(
        f"{table.python}\nrules = aq.Rules.load('rules.toml')\n{python_call('ds.clean(rules).write', 'clean.parquet')}",
        table.command("clean", "clean.parquet", rules="rules.toml"),
    )

    if rules:
        with results:
            st.subheader("Before and after", anchor=False)
            name = st.selectbox("Column", effect.columns, width=320)
            figures, bars = jobs.result(
                ("column", *key, name),
                lambda _: (effect.statistics(name), effect.distribution(name)),
            )
            numbers, before, after = st.columns([4, 3, 3])
            with numbers:
                widgets.lines(wording.before_and_after(figures))
            for when, place in (("before", before), ("after", after)):
                with place:
                    widgets.draw(charts.distribution(bars, when), f"No values {when}.")

            st.subheader("Apply to every row", anchor=False)
            with (
                st.form("write", border=False),
                st.container(horizontal=True, vertical_alignment="bottom"),
            ):
                default = (
                    Path.cwd()
                    / f"{table.entry.name.split('.')[0].strip('*/') or 'table'}-clean.parquet"
                )
                target = st.text_input("Write a .parquet, .csv or .aq to", str(default))
                overwrite = st.checkbox("Replace it")
                if st.form_submit_button("Write", type="primary"):
                    jobs.forget(("write", *key))
                    jobs.start(
                        ("write", *key),
                        lambda p: cleaned.write(target, overwrite=overwrite, progress=p),
                    )
            if report := jobs.outcome(("write", *key)):
                written = f"Wrote {report.rows_out:,} of {report.rows_in:,} rows to {report.path}."
                st.success(escape(" ".join([written, *report.notes])))
                st.dataframe(report.to_frame(), hide_index=True)

    with suggested:
        st.subheader("Suggestions", anchor=False)
        search = st.session_state.get(f"duplicates-{table.version}") or None
        subject = cleaned if rules else table.dataset
        found = jobs.result(
            ("suggest", *key, search), lambda p: subject.suggestions(duplicates=search, progress=p)
        )
        rule_editor.suggestions(table, rules, found)
        if search or not found.has_searched_duplicates:
            st.checkbox(
                "Look for duplicate rows, which reads every row", key=f"duplicates-{table.version}"
            )
