"""Running compiled rules: on a batch of rows, with an account of what they did, or as a query."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

import polars as pl

from aliquot.cleaning import rules as kinds
from aliquot.cleaning.compiler import CompiledRules, Op, blaming, flag_key
from aliquot.cleaning.rules import Rule
from aliquot.engine.columns import ROW, col
from aliquot.errors import AliquotError


@dataclass(frozen=True)
class RuleCounts:
    rows_in: int = 0
    rows_out: int = 0
    by_rule: Counter[int] = field(default_factory=Counter)
    """The cells that each rule changed or flagged, or the rows that it dropped."""

    def __add__(self, other: Self) -> "RuleCounts":
        rows_in, rows_out = self.rows_in + other.rows_in, self.rows_out + other.rows_out
        return RuleCounts(rows_in, rows_out, self.by_rule + other.by_rule)


@dataclass(frozen=True)
class Outcome:
    rows: pl.DataFrame
    flags: dict[str, pl.Series]
    """For each checked column, the cells that fail."""
    counts: RuleCounts
    dropped: list[tuple[int, pl.Series]]
    """A rule, and the numbers of the rows that it dropped."""


@dataclass(frozen=True)
class Cleaner:
    """The ops that some columns need, in stages that each are one call of Polars."""

    compiled: CompiledRules
    outputs: dict[str, str]
    """Working keys, with the names that they come out under."""
    inputs: dict[str, str]
    """The source's columns to read, with their working keys."""
    stages: list[list[Op]]

    @classmethod
    def of(
        cls,
        compiled: CompiledRules,
        names: Sequence[str],
        *,
        flags: bool = False,
        everything: bool = False,
    ) -> Self:
        """A cleaner for these columns. For `everything`, it also runs rules whose work is not kept."""
        outputs = {compiled.slots[name].key: name for name in names if name in compiled.slots}
        needed = {*outputs, *(flag_key(key) for key in outputs if flags)}
        ops: list[Op] = []
        for op in reversed(compiled.ops):
            if op.target is None or op.target in needed or everything:
                needed |= op.reads
                ops.append(op)
        inputs = {c.name: str(i) for i, c in enumerate(compiled.source) if str(i) in needed}
        return cls(compiled, outputs, inputs, _stages(ops[::-1]))

    @property
    def columns(self) -> list[str]:
        """What a pass has to read: the `inputs`, and `ROW` if duplicates are dropped by it."""
        rules = (self.compiled.rules[op.rule] for stage in self.stages for op in stage)
        return [*self.inputs, *[ROW] * any(isinstance(r, kinds.DropDuplicates) for r in rules)]

    def run(self, stored: pl.DataFrame, *, counting: bool = False) -> Outcome:
        """Clean rows that have the `columns`. Reserved ones pass through.

        Rows that bring no `ROW` get their places in this batch.
        """
        if ROW not in stored:
            stored = stored.with_columns(pl.int_range(stored.height, eager=True).alias(ROW))
        if not self.compiled.rules:
            return Outcome(stored, {}, RuleCounts(stored.height, stored.height), [])
        reserved = [name for name in stored.columns if name not in self.compiled.source]
        passing = dict(zip(reserved, reserved, strict=True))
        rows = _renamed(stored, self.inputs | passing)
        counts: Counter[int] = Counter()
        dropped = []
        for stage in self.stages:
            before = rows
            rows = self._apply(stage, rows)
            if stage[0].target is None:
                dropped.append((stage[0].rule, rows[ROW].filter(rows["drop"])))
                counts[stage[0].rule] += len(dropped[-1][1])
                rows = before.filter(~rows["drop"]) if len(dropped[-1][1]) else before
            elif counting:
                for op in (op for op in stage if op.is_counted):
                    counts[op.rule] += _changes(op, self.compiled.rules[op.rule], before, rows)
        flags = {
            name: rows[flag_key(key)] for key, name in self.outputs.items() if flag_key(key) in rows
        }
        counted = RuleCounts(stored.height, rows.height, counts)
        return Outcome(_renamed(rows, self.outputs | passing), flags, counted, dropped)

    def query(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The same stages, added to a lazy query."""
        inputs = (col(name).alias(key) for name, key in self.inputs.items())
        # No rule that runs here looks at the numbers, and true ones would stop Polars streaming.
        rows = rows.with_columns(pl.lit(0, pl.Int64).alias(ROW)).select(*inputs, ROW)
        for stage in self.stages:
            if stage[0].target is None:
                rows = rows.filter(~stage[0].expression)
            else:
                rows = rows.with_columns(op.expression.alias(str(op.target)) for op in stage)
        return rows.select(pl.col(key).alias(name) for key, name in self.outputs.items())

    def _apply(self, stage: list[Op], rows: pl.DataFrame) -> pl.DataFrame:
        def run(ops: list[Op]) -> pl.DataFrame:
            named = (op.expression.alias(op.target or "drop") for op in ops)
            return rows.lazy().with_columns(named).collect(engine="in-memory")

        try:
            return run(stage)
        except (AliquotError, pl.exceptions.PolarsError):
            for op in stage:
                with blaming(op.rule + 1, self.compiled.rules[op.rule]):
                    run([op])
            raise


def _renamed(rows: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """Only these columns. Unlike `select`, it reads no name as a pattern."""
    return pl.DataFrame({new: rows[old] for old, new in names.items()})


def _stages(ops: list[Op]) -> list[list[Op]]:
    """Group the ops that can run side by side. Dropping rows is a stage of its own."""
    stages: list[list[Op]] = []
    for is_drop, run in groupby(ops, lambda op: op.target is None):
        if is_drop:
            stages += [[op] for op in run]
            continue
        levels: dict[int, list[Op]] = defaultdict(list)
        written: dict[str | None, int] = {}
        read: dict[str | None, int] = {}
        for op in run:
            last_written = max(written.get(key, -1) for key in (*op.reads, op.target))
            level = max(read.get(op.target, 0), last_written + 1)
            levels[level].append(op)
            written[op.target] = level
            read |= {key: max(level, read.get(key, 0)) for key in op.reads}
        stages += [levels[level] for level in sorted(levels)]
    return stages


def _changes(op: Op, rule: Rule, before: pl.DataFrame, after: pl.DataFrame) -> int:
    assert op.target is not None
    new = after[op.target]
    if not op.target.isdigit():
        return int(new.sum()) - int(before.get_column(op.target, default=pl.Series([0])).sum())
    if op.target not in before:
        return new.count()
    old = before[op.target]
    if isinstance(rule, kinds.MarkMissing | kinds.Check):
        return new.null_count() - old.null_count()
    if old.dtype == new.dtype or (old.dtype.is_numeric() and new.dtype.is_numeric()):
        return int(old.ne_missing(new).sum())
    # A change of type counts the cells that it lost; a category that stays text, those that differ.
    if new.dtype == pl.String:
        return int(old.cast(pl.String).ne_missing(new).sum())
    return new.null_count() - old.null_count()
