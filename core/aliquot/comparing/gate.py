"""The gate: a verdict on a table by the thresholds of a rule file, for continuous integration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from aliquot.cleaning.quality import FAULTS, CellClassifier, Tally, start_quality
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Method, Threshold
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing import expectations
from aliquot.comparing.comparison import NO_ROWS
from aliquot.comparing.expectations import Finding
from aliquot.comparing.samples import under_fitting_rules
from aliquot.engine.columns import check_names
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import format_share
from aliquot.engine.results import Result
from aliquot.errors import AliquotError, RuleError
from aliquot.sampling.aggregate import Sample
from aliquot.sampling.blocks import Blocks

_FINDINGS = {
    "column": pl.String,
    "fault": pl.String,
    **dict.fromkeys(("limit", "at_least", "at_most"), pl.Float64),
    "passed": pl.Boolean,
    "breach": pl.String,
}

_Limits = dict[tuple[str | None, str], Fraction]
"""The largest share by column and fault. That of the rows that are not fully valid has no column."""

Opener = Callable[[str | None], Blocks]
"""Gives the reference that a threshold names, if it does."""


@dataclass(frozen=True, repr=False)
class Verdict(Result):
    """Whether a table `passed` its thresholds, and the `rows_read` to be sure of its cells' shares.

    >>> verdict = ds.gate(aq.Rules(thresholds=[{"required": ["fare"], "max_rows": 1000}]))
    >>> verdict.passed, verdict.breaches
    (False, ['fare: the column is absent.', 'Rows: 336,776 are too many; the limit is 1,000.'])
    """

    passed: bool
    rows_read: int
    findings: pl.DataFrame

    _json_fields = ("passed", "rows_read")
    _json_frame = "findings"

    @property
    def breaches(self) -> list[str]:
        """A sentence for each limit that is broken."""
        return self.findings["breach"].drop_nulls().to_list()

    def to_frame(self) -> pl.DataFrame:
        """A row for each limit, with the bounds of what it limits.

        >>> verdict.to_frame().select("column", "fault", "limit", "passed").rows()
        [('fare', 'absent', None, False), (None, 'too many rows', 1000.0, False)]
        """
        return self.findings


def _verdict(findings: list[Finding], rows_read: int) -> Verdict:
    frame = pl.DataFrame(list(map(astuple, findings)), _FINDINGS, orient="row")
    return Verdict(all(own.passed for own in findings), rows_read, frame)


def no_rows_verdict(rows_read: int = 0) -> Verdict:
    """An empty table keeps most limits, and is the commonest sign of a broken export."""
    return _verdict([Finding(None, NO_ROWS, breach="There are no rows to judge.")], rows_read)


def run_gate(
    blocks: Blocks, rules: Rules, outliers: Method, open_reference: Opener, progress: Progress
) -> Verdict:
    thresholds = rules.thresholds
    _check_limits(thresholds)
    if not blocks.table_rows:  # Its columns then have no types, which rules may need.
        return no_rows_verdict()
    # Where the schema is being judged, a rule that does not suit it is the table's fault.
    if required := expectations.required_columns(thresholds):
        view, misfits = under_fitting_rules(blocks, rules, "audit", progress)
    else:
        view, misfits = CleanedBlocks.of(blocks, rules, progress=progress), []
    _check_columns(thresholds, [*view.schema.names, *required])
    if not view.n_rows:
        return no_rows_verdict(view.table_rows)

    findings = [
        *expectations.check_schema(view, thresholds),
        *(Finding(None, "rule", breach=misfit) for misfit in misfits),
        *expectations.check_rows(view, thresholds),
    ]
    for own in thresholds:
        is_limited = own.unique_key or own.max_duplicates is not None
        # Rows that have lost a column agree more often, which is no further fault.
        if is_limited and all(name in view.schema for name in own.unique_key or required):
            findings.append(expectations.check_duplicates(view, own, progress))
    if varied := _by_column(thresholds, "min_distinct", view):
        findings += expectations.check_distinct(view, varied, progress)
    shares, rows_read = _check_shares(view, outliers, _limits(thresholds, view), progress)
    drift = _check_drift(view, rules, open_reference, progress)
    return _verdict([*findings, *shares, *drift], rows_read)


def _check_limits(thresholds: Sequence[Threshold]) -> None:
    if not thresholds:
        raise RuleError("A gate needs a threshold, such as max_error = 0.")
    for number, threshold in enumerate(thresholds, 1):
        if not threshold.model_dump(exclude={"columns"}, exclude_defaults=True):
            raise RuleError(f"Threshold {number} sets no limit. Add one, such as max_error = 0.")


def _check_columns(thresholds: Sequence[Threshold], known: list[str]) -> None:
    for number, threshold in enumerate(thresholds, 1):
        for field in ("columns", "unique_key"):
            try:
                check_names(getattr(threshold, field), dict.fromkeys(known))
            except AliquotError as error:
                raise RuleError(f"Threshold {number}, field {field}: {error}") from None


def _by_column(
    thresholds: Sequence[Threshold], field: str, view: CleanedBlocks
) -> dict[str, Threshold]:
    """A threshold for named columns overrides one for all, and a later one an earlier one."""
    return {
        name: own
        for own in sorted(thresholds, key=lambda own: bool(own.columns))
        if getattr(own, field) is not None
        for name in own.columns or view.schema.names
        if name in view.schema
    }


def _check_drift(
    view: CleanedBlocks, rules: Rules, open_reference: Opener, progress: Progress
) -> Iterator[Finding]:
    limited = _by_column(rules.thresholds, "max_drift", view)
    for path in dict.fromkeys(own.reference for own in limited.values()):
        reference, _ = under_fitting_rules(open_reference(path), rules, "audit", progress)
        chosen = {name: own for name, own in limited.items() if own.reference == path}
        if lacking := [n for n, own in chosen.items() if own.columns and n not in reference.schema]:
            raise RuleError(f"The reference has no column {lacking[0]!r} to measure drift from.")
        if not (found := list(expectations.check_drift(view, reference, chosen, progress))):
            breach = "Drift: the table has no column to compare with the reference."
            found = [Finding(None, "drift", breach=breach)]
        yield from found


def _limits(thresholds: Sequence[Threshold], view: CleanedBlocks) -> _Limits:
    found: _Limits = {
        (name, fault): Fraction(str(getattr(own, f"max_{fault}")))
        for fault in FAULTS
        for name, own in _by_column(thresholds, f"max_{fault}", view).items()
    }
    for own in thresholds:
        if own.min_valid_rows is not None:
            found[None, "not fully valid"] = 1 - Fraction(str(own.min_valid_rows))
    return found


def _check_shares(
    view: CleanedBlocks, outliers: Method, limits: _Limits, progress: Progress
) -> tuple[list[Finding], int]:
    """Read on until each limit is broken or kept, whatever the unread rows hold."""
    if not limits:
        return [], 0
    quality = start_quality(view, outliers)
    run = quality.run
    while True:
        seen = run.state[0] + run.state[1]
        findings = list(_shares(quality.classifier, seen, run.sample, limits))
        if all(own.passed is not None for own in findings):
            return findings, run.sample.rows_read
        wanted = run.blocks_read + max(1, min(run.blocks_read, len(view) // 20))
        run = run.read(wanted, progress) if wanted < len(view) else run.finished(progress)


def _shares(
    classifier: CellClassifier, seen: Tally, sample: Sample, limits: _Limits
) -> Iterator[Finding]:
    places = {name: place for place, name in enumerate(classifier.view.schema.names)}
    # A line that could not be read is an error in every column.
    unread, rejected = sample.table_rows - sample.rows_read, classifier.view.manifest.rejected_rows
    total = max(seen.rows + unread + rejected, 1)
    for (column, fault), limit in limits.items():
        count, unknown = seen.rows - seen.valid_rows + rejected, unread
        if column is not None:
            at = places[column], FAULTS.index(fault)
            known = classifier.known[at]
            count, unknown = (int(seen.faults[at]), unread) if np.isnan(known) else (int(known), 0)
            count += rejected * (fault == "error")
        least, most = Fraction(count, total), Fraction(count + unknown, total)
        passed = False if least > limit else True if most <= limit else None
        breach = (
            f"{column or 'Rows'}: at least {format_share(float(least))} {fault}; "
            f"the limit is {format_share(float(limit))}."
        )
        numbers = map(float, (limit, least, most))
        yield Finding(column, fault, *numbers, passed, breach if passed is False else None)  # type: ignore[call-arg, arg-type]
