"""A rule in a few words."""

from aliquot.quality import rules as kinds
from aliquot.quality.rulefile import fields_of
from aliquot.quality.rules import Rule

_LONGEST = 70


def describe(rule: Rule) -> str:
    fields = fields_of(rule)
    verb, names = fields.pop("do").replace("_", " "), fields.pop("columns", [])
    fitted = fields.pop("fitted", {})
    subject = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    if isinstance(rule, kinds.Fill) and len(fitted) == 1:
        fields["strategy"] += f" ({next(iter(fitted.values()))})"
    details = "; ".join(
        f"{name.replace('_', ' ')} {_cut(str(value))}" for name, value in fields.items()
    )
    return f"{verb} {subject}".strip() + (f": {details}" if details else "")


def unit(rule: Rule) -> str:
    """What a rule's count counts. Nothing, if it works on whole columns."""
    match rule:
        case kinds.DropColumns() | kinds.Rename():
            return ""
        case kinds.Filter() | kinds.DropDuplicates() | kinds.Check(on_fail="drop"):
            return "rows dropped"
        case kinds.Check(on_fail="flag"):
            return "cells flagged"
        case kinds.Cast(to="text"):
            return "cells changed"
        case kinds.Cast() | kinds.Check() | kinds.MarkMissing():
            return "cells blanked"
    return "cells changed"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
