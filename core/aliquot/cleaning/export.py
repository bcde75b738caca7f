"""Applying rules to every row, and writing the result with an account of what they did."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

import polars as pl

from aliquot.cleaning.cleaner import Cleaner, Outcome, RuleCounts
from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.effect import rule_frame
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import describe
from aliquot.cleaning.table import CleanedTable
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, distinct_names
from aliquot.engine.executor import Executor, Progress, part_of
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY
from aliquot.engine.results import Result
from aliquot.errors import OutputError, writing
from aliquot.io import storage
from aliquot.io.cleanings import record
from aliquot.io.exchange import Deferred, Exchange, exchange_in
from aliquot.io.reader import Reader
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.io.transaction import Transaction, check_absent, check_not_source, new_file
from aliquot.io.views import settled
from aliquot.io.writers import SEPARATORS, appending, check_fits_csv, write_frames
from aliquot.sampling.shuffle import shuffle
from aliquot.sampling.spill import in_source_order


@dataclass(frozen=True, repr=False)
class Cleaning(Result):
    """What was written to `path`, and what each rule did.

    >>> rules = aq.Rules().add(do="filter", where="x > 1")
    >>> cleaning = aq.clean(pl.DataFrame({"x": [1, 2, 3]}), "clean.csv", rules)
    >>> cleaning.rows_in, cleaning.rows_out, cleaning.dropped_path.name
    (3, 2, 'clean.dropped.csv')
    """

    path: AnyPath
    dropped_path: "AnyPath | None"
    """The dropped rows as they were in the source, each with its row number and reason."""
    rows_in: int
    rows_out: int
    rules: Rules
    counts: list[int]
    notes: list[str]

    _json_fields = ("path", "dropped_path", "rows_in", "rows_out", "notes")
    _json_frame = "rules"

    def to_frame(self) -> pl.DataFrame:
        """A row for each rule, with the exact count of the cells or rows that it affected.

        >>> cleaning.to_frame().rows()
        [(1, 'keep the rows where x > 1', 1, 'rows dropped')]
        """
        return rule_frame(self.rules, count=self.counts)


def write_cleaned(
    source: Table, rules: Rules, target: AnyPath, *, overwrite: bool, progress: Progress
) -> Cleaning:
    """Apply the source's own rules, if it has any, and then these. Write the kept and dropped rows."""
    kind, dropped = check_target(target, source, overwrite=overwrite), _dropped_path(target)
    blocks = source.blocks
    view = None if blocks is None else CleanedBlocks.of(blocks, rules, "clean", progress)
    with writing(target), ExitStack() as stack:
        if kind == ".aq":
            target.parent.mkdir(parents=True, exist_ok=True)
        scratch = stack.enter_context(storage.scratch(target.parent, target.name))
        exchange = stack.enter_context(exchange_in(scratch))
        cleaned: CleanedTable | CleanedBlocks
        if view is None:
            cleaned = CleanedTable.of(
                source.for_workers(exchange), rules, part_of(progress, 0, 0.3)
            )
            rows, progress = cleaned.source, part_of(progress, 0.3, 1)
        else:
            # The original is read if it is unchanged, being in order already.
            cleaned, base = view, view.base
            rows = (original := base.original()) or base.whole()
            if original:
                rows = settled(original.for_workers(exchange), base.schema, base.table_rows)
        if kind != ".aq":
            rows = stack.enter_context(in_source_order(rows, scratch, progress))
        reader, compiled = Reader(rows), cleaned.compiled
        cleaning = None if kind in (".aq", *SEPARATORS) else record(cleaned.cleanings()[0])
        job = _Job.of(compiled, cleaning, target, scratch, exchange)
        storage.check_disk(reader.info.size // 4, target)
        counts = job.run(reader, part_of(progress, 0, 0.4 if kind == ".aq" else 1))
        with Transaction(overwrite=overwrite) as transaction:
            if job.kept:
                transaction.move(job.kept, target)
            if job.dropped:
                transaction.move(job.dropped, dropped, like=target)
            if kind == ".aq":
                memory, shuffling = parse_bytes(DEFAULT_MEMORY), part_of(progress, 0.4, 1)
                shuffle(cleaned, target, memory=memory, overwrite=overwrite, progress=shuffling)
    notes = list(cleaned.notes if view is None else view.manifest.notes)
    notes += [f"The dropped rows are in {dropped}."] * (counts.rows_out < counts.rows_in)
    return Cleaning(
        target,
        dropped if job.dropped else None,
        counts.rows_in,
        counts.rows_out,
        Rules(compiled.rules),
        [counts.by_rule[number] for number in range(len(compiled.rules))],
        notes,
    )


def check_target(target: AnyPath, source: Table, *, overwrite: bool) -> str:
    """Refuse an output before the work for it starts. Gives its suffix."""
    kind = target.suffix.lower()
    if kind not in (".parquet", ".aq", *SEPARATORS):
        raise OutputError(f"End {target} with .parquet, .csv, .tsv or, for a dataset, .aq.")
    dropped = _dropped_path(target)
    source.check_apart(target, [dropped] if kind == ".aq" else [target, dropped])
    check_not_source(dropped, source.paths)
    for path in (target, dropped):
        check_absent(path, overwrite=overwrite)
    return kind


def _dropped_path(target: AnyPath) -> AnyPath:
    kind = target.suffix.lower()
    return target.with_suffix(".dropped" + (kind if kind in SEPARATORS else ".parquet"))


_Cleaned = tuple[Deferred[pl.DataFrame], Deferred[pl.DataFrame], RuleCounts]
"""A batch's kept rows and its dropped ones."""


@dataclass(frozen=True)
class _Job:
    """Cleans batches side by side, and writes them in order to the drafts that are wanted."""

    cleaner: Cleaner
    cleaning: str | None
    """The key under which the rules are recorded."""
    exchange: Exchange
    kept: "AnyPath | None"
    dropped: "AnyPath | None"

    @classmethod
    def of(
        cls,
        compiled: CompiledRules,
        cleaning: str | None,
        target: AnyPath,
        scratch: AnyPath,
        exchange: Exchange,
    ) -> Self:
        kind, dropped = target.suffix.lower(), _dropped_path(target)
        if kind in SEPARATORS:
            check_fits_csv(compiled.source.stored)
            check_fits_csv(compiled.schema.stored)
        cleaner = Cleaner.of(compiled, list(compiled.slots), everything=True)
        kept = None if kind == ".aq" else scratch / target.name
        # An earlier run's dropped rows must not seem to be this one's.
        can_drop = dropped.exists() or not compiled.keeps_every_row
        return cls(cleaner, cleaning, exchange, kept, scratch / dropped.name if can_drop else None)

    def run(self, reader: Reader, progress: Progress) -> RuleCounts:
        def numbered() -> Iterator[tuple[int, Deferred[pl.DataFrame]]]:
            start = 0
            for height, rows in reader.deferred_batches(progress):
                yield start, rows
                start += height

        with closing(Executor.anywhere().map(self._clean, numbered())) as batches:
            counts = self.exchange.gather(self._write, batches)
        reader.check_source()
        return counts

    def _clean(self, task: tuple[int, Deferred[pl.DataFrame]]) -> _Cleaned:
        start, stored = task[0], task[1]()
        if ROW not in stored:
            numbers = pl.int_range(start, start + stored.height, eager=True)
            stored = stored.hstack([numbers.alias(ROW)])
        outcome, put = self.cleaner.run(stored, counting=True), self.exchange.put_frame
        kept = outcome.rows.drop(ROW) if self.kept else pl.DataFrame()
        return put(kept), put(self._dropped_rows(stored, outcome)), outcome.counts

    def _dropped_rows(self, stored: pl.DataFrame, outcome: Outcome) -> pl.DataFrame:
        reasons = [pl.DataFrame(schema={ROW: pl.Int64, "reason": pl.String})]
        for index, numbers in outcome.dropped:
            reason = f"rule {index + 1}: {describe(self.cleaner.compiled.rules[index])}"
            reasons.append(numbers.to_frame(ROW).with_columns(reason=pl.lit(reason)))
        why = pl.concat(reasons).sort(ROW)
        rows = stored.filter(stored[ROW].is_in(why[ROW].implode()))
        rows = rows[rows[ROW].arg_sort()].drop(ROW)
        number, reason = distinct_names([*rows.columns, "source_row", "reason"])[-2:]
        return why.rename({ROW: number, "reason": reason}).hstack(rows)

    def _write(self, batches: Iterable[_Cleaned]) -> RuleCounts:
        """The drafts are overwritten, as a lost worker's task is run again."""
        compiled, total = self.cleaner.compiled, RuleCounts()

        def kept_rows() -> Iterator[pl.DataFrame]:
            nonlocal total
            for kept, dropped, counts in batches:
                total += counts
                if self.dropped:
                    append(dropped())
                yield kept()

        with ExitStack() as stack:
            if self.dropped:
                _, no_rows, _ = self._clean((0, compiled.source.stored.to_frame))
                draft = stack.enter_context(new_file(self.dropped, overwrite=True))
                append = stack.enter_context(
                    appending(draft, self.dropped.suffix, no_rows().schema)
                )
            if self.kept:
                write_frames(kept_rows(), compiled.schema, self.cleaning, self.kept, overwrite=True)
            else:
                deque(kept_rows(), maxlen=0)
        return total
