"""Rules compiled against a table's columns, and running them on batches of rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Literal, Self

import polars as pl

from aliquot.cleaning import rules as kinds
from aliquot.cleaning.cells import FieldError, RangeChange, Slot, edit, failure, within
from aliquot.cleaning.rules import Rule, columns_of
from aliquot.engine.columns import ROW, check_names
from aliquot.errors import AliquotError, RuleError, first_line
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.sketches import Range
from aliquot.sql import sandbox
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.query import Expression, evaluate

Mode = Literal["clean", "audit", "predict"]
"""`audit` judges rows as they come: every check only flags, and nothing is filled, clipped or
de-duplicated. `predict` cleans cells but keeps every row."""


@dataclass(frozen=True)
class Op:
    """One expression of one rule: new cells for a column, its error flags, or rows to drop."""

    rule: int
    target: str | None
    """The working column that it writes. None if it gives the rows to drop."""
    expression: pl.Expr
    reads: frozenset[str]
    is_counted: bool
    """Whether the cells that it changes are part of the rule's count."""


def flag_key(key: str) -> str:
    return f"{key} fails"


@dataclass
class CompiledRules:
    """Grows by one rule at a time, as a rule may have to be fitted on what the earlier ones give."""

    source: TableSchema
    mode: Mode = "clean"
    cleaning: int = 0
    """How many rules come first that clean, whatever the mode of the rest."""
    rules: list[Rule] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    range_changes: dict[str, tuple[RangeChange, ...]] = field(default_factory=dict)
    """By key."""
    edited: set[str] = field(default_factory=set)
    """The keys of the columns that a rule changed or checked. A filter only narrows a range."""

    def __post_init__(self) -> None:
        self._written: set[str | None] = set()
        self.slots = {column.name: Slot(str(i), column) for i, column in enumerate(self.source)}

    @classmethod
    def of(cls, source: TableSchema, rules: Iterable[Rule], mode: Mode = "clean") -> Self:
        """Compile rules that have nothing left to learn. Duplicates are not looked for."""
        compiled = cls(source, mode)
        for rule in rules:
            compiled.add(rule)
        return compiled

    def continued(self, mode: Mode) -> Self:
        """A copy that takes further rules in this mode."""
        other = copy(self)
        vars(other).update({name: copy(value) for name, value in vars(self).items()})
        other.mode, other.cleaning = mode, len(self.rules)
        return other

    def before_learned_drops(self) -> Self:
        """A copy that keeps the rows whose fate depends on a learned value."""
        other = self.continued(self.mode)
        learned: set[str | None] = set()
        other.ops = []
        for op in self.ops:
            rule = self.rules[op.rule]
            is_by_any = isinstance(rule, kinds.DropDuplicates) and bool(learned)
            if depends := kinds.is_learned(rule) or is_by_any or bool(op.reads & learned):
                learned.add(op.target)
            if op.target is not None or not depends:
                other.ops.append(op)
        return other

    @property
    def schema(self) -> TableSchema:
        return TableSchema(tuple(slot.column for slot in self.slots.values()))

    @property
    def keeps_every_row(self) -> bool:
        return None not in self._written

    def mode_of(self, index: int) -> Mode:
        return "clean" if index < self.cleaning else self.mode

    @property
    def _is_auditing(self) -> bool:
        return self.mode_of(len(self.rules) - 1) == "audit"

    def origin(self, name: str) -> str:
        """What a column was called in the source."""
        return self.source.columns[int(self.slots[name].key)].name

    def check_columns(self, rule: Rule) -> None:
        subject = "column" if isinstance(rule, kinds.Rename) else "columns"
        with blaming(len(self.rules) + 1, rule, subject):
            check_names(columns_of(rule), self.slots)

    def add(self, rule: Rule, duplicates: pl.Series | None = None) -> None:
        """Append a rule whose learned values are fitted. `duplicates` are the rows it drops."""
        self.check_columns(rule)
        self.rules.append(rule)
        with blaming(len(self.rules), rule):
            self._compile(rule, duplicates)

    def _compile(self, rule: Rule, duplicates: pl.Series | None) -> None:
        match rule:
            case kinds.Rename():
                self._rename(rule)
            case kinds.DropColumns():
                if not set(self.slots) - set(rule.columns):
                    raise FieldError("columns", "no column would be left")
                for name in set(rule.columns):
                    if not (self._is_auditing and self.is_flagged(name)):
                        del self.slots[name]
            case kinds.Filter():
                self._filter(rule.where)
            case kinds.DropDuplicates():
                if duplicates is not None:
                    self._drop(pl.col(ROW).map_batches(partial(_is_listed, duplicates), pl.Boolean))
            case kinds.Check():
                self._check(rule)
            case kinds.Clip() | kinds.Fill() if self._is_auditing:
                pass
            case _:
                for name in dict.fromkeys(rule.columns):
                    self._change(name, *edit(rule, self.slots[name]))

    def _emit(self, target: str | None, expression: pl.Expr, *, is_counted: bool = True) -> None:
        self._written.add(target)
        reads = frozenset(expression.meta.root_names())
        self.ops.append(Op(len(self.rules) - 1, target, expression, reads, is_counted))

    def _change(self, name: str, cells: pl.Expr, column: Column, change: RangeChange) -> None:
        rule, before = self.rules[-1], self.slots[name]
        if self._is_auditing and isinstance(rule, kinds.Cast):
            self._flag(before, cells.is_null() & ~before.is_missing)
        self._emit(before.key, cells)
        after = self.slots[name] = Slot(before.key, column)
        self._change_range(before.key, change)
        self.edited.add(before.key)
        if self.is_flagged(name) and not self._is_auditing:
            flags = flag_key(after.key)
            self._emit(flags, pl.col(flags) & ~after.is_missing, is_counted=False)

    def _change_range(self, key: str, change: RangeChange) -> None:
        self.range_changes[key] = (*self.range_changes.get(key, ()), change)

    def _filter(self, where: str) -> None:
        holds, used = self.condition(where)
        self._drop(~holds.fill_null(False))
        parse = partial(Expression.parse, schema=self.schema.parsed)
        for name in used if self.mode != "predict" else ():
            limits = parse(name).range(lambda _: UNKNOWN, parse(where))
            self._change_range(self.slots[name].key, RangeChange(limits=limits))

    def _flag(self, slot: Slot, fails: pl.Expr) -> None:
        if (flags := flag_key(slot.key)) in self._written:
            fails |= pl.col(flags)
        self._emit(flags, fails.fill_null(False))

    def _drop(self, where: pl.Expr) -> None:
        if self.mode != "predict":
            self._emit(None, where.fill_null(False))

    def _rename(self, rule: kinds.Rename) -> None:
        if rule.to in (*self.slots, ROW) and rule.to != rule.column:
            raise FieldError("to", f"there is a column {rule.to!r} already")
        old = self.slots[rule.column]
        self.slots[rule.column] = Slot(old.key, replace(old.column, name=rule.to))
        self.slots = {slot.column.name: slot for slot in self.slots.values()}

    def condition(self, sql: str) -> tuple[pl.Expr, list[str]]:
        """A SQL condition as a Polars expression, and the columns that it uses."""
        schema = self.schema.parsed
        condition = Expression.parse(sql, schema)
        used = list(condition.columns)
        cells = [self.slots[name].parsed.alias(str(i)) for i, name in enumerate(used)]
        holds = partial(_holds, condition, used)
        types = {str(i): schema[name] for i, name in enumerate(used)}
        with sandbox.naming_columns(schema):  # A mistake shows now, on no rows.
            holds(pl.DataFrame(schema=types | {ROW: pl.Int64()}).to_struct())
        return pl.struct(*cells, ROW).map_batches(holds, pl.Boolean), used

    def _check(self, rule: kinds.Check) -> None:
        holds, used = self.condition(rule.where) if rule.where else (None, [])
        slots = [self.slots[name] for name in dict.fromkeys(rule.columns or used)]
        action = "flag" if self._is_auditing else rule.on_fail
        failures = {slot: failure(rule, slot) for slot in slots}
        if holds is not None:
            # Worked out once, before any of its columns is blanked.
            self._emit(verdict := f"rule {len(self.rules)}", ~holds, is_counted=False)
            failures = {slot: fails | pl.col(verdict) for slot, fails in failures.items()}
        if action == "drop":
            self._drop(pl.any_horizontal(failures.values() or [pl.col(verdict)]))
        for slot, fails in failures.items():
            if action == "flag":
                self._flag(slot, fails)
            elif action == "blank":
                self._change(slot.column.name, slot.blanked(fails), slot.column, within(rule, slot))
            elif self.mode != "predict":
                self._change_range(slot.key, within(rule, slot))
                self.edited.add(slot.key)

    def is_flagged(self, name: str) -> bool:
        return flag_key(self.slots[name].key) in self._written

    def range_of(self, name: str, before: Range, *, certain: bool) -> Range:
        """Where a column's values lie after the rules, if they lay in `before`."""
        for change in self.range_changes.get(self.slots[name].key, ()):
            before = change(before, certain=certain)
        return before


