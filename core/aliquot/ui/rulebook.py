"""A table's rules in the app: kept in the workspace, with a way back for each tab."""

import streamlit as st

from aliquot.quality.rulefile import Rules
from aliquot.workspace import Entry


def load(entry: Entry) -> Rules:
    return Rules.load(entry.rules_path) if entry.rules_path.exists() else Rules()


def change(entry: Entry, rules: Rules) -> None:
    _history(entry).append(load(entry))
    rules.save(entry.rules_path, overwrite=True)


def can_undo(entry: Entry) -> bool:
    return bool(_history(entry))


def undo(entry: Entry) -> None:
    _history(entry).pop().save(entry.rules_path, overwrite=True)


def _history(entry: Entry) -> list[Rules]:
    history: list[Rules] = st.session_state.setdefault(f"earlier-rules-{entry.key}", [])
    return history
