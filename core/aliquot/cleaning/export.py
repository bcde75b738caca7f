"""Applying rules to every row, and writing the result with an account of what they did."""

import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import polars as pl

from aliquot.cleaning.compiler import Cleaner, CompiledRules, Outcome
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import describe, unit
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine import limits
from aliquot.engine.columns import ROW, distinct_names
from aliquot.engine.executor import Executor, Progress, part_of
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY
from aliquot.engine.results import Result, plain
from aliquot.errors import OutputError, writing
from aliquot.io import storage
from aliquot.io.exchange import Exchange, Parcel, exchange_in, held
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.io.transaction import Transaction, check_absent, check_not_source, new_file
from aliquot.io.writers import SEPARATORS, appending, check_fits_csv, write_frames
from aliquot.sampling.shuffle import shuffle
from aliquot.sampling.spill import in_source_order


@dataclass(frozen=True, repr=False)
class Cleaning(Result):
    """What was written, and what each rule did."""

    path: AnyPath
    dropped_path: "AnyPath | None"
    """The dropped rows as they were in the source, each with its row number and reason."""
    rows_in: int
    rows_out: int
    rules: Rules
    counts: list[int]
    notes: list[str]

    def __repr__(self) -> str:
        return f"Wrote {self.rows_out:,} of {self.rows_in:,} rows to {self.path}\n{self.to_frame()}"

    def to_frame(self) -> pl.DataFrame:
        rows = [
            (i + 1, describe(rule), self.counts[i], unit(rule)) for i, rule in enumerate(self.rules)
        ]
        schema = {"rule": pl.Int64, "description": pl.String, "count": pl.Int64, "of": pl.String}
        return pl.DataFrame(rows, schema, orient="row")

    def to_json(self) -> str:
        fields = {
            name: getattr(self, name)
            for name in ("path", "dropped_path", "rows_in", "rows_out", "notes")
        }
        return json.dumps(plain({**fields, "rules": self.to_frame()}))


def write_view(
    view: CleanedBlocks, target: AnyPath, *, overwrite: bool, progress: Progress
) -> Cleaning:
    """Write a cleaned dataset. Its original is read if that is unchanged, being in order already."""
    kind = check_target(target, view, overwrite=overwrite)
    original = view.base.original()
    with writing(target), ExitStack() as stack:
        if kind == ".aq":
            target.parent.mkdir(parents=True, exist_ok=True)
        scratch = stack.enter_context(storage.scratch(target.parent, target.name))
        exchange, source = stack.enter_context(exchange_in(scratch)), original or view.base
        if kind != ".aq":
            source = stack.enter_context(in_source_order(source, scratch, progress))
        reader = Reader(source.for_workers(exchange))
        if original:
            reader.assume(view.base.schema)
        if kind == ".aq":
            report = _draft(
                reader, view.compiled, target, scratch, exchange, part_of(progress, 0, 0.4)
            )
            memory, shuffling = parse_bytes(DEFAULT_MEMORY), part_of(progress, 0.4, 1)
            shuffle(view, target, memory=memory, overwrite=overwrite, progress=shuffling)
        else:
            report = _draft(reader, view.compiled, target, scratch, exchange, progress)
        _publish(report, scratch, overwrite)
    return replace(report, notes=[*view.manifest.notes, *report.notes])


def write_source(
    source: Table, rules: Rules, target: AnyPath, *, overwrite: bool, progress: Progress
) -> Cleaning:
    """Clean a table into a file without shuffling it, by rules that have nothing to learn."""
    with storage.scratch(target.parent, target.name) as scratch, exchange_in(scratch) as exchange:
        reader = Reader(source.for_workers(exchange))
        reader.settle_types(part_of(progress, 0, 0.3), Executor.anywhere())
        compiled = CompiledRules.of(reader.schema, rules)
        report = _draft(reader, compiled, target, scratch, exchange, part_of(progress, 0.3, 1))
        _publish(report, scratch, overwrite)
    return replace(report, notes=[*reader.notes, *report.notes])


def _publish(report: Cleaning, scratch: AnyPath, overwrite: bool) -> None:
    with Transaction(overwrite=overwrite) as transaction:
        for path in filter(None, (report.path, report.dropped_path)):
            if path.suffix.lower() != ".aq":
                transaction.move(scratch / path.name, path)


