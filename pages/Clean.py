"""Write rules, see their effect at once, and only then run them over the table."""

import streamlit as st

from aliquot.app import clean, page
from aliquot.app.code import python_call, reproduce
from aliquot.app.markdown import escape
from aliquot.app.rules import load
from aliquot.errors import RuleError

with page.table_page("Clean", raw=True) as table:
    rules = load(table.entry)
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
        columns = list(dict.fromkeys([*cleaned.schema.names, *table.schema.names]))
        clean.problem()
        clean.listing(table, rules, effect, columns)
        clean.actions(table, rules, cleaned.schema.names)
    if rules and not effect:
        st.stop()
    with suggested:
        clean.suggestions(cleaned, rules)
        page.link("Quality", table.entry, "Quality lists further flaws, with example rows")
    if effect:
        clean.before_and_after(cleaned, effect)
        clean.export(cleaned)
        target = table.output_name("clean", ".parquet")
        write = python_call("ds.write", target, overwrite=True)
        reproduce(
            f"{cleaned.python}\nprint(ds.effect())\nprint({write})",
            cleaned.command("clean", target, overwrite=True),
        )
