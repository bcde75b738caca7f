"""Listing, adding and editing rules."""

import tomllib
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from aliquot.charts import wording
from aliquot.errors import AliquotError
from aliquot.quality.describe import describe
from aliquot.quality.effect import Effect
from aliquot.quality.rulefile import KINDS, Rules
from aliquot.ui import rulebook
from aliquot.ui.table import Table
from aliquot.ui.text import escape

_PAGE = 8
_HINTS = {
    "values": "-999, unknown",
    "allowed": "yes, no",
    "mapping": "NYC = New York, LA = Los Angeles",
    "pattern": "a regular expression",
    "where": "a SQL condition, such as start <= stop",
    "date_format": "such as %d/%m/%y",
}
_VERBATIM = ("pattern", "replacement", "where", "date_format", "to")


def listing(table: Table, rules: Rules, effect: Effect | None) -> None:
    first = 0
    if len(rules) > _PAGE:
        first = _PAGE * (st.pagination(-(-len(rules) // _PAGE), key="rule-page") - 1)
    for index, rule in list(enumerate(effect.view.rules if effect else rules))[
        first : first + _PAGE
    ]:
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            changed = wording.rule_count(rule, effect.counts[index]) if effect else ""
            count = changed and f"  \n:small[:gray[{escape(changed)}]]"
            st.container().markdown(f"**{index + 1}.** {escape(describe(rule))}{count}")
            for name, icon, edited in (
                ("Move up", "arrow_upward", rules.moved(index, max(index - 1, 0))),
                ("Remove", "close", rules.without(index)),
            ):
                st.button(
                    "",
                    key=f"{name}-{index}",
                    help=name,
                    icon=f":material/{icon}:",
                    type="tertiary",
                    disabled=edited == rules,
                    on_click=rulebook.change,
                    args=(table.entry, edited),
                )


def actions(table: Table, rules: Rules, columns: list[str]) -> None:
    with st.container(horizontal=True):
        with st.popover("Add a rule"):
            _add(table, rules, columns)
        with st.popover("Edit as text"), st.form("rule-text", border=False, width=520):
            text = st.text_area("Paste a rule file, or edit this one", rules.to_toml(), height=320)
            if st.form_submit_button("Use these rules", type="primary"):
                _try(table, lambda: Rules.parse(text))
        st.button(
            "Undo",
            on_click=rulebook.undo,
            args=(table.entry,),
            disabled=not rulebook.can_undo(table.entry),
        )
        st.download_button(
            "Download", rules.to_toml(), "rules.toml", "application/toml", disabled=not rules
        )


def _add(table: Table, rules: Rules, columns: list[str]) -> None:
    kind = st.selectbox(
        "Kind of rule", KINDS, format_func=lambda name: name.replace("_", " "), width=420
    )
    with st.form(f"add-{kind}", border=False, width=420):
        fields = {
            name: info
            for name, info in KINDS[kind].model_fields.items()
            if name not in ("do", "fitted")
        }
        ordered = sorted(fields, key=lambda name: not name.startswith("column"))
        answers = {name: _ask(name, fields[name].annotation, columns) for name in ordered}
        if st.form_submit_button("Add", type="primary"):
            _try(
                table,
                lambda: rules.add(
                    do=kind, **{k: v for k, v in answers.items() if v not in (None, "", [], {})}
                ),
            )


def _ask(name: str, annotation: Any, columns: list[str]) -> Any:
    label = name.replace("_", " ").capitalize()
    if name.startswith("column"):
        return st.multiselect(label, columns) if name == "columns" else st.selectbox(label, columns)
    if name == "day_first":
        return st.selectbox(label, [True, False], None)
    literals = (part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal)
    if choices := [choice for literal in literals for choice in get_args(literal)]:
        return st.selectbox(label, choices, 0 if get_origin(annotation) is Literal else None)
    text = st.text_input(label, placeholder=_HINTS.get(name))
    items = [item.strip() for item in text.split(",") if item.strip()]
    if name == "mapping":
        return {old.strip(): new.strip() for old, _, new in (item.partition("=") for item in items)}
    if name in ("values", "allowed"):
        return list(map(_value, items))
    return text if name in _VERBATIM else _value(text)


def _value(text: str) -> Any:
    """A number, date or truth value if it is written as one, else the text."""
    try:
        return tomllib.loads(f"v = {text}")["v"]
    except tomllib.TOMLDecodeError:
        return text


def _try(table: Table, make: Callable[[], Rules]) -> None:
    try:
        rules = make()
    except AliquotError as error:
        st.error(escape(error))
    else:
        rulebook.change(table.entry, rules)
        st.rerun()
