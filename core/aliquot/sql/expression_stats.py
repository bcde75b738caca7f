"""What one pass learns about an expression, kept with the dataset so that it can be sampled.

No test on a sample finds an extreme that is not in it. The shuffle records each column's range and
tail rows for that reason, and this does the same for values that are computed from the columns.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from aliquot.engine.columns import ROW, Integers, floats
from aliquot.engine.executor import Executor, Progress
from aliquot.errors import AliquotError, DatasetError, QueryError
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.schema import Column, TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import INVENTORY
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.packing import read_table, restore, to_array, write_frame
from aliquot.sampling.sketches import BLOCK, Range, TailSketch, beyond, choose_ranges, tail_size
from aliquot.sql import sandbox
from aliquot.sql.query import Expression, evaluate
from aliquot.sql.ranges import UNKNOWN

_VALUE = "value"
_LAYOUT = TableSchema((Column(_VALUE, pl.Float64()),))
_CLOCK = re.compile(
    r"\b(now|today|ago|age)\"?\s*\(|current_(date|time|local)|localtime|transaction_timestamp",
    re.IGNORECASE,
)


class ExpressionStats(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    format_version: int = 1
    stats: ColumnStats | None = None
    """None if the expression fails or is not finite in some row."""
    rest_range: Range = UNKNOWN


@dataclass(frozen=True)
class Record:
    expression: Expression
    stats: ExpressionStats
    tail_rows: pl.DataFrame
    """The whole rows in which it lies outside its `rest_range`, with `ROW` and `BLOCK`."""

    @property
    def bounds(self) -> Range:
        stats = self.stats.stats
        return (stats.min, stats.max) if stats and stats.count else UNKNOWN


def find(blocks: Blocks, argument: Expression, where: Expression | None = None) -> Record | None:
    """The record that bounds an argument in the rows that pass a filter, if there is one."""
    records = (_load(blocks, expression) for expression in _candidates(blocks, argument, where))
    return next((record for record in records if record and record.stats.stats), None)


def missing(blocks: Blocks, argument: Expression, where: Expression | None) -> list[Expression]:
    """What a pass has to record for `find` to succeed."""
    if find(blocks, argument, where):
        return []
    return [e for e in _candidates(blocks, argument, where) if not _load(blocks, e)]


def _candidates(blocks: Blocks, argument: Expression, where: Expression | None) -> list[Expression]:
    """The argument, and for one such as `ln(x)`, the argument under the filter's `x > 0`."""
    if blocks.is_stored(argument.column):
        return []
    bare = argument.unconditional
    conditions = [
        part.sql
        for part in (where.conjuncts if where else [])
        if part.columns.keys() <= bare.columns.keys()
    ]
    found = [bare, argument] if bare.sql != argument.sql else [bare]
    if conditions:
        guarded = f"(case when {' and '.join(conditions)} then {argument.sql} end)"
        found.append(replace(argument, sql=guarded))
    # What is true of `current_date - born` today is false tomorrow.
    return [e for e in found if not _CLOCK.search(e.sql + blocks.definition)]


def _stem(blocks: Blocks, expression: Expression) -> str:
    described = f"{blocks.fingerprint()} {expression.sql}".encode(errors="replace")
    return f"expression-{hashlib.sha256(described).hexdigest()[:32]}"


def _paths(blocks: Blocks, stem: str) -> tuple[AnyPath, AnyPath]:
    run = blocks.folder / blocks.manifest.run
    return run / f"{stem}.json", run / f"{stem}.tail"


def _load(blocks: Blocks, expression: Expression) -> Record | None:
    """A record that is damaged, or from a later release, is made again like a missing one."""
    if (stem := _stem(blocks, expression)) not in blocks.records:
        with suppress(AliquotError):
            stats_path, rows_path = _paths(blocks, stem)
            stats = load_versioned(ExpressionStats, stats_path, DatasetError, "")
            rows = restore(pl.DataFrame(read_table(rows_path, "A tail")), blocks.schema)
            blocks.records[stem] = Record(expression, stats, rows)
    return blocks.records.get(stem)


def save(blocks: Blocks, records: Sequence[Record]) -> None:
    """A dataset that cannot be written to keeps its records for as long as it is open."""
    for record in records:
        blocks.records[stem := _stem(blocks, record.expression)] = record
        with suppress(AliquotError, OSError):
            # A split is only overwritten while it holds nothing but the files that it lists.
            if (blocks.folder.parent / INVENTORY).exists():
                continue
            stats_path, rows_path = _paths(blocks, stem)
            write_frame(record.tail_rows, rows_path)
            stats_path.write_bytes(dump_versioned(record.stats))


