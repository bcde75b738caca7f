"""A rule in a few words."""

from collections.abc import Iterable

from aliquot.quality import rules as kinds
from aliquot.quality.rules import Rule

_LONGEST = 70


def describe(rule: Rule) -> str:
    names = [rule.column] if isinstance(rule, kinds.Rename) else getattr(rule, "columns", [])
    subject = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    match rule:
        case kinds.MarkMissing():
            return f"mark {_listed(rule.values)} as missing in {subject}"
        case kinds.Cast():
            order = {True: "day first", False: "month first", None: None}[rule.day_first]
            mark = rule.decimal and f"decimal mark {rule.decimal!r}"
            return ", ".join(
                filter(None, (f"read {subject} as {rule.to}", mark, order, rule.date_format))
            )
        case kinds.Trim():
            return f"trim spaces in {subject}"
        case kinds.Case():
            return f"put {subject} in {rule.to} case"
        case kinds.Map():
            pairs = (f"{old!r} with {new!r}" for old, new in rule.mapping.items())
            return f"in {subject}, replace {_cut(', '.join(pairs))}"
        case kinds.Replace():
            return f"in {subject}, replace /{_cut(rule.pattern)}/ with {rule.replacement!r}"
        case kinds.Clip():
            return f"clip {subject} to be {' and '.join(_bounds(rule))}"
        case kinds.Check():
            return _check(rule, subject)
        case kinds.Fill():
            learned = f" ({next(iter(rule.fitted.values()))})" if len(rule.fitted) == 1 else ""
            value = f"the {rule.strategy}{learned}" if rule.strategy else _listed([rule.value])
            return f"fill gaps in {subject} with {value}"
        case kinds.DropDuplicates():
            return "drop duplicate rows" + (f", judged by {subject}" if subject else "")
        case kinds.DropColumns():
            return f"drop {subject}"
        case kinds.Rename():
            return f"rename {subject} to {rule.to}"
        case kinds.Filter():
            return f"keep the rows where {_cut(rule.where)}"


def _check(rule: kinds.Check, subject: str) -> str:
    traits = _bounds(rule)
    traits += [] if rule.allowed is None else [f"one of {_listed(rule.allowed)}"]
    traits += [] if rule.pattern is None else [f"like /{_cut(rule.pattern)}/"]
    demands = [f"{subject} is {' and '.join(traits or ['valid'])}"] * bool(traits or not rule.where)
    demands += [_cut(rule.where)] if rule.where else []
    action = "drop the row" if rule.on_fail == "drop" else f"{rule.on_fail} the cell"
    return f"check that {' and '.join(demands)}, or {action}"


def _bounds(rule: kinds.Check | kinds.Clip) -> list[str]:
    ends = {"at least": rule.min, "at most": rule.max}
    bounds = [f"{words} {end}" for words, end in ends.items() if end is not None]
    return bounds + [f"within the {rule.outliers} fences"] * bool(rule.outliers)


def _listed(values: Iterable[object]) -> str:
    return _cut(", ".join(repr(v) if isinstance(v, str) else str(v) for v in values))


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
