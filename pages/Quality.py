"""How dirty each column is, down to the cells."""

import streamlit as st

from aliquot.app import flaws, page, rules, widgets
from aliquot.app.code import Expression, python_call, python_rules, reproduce
from aliquot.app.markdown import escape
from aliquot.app.quality import inside
from aliquot.app.widgets import draw
from aliquot.cleaning.rules import Method
from aliquot.display import quality as display

OUTLIERS: dict[Method, str] = {
    "default": "Outliers: only the glaring ones",
    "tukey": "Outliers: as in a box plot",
    "mad": "Outliers: beyond 3 MADs",
}

with page.table_page("Quality", scoped=True) as table:
    # Rules that are switched off still say what counts as an error.
    checks = None if table.rules else rules.load(table.entry)
    headline, kept = st.container(), table.settings("quality")
    with st.container(horizontal=True, vertical_alignment="center"):
        fraction = None if table.is_small else widgets.amount(kept)
        method = kept.selectbox(
            "outliers",
            "Outliers",
            OUTLIERS,
            "default",
            format_func=OUTLIERS.get,
            label_visibility="collapsed",
            width=270,
        )
        zoom = kept.toggle("zoom", "Zoom in on the faults", True)
    quality = table.quality(checks, method, fraction)
    headline.write(escape(display.headline(quality)))

    top = st.container()
    overview, detail = st.columns([3, 2], gap="large")
    with overview:
        draw(display.dirtiest(quality, zoom=zoom), data=quality.to_frame)
    with detail:
        inside(quality, kept, (table.version, repr(checks), method, fraction))
    flaws.listing(table, quality, kept, (table.version, repr(checks), method), top)
    shares = st.expander("All shares, with their intervals", key="shares", on_change="rerun")
    if shares.open:
        with shares:
            draw(display.shares(quality), data=quality.to_frame)

    options = {"fraction": 1 if table.is_small else fraction, "outliers": method}
    call = python_call("ds.quality", *[Expression("rules")] * bool(checks), **options)
    reproduce(
        "\n".join([table.python, *([python_rules(checks)] if checks else []), f"print({call})"]),
        # The command judges rows by rules, and does not clean them first.
        None if table.rules or table.where else table.command("quality", rules=checks, **options),
    )
