"""Where an expression's values can lie: derived from its columns' ranges, or recorded by a pass.

No test on a sample finds an extreme that is not in it. The shuffle records each column's range and
tail rows for that reason, and a `Record` does the same for computed values whose range is unknown.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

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
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.packing import read_table, restore, to_array, write_frame
from aliquot.sampling.sketches import BLOCK, Range, TailSketch, beyond, choose_ranges, tail_size
from aliquot.sql import sandbox
from aliquot.sql.query import Expression, evaluate
from aliquot.sql.sandbox import Node

UNKNOWN: Range = (-math.inf, math.inf)
Ranges = Callable[[str], Range]

_RISING: dict[str, Callable[[float], float]] = {
    "ln": math.log,
    "log10": math.log10,
    "log2": math.log2,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "floor": math.floor,
    "ceil": math.ceil,
}
_TRUTHS = ("COMPARISON", "CONJUNCTION", "BETWEEN")
_TRUTH_OPERATORS = (
    "COMPARE_IN",
    "COMPARE_NOT_IN",
    "OPERATOR_NOT",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
)
_TRUTH_FUNCTIONS = ("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "regexp_matches")
_VALUE, _PLACE = "value", "place"
_SCHEMA = TableSchema((Column(_VALUE, pl.Float64()),))
_BATCH_BYTES = 5 * 10**7
"""Of whole rows, as a batch with an extreme is read again whole. Each costs a DuckDB query."""
_NO_TAIL = TailSketch(tail_size(1))
_CLOCK = re.compile(
    r"\b(now|today|ago|age)\"?\s*\(|current_(date|time|local)|localtime|transaction_timestamp",
    re.IGNORECASE,
)


def range_of(expression: Expression, columns: Ranges, where: Expression | None = None) -> Range:
    """Bounds on an expression over the rows that pass `where`. An unknown bound is infinite."""
    implied = list(_implied(where, where.tree)) if where else []

    def narrowed(name: str) -> Range:
        low, high = columns(name)
        for _, (at_least, at_most) in (pair for pair in implied if pair[0] == name):
            low, high = max(low, at_least), min(high, at_most)
        return low, high

    return _range(expression, expression.tree, narrowed)


def columns_bounding(expression: Expression) -> list[str]:
    """The columns on which its range depends. A comparison's depends on none."""
    names: list[str] = []

    def noting(name: str) -> Range:
        names.append(name)
        return UNKNOWN

    range_of(expression, noting)
    return names


def _implied(where: Expression, node: Node) -> Iterator[tuple[str, Range]]:
    def constant(side: Node) -> Range:
        return _range(where, side, lambda _: UNKNOWN)

    kind = node.get("type", "")
    if kind == "CONJUNCTION_AND":
        for child in node["children"]:
            yield from _implied(where, child)
    elif kind == "COMPARE_BETWEEN" and (name := where.column_at(node["input"])):
        yield name, (constant(node["lower"])[0], constant(node["upper"])[1])
    elif node["class"] == "COMPARISON":
        for side, other, upper in (("left", "right", "LESS"), ("right", "left", "GREATER")):
            if name := where.column_at(node[side]):
                low, high = constant(node[other])
                if kind == "COMPARE_EQUAL":
                    yield name, (low, high)
                elif "THAN" in kind:
                    yield name, (-math.inf, high) if upper in kind else (low, math.inf)


def _range(expression: Expression, node: Node, columns: Ranges) -> Range:
    def of(child: Node) -> Range:
        return _range(expression, child, columns)

    kind = node["class"]
    if name := expression.column_at(node):
        return columns(name)
    if kind == "CONSTANT":
        return _constant(node)
    if (
        kind in _TRUTHS
        or node.get("type") in _TRUTH_OPERATORS
        or node.get("function_name") in _TRUTH_FUNCTIONS
    ):
        return 0, 1
    if kind == "CAST":
        low, high = of(node["child"])
        target = node["type_expr"].get("type_name", "").upper()
        if "INT" in target != "INTERVAL":  # A cast to a whole number rounds.
            return np.floor(low), np.ceil(high)
        return (low, high) if target == "DOUBLE" else UNKNOWN
    if kind == "CASE":
        return _union(
            [*(of(check["then_expr"]) for check in node["case_checks"]), of(node["else_expr"])]
        )
    if node.get("type") == "OPERATOR_COALESCE":
        return _union(list(map(of, node["children"])))
    if kind == "FUNCTION":
        try:
            low, high = _apply(
                node["function_name"].lower(), [of(a["expression"]) for a in node["arguments"]]
            )
        except (ArithmeticError, ValueError):
            return UNKNOWN
        return (low, high) if low <= high else UNKNOWN
    return UNKNOWN


def _constant(node: Node) -> Range:
    literal = node.get("literal", {})
    if literal.get("kind") in ("INTEGER", "NUMERIC"):
        return (value := float(literal["text"])), value
    # NULL adds nothing to a union.
    return (math.inf, -math.inf) if "NULL" in literal.get("kind", "") else UNKNOWN


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _apply(function: str, arguments: list[Range]) -> Range:
    match function, arguments:
        case "-", [(low, high)]:
            return -high, -low
        case "+", [(a, b), (c, d)]:
            return a + c, b + d
        case "-", [(a, b), (c, d)]:
            return a - d, b - c
        case "*", [first, second]:
            return _union(
                [(x * y, x * y) if x and y else (0, 0) for x, y in product(first, second)]
            )
        case "/", [first, (low, high)] if low > 0 or high < 0:
            return _apply("*", [first, (1 / high, 1 / low)])
        case "abs", [(low, high)]:
            return max(low, -high, 0), max(-low, high)
        case "round", [(low, high), *_] if len(arguments) == 1 or arguments[1][0] >= 0:
            return math.floor(low), math.ceil(high)
        case "nullif", [first, _]:
            return first
        # Either may be null, and then these two give the other.
        case "least" | "greatest", _:
            return _union(arguments)
        case _, [(low, high)] if function in _RISING:
            return _RISING[function](low), _RISING[function](high)
    return UNKNOWN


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
    # Only blocks give the whole rows, with their numbers, that a record needs.
    if not blocks.is_complete or find(blocks, argument, where):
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


