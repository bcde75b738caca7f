"""The Python and the command that repeat what a page shows, in any folder and any number of times."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from aliquot.cleaning.rule_file import Rules


class Expression(str):
    """An argument of `python_call` that is code itself, and so takes no quotes."""

    __repr__ = str.__str__


def python_call(function: str, *arguments: object, **keywords: object) -> str:
    given = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in keywords.items() if v is not None)]
    return f"{function}({', '.join(given)})"


def python_rules(rules: Rules) -> str:
    """Code that leaves the rules, as they are now, in `rules`."""
    # Quotes occur only inside TOML's strings, where an escape can stand for them.
    text = rules.to_toml().replace("'''", r"\u0027" * 3)
    return f"rules = aq.Rules.parse(r'''\n{text}''')"


def command(*words: str, rules: Rules | None = None, **options: Any) -> str:
    """The `aliquot` command with these options, named as in Python, quoted for a shell."""
    text = rules.to_toml() if rules is not None and rules != Rules() else ""
    line = ["--rules=/dev/stdin"] if text else []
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
    given = f" <<'RULES'\n{text}RULES" if text else ""
    return shlex.join(["aliquot", *words[:first], *line, *guarded]) + given


def reproduce(python: str, command: str | None = None) -> None:
    with st.expander("Do this in Python" + (" or on the command line" if command else "")):
        st.code(python, "python", wrap_lines=True)
        if command:
            st.code(command, "bash", wrap_lines=True)