class Pass:
    """A scan of the parsed view that measures some expressions on its way."""

    def __init__(
        self, blocks: Blocks, names: list[str], expressions: list[Expression], progress: Progress
    ) -> None:
        self._blocks, self._progress = blocks, progress
        self._measured = [_Measured(expression) for expression in expressions]
        self._names = [*names, ROW] if expressions or not names else names
        self._first = self._measuring()
        self._is_started = False

    def parts(self) -> Iterator[pa.Table]:
        if self._is_started:
            return self._blocks.scan_parsed(self._names, self._progress)
        self._is_started = True
        return self._first

    def _measuring(self) -> Iterator[pa.Table]:
        runs = self._blocks.in_runs(np.arange(len(self._blocks)))
        tables = self._blocks.scan_parsed(self._names, self._progress)
        for run, table in zip(runs, tables, strict=True):
            for measured in self._measured:
                measured.add(table, run)
            yield table

    def records(self) -> list[Record]:
        if self._measured:
            for _ in self._first:  # A query may have had no need of every row.
                pass
        return [measured.record(self._blocks) for measured in self._measured]


class _Measured:
    def __init__(self, expression: Expression) -> None:
        self._expression, self._has_failed = expression, False
        self._stats: list[BlockStats] = []
        self._tails = TailSketch(tail_size(1)), TailSketch(tail_size(1))
        self._extremes: list[tuple[Integers, pl.DataFrame]] = []
        """Runs of blocks, with those of their rows that were extreme when they were read."""

    def add(self, table: pa.Table, run: Integers) -> None:
        if self._has_failed or not table.num_rows:
            return
        select = [ROW, f"{self._expression.sql}::double as {sandbox.identifier(_VALUE)}"]
        try:
            rows = evaluate(select, [self._expression], table)
        except QueryError:
            self._has_failed = True
            return
        stats = BlockStats.of(_LAYOUT, [to_array(rows[_VALUE])], [rows.height])
        self._has_failed = bool(stats[_VALUE].nan or stats[_VALUE].infinite)
        self._stats.append(stats)
        low, high = self._tails
        below, above = beyond(floats(rows[_VALUE]), (low.cutoff, high.cutoff), low.size)
        self._tails = low, high = low.add(below), high.add(above)
        if len(below) or len(above):
            self._extremes.append((run, _outside(rows, (-low.cutoff, high.cutoff))))

    def record(self, blocks: Blocks) -> Record:
        names = [*blocks.schema.names, ROW]
        no_rows = blocks.collect([], names).with_columns(pl.col(ROW).alias(BLOCK))
        if self._has_failed:
            return Record(self._expression, ExpressionStats(), no_rows)
        stats = BlockStats.join(_LAYOUT, self._stats)[_VALUE]
        ranges = choose_ranges({_VALUE: self._tails}, stats.count, blocks.manifest.row_bytes)
        rest = ranges.get(_VALUE, (stats.min, stats.max) if stats.count else (0, 0))

        def whole_rows(task: tuple[int, pl.Series]) -> pl.DataFrame:
            index, wanted = task
            rows = blocks.read(index, names).filter(pl.col(ROW).is_in(wanted.implode()))
            return rows.with_columns(pl.lit(index, pl.Int64).alias(BLOCK))

        found = ((run, _outside(rows, rest)[ROW]) for run, rows in self._extremes)
        tasks = ((index, wanted) for run, wanted in found if len(wanted) for index in run.tolist())
        tail_rows = pl.concat([no_rows, *Executor().map(whole_rows, tasks)], rechunk=True)
        return Record(self._expression, ExpressionStats(stats=stats, rest_range=rest), tail_rows)


def _outside(rows: pl.DataFrame, bounds: Range) -> pl.DataFrame:
    return rows.filter(~pl.col(_VALUE).is_between(*bounds))


def tail_rows(blocks: Blocks, progress: Progress) -> pl.DataFrame:
    """The tail index, with the extreme rows of every column whose range a rule left unknown."""
    schema = blocks.schema.parsed
    columns = [
        Expression.parse(name, schema)
        for name in blocks.schema.of_kind("number")
        if not blocks.is_stored(name) and not np.isfinite(blocks.rest_range(name)).all()
    ]
    if wanted := [e for column in columns for e in missing(blocks, column, None)]:
        names = [name for expression in wanted for name in expression.columns]
        save(blocks, Executor.anywhere().call(partial(_records, blocks, names, wanted), progress))
    tails = [record.tail_rows for column in columns if (record := find(blocks, column))]
    return joined_tails(blocks.tail_rows, tails)


def _records(
    blocks: Blocks, names: list[str], expressions: list[Expression], progress: Progress
) -> list[Record]:
    return Pass(blocks, names, expressions, progress).records()


def joined_tails(rows: pl.DataFrame, tails: list[pl.DataFrame]) -> pl.DataFrame:
    """These rows, and the same columns of any others that are in the tails."""
    if not tails:
        return rows
    joined = pl.concat([rows, *(tail[rows.columns] for tail in tails)], how="vertical_relaxed")
    return joined.unique(ROW, maintain_order=True)