def record(
    blocks: Blocks, expressions: Sequence[Expression], executor: Executor, progress: Progress
) -> None:
    """Measure expressions in one pass. A read-only dataset keeps their records while it is open."""
    if not expressions:
        return
    measuring, every = _Measuring(expressions, blocks.manifest.row_bytes), np.arange(len(blocks))
    found = execute(blocks, measuring, drawn=every, executor=executor, progress=progress)
    for expression, measured in zip(expressions, found, strict=True):
        made = _record(blocks, expression, measured, executor)
        blocks.records[stem := _stem(blocks, expression)] = made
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
    extremes: tuple[tuple[Integers, pl.DataFrame], ...] = ()
    """Runs of blocks, with the places and values of their rows that may be in the tails."""

    def __add__(self, later: Self) -> "_Measured":
        low, high = self.low.add(later.low.values), self.high.add(later.high.values)
        kept = ((run, _outside(rows, (-low.cutoff, high.cutoff))) for run, rows in later.extremes)
        extremes = (*self.extremes, *((run, rows) for run, rows in kept if rows.height))
        return _Measured(self.stats + later.stats, low, high, extremes)


_State = list[_Measured | None]
"""For each expression; None if it fails or is not finite in some row."""


class _Measuring(Aggregate[_State, _State]):
    def __init__(self, expressions: Sequence[Expression], row_bytes: int) -> None:
        self.expressions, self.batch_rows = expressions, max(1, _BATCH_BYTES // row_bytes)
        self.columns = list({name: None for e in expressions for name in e.columns})

    def partial(self, batch: Batch) -> _State:
        table = batch.arrow(self.columns)
        return [_measure(expression, table, batch.blocks) for expression in self.expressions]

    def merge(self, a: _State, b: _State) -> _State:
        return [first and second and first + second for first, second in zip(a, b, strict=True)]

    def result(self, state: _State, sample: Sample) -> _State:
        return state


def _measure(expression: Expression, table: pa.Table, run: Integers | None) -> _Measured | None:
    if run is None or not table.num_rows:
        return _Measured()
    select = [f"{expression.sql}::double as {sandbox.identifier(_VALUE)}"]
    try:
        rows = evaluate(select, [expression], table).with_row_index(_PLACE)
    except QueryError:
        return None
    stats = BlockStats.of(_SCHEMA, [to_array(rows[_VALUE])], [rows.height])
    if stats[_VALUE].nan or stats[_VALUE].infinite:
        return None
    ends = beyond(floats(rows[_VALUE]), (-math.inf, -math.inf), _NO_TAIL.size)
    low, high = map(_NO_TAIL.add, ends)
    return _Measured((stats,), low, high, ((run, _outside(rows, (-low.cutoff, high.cutoff))),))


def _record(
    blocks: Blocks, expression: Expression, measured: _Measured | None, executor: Executor
) -> Record:
    no_rows = blocks.collect([], [*blocks.schema.names, ROW]).with_columns(pl.col(ROW).alias(BLOCK))
    if measured is None:
        return Record(expression, ExpressionStats(), no_rows)
    stats = BlockStats.join(_SCHEMA, measured.stats)[_VALUE]
    tails = {_VALUE: (measured.low, measured.high)}
    ranges = choose_ranges(tails, stats.count, blocks.manifest.row_bytes)
    rest = ranges.get(_VALUE, (stats.min, stats.max) if stats.count else (0, 0))
    found = ((run, _outside(rows, rest)[_PLACE]) for run, rows in measured.extremes)
    tasks = ((run, places) for run, places in found if len(places))
    rows = pl.concat([no_rows, *executor.map(partial(_whole_rows, blocks), tasks)], rechunk=True)
    return Record(expression, ExpressionStats(stats=stats, rest_range=rest), rows)


def _whole_rows(blocks: Blocks, task: tuple[Integers, pl.Series]) -> pl.DataFrame:
    (run, places), names = task, [*blocks.schema.names, ROW]
    frames = (
        blocks.read(i, names).with_columns(pl.lit(i, pl.Int64).alias(BLOCK)) for i in run.tolist()
    )
    return pl.concat(frames)[places]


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
    wanted = [expression for column in columns for expression in missing(blocks, column, None)]
    record(blocks, wanted, Executor.anywhere(), progress)
    tails = [found.tail_rows for column in columns if (found := find(blocks, column))]
    return joined_tails(blocks.tail_rows, tails)


def joined_tails(rows: pl.DataFrame, tails: list[pl.DataFrame]) -> pl.DataFrame:
    """These rows, and the same columns of any others that are in the tails."""
    if not tails:
        return rows
    joined = pl.concat([rows, *(tail[rows.columns] for tail in tails)], how="vertical_relaxed")
    return joined.unique(ROW, maintain_order=True)
