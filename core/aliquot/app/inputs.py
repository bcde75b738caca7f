"""Paths and lists as users type them."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import streamlit as st

from aliquot.app.markdown import WORD_JOINER, escape
from aliquot.errors import AliquotError

if TYPE_CHECKING:
    from aliquot.app.settings import Settings


def destination(
    label: str, suggested: str, settings: "Settings | None", name: str
) -> tuple[str, bool]:
    """Where to write, and whether what is there may be replaced, which is asked afresh each time."""
    hint = f"A path or an s3:// URL. A relative path starts at {escape(Path.cwd())}."
    if settings:
        typed = settings.location(name, label, placeholder=suggested, help=hint)
    else:
        typed = st.text_input(label, placeholder=suggested, help=hint, key=name)
    return typed_path(typed) or suggested, st.checkbox("Replace what is there", key=f"{name}-over")


def typed_path(text: str) -> str:
    """File managers copy a path with quotes around it, and a page with `escape`'s marks in it."""
    text = text.replace(WORD_JOINER, "").strip()
    return text.strip(text[0]) if text.startswith(("'", '"')) else text


def required_path(text: str) -> str:
    if not (path := typed_path(text)):
        raise AliquotError("Give a path.")
    return path


def split_at(mark: str, text: str) -> list[str]:
    """The pieces between the marks that stand outside double quotes, each with its quotes."""
    pieces = [""]
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        if token == mark:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def typed_names(text: str) -> list[str]:
    """Names with commas between them. One that holds a comma itself is in double quotes."""
    return [re.sub(r'^"(.*)"$', r"\1", name) for name in split_at(",", text) if name]
