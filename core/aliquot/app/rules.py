"""A table's rules in its record, and the form in which each kind is written and edited."""

import re
import tomllib
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import streamlit as st
import tomli_w

from aliquot.api.record import Record
from aliquot.api.workspace import Entry
from aliquot.app.inputs import split_at
from aliquot.cleaning.rule_file import KINDS, Rules
from aliquot.cleaning.rules import Rule
from aliquot.errors import RuleError

_MOST_UNDONE = 30
_LABELS = {"sql": "SQL"}
_HINTS = {
    "values": '-999, unknown, "n/a, none"',
    "allowed": "yes, no",
    "mapping": 'NYC = New York, "Paris, TX" = Paris',
    "pattern": "a regular expression",
    "where": "a SQL condition, such as start <= stop",
    "sql": "a SQL expression, such as distance / minutes",
    "into": "amount, unit",
    "date_format": "such as %d/%m/%y",
}


def load(entry: Entry) -> Rules:
    return _of(entry.record)


def change(entry: Entry, edit: Callable[[Rules], Rules]) -> None:
    """Store what `edit` makes of the rules as they are now, which another tab may have changed."""

    def edited(record: Record) -> Record:
        if (after := edit(before := _of(record))) == before:
            return record
        earlier = [*record.earlier_rules, record.rules][-_MOST_UNDONE:]
        return record.with_(rules=after.to_toml(), earlier_rules=earlier)

    entry.change(edited)


def add(entry: Entry, more: Rules) -> None:
    change(entry, lambda rules: rules + more)


def change_one(entry: Entry, index: int, rule: Rule, edit: Callable[[Rules, int], Rules]) -> None:
    """Edit the rule that was shown at `index`, wherever it stands by now."""

    def edited(rules: Rules) -> Rules:
        places = [place for place, own in enumerate(rules) if own == rule]
        return edit(rules, min(places, key=lambda place: abs(place - index))) if places else rules

    change(entry, edited)


def undo(entry: Entry) -> None:
    def undone(record: Record) -> Record:
        *earlier, last = record.earlier_rules or [record.rules]
        return record.with_(rules=last, earlier_rules=earlier)

    entry.change(undone)


def _of(record: Record) -> Rules:
    return Rules.parse(record.rules) if record.rules else Rules()


def ask(kind: str, columns: list[str], rule: Rule | None, key: str) -> Callable[[], Rules]:
    """Draw a kind's fields, filled from `rule`. Gives what reads them, once they are submitted."""
    given = rule.model_dump(exclude_defaults=True, exclude={"fitted"}) if rule else {}
    fields = {name: own for name, own in KINDS[kind].model_fields.items() if name != "do"}
    names = sorted(
        fields.keys() - {"fitted"}, key=lambda n: (n[:6] != "column", [*fields].index(n))
    )
    is_new_name = "sql" in fields
    readers = {
        name: _field(
            name,
            fields[name].annotation,
            given.get(name),
            None if is_new_name and name == "column" else columns,
            f"{key}-{name}",
        )
        for name in names
    }

    def read() -> Rules:
        answers = {name: own(st.session_state[f"{key}-{name}"]) for name, own in readers.items()}
        filled = {name: value for name, value in answers.items() if value not in (None, [], {})}
        made = Rules([{"do": kind, **filled}])
        is_same = made.rules[0].model_dump(exclude_defaults=True) == given
        return Rules([rule]) if is_same else made  # What it has learned holds until it is changed.

    return read


def _field(
    name: str, annotation: Any, value: Any, columns: list[str] | None, key: str
) -> Callable[[Any], Any]:
    """Draw one field. Gives the function from its widget's value to the rule's."""
    label, kinds = (
        _LABELS.get(name, name.replace("_", " ").capitalize()),
        (annotation, *get_args(annotation)),
    )
    choices = [one for kind in kinds if get_origin(kind) is Literal for one in get_args(kind)]
    is_needed = get_origin(annotation) is Literal
    if name == "columns":
        st.multiselect(label, dict.fromkeys([*(columns or ()), *(value or ())]), value, key=key)
        return list
    if name == "column" and columns:
        choices, is_needed = list(dict.fromkeys([*columns, *filter(None, [value])])), True
    if choices := choices or ([True, False] if annotation in (bool, bool | None) else []):
        options = choices if is_needed else [None, *choices]
        place = options.index(value) if value in options else 0
        st.selectbox(label, options, place, lambda one: "" if one is None else str(one), key=key)
        return lambda chosen: chosen
    types = {get_origin(kind) or kind for kind in kinds}
    is_text = not types & {int, list, dict}
    text = "" if value is None else value if is_text else _spelled(value)
    st.text_input(label, text, placeholder=_HINTS.get(name), key=key)
    if is_text:
        return lambda typed: typed or None
    if dict in types:
        return _mapping
    return _values if list in types else _value


def _value(text: str) -> Any:
    """A number, date, boolean or quoted text if it is written as one, else the text itself."""
    if not re.fullmatch(r'".*"|[^#\[{\']*', text := text.strip()):
        return text  # TOML would find a comment, a list or its own quotes in it.
    try:
        return tomllib.loads(f"v = {text}")["v"]
    except tomllib.TOMLDecodeError:
        return text or None


def _values(text: str) -> list[Any]:
    return [_value(item) for item in split_at(",", text) if item]


def _mapping(text: str) -> dict[str, Any]:
    mapping = {}
    for item in filter(None, split_at(",", text)):
        if len(sides := split_at("=", item)) != 2 or not all(sides):
            raise RuleError(
                f"{item!r} is not written as old = new. Give each value its own replacement, and "
                "put double quotes around one that is empty or holds a comma or an equals sign."
            )
        old, new = sides
        mapping[_value(old) if old.startswith('"') else old] = _value(new)
    return mapping


def _spelled(value: Any) -> str:
    """As the user would type it."""
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    if isinstance(value, dict):
        return ", ".join(f"{_spelled(old)} = {_spelled(new)}" for old, new in value.items())
    if isinstance(value, str) and re.fullmatch(r"[\w -]+", value) and _value(value) == value:
        return value
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")
