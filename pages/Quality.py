"""How dirty each column is, down to the cells."""

import polars as pl
import streamlit as st

from aliquot.charts import quality as charts
from aliquot.charts import wording
from aliquot.quality.classes import FAULTS
from aliquot.quality.rules import Method
from aliquot.ui import frame, jobs, rulebook, widgets
from aliquot.ui.text import escape, python_call

FENCES: dict[str, Method] = {
    "Cautious fences": "default",
    "Tukey's fences": "tukey",
    "3 median deviations": "mad",
}

with frame.table_page("Quality") as table:
    checks = None if table.rules else rulebook.load(table.entry)
    headline = st.empty()
    with st.container(horizontal=True, vertical_alignment="center"):
        fraction = widgets.AMOUNTS[
            st.selectbox("Read", widgets.AMOUNTS, label_visibility="collapsed", width=170)
        ]
        method = FENCES[st.selectbox("Outliers", FENCES, label_visibility="collapsed", width=210)]
        zoom = st.toggle("Zoom in on the dirt", True)
        frame.link("pages/Clean.py", table.entry, "Clean it")
    quality = jobs.result(
        ("quality", table.version, repr(checks), fraction, method),
        lambda progress: table.dataset.quality(
            checks, outliers=method, fraction=fraction, progress=progress
        ),
    )
    headline.write(escape(wording.quality_headline(quality)))

    overview, detail = st.columns(2, gap="large")
    with overview:
        widgets.draw(charts.ratios(quality, zoom=zoom))
        st.caption(
            "An error does not fit its column's type or breaks one of your checks. An outlier lies far from the rest."
            + (
                f" These are the {charts.MOST_COLUMNS} dirtiest columns."
                if len(table.dataset.columns) > charts.MOST_COLUMNS
                else ""
            )
        )
    with detail:
        ranked = quality.to_frame().sort(
            -pl.col("error") - pl.col("outlier"), "valid", maintain_order=True
        )
        name = st.selectbox("Look inside", ranked["column"].to_list())
        shares = ranked.filter(column=name).row(0, named=True)
        worst = next((kind for kind in ("error", "outlier") if shares[kind]), "missing")
        kind = st.segmented_control(
            "Cells",
            FAULTS,
            default=worst,
            required=True,
            label_visibility="collapsed",
            key=f"fault-{name}",
        )
        examples = quality.examples(name, kind)
        if examples.is_empty():
            st.caption("None was found.")
        else:
            widgets.lines(
                [
                    {
                        "Source row, from 0": f"{row:,}",
                        "Value": repr(value)[:200] if isinstance(value, str) else str(value)[:200],
                    }
                    for row, value in examples.head(8).rows()
                ]
            )
        if drawing := charts.ratio_convergence(quality, name):
            widgets.draw(drawing)
    with st.expander("All shares, with their intervals"):
        widgets.lines(wording.quality_lines(quality))
    options = {"fraction": fraction, "outliers": None if method == "default" else method}
    path = str(table.entry.rules_path)
    call = python_call("ds.quality", **options).replace(
        "(", f"(aq.Rules.load({path!r}), " if checks else "(", 1
    )
    widgets.reproduce(
        f"{table.python}\n{call}.to_frame()",
        None
        if table.rules
        else table.command("quality", rules=path if checks else None, **options),
    )
