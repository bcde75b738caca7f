"""The columns and paths that pages offer first. Facts from before cleaning are near enough."""

import re
from pathlib import Path

from aliquot.sparse.selection import default_target
from aliquot.ui.table import Table

_TARGET_NAMES = ("target", "label", "class", "outcome", "y")


def with_values(table: Table, names: list[str], least: int, most: float) -> list[str]:
    """The columns with this many distinct values. One that a rule renamed is let through."""
    distinct = table.stored.distinct
    return [n for n in names if n not in distinct or least <= distinct[n].value <= most]


def measure(table: Table) -> str | None:
    """A number to show first: amounts and delays are skewed, keys and years are not."""
    varied = _stored(table, with_values(table, table.layout.of_kind("number"), 21, float("inf")))
    skewed = (name for name in varied if abs(table.stored.facts[name].moments.skew) > 1)
    return next(skewed, next(iter(varied), None))


def group(table: Table) -> str | None:
    """The text column with the fewest values, if it has a few."""
    few = _stored(table, with_values(table, table.layout.of_kind("text"), 2, 12))
    return min(few, key=lambda name: table.stored.distinct[name].value, default=None)


def target(table: Table, among: list[str]) -> str:
    """What is likeliest to be predicted: the split's classes, a label, a yes or no, a measure."""
    layout, facts = table.layout, table.stored.facts
    flags = _stored(table, with_values(table, layout.of_kind("number"), 2, 2))
    guesses = [
        *(table.written.split.manifest.recipe.stratify if table.written else ()),
        default_target(layout),
        *(name for name in among if name.lower() in _TARGET_NAMES),
        *layout.of_kind("boolean"),
        *(name for name in flags[::-1] if facts.bounds(name) == (0, 1)),
        measure(table),
    ]
    offered = set(among)
    return next((name for name in guesses if name and name in offered), among[-1])


def stem(table: Table) -> str:
    """The table's name, fit to begin a file's."""
    return re.sub(r"[^\w-]+", "-", table.whole.entry.name.partition(".")[0]).strip("-") or "table"


def output(table: Table, word: str, suffix: str = "") -> str:
    """A name in the server's folder that is not taken."""
    name, number = f"{stem(table)}-{word}{suffix}", 1
    while Path(name).exists():
        number += 1
        name = f"{stem(table)}-{word}-{number}{suffix}"
    return name


def _stored(table: Table, names: list[str]) -> list[str]:
    return [name for name in names if name in table.stored.layout]
