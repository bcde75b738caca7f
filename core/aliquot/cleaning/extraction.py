"""The new columns that `extract` takes from a column of text."""

import polars as pl

from aliquot.cleaning.cells import FieldError, Slot
from aliquot.cleaning.rules import Extract
from aliquot.io import spellings

_New = tuple[pl.Expr, pl.DataType]

_UNIT = r"[^\s0-9.,+\-−]"
QUANTITY = (
    rf"^\s*(?<sign>[-−]?)(?<before>{_UNIT}{{0,3}})\s*"
    r"(?<number>[-+−]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?)"
    rf"\s*(?<after>(?:{_UNIT}+[23]?\.?)?)\s*$"
)
"""A number with a unit before or after it, or with none: `-$4.50`, `12 kg`, `80m2`, `7`."""


def extracted(rule: Extract, slot: Slot) -> dict[str, _New]:
    """By name. A cell that is missing or does not match gives nulls."""
    if slot.column.kind == "other":
        raise FieldError(
            "column", f"{rule.column!r} holds {slot.column.type_name} values, not text"
        )
    text = pl.when(~slot.is_missing).then(slot.stored.cast(pl.String))
    if rule.pattern is None:
        parts = _quantity(text, rule.decimal or ".")
        parts = {f"{rule.column}_{name}": cells for name, cells in parts.items()}
    else:
        parts = _groups(text, rule.pattern, rule.column)
    if not rule.into:
        return parts
    if len(set(rule.into)) != len(parts) or len(rule.into) != len(parts):
        raise FieldError("into", f"give {len(parts)} different names, in place of {list(parts)}")
    return dict(zip(rule.into, parts.values(), strict=True))


def _groups(text: pl.Expr, pattern: str, stem: str) -> dict[str, _New]:
    if not (names := pl.Series([""]).str.extract_groups(pattern).struct.fields):
        raise FieldError("pattern", "it has no group. Put what to take in parentheses")
    return {
        f"{stem}_{name}" if name.isdigit() else name: (
            text.str.extract(pattern, number),
            pl.String(),
        )
        for number, name in enumerate(names, 1)
    }


def _quantity(text: pl.Expr, decimal: str) -> dict[str, _New]:
    sign, before, number, after = (text.str.extract(QUANTITY, group) for group in range(1, 5))
    spelling = spellings.any_number(decimal, is_whole=False)
    value = (sign + number).map_batches(spelling.parse, spelling.dtype, is_elementwise=True)
    unit = (before + " " + after).str.strip_chars()
    unit = pl.when(value.is_not_null(), unit != "").then(unit)
    return {"value": (value, spelling.dtype), "unit": (unit, pl.String())}
