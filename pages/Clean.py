"""Write rules, see their effect at once, and only then run them over the table."""

import streamlit as st

from aliquot.errors import RuleError
from aliquot.ui import cleaning, frame, rule_editor, rulebook, widgets
from aliquot.ui.text import escape

with frame.table_page("Clean", raw=True) as table:
    rules = rulebook.load(table.entry)
    suggested, chosen = st.columns(2, gap="large")
    suggested.subheader("Suggestions", anchor=False)
    with chosen:
        st.subheader("Your rules", anchor=False)
        cleaned, effect = table, None
        try:
            if rules:
                cleaned = table.cleaned(rules)
                effect = cleaned.effect()
                st.caption(f"Rows kept: {escape(effect.rows_kept)}")
            else:
                st.caption("None yet. Accept a suggestion or add a rule. Your file never changes.")
        except RuleError as error:
            st.error(escape(error))
        rule_editor.listing(table, rules, effect)
        rule_editor.actions(table, rules, cleaned.layout.names)
    if rules and not effect:
        st.stop()
    with suggested:
        cleaning.suggestions(cleaned, rules)
    if effect:
        cleaning.before_and_after(cleaned, effect)
        cleaning.export(cleaned)
        widgets.reproduce(
            f"{cleaned.python}\nds.effect()\nds.write('clean.parquet')",
            cleaned.command("clean", "clean.parquet"),
        )
