"""What a gate asks of a table as a whole: columns, types, rows, keys and drift."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from aliquot.cleaning.fitting import find_duplicates
from aliquot.cleaning.rules import Threshold
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing.comparison import drift_between
from aliquot.comparing.samples import TableSample, type_of
from aliquot.comparing.shares import ShareChange, share_changes
from aliquot.engine.columns import cells
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted, format_share
from aliquot.errors import AliquotError
from aliquot.exploring.looks import Plan
from aliquot.sampling.blocks import Blocks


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


def check_duplicates(view: CleanedBlocks, threshold: Threshold, progress: Progress) -> Finding:
    key, limit = threshold.unique_key, threshold.max_duplicates
    copies, subject = find_duplicates(view.base, view.compiled, key, progress), ", ".join(key)
    repeats = f"{counted(count := len(copies), 'repeat')} from source row {copies.first()!s} on"
    if limit is None:
        breach = f"{subject}: the key is not unique, with {repeats}."
        return Finding.of(subject, "duplicate keys", not count, breach, 0, count, count)
    share, fault = count / view.n_rows, "duplicate keys" if key else "duplicate rows"
    breach = (
        f"{subject or 'Rows'}: {format_share(share)} duplicates, with {repeats}; "
        f"the limit is {format_share(limit)}."
    )
    return Finding.of(subject or None, fault, share <= limit, breach, limit, share, share)


def check_distinct(
    view: CleanedBlocks, limits: dict[str, Threshold], progress: Progress
) -> Iterator[Finding]:
    """It takes a pass only if a sample shows too few values."""
    sample = TableSample.of(view, list(limits), Plan(progress=progress))
    for name, threshold in limits.items():
        limit = threshold.min_distinct or 0
        least = most = cells(sample.stored.rows, name).n_unique()
        if not sample.stored.is_whole:
            most = view.n_rows
            if least < limit:
                copies = find_duplicates(view.base, view.compiled, [name], progress)
                least = most = view.n_rows - len(copies)
        breach = f"{name}: only {counted(least, 'distinct value')}; the limit is {limit:,}."
        yield Finding.of(name, "too few values", least >= limit, breach, limit, least, most)


def check_drift(
    view: CleanedBlocks, reference: Blocks, limits: dict[str, Threshold], progress: Progress
) -> Iterator[Finding]:
    """A column breaks its limit if its distance is above it, and chance does not explain that."""
    old, new = (
        TableSample.of(own, list(limits), Plan(progress=progress)) for own in (reference, view)
    )
    if not old.parsed.height:
        raise AliquotError(f"The reference, {reference.manifest.source}, has no rows to compare.")
    for drift in (own.drift for own in drift_between(old, new, list(limits))):
        name, threshold = drift.column, limits[drift.column]
        distance, limit = drift.distance, threshold.max_drift or 0.0
        shown = f"≈ {distance.value:.3g} ({distance.low:.3g} to {distance.high:.3g})"
        shown = f"{distance.value:.3g}" if distance.exact else shown
        breach = f"{name}: drift of {shown} from the reference; the limit is {limit:g}."
        is_kept = distance.value <= limit or not drift.is_significant
        yield Finding.of(name, "drift", is_kept, breach, limit, distance.low, distance.high)
        if is_kept and threshold.max_ratio:
            yield _check_ratio(
                name, share_changes(old, new, name, len(limits)), threshold.max_ratio
            )


def _check_ratio(name: str, changes: list[ShareChange], limit: float) -> Finding:
    if not changes or (worst := changes[0]).ratio <= limit:
        return Finding(name, "ratio", limit, passed=True)
    before, after = (format_share(own.value) for own in (worst.before, worst.after))
    breach = (
        f"{name}: the share of {worst.subject} went from {before} to {after}; "
        f"the limit is a factor of {limit:g}."
    )
    return Finding(name, "ratio", limit, breach=breach)
