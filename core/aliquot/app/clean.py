"""The Clean page: listing and editing rules, what they do to a column, and writing the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import streamlit as st

from aliquot.api.workspace import Entry
from aliquot.app import inputs, jobs
from aliquot.app import rules as kept_rules
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.cleaning.effect import Effect
from aliquot.cleaning.rule_file import KINDS, Rules
from aliquot.cleaning.rules import Rule, describe
from aliquot.cleaning.suggestions import Suggestion
from aliquot.display import quality as display
from aliquot.errors import AliquotError, RuleError

_RULES_A_PAGE, _SUGGESTIONS_A_PAGE = 8, 6


def _page_of(count: int, size: int, key: str) -> range:
    pages = -(-count // size)
    first = size * (st.pagination(pages, key=key) - 1) if pages > 1 else 0
    return range(count)[first : first + size]


def _attempt(change: Callable[[], object]) -> None:
    """For a button's callback, which cannot draw in place: `problem` shows what went wrong."""
    try:
        change()
    except AliquotError as error:
        st.session_state["rule-problem"] = str(error)


def problem() -> None:
    place = st.empty()  # Always there, so that an open form stays open.
    if text := st.session_state.pop("rule-problem", None):
        place.error(escape(text))


def listing(table: PageTable, rules: Rules, effect: Effect | None, columns: list[str]) -> None:
    for index in _page_of(len(rules), _RULES_A_PAGE, "rule-page"):
        rule = rules.rules[index]
        fitted = effect.view.rules.rules[index] if effect else rule
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            changed = display.rule_count(fitted, effect.counts[index]) if effect else ""
            count = changed and f"  \n:small[:gray[{escape(changed)}]]"
            st.container().markdown(f"**{index + 1}.** {escape(describe(fitted))}{count}")
            with st.popover("Edit", type="tertiary"):
                _edit(table.entry, index, rule, columns)
            for name, icon, edit in (
                ("Move up", "arrow_upward", lambda all, at: all.moved(at, max(at - 1, 0))),
                ("Remove", "close", Rules.without),
            ):
                st.button(
                    "",
                    key=f"{name}-{index}",
                    help=name,
                    icon=f":material/{icon}:",
                    type="tertiary",
                    disabled=name == "Move up" and not index,
                    on_click=kept_rules.change_one,
                    args=(table.entry, index, rule, edit),
                )


def _edit(entry: Entry, index: int, rule: Rule, columns: list[str]) -> None:
    def replaced(rules: Rules, at: int) -> Rules:
        return replace(rules, rules=(*rules.rules[:at], *read(), *rules.rules[at + 1 :]))

    with st.form(key := f"edit-{index}-{hash(repr(rule))}", border=False, width=420):
        read = kept_rules.ask(rule.do, columns, rule, key)
        save = partial(kept_rules.change_one, entry, index, rule, replaced)
        st.form_submit_button("Save", type="primary", on_click=_attempt, args=(save,))


def actions(table: PageTable, rules: Rules, columns: list[str]) -> None:
    entry = table.entry
    with st.container(horizontal=True):
        with st.popover("Add a rule"):
            _add(entry, columns)
        with st.popover("Rule file"), st.container(width=520):
            _upload(entry)
            _edit_text(entry, rules)
        can_undo = bool(entry.record.earlier_rules)
        st.button("Undo", on_click=kept_rules.undo, args=(entry,), disabled=not can_undo)
        st.download_button(
            "Download the rules",
            rules.to_toml(),
            "rules.toml",
            "application/toml",
            disabled=rules == Rules(),
        )


def _add(entry: Entry, columns: list[str]) -> None:
    kind = st.selectbox(
        "Kind of rule", KINDS, format_func=lambda name: name.replace("_", " "), width=420
    )
    with st.form(key := f"add-{kind}", border=False, width=420):
        read = kept_rules.ask(kind, columns, None, key)
        add = lambda: kept_rules.add(entry, read())  # noqa: E731
        st.form_submit_button("Add", type="primary", on_click=_attempt, args=(add,))


