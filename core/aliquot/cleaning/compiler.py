"""Rules compiled against a table's columns, to Polars expressions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Self

import polars as pl

from aliquot.cleaning import rules as kinds
from aliquot.cleaning.cells import FieldError, RangeChange, Slot, edit, failure, within
from aliquot.cleaning.extraction import extracted
from aliquot.cleaning.lineage import Lineage
from aliquot.cleaning.rules import Rule, columns_of
from aliquot.engine.columns import ROW, check_names
from aliquot.errors import AliquotError, RuleError, first_line
from aliquot.io.schema import Column, TableSchema
from aliquot.io.views import PART
from aliquot.sampling.sketches import BLOCK
from aliquot.sql import sandbox
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.query import Expression, evaluate

Mode = Literal["clean", "audit", "predict"]
"""`audit` judges rows as they come: every check only flags, and nothing is filled, clipped or
de-duplicated. `predict` cleans cells but keeps every row."""

_TRUTH = RangeChange(limits=(0, 1))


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
    edited: set[str] = field(default_factory=set)
    """The keys of the columns that a rule changed or checked. A filter only narrows a range."""

    def __post_init__(self) -> None:
        self._written: set[str | None] = set()
        self.slots = {column.name: Slot(str(i), column) for i, column in enumerate(self.source)}
        self.lineages = {slot.key: Lineage(name) for name, slot in self.slots.items()}
        """By key."""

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

    def lineage(self, name: str) -> Lineage:
        return self.lineages[self.slots[name].key]

    def check_columns(self, rule: Rule) -> None:
        subject = "column" if isinstance(rule, kinds.Rename | kinds.Extract) else "columns"
        with blaming(len(self.rules) + 1, rule, subject):
            check_names(columns_of(rule), self.slots)

    def add(
        self, rule: Rule, duplicates: pl.Series | None = None, *, is_one_batch: bool = False
    ) -> None:
        """Append a rule whose learned values are fitted.

        `duplicates` are the rows that it drops. If the table `is_one_batch`, it finds them itself.
        """
        self.check_columns(rule)
        self.rules.append(rule)
        with blaming(len(self.rules), rule):
            if is_one_batch and isinstance(rule, kinds.DropDuplicates):
                cells = (
                    self.slots[name].stored for name in dict.fromkeys(rule.columns or self.slots)
                )
                self._drop(~pl.struct(cells).is_first_distinct())
            else:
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
            case kinds.Derive():
                self._derive(rule)
            case kinds.Extract():
                for name, (cells, dtype) in extracted(rule, self.slots[rule.column]).items():
                    self._new_column(name, cells, dtype)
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
        self.lineages[key] = self.lineages[key].then(change)

    def _new_column(
        self,
        name: str,
        cells: pl.Expr,
        dtype: pl.DataType,
        lineage: Lineage | None = None,
        *,
        is_counted: bool = True,
    ) -> None:
        """It takes the place of any column of that name, whose cells stay under their own key."""
        if name in (ROW, BLOCK, PART):
            raise AliquotError(f"the name {name!r} is reserved")
        self._emit(key := str(len(self.lineages)), cells, is_counted=is_counted)
        self.slots[name] = Slot(key, TableSchema.of(pl.Schema({name: dtype}))[name])
        self.lineages[key] = lineage or Lineage()
        self.edited.add(key)

    def _derive(self, rule: kinds.Derive) -> None:
        expression = Expression.parse(rule.sql, self.schema.parsed)
        inputs = {
            name: self.lineage(name) if kind == "number" else Lineage().then(_TRUTH)
            for name in expression.columns
            if (kind := self.slots[name].column.kind) in ("number", "boolean")
        }
        lineage = Lineage(expression=expression, inputs=inputs)
        self._new_column(rule.column, *self._in_sql(expression, expression.sql), lineage)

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
        condition = Expression.parse(sql, self.schema.parsed)
        return self._in_sql(condition, f"{condition.sql}::boolean")[0], list(condition.columns)

    def _in_sql(self, expression: Expression, sql: str) -> tuple[pl.Expr, pl.DataType]:
        schema, used = self.schema.parsed, list(expression.columns)
        cells = [self.slots[name].parsed.alias(str(i)) for i, name in enumerate(used)]
        compute = partial(_evaluate, sql, expression)
        types = {str(i): schema[name] for i, name in enumerate(used)}
        with sandbox.naming_columns(schema):  # A mistake shows now, on no rows.
            dtype = compute(pl.DataFrame(schema=types | {ROW: pl.Int64()}).to_struct()).dtype
        return pl.struct(*cells, ROW).map_batches(compute, dtype, is_elementwise=True), dtype

    def _check(self, rule: kinds.Check) -> None:
        holds, used = self.condition(rule.where) if rule.where else (None, [])
        slots = [self.slots[name] for name in dict.fromkeys(rule.columns or used)]
        action = "flag" if self._is_auditing else rule.on_fail
        failures = {slot: failure(rule, slot) for slot in slots}
        if holds is not None:
            # Worked out once, before any of its columns is blanked.
            self._emit(verdict := f"rule {len(self.rules)}", ~holds, is_counted=False)
            failures = {slot: fails | pl.col(verdict) for slot, fails in failures.items()}
        any_fails = pl.any_horizontal(failures.values() or [pl.col(verdict)]).fill_null(False)
        if rule.flag_column is not None:
            if rule.flag_column in self.slots:
                raise FieldError("flag_column", f"there is a column {rule.flag_column!r} already")
            self._new_column(rule.flag_column, any_fails, pl.Boolean(), is_counted=False)
        if action == "drop":
            self._drop(any_fails)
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


@contextmanager
def blaming(number: int, rule: Rule, field: str | None = None) -> Iterator[None]:
    """Turn what goes wrong inside into an error that names the rule and the field."""
    try:
        yield
    except (AliquotError, pl.exceptions.PolarsError) as error:
        usual = field or next((f for f in ("where", "sql") if getattr(rule, f, None)), "columns")
        name = error.field if isinstance(error, FieldError) else usual
        raise RuleError(f"Rule {number} ({rule.do}), field {name}: {first_line(error)}.") from None


def _evaluate(sql: str, expression: Expression, rows: pl.Series) -> pl.Series:
    names = {str(i): name for i, name in enumerate(expression.columns)}
    return evaluate([f"{sql} as value"], [expression], rows.struct.unnest().rename(names))["value"]


def _is_listed(rising: pl.Series, numbers: pl.Series) -> pl.Series:
    if rising.is_empty():
        return numbers.is_null()
    return rising.gather(rising.search_sorted(numbers).clip(0, len(rising) - 1)) == numbers
