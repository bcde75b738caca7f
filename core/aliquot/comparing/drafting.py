"""A gate drafted from a good table, with room for the next one to differ as good ones do."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import numpy as np
import polars as pl

from aliquot.cleaning.fitting import find_duplicates, fitting_blocks
from aliquot.cleaning.quality import start_quality
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Check, DropColumns, Rule, Threshold
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing.samples import TableSample, type_of
from aliquot.engine.columns import ROW, cells, floats, words_of
from aliquot.engine.executor import Progress
from aliquot.errors import AliquotError
from aliquot.exploring.looks import Plan
from aliquot.io.options import TypeName
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks

_FEW_CODES, _FEW_CELLS = 100, 5
_KEY_WORDS = {"id", "key", "uuid", "guid", "no", "nr", "number", "serial"}
_CALENDAR_WORDS = {"date", "day", "week", "month", "quarter", "year", "period"}
_CLOCK_WORDS = {"at", "ts", "time", "timestamp", "epoch", "date", "created", "updated"}
_YEAR_2000, _MOST_DAYS = 946_684_800, 366
_BATCH_WORDS = {"batch", "run", "job", "load", "export", "snapshot", "file", "filename"}
_PERIOD = r"(?:^|\D)20\d\d[-_/ .]?(?:0[1-9]|1[0-2]|[QW]\d)"
_FEW_REPEATS, _USUAL_DRIFT, _USUAL_RATIO, _FEWEST_VALUES = 0.05, 0.1, 5, 10


def draft(blocks: Blocks, given: Rules, reference: str | None, progress: Progress) -> Rules:
    """The `given` rules and more thresholds. What their own settle already is left to them."""
    rules = Rules(_with_constants_checked(blocks, given, progress), given.thresholds)
    view = CleanedBlocks.of(blocks, rules, progress=progress)
    return rules + Rules([], _thresholds(view, given.thresholds, reference, progress))


def _with_constants_checked(blocks: Blocks, given: Rules, progress: Progress) -> Iterator[Rule]:
    """To drop a column of one value, such as a currency, is harmless only while it stays so."""
    kept = CleanedBlocks.of(blocks, given, progress=progress).schema
    for place, rule in enumerate(given):
        if isinstance(rule, DropColumns):
            view = CleanedBlocks.of(blocks, Rules(given.rules[:place]), progress=progress)
            sample = TableSample.of(view, rule.columns, Plan(progress=progress))
            constants = defaultdict[tuple[type, Any], list[str]](list)
            for name in (name for name in rule.columns if name not in kept):
                column, values = view.schema[name], cells(sample.parsed, name)
                is_plain = column.kind in ("text", "number", "boolean") and values.count() > 1
                if is_plain and values.n_unique() == 1 and not _is_dated(column, values):
                    value = float(values[0]) if values.dtype.is_decimal() else values[0]
                    constants[type(value), value].append(name)
            for (_, value), names in constants.items():
                yield Check(do="check", columns=names, allowed=[value])
        yield rule


def _thresholds(
    view: CleanedBlocks, given: Sequence[Threshold], reference: str | None, progress: Progress
) -> list[Threshold]:
    sample = TableSample.of(view, view.schema.names, Plan(progress=progress))
    if not (rows := sample.stored.count).high or not sample.parsed.height:
        raise AliquotError(f"{view.manifest.source} has no rows to draft thresholds from.")
    types = {
        column.name: kind
        for column in view.schema
        if (kind := type_of(column)) in get_args(TypeName) and sample.has_values(column.name)
    }
    shares = start_quality(view, "default").refine(progress=progress).to_frame()
    errors = max(shares["error_high"]) + view.manifest.rejected_rows / rows.high
    slack = 0.01 + _FEW_CELLS / rows.high
    keys, unique = _uniqueness(view, sample, slack, progress)
    steady = defaultdict[float | None, list[str]](list)
    for column in (own for own in view.schema if own.name not in keys):
        steady[_usual_drift(sample, column)].append(column.name)
    varied = [
        name
        for name in steady.pop(None, [])
        if sample.can_compare(name) and cells(sample.parsed, name).n_unique() > _FEW_CODES
    ]
    gappy = defaultdict[float | None, list[str]](list)
    for name, share in shares["column", "missing_high"].rows():
        gappy[_usual_gaps(share, slack)].append(name)
    fields: list[dict[str, Any]] = [
        {
            "min_rows": _round(rows.low / 2, math.floor),
            "max_rows": _round(2 * rows.high, math.ceil),
        },
        {"max_error": min(1.0, round(2 * errors + slack, 2))},
        *[{"columns": names, "max_missing": limit} for limit, names in gappy.items() if limit],
        *unique,
        *[{"columns": varied, "min_distinct": _FEWEST_VALUES}] * bool(varied),
        *[
            {"columns": names, "max_drift": limit, "reference": reference}
            | ({"max_ratio": _USUAL_RATIO} if limit == _USUAL_DRIFT else {})
            for limit, names in steady.items()
        ],
    ]
    typed = {name for own in given for name in own.types}
    columns: dict[str, Any] = {
        "types": {name: kind for name, kind in types.items() if name not in typed},
        "required": [name for name in view.schema.names if name not in types],
    }
    left = [columns] * any(columns.values()) + [r for own in fields for r in _unsettled(own, given)]
    return list(map(Threshold.model_validate, left))


def _unsettled(drafted: dict[str, Any], given: Sequence[Threshold]) -> Iterator[dict[str, Any]]:
    """A drafted threshold, for the columns on which no `given` one sets any of its limits."""
    limits = drafted.keys() - {"columns"}
    alike = [own for own in given if limits & own.model_dump(exclude_defaults=True).keys()]
    names = [n for n in drafted.get("columns", []) if all(n not in own.columns for own in alike)]
    if all(own.columns for own in alike) and (names or "columns" not in drafted):
        yield drafted | {"columns": names}


def _holds_codes(column: Column) -> bool:
    return column.kind == "text" or column.parsed_dtype.is_integer()


def _uniqueness(
    view: CleanedBlocks, sample: TableSample, slack: float, progress: Progress
) -> tuple[list[str], list[dict[str, Any]]]:
    """The keys and the limits on repeats. A key repeats only where a whole row does."""

    def repeats(*names: str) -> float:
        return len(find_duplicates(view.base, view.compiled, list(names), progress)) / view.n_rows

    if not view.has_every_row():
        return [], []
    likely = [own.name for own in view.schema if _looks_like_key(view, sample, own)]
    if keys := [name for name in likely if not repeats(name)]:
        return keys, [{"unique_key": [name]} for name in keys]
    if (share := repeats()) <= _FEW_REPEATS:
        # Rows that agree by chance are twice as common in a table of twice the rows.
        limit = {"max_duplicates": min(1.0, round(3 * share + slack, 2))}
        keys = [name for name in likely if repeats(name) == share]
        return keys, [{"unique_key": [name]} | limit for name in keys] or [limit]
    return [], []


def _looks_like_key(view: CleanedBlocks, sample: TableSample, column: Column) -> bool:
    """By its name, or as a first column that is not unique by mere chance, as amounts can be."""
    name, values = column.name, cells(sample.parsed, column.name)
    is_named = bool(words_of(name) & _KEY_WORDS)
    if not (is_named or name == view.schema.names[0]) or not _holds_codes(column):
        return False
    if values.has_nulls() or values.n_unique() < (1 - _FEW_REPEATS) * len(values):
        return False
    if is_named:
        return True
    if column.kind == "text":
        has_form = values.cast(pl.String).str.len_chars().n_unique() == 1
    else:  # So many random integers of this range would have five pairs among them.
        has_form = view.n_rows**2 >= 10 * float(np.ptp(floats(values)))
    in_order = view.collect(fitting_blocks(view, 1), [name, ROW]).sort(ROW)
    return has_form or column.parse(cells(in_order, name)).unique(maintain_order=True).is_sorted()


def _usual_gaps(share: float, slack: float) -> float | None:
    """In coarse steps, so that columns share thresholds. One that is all but empty gets none."""
    if not share:
        return min(1.0, round(slack, 2))
    limit = math.ceil(20 * min(2 * share + 0.05 + slack, (1 + share) / 2)) / 20
    return min(limit, 0.99) if share < 0.98 else None


def _is_dated(column: Column, values: pl.Series) -> bool:
    """Also a `month`, a `batch` or a `created_at` in seconds, but no `price_per_day`."""
    words = words_of(column.name)
    if column.kind == "number" and words & _CLOCK_WORDS and not (floats(values) < _YEAR_2000).any():
        return True
    is_named = bool(words & _CALENDAR_WORDS) and "per" not in words
    is_named |= bool(words & _BATCH_WORDS) and values.n_unique() == 1
    if column.kind == "text" and values.count():
        is_named |= values.cast(pl.String).str.contains(_PERIOD).all()
    is_period = is_named and _holds_codes(column) and values.n_unique() <= _MOST_DAYS
    return is_period or column.type_name in ("date", "datetime")


def _usual_drift(sample: TableSample, column: Column) -> float | None:
    """Dates and identifiers move on without limit, and among many words some always come and go."""
    words, values = words_of(column.name), cells(sample.parsed, column.name)
    if column.kind == "other" or _is_dated(column, values):
        return None
    if not _holds_codes(column) or (distinct := values.n_unique()) <= _FEW_CODES:
        return _USUAL_DRIFT
    if any(word in _KEY_WORDS or word.endswith("key") for word in words):
        return None
    return _USUAL_DRIFT if column.kind == "number" else 0.3 if distinct <= len(values) / 2 else None


def _round(count: float, outwards: Callable[[float], int]) -> int:
    """To two digits, for a rule that people will read."""
    step: int = 10 ** max(len(str(int(count))) - 2, 0)
    return outwards(count / step) * step
