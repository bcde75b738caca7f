"""What a gate asks of a table as a whole: columns, types, rows, keys and drift, and their draft."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import polars as pl

from aliquot.cleaning.fitting import find_duplicates
from aliquot.cleaning.quality import start_quality
from aliquot.cleaning.rules import Threshold
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing.comparison import drift_between
from aliquot.comparing.samples import TableSample, type_of
from aliquot.engine.columns import cells, floats, words_of
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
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


@dataclass(frozen=True)
class Finding:
    """The outcome of one limit. What it limits lies between `at_least` and `at_most`."""

    column: str | None
    fault: str
    limit: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    passed: bool | None = False
    """None while unread rows could still decide it."""
    breach: str | None = None

    @classmethod
    def of(
        cls, column: str | None, fault: str, is_kept: bool, breach: str, *numbers: float
    ) -> "Finding":
        limit, least, most = numbers or (None, None, None)
        return cls(column, fault, limit, least, most, is_kept, None if is_kept else breach)


def required_columns(thresholds: Sequence[Threshold]) -> list[str]:
    return list(dict.fromkeys(name for own in thresholds for name in (*own.required, *own.types)))


def check_schema(view: CleanedBlocks, thresholds: Sequence[Threshold]) -> Iterator[Finding]:
    for name in required_columns(thresholds):
        yield Finding.of(name, "absent", name in view.schema, f"{name}: the column is absent.")
    for name, wanted in {n: kind for own in thresholds for n, kind in own.types.items()}.items():
        if name in view.schema:
            found = type_of(view.schema[name])
            known = view.known_stats(name)
            has_no_type = known is not None and known.missing == view.table_rows
            fits = wanted == found or (wanted, found) == ("number", "integer") or has_no_type
            yield Finding.of(name, "type", fits, f"{name}: the type is {found}, not {wanted}.")


def check_rows(view: CleanedBlocks, thresholds: Sequence[Threshold]) -> Iterator[Finding]:
    for own in thresholds:
        for fault, limit, sign in (("too few", own.min_rows, 1), ("too many", own.max_rows, -1)):
            if limit is not None:
                rows = view.n_rows
                breach = f"Rows: {rows:,} are {fault}; the limit is {limit:,}."
                is_kept = sign * rows >= sign * limit
                yield Finding.of(None, f"{fault} rows", is_kept, breach, limit, rows, rows)


def check_key(view: CleanedBlocks, key: list[str], progress: Progress) -> Finding:
    copies, subject = find_duplicates(view.base, view.compiled, key, progress), ", ".join(key)
    repeats = counted(count := len(copies), "repeat")
    breach = (
        f"{subject}: the key is not unique, with {repeats} from source row {copies.first()!s} on."
    )
    return Finding.of(subject, "duplicate keys", not count, breach, 0, count, count)


def check_drift(
    view: CleanedBlocks, reference: Blocks, limits: dict[str, float], progress: Progress
) -> Iterator[Finding]:
    """A column breaks its limit if its distance is above it, and chance does not explain that."""
    old, new = (
        TableSample.of(own, list(limits), Plan(progress=progress)) for own in (reference, view)
    )
    if not old.parsed.height:
        raise AliquotError(f"The reference, {reference.manifest.source}, has no rows to compare.")
    for drift in (own.drift for own in drift_between(old, new, list(limits))):
        distance, limit = drift.distance, limits[drift.column]
        shown = f"≈ {distance.value:.3g} ({distance.low:.3g} to {distance.high:.3g})"
        shown = f"{distance.value:.3g}" if distance.exact else shown
        breach = f"{drift.column}: drift of {shown} from the reference; the limit is {limit:g}."
        is_kept = distance.value <= limit or not drift.is_significant
        yield Finding.of(drift.column, "drift", is_kept, breach, limit, distance.low, distance.high)


def draft(
    view: CleanedBlocks, given: Sequence[Threshold], reference: str | None, progress: Progress
) -> list[Threshold]:
    """What this table keeps, with room for the next one to differ as good ones do.

    What the `given` thresholds settle already is left to them.
    """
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
    keys = [
        column.name
        for place, column in enumerate(view.schema)
        if (not place or words_of(column.name) & _KEY_WORDS)
        and _is_key(view, sample, column, progress)
    ]
    steady = defaultdict[float | None, list[str]](list)
    for column in (own for own in view.schema if own.name not in keys):
        steady[_usual_drift(sample, column)].append(column.name)
    slack = 0.01 + _FEW_CELLS / rows.high
    gappy = defaultdict[float | None, list[str]](list)
    for name, share in shares["column", "missing_high"].rows():
        gappy[_usual_gaps(share, slack)].append(name)
    fields: list[dict[str, Any]] = [
        {"types": types, "required": [name for name in view.schema.names if name not in types]},
        {
            "min_rows": _round(rows.low / 2, math.floor),
            "max_rows": _round(2 * rows.high, math.ceil),
        },
        {"max_error": min(1.0, round(2 * errors + slack, 2))},
        *[{"columns": names, "max_missing": limit} for limit, names in gappy.items() if limit],
        *[{"unique_key": [name]} for name in keys],
        *[
            {"columns": names, "max_drift": limit, "reference": reference}
            for limit, names in steady.items()
            if limit
        ],
    ]
    settled = {name for own in given for name in own.model_dump(exclude_defaults=True)} - {
        "columns"
    }
    return [Threshold.model_validate(own) for own in fields if not settled & own.keys()]


def _holds_codes(column: Column) -> bool:
    return column.kind == "text" or column.parsed_dtype.is_integer()


def _is_key(view: CleanedBlocks, sample: TableSample, column: Column, progress: Progress) -> bool:
    values = cells(sample.parsed, column.name)
    if not _holds_codes(column) or values.has_nulls() or values.n_unique() < len(values):
        return False
    return sample.stored.is_whole or bool(check_key(view, [column.name], progress).passed)


def _usual_gaps(share: float, slack: float) -> float | None:
    """In coarse steps, so that columns share thresholds. One that is all but empty gets none."""
    if not share:
        return min(1.0, round(slack, 2))
    limit = math.ceil(20 * min(2 * share + 0.05 + slack, (1 + share) / 2)) / 20
    return min(limit, 0.99) if share < 0.98 else None


def _is_dated(column: Column, values: pl.Series) -> bool:
    """Also a `month` or a `created_at` in seconds, but no `price_per_day` or `air_time`."""
    words = words_of(column.name)
    if column.kind == "number" and words & _CLOCK_WORDS and not (floats(values) < _YEAR_2000).any():
        return True
    is_named = bool(words & _CALENDAR_WORDS) and "per" not in words
    is_period = is_named and _holds_codes(column) and values.n_unique() <= _MOST_DAYS
    return is_period or column.type_name in ("date", "datetime")


def _usual_drift(sample: TableSample, column: Column) -> float | None:
    """Dates and identifiers move on without limit, and among many words some always come and go."""
    words, values = words_of(column.name), cells(sample.parsed, column.name)
    if column.kind == "other" or _is_dated(column, values):
        return None
    if not _holds_codes(column) or (distinct := values.n_unique()) <= _FEW_CODES:
        return 0.1
    if any(word in _KEY_WORDS or word.endswith("key") for word in words):
        return None
    return 0.1 if column.kind == "number" else 0.3 if distinct <= len(values) / 2 else None


def _round(count: float, outwards: Callable[[float], int]) -> int:
    """To two digits, for a rule that people will read."""
    step: int = 10 ** max(len(str(int(count))) - 2, 0)
    return outwards(count / step) * step