def _draft(
    reader: Reader,
    compiled: CompiledRules,
    target: AnyPath,
    scratch: AnyPath,
    exchange: Exchange,
    progress: Progress,
) -> Cleaning:
    """Write the dropped rows and, unless the target is a dataset, the kept ones to `scratch`."""
    kind, dropped_path = _kind_and_dropped(target)
    if kind in SEPARATORS:
        check_fits_csv(reader.schema.stored)
        check_fits_csv(compiled.schema.stored)
    limits.check_disk(reader.info.size // 4, target)
    job = _Job(Cleaner.of(compiled, list(compiled.slots), everything=True), exchange, kind != ".aq")
    # An earlier run's dropped rows must not seem to be this one's.
    can_drop = dropped_path.exists() or any(op.target is None for op in compiled.ops)
    no_rows = pl.Schema({**reader.schema.stored, ROW: pl.Int64()}).to_frame()
    files = _Files(
        scratch / target.name if job.keeps_rows else None,
        compiled.schema,
        scratch / dropped_path.name if can_drop else None,
        job.clean((0, held(no_rows))).dropped().schema,
    )
    with closing(Executor.anywhere().map(job.clean, _numbered(reader, progress))) as batches:
        tally = exchange.funnel(files.write, batches)
    reader.check_source()
    return Cleaning(
        target,
        dropped_path if can_drop else None,
        tally.rows_in,
        tally.rows_out,
        Rules(compiled.rules),
        [tally.counts[number] for number in range(len(compiled.rules))],
        [f"The dropped rows are in {dropped_path}."] if tally.rows_out < tally.rows_in else [],
    )


def check_target(target: AnyPath, source: Table, *, overwrite: bool) -> str:
    """Refuse an output before the work for it starts. Gives its suffix."""
    kind, dropped = _kind_and_dropped(target)
    source.check_apart(target, [dropped] if kind == ".aq" else [target, dropped])
    check_not_source(dropped, source.paths)
    for path in (target, dropped):
        check_absent(path, overwrite=overwrite)
    return kind


def _kind_and_dropped(target: AnyPath) -> tuple[str, AnyPath]:
    kind = target.suffix.lower()
    if kind not in (".parquet", ".aq", *SEPARATORS):
        raise OutputError(f"End {target} with .parquet, .csv, .tsv or, for a dataset, .aq.")
    return kind, target.with_suffix(".dropped" + (kind if kind in SEPARATORS else ".parquet"))


def _numbered(reader: Reader, progress: Progress) -> Iterator[tuple[int, Parcel[pl.DataFrame]]]:
    """Each batch, after the number of its first row."""
    start = 0
    for height, rows in reader.parcels(progress):
        yield start, rows
        start += height


@dataclass
class _Tally:
    rows_in: int = 0
    rows_out: int = 0
    counts: Counter[int] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Batch:
    kept: Parcel[pl.DataFrame]
    dropped: Parcel[pl.DataFrame]
    tally: _Tally


@dataclass(frozen=True)
class _Job:
    cleaner: Cleaner
    exchange: Exchange
    keeps_rows: bool

    def clean(self, task: tuple[int, Parcel[pl.DataFrame]]) -> _Batch:
        start, stored = task[0], task[1]()
        if ROW not in stored:
            numbers = pl.int_range(start, start + stored.height, eager=True)
            stored = stored.hstack([numbers.alias(ROW)])
        outcome = self.cleaner.run(stored, counting=True)
        return _Batch(
            self.exchange.put_frame(outcome.rows.drop(ROW) if self.keeps_rows else pl.DataFrame()),
            self.exchange.put_frame(self._dropped(stored, outcome)),
            _Tally(stored.height, outcome.rows.height, outcome.counts),
        )

    def _dropped(self, stored: pl.DataFrame, outcome: Outcome) -> pl.DataFrame:
        rules = self.cleaner.compiled.rules
        reasons = [
            numbers.to_frame(ROW).with_columns(
                reason=pl.lit(f"rule {rule + 1}: {describe(rules[rule])}")
            )
            for rule, numbers in outcome.dropped
        ]
        none = pl.DataFrame(schema={ROW: pl.Int64, "reason": pl.String})
        why = pl.concat([none, *reasons]).sort(ROW)
        rows = stored.filter(stored[ROW].is_in(why[ROW].implode()))
        rows = rows[rows[ROW].arg_sort()].drop(ROW)
        number, reason = distinct_names([*rows.columns, "source_row", "reason"])[-2:]
        return why.rename({ROW: number, "reason": reason}).hstack(rows)


@dataclass(frozen=True)
class _Files:
    """The drafts. They are overwritten, as a lost worker's task is run again."""

    kept: "AnyPath | None"
    schema: TableSchema
    dropped: "AnyPath | None"
    dropped_schema: pl.Schema

    def write(self, batches: Iterable[_Batch]) -> _Tally:
        total = _Tally()
        with ExitStack() as stack:
            drop = None
            if self.dropped:
                draft = stack.enter_context(new_file(self.dropped, overwrite=True))
                drop = stack.enter_context(
                    appending(draft, self.dropped.suffix, self.dropped_schema)
                )

            def kept_rows() -> Iterator[pl.DataFrame]:
                for batch in batches:
                    total.rows_in += batch.tally.rows_in
                    total.rows_out += batch.tally.rows_out
                    total.counts += batch.tally.counts
                    if drop:
                        drop(batch.dropped())
                    yield batch.kept()

            if self.kept is None:
                deque(kept_rows(), maxlen=0)
            else:
                write_frames(kept_rows(), self.schema, self.kept, overwrite=True)
        return total
