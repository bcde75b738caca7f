"""Where an expression's values lie, as a pass has recorded it.

No test on a sample finds an extreme that is not in it. The first pass records each column's range and
tail rows for that reason, and a `Record` does the same for computed values whose range is unknown.
"""

import hashlib
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from aliquot.engine.columns import ROW, floats, identifier
from aliquot.engine.executor import Executor, Progress
from aliquot.errors import AliquotError, DatasetError, QueryError
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.schema import Column, TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import INVENTORY
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import rows_numbered
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.packing import read_table, restore, to_array, write_frame
from aliquot.sampling.sketches import Range, TailSketch, beyond, choose_ranges, tail_size
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.query import Expression, evaluate

_VALUE = "value"
_SCHEMA = TableSchema((Column(_VALUE, pl.Float64()),))
_BATCH_ROWS = 500_000
"""Each batch costs a DuckDB query."""
_NO_TAIL = TailSketch(tail_size(1))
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


def _untried(blocks: Blocks, argument: Expression, where: Expression | None) -> Expression | None:
    """What a pass has to record next for `find` to succeed."""
    if find(blocks, argument, where):
        return None
    return next((e for e in _candidates(blocks, argument, where) if not _load(blocks, e)), None)


def _candidates(blocks: Blocks, argument: Expression, where: Expression | None) -> list[Expression]:
    """The argument, and for one such as `ln(x)`, the argument under the filter's `x > 0`."""
    if blocks.is_stored(argument.column):
        return []
    bare = argument.unconditional
    conditions = [
        part.sql
        for part in (where.conjuncts if where else [])
        if part.columns.keys() <= bare.columns.keys() and not part.is_joined
    ]
    found = [bare, argument] if bare.sql != argument.sql else [bare]
    if conditions:
        guarded = f"(case when {' and '.join(conditions)} then {argument.sql} end)"
        found.append(replace(argument, sql=guarded, column=None))
    # What is true of `current_date - born` today is false tomorrow.
    return [e for e in found if not e.is_joined and not _CLOCK.search(e.sql + blocks.definition)]


def _stem(blocks: Blocks, expression: Expression) -> str:
    described = f"{blocks.fingerprint()} {expression.canonical}".encode(errors="replace")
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


def record(
    blocks: Blocks,
    arguments: Sequence[Expression],
    where: Expression | None,
    executor: Executor,
    progress: Progress,
) -> None:
    """Measure the arguments that `find` has no record for.

    One pass reads their columns, and another the whole rows of their extremes.
    """
    while wanted := {e.sql: e for own in arguments if (e := _untried(blocks, own, where))}:
        expressions = list(wanted.values())
        found = execute(blocks, _Measuring(expressions), executor=executor, progress=progress)
        tails = [_tail(blocks, measured) for measured in found]
        rows = rows_numbered(blocks, [n for _, own in tails for n in own], executor, progress)
        for expression, (stats, numbers) in zip(expressions, tails, strict=True):
            _save(blocks, Record(expression, stats, rows.filter(pl.col(ROW).is_in(numbers))))


def _save(blocks: Blocks, made: Record) -> None:
    """A read-only dataset keeps its records while it is open."""
    blocks.records[stem := _stem(blocks, made.expression)] = made
    with suppress(AliquotError, OSError):
        # A split is only overwritten while it holds nothing but the files that it lists.
        if not (blocks.folder.parent / INVENTORY).exists():
            stats_path, rows_path = _paths(blocks, stem)
            write_frame(made.tail_rows, rows_path)
            stats_path.write_bytes(dump_versioned(made.stats))


@dataclass(frozen=True)
class _Measured:
    stats: tuple[BlockStats, ...] = ()
    low: TailSketch = _NO_TAIL
    high: TailSketch = _NO_TAIL
    extremes: tuple[pl.DataFrame, ...] = ()
    """The numbers and values of the rows that may be in the tails."""

    def __add__(self, later: Self) -> "_Measured":
        low, high = self.low.add(later.low.values), self.high.add(later.high.values)
        kept = (_outside(rows, (-low.cutoff, high.cutoff)) for rows in later.extremes)
        return _Measured(self.stats + later.stats, low, high, (*self.extremes, *filter(len, kept)))


_State = list[_Measured | None]
"""For each expression; None if it fails or is not finite in some row."""


class _Measuring(Aggregate[_State, _State]):
    batch_rows = _BATCH_ROWS

    def __init__(self, expressions: Sequence[Expression]) -> None:
        self.expressions = expressions
        self.columns = [*{name: None for e in expressions for name in e.columns}, ROW]

    def partial(self, batch: Batch) -> _State:
        table = batch.arrow()
        return [_measure(expression, table) for expression in self.expressions]

    def merge(self, a: _State, b: _State) -> _State:
        return [first and second and first + second for first, second in zip(a, b, strict=True)]

    def result(self, state: _State, sample: Sample) -> _State:
        return state


def _measure(expression: Expression, table: pa.Table) -> _Measured | None:
    if not table.num_rows:
        return _Measured()
    select = [f"{expression.sql}::double as {identifier(_VALUE)}"]
    try:
        rows = evaluate(select, [expression], table).with_columns(pl.Series(ROW, table[ROW]))
    except QueryError:
        return None
    stats = BlockStats.of(_SCHEMA, [to_array(rows[_VALUE])], [rows.height])
    if stats[_VALUE].nan or stats[_VALUE].infinite:
        return None
    ends = beyond(floats(rows[_VALUE]), (-math.inf, -math.inf), _NO_TAIL.size)
    low, high = map(_NO_TAIL.add, ends)
    return _Measured((stats,), low, high, (_outside(rows, (-low.cutoff, high.cutoff)),))


def _tail(blocks: Blocks, measured: _Measured | None) -> tuple[ExpressionStats, list[int]]:
    """An expression's statistics, and the numbers of the rows outside their `rest_range`."""
    if measured is None:
        return ExpressionStats(), []
    stats = BlockStats.join(_SCHEMA, measured.stats)[_VALUE]
    tails = {_VALUE: (measured.low, measured.high)}
    ranges = choose_ranges(tails, stats.count, blocks.manifest.row_bytes)
    rest = ranges.get(_VALUE, (stats.min, stats.max) if stats.count else (0, 0))
    numbers = [row for own in measured.extremes for row in _outside(own, rest)[ROW]]
    return ExpressionStats(stats=stats, rest_range=rest), numbers


def _outside(rows: pl.DataFrame, bounds: Range) -> pl.DataFrame:
    return rows.filter(~pl.col(_VALUE).is_between(*bounds))


def joined_tails(rows: pl.DataFrame, tails: list[pl.DataFrame]) -> pl.DataFrame:
    """These rows, and the same columns of any others that are in the tails."""
    if not tails:
        return rows
    joined = pl.concat([rows, *(tail[rows.columns] for tail in tails)], how="vertical_relaxed")
    return joined.unique(ROW, maintain_order=True)
