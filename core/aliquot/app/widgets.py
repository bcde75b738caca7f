"""Small pieces that several pages share. Most of Streamlit's labels render Markdown, so users' text is escaped."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import streamlit as st

from aliquot.display.charts import ESTIMATE, Chart
from aliquot.errors import AliquotError

WORD_JOINER = "\u2060"

_AMOUNTS = {"A quick look": None, "10% of rows": 0.1, "Every row": 1.0}
_ROW_HEIGHT, _MOST_ROWS = 35, 20
_MOST_COLOURED_ROWS = 200
_MOST_COLUMNS, _LONGEST_CELL = 200, 500
_MOST_NOTES = 8


def escape(text: object) -> str:
    """Text that Markdown shows as it is."""
    # Links, emoji codes and arrows are found after escapes are undone, so they are broken up.
    # An s3:// URL is never made a link, and stays whole so that it can be copied.
    marks = r"(?i)(:(?=\S)(?!(?<=s3:)//)|@|www|[-<>~](?=[-=>]))"
    broken = re.sub(marks, rf"\1{WORD_JOINER}", str(text))
    # A second space may be all that tells two values apart, and a browser would drop it.
    line = re.sub(r"[^\S ]+", " ", broken).strip().replace("  ", " \N{NO-BREAK SPACE}")
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", line)


class Code(str):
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


def notes(found: Sequence[str], show: Callable[[str], object] = st.warning) -> None:
    more = [f"… and {len(found) - _MOST_NOTES:,} more."] if len(found) > _MOST_NOTES else []
    if shown := [*found[:_MOST_NOTES], *more]:
        show("\n".join("- " * (len(shown) > 1) + escape(note) for note in shown))


def draw(drawing: Chart | None, otherwise: str = "") -> None:
    if drawing:
        st.vega_lite_chart(spec=drawing.spec(), width="stretch")
    elif otherwise:
        st.caption(otherwise)


def lines(rows: Sequence[Mapping[str, Any]], **settings: Any) -> None:
    """A table of text in which estimates look different from exact numbers."""
    frame = pl.DataFrame(rows, infer_schema_length=None).to_pandas()
    if len(rows) <= _MOST_COLOURED_ROWS:
        is_estimate = frame.map(lambda cell: isinstance(cell, str) and cell.startswith("≈"))
        if is_estimate.any(axis=None):
            colours = is_estimate.map(lambda estimate: f"color: {ESTIMATE}" if estimate else "")
            frame = frame.style.apply(lambda _: colours, axis=None)
    height = _ROW_HEIGHT * (min(len(rows), _MOST_ROWS) + 1) + 3
    st.dataframe(frame, hide_index=True, height=height, **settings)


def preview(rows: pl.DataFrame) -> None:
    """Rows of the user's table, cut to what a browser shows quickly."""
    shown = rows[:, :_MOST_COLUMNS]
    st.dataframe(shown.with_columns(pl.selectors.string().str.head(_LONGEST_CELL)), hide_index=True)
    if rows.width > shown.width:
        st.caption(f"The first {shown.width} of {rows.width:,} columns.")


def reproduce(python: str, command: str | None = None) -> None:
    with st.expander("Do this in Python" + (" or on the command line" if command else "")):
        st.code(python, "python", wrap_lines=True)
        if command:
            st.code(command, "bash", wrap_lines=True)
