"""What each kind of rule does to one column's cells, and to the range in which they lie."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from aliquot.cleaning import rules as kinds
from aliquot.cleaning.cells import FieldError, Slot
from aliquot.io.schema import Column
from aliquot.sampling.sketches import Range
from aliquot.sql.ranges import UNKNOWN

Reshape = Callable[[Range, bool], Range]
"""From where a column's values lay to where they lie now. The flag asks for bounds that are
certain, however loose; without it a bound that has lost its meaning becomes unknown."""

Edit = tuple[pl.Expr, Column, Reshape]
CellRule = (
    kinds.MarkMissing
    | kinds.Cast
    | kinds.Trim
    | kinds.Case
    | kinds.Map
    | kinds.Replace
    | kinds.Clip
    | kinds.Fill
)


def edit(rule: CellRule, slot: Slot) -> Edit:
    match rule:
        case kinds.MarkMissing():
            marked = slot.is_among(rule.values, "values", as_stored=True)
            return slot.blanked(marked), slot.column, partial(_without, _numbers(slot, rule.values))
        case kinds.Cast():
            cells, column = slot.cast(rule)
            is_same = slot.column.kind == column.kind == "number" and not rule.decimal
            is_reread = slot.column.is_held_as_text and slot.column.type_name != rule.to
            return cells, column, _unchanged if is_same and not is_reread else _unknown
        case kinds.Clip():
            return _clip(rule, slot)
        case kinds.Fill():
            return _fill(rule, slot)
        case kinds.Map() if slot.column.kind != "text" and not slot.column.is_held_as_text:
            return _map_values(rule, slot)
    text, column = slot.as_text()
    match rule:
        case kinds.Map():
            words = {
                old: str(new).lower() if isinstance(new, bool) else str(new)
                for old, new in rule.mapping.items()
            }
            return text.replace(words), column, _unknown
        case kinds.Trim():
            edited = text.str.strip_chars()
        case kinds.Case():
            edited = {
                "lower": text.str.to_lowercase,
                "upper": text.str.to_uppercase,
                "title": text.str.to_titlecase,
            }[rule.to]()
        case kinds.Replace():
            edited = text.str.replace_all(rule.pattern, rule.replacement)
    if isinstance(rule, kinds.Case) and column.placeholders:
        # Lower-casing NA must not make a value of it.
        edited = pl.when(text.is_in(column.placeholders)).then(text).otherwise(edited)
    return edited, column, _unknown


def failure(rule: kinds.Check, slot: Slot) -> pl.Expr:
    """Whether each cell fails what a check says of single cells. Null counts as no."""
    # Two bounds catch an infinity by themselves.
    is_enclosed = slot.column.dtype.is_float() and all(
        isinstance(end, int | float) and math.isfinite(end) for end in (rule.min, rule.max)
    )
    tests = [] if is_enclosed else [slot.is_error]
    if rule.min is not None:
        tests.append(_ordered(slot, "min") < slot.literal(rule.min, "min"))
    if rule.max is not None:
        tests.append(_ordered(slot, "max") > slot.literal(rule.max, "max"))
    if rule.allowed is not None:
        tests.append(~slot.is_among(rule.allowed, "allowed"))
    if rule.pattern is not None:
        text = slot.stored.cast(pl.String)
        tests.append(~slot.is_missing & ~text.str.contains(f"^(?:{rule.pattern})$"))
    if rule.outliers:
        _ordered(slot, "outliers")
        tests.append(slot.is_outlier(rule.fitted[slot.column.name]))
    fails = reduce(operator.or_, tests)
    return fails & ~slot.is_missing if slot.column.dtype.is_float() else fails


def within(rule: kinds.Check, slot: Slot) -> Reshape:
    """The range of the cells that pass a check."""
    if slot.column.kind != "number":
        return _unchanged
    fences = rule.fitted.get(slot.column.name, kinds.OutlierBounds())
    allowed = [slot.convert(value, "allowed") for value in rule.allowed or []] or UNKNOWN
    low = max(fences.low, min(allowed), *_numbers(slot, [rule.min]))
    high = min(fences.high, max(allowed), *_numbers(slot, [rule.max]))
    return partial(_intersected, (low, high), fences.spikes)


def _ordered(slot: Slot, field: str) -> pl.Expr:
    if slot.column.kind not in ("number", "time"):
        raise FieldError(
            field, f"{slot.column.name!r} holds {slot.column.type_name} values. Cast it first"
        )
    # Parsing a float only hides NaN and the infinities, which `failure` deals with anyway.
    return slot.stored if slot.column.dtype.is_float() else slot.parsed


def _clip(rule: kinds.Clip, slot: Slot) -> Edit:
    slot.require_typed(*(["number"] if rule.outliers else ["number", "time"]))
    ends: list[Any] = [rule.min, rule.max]
    if rule.outliers:
        fences = rule.fitted[slot.column.name]
        reach = [fences.low, fences.high]
        if slot.column.dtype.is_integer():
            reach = [float(np.ceil(fences.low)), float(np.floor(fences.high))]
        ends = [end if math.isfinite(end) else None for end in reach]
    cells, column = slot.holding(_numbers(slot, ends, "min or max"))
    low, high = (
        None if end is None else slot.literal(end, field).cast(column.dtype)
        for end, field in zip(ends, ("min", "max"), strict=True)
    )
    limits = (
        max(-math.inf, *_numbers(slot, ends[:1]), -math.inf),
        min(math.inf, *_numbers(slot, ends[1:]), math.inf),
    )
    return cells.clip(low, high), column, partial(_clipped, limits)


def _fill(rule: kinds.Fill, slot: Slot) -> Edit:
    slot.require_typed("number", "time", "boolean", "text")
    value = rule.fitted[slot.column.name] if rule.value is None else rule.value
    cells, column = (
        slot.as_text()
        if slot.column.kind == "text"
        else slot.holding(_numbers(slot, [value], "value"))
    )
    if value in slot.column.placeholders:
        raise FieldError("value", f"{value!r} itself counts as missing. Choose another word")
    filled = (
        pl.when(slot.is_missing)
        .then(slot.literal(value, "value").cast(column.dtype))
        .otherwise(cells)
    )
    return filled, column, partial(_including, _numbers(slot, [value], "value"))


def _map_values(rule: kinds.Map, slot: Slot) -> Edit:
    targets = _numbers(slot, list(rule.mapping.values()), "mapping")
    cells, column = slot.holding(targets)
    for old, new in rule.mapping.items():
        is_old = slot.stored == slot.literal(old, "mapping")
        cells = (
            pl.when(is_old).then(slot.literal(new, "mapping").cast(column.dtype)).otherwise(cells)
        )
    return cells, column, partial(_including, targets)


def _numbers(slot: Slot, values: list[Any], field: str = "values") -> list[Any]:
    """Those of a rule's values that are numbers for this column."""
    if slot.column.kind not in ("number", "boolean"):
        return []
    is_kept_as_text = slot.column.is_held_as_text
    return [
        slot.convert(v, field)
        for v in values
        if v is not None and not (is_kept_as_text and isinstance(v, str))
    ]


def _unchanged(before: Range, certain: bool) -> Range:
    return before


def _unknown(before: Range, certain: bool) -> Range:
    return UNKNOWN


def _without(values: list[float], before: Range, certain: bool) -> Range:
    """A range that ended at 99999 says nothing useful once that is gone."""
    low, high = before
    if certain:
        return before
    return -math.inf if low in values else low, math.inf if high in values else high


def _intersected(limits: Range, spikes: list[float], before: Range, certain: bool) -> Range:
    low, high = _without(spikes, before, certain)
    return max(low, limits[0]), min(high, limits[1])


def _clipped(limits: Range, before: Range, certain: bool) -> Range:
    low, high = (min(max(end, limits[0]), limits[1]) for end in before)
    return low, high


def _including(values: list[float], before: Range, certain: bool) -> Range:
    return min([before[0], *values]), max([before[1], *values])
