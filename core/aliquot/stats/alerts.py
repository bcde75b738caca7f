"""What stands out in a profile."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from aliquot.engine.columns import cells
from aliquot.engine.formatting import counted, format_share
from aliquot.stats.associations import Association
from aliquot.stats.column_profile import ColumnProfile

AlertKind = Literal[
    "errors",
    "empty",
    "constant",
    "duplicate columns",
    "highly correlated",
    "identifier-like",
    "mostly missing",
    "mostly zero",
]

MOSTLY_MISSING, MOSTLY_ZERO, CORRELATED, IDENTIFIER = 0.5, 0.8, 0.9, 0.98
_FEWEST_FOR_IDENTIFIER = 20


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    columns: list[str]
    detail: str


def find_alerts(
    columns: Mapping[str, ColumnProfile],
    associations: Sequence[Association],
    parsed: pl.DataFrame,
    *,
    is_exact: bool,
) -> list[Alert]:
    evidence = "in every row" if is_exact else "in every row read"
    duplicates = _duplicate_columns(parsed, columns)
    copies = {name for group in duplicates for name in group[1:]}
    alerts = [
        *(alert for column in columns.values() for alert in _about(column)),
        *(Alert("duplicate columns", group, f"equal {evidence}") for group in duplicates),
        *(
            Alert("highly correlated", [pair.first, pair.second], _describe(pair))
            for pair in sorted(associations, key=lambda pair: -abs(pair.strength.value))
            if _is_strong(pair, columns) and copies.isdisjoint((pair.first, pair.second))
        ),
    ]
    return sorted(alerts, key=lambda alert: get_args(AlertKind).index(alert.kind))


def _about(column: ColumnProfile) -> Iterator[Alert]:
    name, rows = [column.name], column.count + column.missing + column.errors
    near, read = ("≈ ", " that was read") if "count" in column.estimates else ("", "")
    if column.errors:
        yield Alert(
            "errors", name, f"{near}{counted(column.errors, 'cell')} not a valid {column.type}"
        )
    if rows and column.missing == rows:
        yield Alert("empty", name, f"every cell{read} is missing")
    elif column.missing > MOSTLY_MISSING * rows:
        yield Alert("mostly missing", name, f"{near}{format_share(column.missing / rows)} missing")
    if column.distinct.value == 1 and column.count > 1:
        value = "one value" if column.distinct.exact or not near else "one value in the rows read"
        yield Alert("constant", name, value + (", where not missing" if column.missing else ""))
    elif column.zeros and column.zeros > MOSTLY_ZERO * rows:
        yield Alert("mostly zero", name, f"{near}{format_share(column.zeros / rows)} zeros")
    distinct = column.distinct.value if near else column.distinct.high
    is_unique = distinct >= IDENTIFIER * column.count >= _FEWEST_FOR_IDENTIFIER
    if is_unique and column.type in ("text", "integer"):
        yield Alert("identifier-like", name, f"nearly every value{read} occurs once")


def _is_strong(pair: Association, columns: Mapping[str, ColumnProfile]) -> bool:
    """Pearson's r speaks for a pair of numbers, even if they have few values."""
    are_numbers = columns[pair.first].kind == columns[pair.second].kind == "number"
    is_sure = pair.strength.low > CORRELATED / 2 or pair.strength.high < -CORRELATED / 2
    return (
        abs(pair.strength.value) >= CORRELATED
        and is_sure
        and are_numbers == (pair.measure == "pearson")
    )


def _describe(pair: Association) -> str:
    measure = "Pearson's r" if pair.measure == "pearson" else "Cramér's V"
    return f"{measure} {'= ' if pair.strength.exact else ''}{pair.strength}"


def _duplicate_columns(
    parsed: pl.DataFrame, columns: Mapping[str, ColumnProfile]
) -> list[list[str]]:
    """Groups of varying columns that agree in a sample, and in all their statistics."""
    alike = defaultdict(list)
    for name, own in columns.items():
        if own.count and (own.min != own.max or own.kind == "other"):
            counts = own.count, own.missing, own.zeros, own.distinct.value
            values = own.min, own.max, own.mean, own.std, own.skew, parsed.schema[name]
            alike[counts, str(values)].append(name)
    equal = defaultdict(list)
    for group, names in enumerate(names for names in alike.values() if len(names) > 1):
        for name in names:
            digest = hashlib.sha256(cells(parsed, name).hash().to_numpy().tobytes()).digest()
            equal[group, digest].append(name)
    return [names for names in equal.values() if len(names) > 1]
