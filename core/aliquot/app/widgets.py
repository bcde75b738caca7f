"""Drawing Documents in Streamlit, and the controls that pages share.

Most of Streamlit's labels render Markdown, so users' text passes through `escape`.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import streamlit as st

from aliquot.display.charts import ESTIMATE, Chart
from aliquot.display.document import Code, Document, Notes, Part, Plot, Rows, Style, Text, TextTable
from aliquot.errors import AliquotError

WORD_JOINER = "\u2060"

_AMOUNTS = {"A quick look": None, "10% of rows": 0.1, "Every row": 1.0}
_ROW_HEIGHT, _VISIBLE_ROWS = 35, 20
_MOST_COLOURED_ROWS = 200
_MOST_COLUMNS, _LONGEST_CELL = 200, 500
MOST_ROWS = 1000


def escape(text: object) -> str:
    """Text that Markdown shows as it is."""
    # Links, emoji codes and arrows are found after escapes are undone, so they are broken up.
    # An s3:// URL is never made a link, and stays whole so that it can be copied.
    marks = r"(?i)(:(?=\S)(?!(?<=s3:)//)|@|www|[-<>~](?=[-=>]))"
    broken = re.sub(marks, rf"\1{WORD_JOINER}", str(text))
    # A second space may be all that tells two values apart, and a browser would drop it.
    line = re.sub(r"[^\S ]+", " ", broken).strip().replace("  ", " \N{NO-BREAK SPACE}")
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", line)


def draw(*parts: Part | None) -> None:
    for part in parts:
        match part:
            case Text(text, style) if text:
                _writer(style)(escape(text))
            case Notes(notes, style) if notes:
                bullet = "- " * (len(notes) > 1)
                _writer(style)("\n".join(bullet + escape(note) for note in part.first))
            case TextTable(lines) if lines:
                text_table(lines)
                draw(Text(part.caption, "caption"))
            case Rows(frame):
                _rows(frame)
            case Plot(None, _, otherwise):
                draw(Text(otherwise, "caption"))
            case Plot(Chart() as chart, caption):
                draw(Text(caption, "caption"))
                st.vega_lite_chart(spec=chart.spec(), width="stretch")
            case Code(code, label):
                (st.expander(escape(label)) if label else st).code(code, None, wrap_lines=True)
            case Document():
                _document(part)


def _writer(style: Style) -> Callable[[str], object]:
    return st.markdown if style == "plain" else getattr(st, style)


def _document(document: Document) -> None:
    if document.title:
        subtitle = document.subtitle and f" :gray[{escape(document.subtitle)}]"
        st.subheader(escape(document.title) + subtitle, anchor=False)
    if not (document.side_by_side and document.parts):
        draw(*document.parts)
        return
    for place, part in zip(
        st.columns(len(document.parts), gap="large"), document.parts, strict=True
    ):
        with place:
            draw(part)


def text_table(rows: Sequence[Mapping[str, Any]], **settings: Any) -> None:
    """A table of text in which estimates look different from exact numbers."""
    frame = pl.DataFrame(rows, infer_schema_length=None).to_pandas()
    if len(rows) <= _MOST_COLOURED_ROWS:
        is_estimate = frame.map(lambda cell: isinstance(cell, str) and cell.startswith("≈"))
        if is_estimate.any(axis=None):
            colours = is_estimate.map(lambda estimate: f"color: {ESTIMATE}" if estimate else "")
            frame = frame.style.apply(lambda _: colours, axis=None)
    height = _ROW_HEIGHT * (min(len(rows), _VISIBLE_ROWS) + 1) + 3
    st.dataframe(frame, hide_index=True, height=height, **settings)


def _rows(frame: pl.DataFrame) -> None:
    """Cut to what a browser shows quickly."""
    shown = frame[:MOST_ROWS, :_MOST_COLUMNS]
    st.dataframe(shown.with_columns(pl.selectors.string().str.head(_LONGEST_CELL)), hide_index=True)
    if frame.height >= MOST_ROWS:
        st.caption(f"At most the first {MOST_ROWS:,} rows are shown.")
    if frame.width > shown.width:
        st.caption(f"The first {shown.width} of {frame.width:,} columns.")


class Expression(str):
    """An argument of `python_call` that is code itself, and so takes no quotes."""

    __repr__ = str.__str__


def python_call(function: str, *arguments: object, **keywords: object) -> str:
    given = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in keywords.items() if v is not None)]
    return f"{function}({', '.join(given)})"


def command(*words: str, **options: Any) -> str:
    """The `aliquot` command with these options, named as in Python, quoted for a shell."""
    line = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            line.append(
                flag if value else "--month-first" if name == "day_first" else f"--no-{flag[2:]}"
            )
        elif isinstance(value, Mapping):
            line += [f"{flag}={key}={item}" for key, item in value.items()]
        elif isinstance(value, Sequence) and not isinstance(value, str):
            line += [f"{flag}={item}" for item in value]
        elif value is not None:
            line.append(f"{flag}={value}")
    # After `--`, a column or a key that begins with a dash is not taken for an option.
    first = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    guarded = ["--", *words[first:]] if words[first:] else []
    return shlex.join(["aliquot", *words[:first], *line, *guarded])


def kept(*key: object) -> dict[str, Any]:
    """The settings of a widget that still has its value when the user comes back to its page."""
    return {"key": "-".join(map(str, key)), "persist_state": "session"}


def amount(*key: object) -> float | None:
    """How much of a large table to read, as its `fraction`."""
    return _AMOUNTS[
        st.selectbox("Read", _AMOUNTS, label_visibility="collapsed", width=160, **kept(*key))
    ]


def tabs(
    key: str, views: Mapping[str, Callable[..., None]], *given: object, first: str | None = None
) -> None:
    """Only the open tab is worked out, by a call of its function with the `given` arguments."""
    places = st.tabs(list(views), default=first, key=key, on_change="rerun")
    for place, show in zip(places, views.values(), strict=True):
        if place.open:
            with place:
                show(*given)


def destination(label: str, suggested: str, **settings: Any) -> tuple[str, bool]:
    """Where to write, and whether what is there may be replaced."""
    hint = f"A path or an s3:// URL. A relative path starts at {escape(Path.cwd())}."
    typed = st.text_input(label, placeholder=suggested, help=hint, **settings)
    return typed_path(typed) or suggested, st.checkbox("Replace what is there")


def typed_path(text: str) -> str:
    """File managers copy a path with quotes around it, and a page with `escape`'s marks in it."""
    return text.replace(WORD_JOINER, "").strip().strip("\"'")


def required_path(text: str) -> str:
    if not (path := typed_path(text)):
        raise AliquotError("Give a path.")
    return path


def reproduce(python: str, command: str | None = None) -> None:
    with st.expander("Do this in Python" + (" or on the command line" if command else "")):
        st.code(python, "python", wrap_lines=True)
        if command:
            st.code(command, "bash", wrap_lines=True)


def from_address(name: str) -> str:
    """The key that the page's address gives for `name`, or else the one that this tab had last."""
    return st.query_params.get(name) or st.session_state.get(name) or ""


def set_address(name: str, key: str | None) -> None:
    if key is None:
        st.session_state.pop(name, None)
        st.query_params.pop(name, None)
        return
    st.session_state[name] = key
    if st.query_params.get(name) != key:
        st.query_params[name] = key