def _upload(entry: Entry) -> None:
    key = f"rule-file-{st.session_state.setdefault('rule-files', 0)}"

    def add() -> None:
        st.session_state["rule-files"] += 1  # Another key empties the widget.
        file = st.session_state[key]
        try:
            kept_rules.add(entry, Rules.parse(file.getvalue().decode("utf-8-sig"), file.name))
        except UnicodeError:
            raise RuleError(f"Cannot read {file.name}: it is not UTF-8.") from None

    st.file_uploader("Add the rules of a file", key=key, on_change=_attempt, args=(add,))


def _edit_text(entry: Entry, shown: Rules) -> None:
    def edited(now: Rules) -> Rules:
        from_other_tabs = Rules(rule for rule in now if rule not in shown.rules)
        return Rules.parse(st.session_state[key]) + from_other_tabs

    key = f"rule-text-{hash(text := shown.to_toml())}"
    with st.form("rule-text", border=False):
        st.text_area("Or edit these as text", text, height=240, key=key)
        use = partial(kept_rules.change, entry, edited)
        st.form_submit_button("Use these rules", type="primary", on_click=_attempt, args=(use,))


def suggestions(table: PageTable, rules: Rules) -> None:
    """`table` is cleaned by the `rules` already, so nothing is suggested twice."""
    kept = table.settings("clean")
    search = kept.get("duplicates") or None
    found = table.result(
        ("suggest", search), lambda p: table.dataset.suggestions(duplicates=search, progress=p)
    )
    if not found.items:
        st.caption("Nothing more to suggest." if rules else "Nothing to suggest.")
    for number in _page_of(len(found), _SUGGESTIONS_A_PAGE, "suggestion-page"):
        _suggestion(table.entry, found[number], number)
    if len(found) > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            everything = (table.entry, found.rules)
            label = f"Accept all {len(found):,}"
            st.button(label, on_click=kept_rules.add, args=everything, type="primary")
            with st.popover("List them all"), st.container(width=700):
                draw(display.describe_suggestions(found), data=found.to_frame)
    if search or not found.has_searched_duplicates:
        kept.checkbox("duplicates", "Look for duplicate rows, which reads every row")


def _suggestion(entry: Entry, suggestion: Suggestion, number: int) -> None:
    subject = "" if suggestion.column is None else f" in {escape(suggestion.column)}"
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.container().markdown(
            f"**{suggestion.kind.capitalize()}**{subject}  \n"
            f":small[:gray[{escape(suggestion.evidence)}]]  \n"
            f":small[{escape('; '.join(map(describe, suggestion.rules)))}]",
        )
        st.button(
            "Accept",
            key=f"accept-{number}",
            on_click=kept_rules.add,
            args=(entry, suggestion.rules),
        )


def before_and_after(table: PageTable, effect: Effect) -> None:
    st.subheader("Before and after", anchor=False)
    if not (names := effect.columns):
        return
    name = table.settings("clean").selectbox("column", "Column", names, names[0], width=320)
    draw(table.result(("column", name), lambda _: display.before_and_after(effect, name)))


def export(table: PageTable) -> None:
    st.subheader("Write the cleaned table", anchor=False)
    st.caption("The other pages need no file: they apply the rules as they read.")
    key = ("write", table.version)
    with (
        table.settings("clean").form("write", border=False) as form,
        st.container(horizontal=True, vertical_alignment="bottom"),
    ):
        suggested = table.output_name("clean", ".parquet")
        target, overwrite = inputs.destination(
            "Write a .parquet, .csv or .aq to", suggested, form, "to"
        )
        if form.submit("Write"):
            jobs.restart(
                key, lambda p: table.dataset.write(target, overwrite=overwrite, progress=p)
            )
    if (report := jobs.outcome(key)) is not None:
        draw(display.describe_cleaning(report))
