"""The gate: an exact verdict on a table's quality, for continuous integration."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from aliquot.cleaning.quality import FAULTS, CellClassifier, Quality, Tally
from aliquot.cleaning.rules import Threshold
from aliquot.engine.columns import check_names
from aliquot.engine.executor import Progress
from aliquot.engine.results import Result
from aliquot.errors import AliquotError, RuleError
from aliquot.sampling.aggregate import Sample

NO_ROWS = "no rows"
_FINDINGS = {
    "column": pl.String,
    "fault": pl.String,
    **dict.fromkeys(("limit", "at_least", "at_most"), pl.Float64),
    "passed": pl.Boolean,
}

_Limits = dict[tuple[str | None, str], Fraction]
"""The largest share by column and fault. That of the rows that are not fully valid has no column."""


@dataclass(frozen=True, repr=False)
class Verdict(Result):
    """Whether a table `passed` its thresholds, and the `rows_read` to be sure of it.

    >>> verdict = ds.gate(aq.Rules(thresholds=[{"column": "air_time", "max_missing": 0.01}]))
    >>> verdict.passed
    False
    """

    passed: bool
    rows_read: int
    findings: pl.DataFrame

    _json_fields = ("passed", "rows_read")
    _json_frame = "findings"

    def to_frame(self) -> pl.DataFrame:
        """A row for each limit, with the share's bounds. `passed` is null where it was not settled.

        >>> verdict.to_frame().select("column", "fault", "limit", "passed").rows()
        [('air_time', 'missing', 0.01, False)]
        """
        return self.findings


def no_rows_verdict(rows_read: int = 0) -> Verdict:
    """An empty table keeps any limit, and is the commonest sign of a broken export."""
    finding = (None, NO_ROWS, None, None, None, False)
    return Verdict(False, rows_read, pl.DataFrame([finding], _FINDINGS, orient="row"))


def run_gate(quality: Quality, thresholds: Sequence[Threshold], progress: Progress) -> Verdict:
    """Read on until one limit is broken or all are kept, whatever the unread rows hold."""
    run, view = quality.run, quality.classifier.view
    limits = _limits(thresholds, view.schema.names)
    while True:
        seen = run.state[0] + run.state[1]
        has_rows = seen.rows or (view.keeps_every_row and view.table_rows)
        if run.exact and not has_rows:
            return no_rows_verdict(run.sample.rows_read)
        findings = _findings(quality.classifier, seen, run.sample, limits)
        outcomes = findings["passed"]
        if not outcomes.all() or (has_rows and not outcomes.has_nulls()):
            return Verdict(outcomes.all(), run.sample.rows_read, findings)
        wanted = run.blocks_read + max(1, min(run.blocks_read, len(view) // 20))
        run = run.read(wanted, progress) if wanted < len(view) else run.finished(progress)


def _limits(thresholds: Sequence[Threshold], names: list[str]) -> _Limits:
    """A threshold for named columns overrides one for all, and a later one an earlier one."""
    found: _Limits = {}
    for number, threshold in sorted(enumerate(thresholds, 1), key=lambda t: bool(t[1].columns)):
        try:
            check_names(threshold.columns, names)
        except AliquotError as error:
            raise RuleError(f"Threshold {number}, field columns: {error}") from None
        if not threshold.model_dump(exclude={"columns"}, exclude_none=True):
            raise RuleError(f"Threshold {number} sets no limit. Add one, such as max_error = 0.")
        for fault in FAULTS:
            if (most := getattr(threshold, f"max_{fault}")) is not None:
                found |= {(name, fault): Fraction(str(most)) for name in threshold.columns or names}
        if threshold.min_valid_rows is not None:
            found[None, "not fully valid"] = 1 - Fraction(str(threshold.min_valid_rows))
    if not found:
        raise RuleError("A gate needs a threshold, such as max_error = 0.")
    return found


def _findings(
    classifier: CellClassifier, seen: Tally, sample: Sample, limits: _Limits
) -> pl.DataFrame:
    places = {name: place for place, name in enumerate(classifier.view.schema.names)}
    # A line that could not be read is an error in every column.
    unread, rejected = sample.table_rows - sample.rows_read, classifier.view.manifest.rejected_rows
    total, rows = max(seen.rows + unread + rejected, 1), []
    for (column, fault), limit in limits.items():
        count, unknown = seen.rows - seen.valid_rows + rejected, unread
        if column is not None:
            at = places[column], FAULTS.index(fault)
            known = classifier.known[at]
            count, unknown = (int(seen.faults[at]), unread) if np.isnan(known) else (int(known), 0)
            count += rejected * (fault == "error")
        least, most = Fraction(count, total), Fraction(count + unknown, total)
        passed = False if least > limit else True if most <= limit else None
        rows.append((column, fault, float(limit), float(least), float(most), passed))
    return pl.DataFrame(rows, _FINDINGS, orient="row")
