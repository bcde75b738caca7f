"""Every column at a glance, then each in full."""

import streamlit as st

from aliquot.charts import profile as charts
from aliquot.charts import wording
from aliquot.charts.report import report
from aliquot.output import spreadsheet_csv
from aliquot.ui import frame, jobs, reading, widgets
from aliquot.ui.text import python_call
from aliquot.units import counted

with frame.table_page("Profile") as table:
    fraction = widgets.AMOUNTS[
        st.session_state.get(amount := f"amount-{table.version}", "A quick look")
    ]
    quick = jobs.result(("profile", table.version), lambda _: table.dataset.profile())
    with st.container(horizontal=True, vertical_alignment="center"):
        summary = st.empty()
        if not quick.exact:
            st.selectbox(
                "Read", widgets.AMOUNTS, key=amount, label_visibility="collapsed", width=160
            )
    profile = quick
    if fraction:
        key = ("profile", table.version, fraction)
        profile = jobs.result(key, lambda p: table.dataset.profile(fraction=fraction, progress=p))
    summary.write(wording.headline(profile))
    reading.notes(table)

    overview, detail, alerts, together, missing = st.tabs(
        ["Overview", "Column by column", "Alerts", "Correlations", "Missing values"],
        key="tab",
        on_change="rerun",
    )
    if overview.open:
        with overview:
            if profile.alerts:
                st.caption(f"{counted(len(profile.alerts), 'alert')}: see the tab Alerts.")
            widgets.lines(
                [
                    {
                        "Column": c.name,
                        "Shape": wording.shape(c),
                        **wording.overview(c, profile.n_rows),
                    }
                    for c in profile.columns.values()
                ],
                column_config={"Shape": st.column_config.BarChartColumn(y_min=0, width=130)},
            )
    if detail.open:
        with detail:
            column = profile[st.selectbox("Column", profile.columns, key=f"column-{table.version}")]
            numbers, picture = st.columns(2, gap="large")
            with numbers:
                widths = {"Statistic": 150, "Value": 110, "Interval": 200}
                widgets.lines(
                    wording.details(column, profile.n_rows),
                    column_config={n: st.column_config.Column(width=w) for n, w in widths.items()},
                )
            with picture:
                widgets.draw(
                    charts.distribution(column), "There are no values to draw, or none that repeat."
                )
    if alerts.open:
        with alerts:
            if profile.alerts:
                widgets.lines([wording.alert_line(alert) for alert in profile.alerts])
            else:
                st.success("Nothing stands out.")
    if together.open:
        with together:
            st.subheader("Between numbers", anchor=False)
            st.caption(
                "From −1 (one falls as the other rises) to 1. A wide table shows its closest pairs."
            )
            widgets.draw(charts.heatmap(profile, "pearson"), "Fewer than two numeric columns vary.")
            st.subheader("Between categories", anchor=False)
            st.caption("From 0 (unrelated) to 1 (one gives the other away).")
            widgets.draw(
                charts.heatmap(profile, "cramers_v"), "Fewer than two columns have few values."
            )
    if missing.open:
        with missing:
            st.caption("The commonest sets of columns that are missing in the same row.")
            widgets.draw(charts.missingness(profile), "No cell is missing.")

    with st.container(horizontal=True):
        st.download_button(
            "Download the report",
            lambda: report(profile, table.dataset.quality()),
            "profile.html",
            "text/html",
        )
        st.download_button("JSON", profile.to_json, "profile.json", "application/json")
        st.download_button(
            "CSV", lambda: spreadsheet_csv(profile.to_frame()), "profile.csv", "text/csv"
        )
    reading.panel(table)
    widgets.reproduce(
        f"{table.python}\n{python_call('ds.profile', fraction=fraction)}",
        table.command("profile", fraction=fraction),
    )