@contextmanager
def blaming(number: int, rule: Rule, field: str | None = None) -> Iterator[None]:
    """Turn what goes wrong inside into an error that names the rule and the field."""
    try:
        yield
    except (AliquotError, pl.exceptions.PolarsError) as error:
        usual = field or ("where" if getattr(rule, "where", None) else "columns")
        name = error.field if isinstance(error, FieldError) else usual
        raise RuleError(f"Rule {number} ({rule.do}), field {name}: {first_line(error)}.") from None


def _holds(condition: Expression, names: list[str], rows: pl.Series) -> pl.Series:
    frame = rows.struct.unnest().rename({str(i): name for i, name in enumerate(names)})
    # The row number keeps an aggregate from passing for a row's own value.
    return evaluate([ROW, f"{condition.sql}::boolean"], [condition], frame).to_series(1)


def _is_listed(rising: pl.Series, numbers: pl.Series) -> pl.Series:
    if rising.is_empty():
        return numbers.is_null()
    return rising.gather(rising.search_sorted(numbers).clip(0, len(rising) - 1)) == numbers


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
    old = before[op.target]
    if isinstance(rule, kinds.MarkMissing | kinds.Check):
        return new.null_count() - old.null_count()
    if old.dtype == new.dtype or (old.dtype.is_numeric() and new.dtype.is_numeric()):
        return int(old.ne_missing(new).sum())
    # A change of type counts the cells that it lost; a category that stays text, those that differ.
    if new.dtype == pl.String:
        return int(old.cast(pl.String).ne_missing(new).sum())
    return new.null_count() - old.null_count()
