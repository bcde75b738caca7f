"""How dirty each column is, down to the cells."""

import streamlit as st

from aliquot.app import page, records, widgets
from aliquot.app.quality import inside
from aliquot.app.widgets import Expression, draw, escape, python_call
from aliquot.cleaning.rules import Method
from aliquot.display import quality as display

OUTLIERS: dict[Method, str] = {
    "default": "Outliers: only the glaring ones",
    "tukey": "Outliers: as in a box plot",
    "mad": "Outliers: beyond 3 MADs",
}

with page.table_page("Quality") as table:
    # Rules that are switched off still say what counts as an error.
    checks = None if table.rules else records.load_rules(table.entry)
    headline = st.container()
    with st.container(horizontal=True, vertical_alignment="center"):
        fraction = None if table.is_small else widgets.amount("quality", table.version)
        method = st.selectbox(
            "Outliers", OUTLIERS, 0, OUTLIERS.__getitem__, label_visibility="collapsed", width=270
        )
        zoom = st.toggle("Zoom in on the faults", True)
    quality = table.quality(checks, method, fraction)
    headline.write(escape(display.headline(quality)))

    overview, detail = st.columns([3, 2], gap="large")
    with overview:
        draw(display.dirtiest(quality, zoom=zoom))
    with detail:
        inside(quality, (table.version, repr(checks), method, fraction))
    shares = st.expander("All shares, with their intervals", key="shares", on_change="rerun")
    if shares.open:
        with shares:
            draw(display.shares(quality))

    options = {"fraction": fraction, "outliers": None if method == "default" else method}
    path = str(table.entry.rules_path) if checks else None
    given = [Expression(python_call("aq.Rules.load", path))] if path else []
    widgets.reproduce(
        f"{table.python}\n{python_call('ds.quality', *given, **options)}.to_frame()",
        # The command judges rows by rules, and does not clean them first.
        None if table.rules else table.command("quality", rules=path, **options),
    )
