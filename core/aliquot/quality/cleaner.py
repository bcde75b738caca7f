"""Running a compiled program over batches of rows, doing only what the columns asked for need."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import polars as pl

from aliquot.columns import ROW
from aliquot.errors import AliquotError
from aliquot.quality.program import Op, Program, blaming, flag_key


@dataclass(frozen=True)
class Outcome:
    rows: pl.DataFrame
    flags: dict[str, pl.Series]
    """For each checked column, the cells that fail."""
    counts: Counter[int]
    """By rule: the cells that it changed or flagged, or the rows that it dropped."""
    dropped: list[tuple[int, pl.Series]]
    """A rule, and the numbers of the rows that it dropped."""


@dataclass(frozen=True)
class Cleaner:
    program: Program
    outputs: dict[str, str]
    """Working keys, with the names that they come out under."""
    inputs: dict[str, str]
    """The source's columns to read, with their working keys."""
    stages: list[list[Op]]

    @classmethod
    def of(
        cls,
        program: Program,
        names: Sequence[str],
        *,
        flags: bool = False,
        everything: bool = False,
    ) -> Self:
        """A cleaner for these columns. For `everything`, it also runs rules whose work is not kept."""
        outputs = {program.slots[name].key: name for name in names if name in program.slots}
        needed = {*outputs, *(flag_key(key) for key in outputs if flags)}
        ops: list[Op] = []
        for op in reversed(program.ops):
            if op.target is None or op.target in needed or everything:
                needed |= op.reads
                ops.append(op)
        inputs = {c.name: str(i) for i, c in enumerate(program.source) if str(i) in needed}
        return cls(program, outputs, inputs, _stages(ops[::-1]))

    def run(self, stored: pl.DataFrame, *, counting: bool = False) -> Outcome:
        """Clean rows that have the `inputs` and `ROW`. Reserved columns pass through."""
        reserved = [name for name in stored.columns if name not in self.program.source]
        rows = pl.DataFrame(
            {key: stored[name] for name, key in self.inputs.items()}
            | {n: stored[n] for n in reserved}
        )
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
                for op in stage:
                    counts[op.rule] += _changes(op, before, rows) if op.is_counted else 0
        flags = {
            name: rows[flag_key(key)] for key, name in self.outputs.items() if flag_key(key) in rows
        }
        cleaned = {name: rows[key] for key, name in self.outputs.items()} | {
            n: rows[n] for n in reserved
        }
        return Outcome(pl.DataFrame(cleaned), flags, counts, dropped)

    def _apply(self, stage: list[Op], rows: pl.DataFrame) -> pl.DataFrame:
        def run(ops: list[Op]) -> pl.DataFrame:
            named = (op.expression.alias(op.target or "drop") for op in ops)
            return rows.lazy().with_columns(named).collect(engine="in-memory")

        try:
            return run(stage)
        except (AliquotError, pl.exceptions.PolarsError):
            for op in stage:
                rule = self.program.rules[op.rule]
                with blaming(
                    op.rule + 1, rule, "where" if getattr(rule, "where", None) else "columns"
                ):
                    run([op])
            raise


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
            level = max(
                [
                    read.get(op.target, 0),
                    *(written.get(key, -1) + 1 for key in (*op.reads, op.target)),
                ]
            )
            levels[level].append(op)
            written[op.target] = level
            read |= {key: max(level, read.get(key, 0)) for key in op.reads}
        stages += [levels[level] for level in sorted(levels)]
    return stages


def _changes(op: Op, before: pl.DataFrame, after: pl.DataFrame) -> int:
    assert op.target is not None
    new = after[op.target]
    if not op.target.isdigit():
        return int(new.sum()) - int(before.get_column(op.target, default=pl.Series([0])).sum())
    old = before[op.target]
    if op.only_blanks:
        return new.null_count() - old.null_count()
    if old.dtype == new.dtype or (old.dtype.is_numeric() and new.dtype.is_numeric()):
        return int(old.ne_missing(new).sum())
    # A change of type counts the cells that it lost; a category that stays text, those that differ.
    if new.dtype == pl.String:
        return int(old.cast(pl.String).ne_missing(new).sum())
    return new.null_count() - old.null_count()
