"""Most of Streamlit's labels render Markdown, so users' text passes through `escape` first."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

WORD_JOINER = "\u2060"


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
