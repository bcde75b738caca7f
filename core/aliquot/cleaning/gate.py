"""A verdict for continuous integration. It is exact: no interval has a say in it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
import polars as pl

from aliquot.cleaning.quality import FAULTS, Quality
from aliquot.cleaning.rules import Threshold
from aliquot.engine.columns import check_names
from aliquot.engine.executor import Progress
from aliquot.engine.results import Result, plain
from aliquot.errors import AliquotError, RuleError

NO_ROWS = "no rows"
_FINDINGS = {
    "column": pl.String,
    "fault": pl.String,
    **dict.fromkeys(("limit", "at_least", "at_most"), pl.Float64),
    "passed": pl.Boolean,
}


@dataclass(frozen=True)
class Limit:
    column: str | None
    """None for the limit on rows that are not fully valid."""
    fault: str
    most: Fraction


@dataclass(frozen=True, repr=False)
class Verdict(Result):
    passed: bool
    rows_read: int
    findings: pl.DataFrame
    """column, fault, limit, at_least, at_most, passed. `passed` is null where it was not settled."""

    @classmethod
    def without_rows(cls, rows_read: int = 0) -> Self:
        """An empty table keeps any limit, and is the commonest sign of a broken export."""
        finding = (None, NO_ROWS, None, None, None, False)
        return cls(False, rows_read, pl.DataFrame([finding], _FINDINGS, orient="row"))

    def __repr__(self) -> str:
        return f"{'Passed' if self.passed else 'Failed'} after {self.rows_read:,} rows\n{self.findings}"

    def to_frame(self) -> pl.DataFrame:
        return self.findings

    def to_json(self) -> str:
        return json.dumps(plain(self))


def run_gate(quality: Quality, thresholds: Sequence[Threshold], progress: Progress) -> Verdict:
    """Read on until one limit is broken or all are kept, whatever the unread rows hold."""
    blocks = quality.classifier.blocks
    limits = _limits(thresholds, blocks.schema.names)
    while True:
        seen = quality.rest.rows + quality.classifier.tail.rows
        has_rows = seen or (blocks.keeps_every_row and quality.total)
        if quality.exact and not has_rows:
            return Verdict.without_rows(quality.rows_read)
        findings = _findings(quality, limits)
        outcomes = findings["passed"]
        if not outcomes.all() or (has_rows and not outcomes.has_nulls()):
            return Verdict(outcomes.all(), quality.rows_read, findings)
        step = max(1, min(quality.blocks_read, len(quality.order) // 20))
        quality = quality.grown(min(len(quality.order), quality.blocks_read + step), progress)


def _limits(thresholds: Sequence[Threshold], names: list[str]) -> list[Limit]:
    """A threshold for named columns overrides one for all, and a later one an earlier one."""
    found: dict[tuple[str | None, str], Fraction] = {}
    for number, threshold in sorted(
        enumerate(thresholds, 1), key=lambda item: bool(item[1].columns)
    ):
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
    return [Limit(*subject, most) for subject, most in found.items()]


def _findings(quality: Quality, limits: list[Limit]) -> pl.DataFrame:
    seen, blocks = quality.rest + quality.classifier.tail, quality.classifier.blocks
    positions = {name: position for position, name in enumerate(blocks.schema.names)}
    # A line that could not be read is an error in every column.
    unread, rejected = quality.total - quality.rows_read, blocks.manifest.rejected_rows
    total, rows = max(seen.rows + unread + rejected, 1), []
    for limit in limits:
        count, unknown = seen.rows - seen.valid_rows + rejected, unread
        if limit.column is not None:
            at = positions[limit.column], FAULTS.index(limit.fault)
            count, unknown = (
                (int(seen.faults[at]), unread)
                if np.isnan(quality.known[at])
                else (int(quality.known[at]), 0)
            )
            count += rejected * (limit.fault == "error")
        least, most = Fraction(count, total), Fraction(count + unknown, total)
        passed = False if least > limit.most else True if most <= limit.most else None
        rows.append(
            (limit.column, limit.fault, float(limit.most), float(least), float(most), passed)
        )
    return pl.DataFrame(rows, _FINDINGS, orient="row")
