"""Reading and cleaning other tables the way the training table was read and cleaned."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from aliquot.cleaning.cleaner import Cleaner
from aliquot.cleaning.compiler import CompiledRules, Mode
from aliquot.cleaning.provenance import AppliedRules, cell_changes, recorded_rules, unfitted
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Check, Derive, for_cells
from aliquot.engine.columns import ROW, cells
from aliquot.engine.formatting import counted, listed
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.schema import Column, TableSchema
from aliquot.io.spellings import unit_of
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks
from aliquot.sparse.vocabulary import as_categories

_FEWEST_FAR = 20
_IF_CLEANED = " If the rows are cleaned already, give raw ones, or predict with the option cleaned."

_TOO_MANY_ERRORS = 20
"""This many cells, of which none can be read, are a mistake and not stray errors."""


class Preprocessor(AppliedRules, frozen=True):
    """The training table's columns and rules."""

    earlier: tuple[AppliedRules, ...] = ()
    """What had cleaned that table before it was written."""

    @classmethod
    def of_blocks(cls, blocks: Blocks) -> Self:
        own = cls.of(blocks.base.schema, blocks.rules)
        return own.model_copy(update={"earlier": tuple(recorded_rules(blocks))})

    @property
    def steps(self) -> list[AppliedRules]:
        return [*self.earlier, self]

    @property
    def all_rules(self) -> Rules:
        return Rules([rule for step in self.steps for rule in step.rules])

    def for_table(self, table: Table, *, is_cleaned: bool = False) -> "Preprocessor":
        """Without the rules that this table has been through, which must not be applied twice."""
        needed = cell_changes(self.steps)
        done = needed if is_cleaned else cell_changes(recorded_rules(table))
        if not (done and needed):
            return self
        for count in range(1, len(self.steps)):
            if cell_changes(self.earlier[:count]) == done:
                return self.model_copy(update={"earlier": self.earlier[count:]})
        if done != needed:
            raise AliquotError(
                f"{table.name} was cleaned by other rules than the model's. Give the table as it "
                "was before cleaning, or predict with the option cleaned to take it as it is."
            )
        return self.of(CompiledRules.of(self.table_schema, self.rules, "predict").schema, ())

    def source(self, table: Table) -> Table:
        """The table to read in place of one that a user gave.

        A dataset has settled its types and set aside the lines that were not rows, so its files
        are read while they last. In a file, what was text in training stays text.
        """
        blocks = table.blocks
        changes_cells = blocks is not None and blocks.is_cleaned and any(for_cells(blocks.given))
        if blocks is not None and changes_cells and self.has_rules(blocks.given):
            table = blocks.base
        return (table.original() or table).keeping_text(self.steps[0].table_schema.of_kind("text"))

    def spelling_notes(self, source: Table, names: Sequence[str]) -> Iterator[str]:
        """On a dataset that is read without its files, and has typed what was text in training."""
        if (blocks := source.blocks) is None or blocks.manifest.origin is None:
            return
        text = self.steps[0].table_schema.of_kind("text")
        needed = set(self._cleaners(names, "predict")[0].inputs).intersection(text)
        for column in blocks.base.schema:
            if column.name in needed and column.kind != "text" and not column.is_stored_as_text:
                yield (
                    f"Column {column.name!r} held text in training, and {source.name} stores it as "
                    f"{column.type_name}, so a category such as 1.10 may have lost its spelling. "
                    "Give the dataset's source, or partition it with that column as text."
                )

    def has_rules(self, rules: Rules) -> bool:
        """Whether it cleans by these rules already. It cannot follow both them and others."""
        if len(own := self.all_rules) and unfitted(rules) != unfitted(own):
            raise AliquotError(
                "The model cleans by its own rules, and was given others. Give the table as it "
                "was before cleaning."
            )
        return len(own) > 0

    def made_from(self, target: str, names: Sequence[str]) -> list[str]:
        """Those of these columns that the rules cannot make without the target."""
        made: set[str] = set()
        steps = [CompiledRules.of(step.table_schema, step.rules, "predict") for step in self.steps]
        targets = [target]
        for compiled in reversed(steps[1:]):
            is_kept = targets[0] in compiled.slots and compiled.lineage(targets[0]).origin
            targets.insert(0, is_kept or targets[0])
        for compiled, own in zip(steps, targets, strict=True):
            keys = {str(i) for i, c in enumerate(compiled.source) if c.name in (own, *made)}
            keys |= {compiled.slots[own].key} if own in compiled.slots else set()
            for op in compiled.ops:
                if op.target is not None and not keys.isdisjoint(op.reads):
                    keys.add(op.target)
            made = {name for name, slot in compiled.slots.items() if slot.key in keys}
        return [name for name in names if name in made]

    def bind(
        self, found: TableSchema, origin: str, names: Sequence[str], mode: Mode
    ) -> "Converter":
        hint = _IF_CLEANED * all(name in found for name in names)
        steps: list[tuple[TableSchema, AuditedCleaner]] = []
        for step, trained in zip(self.steps, self._cleaners(names, mode), strict=True):
            if absent := [name for name in trained.inputs if name not in found]:
                raise AliquotError(
                    f"The model needs columns that {origin} lacks: {listed(absent)}.{hint}"
                )
            inputs, outputs = trained.inputs, list(trained.outputs.values())
            columns = (
                _reading(c, found[c.name]) if c.name in inputs else c for c in step.table_schema
            )
            cleaning = AuditedCleaner.of(TableSchema(tuple(columns)), step.rules, mode, outputs)
            steps.append((found, cleaning))
            found = cleaning.cleaner.compiled.schema.select(outputs)
        return Converter(steps, trained.compiled.schema.select(names))

    def _cleaners(self, names: Sequence[str], mode: Mode) -> list[Cleaner]:
        """One for each step, which gives the columns that the next one needs."""
        cleaners: list[Cleaner] = []
        for step in reversed(self.steps):
            compiled = CompiledRules.of(step.table_schema, step.rules, mode)
            cleaners.insert(
                0, Cleaner.of(compiled, list(cleaners[0].inputs) if cleaners else names)
            )
        return cleaners


@dataclass(frozen=True)
class AuditedCleaner:
    """Rules, and a second run of them that finds the cells which they would blank or fill unread."""

    cleaner: Cleaner
    auditor: Cleaner

    @classmethod
    def of(cls, schema: TableSchema, rules: Rules, mode: Mode, names: Sequence[str]) -> Self:
        # A check's failures are no unreadable cells, but later rules may need its column.
        edits = [
            Derive(do="derive", column=str(rule.flag_column), sql="false")
            if isinstance(rule, Check)
            else rule
            for rule in for_cells(rules)
            if not isinstance(rule, Check) or rule.flag_column
        ]
        return cls(
            Cleaner.of(CompiledRules.of(schema, rules, mode), names),
            Cleaner.of(CompiledRules.of(schema, edits, "audit"), names, flags=True),
        )

    def __call__(self, stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The cleaned rows, and by column how many cells could not be read."""
        numbered = stored.with_columns(pl.int_range(stored.height, eager=True).alias(ROW))
        audit, unreadable = self.auditor.run(numbered), Counter[str]()
        for name in self.auditor.outputs.values():
            column, values = self.auditor.compiled.slots[name].column, cells(audit.rows, name)
            if (parsed := column.parse(values)).has_nulls():
                is_error = parsed.is_null() & ~column.is_missing(values)
                unreadable[name] = int((is_error | audit.flags.get(name, False)).sum())
        return self.cleaner.run(numbered).rows.drop(ROW), unreadable


@dataclass(frozen=True)
class Converter:
    """Turns another table's stored rows into the model's columns, cleaned and parsed."""

    steps: list[tuple[TableSchema, AuditedCleaner]]
    """Each with the columns that it is given."""
    wanted: TableSchema

    @property
    def edited(self) -> set[str]:
        """The columns of numbers whose cells some rule changes."""
        steps = [cleaning.cleaner.compiled for _, cleaning in self.steps]
        names = {n for own in steps for n, slot in own.slots.items() if slot.key in own.edited}
        return names.intersection(self.wanted.of_kind("number"))

    def __call__(self, stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The parsed rows, and by column how many cells could not be read."""
        unreadable = Counter[str]()
        for found, cleaning in self.steps:
            compiled = cleaning.cleaner.compiled
            inputs = {
                name: _stored_as(compiled.source[name], found[name], cells(stored, name))
                for name in cleaning.cleaner.inputs
            }
            stored, lost = cleaning(pl.DataFrame(inputs))
            unreadable |= lost
        rows = compiled.schema.parse(stored)
        wanted = {column.name: _like(column, cells(rows, column.name)) for column in self.wanted}
        return pl.DataFrame(wanted), unreadable


def unreadable_notes(unreadable: Counter[str]) -> Iterator[str]:
    for name, count in (+unreadable).items():
        yield (
            f"Column {name!r} has {counted(count, 'cell')} that could not be read, which the "
            "model takes as missing. Correct them, or train with rules that do."
        )


def far_notes(far: Counter[str], rows: int) -> Iterator[str]:
    """A frame or a text file cannot say that it is clean, but rules applied twice often show."""
    for name, count in far.items():
        if count >= max(rows / 2, _FEWEST_FAR):
            yield (
                f"After the model's rules, {count:,} of {counted(rows, 'row')} lie far from the "
                f"values of {name!r} in training.{_IF_CLEANED}"
            )


def _reading(trained: Column, found: Column) -> Column:
    """How to read a column. Text that says nothing for itself is read as it was in training."""
    is_other_unit = unit_of(found.spelling) not in (None, "", unit_of(trained.spelling))
    if found.dtype == pl.String and (trained.kind == "text" or not found.spelling or is_other_unit):
        is_read = trained.dtype == pl.String or trained.spelling
        return replace(trained, dtype=pl.String()) if is_read else trained
    is_number = {trained.kind, found.kind} <= {"number", "boolean"}
    is_vector = matrices.is_vector(trained.dtype) and matrices.is_vector(found.dtype)
    if is_number or is_vector or trained.kind == found.kind != "other":
        return found
    return replace(trained, dtype=pl.String()) if trained.kind == "text" else trained


def _stored_as(column: Column, found: Column, stored: pl.Series) -> pl.Series:
    if column == found:
        return stored
    if column.kind == "text" and found.kind != "other":
        return as_categories(stored)
    present = len(stored) - found.is_missing(stored).sum()
    if column.dtype == found.dtype:
        if present < _TOO_MANY_ERRORS or column.parse(stored).count():
            return stored
    elif not present:
        return pl.Series(dtype=column.dtype).clear(len(stored))
    raise AliquotError(
        f"Column {column.name!r} holds {found.type_name} here, and held {column.type_name} in "
        "training. Correct it, or say how to read it with options such as types."
    )


def _like(trained: Column, parsed: pl.Series) -> pl.Series:
    """Booleans and times in training's type and zone, so that each still means the same."""
    dtype = trained.parsed_dtype
    if pl.Boolean in (dtype, parsed.dtype):
        return parsed.cast(dtype)
    if trained.kind != "time" or parsed.dtype == dtype:
        return parsed
    if (dtype in (pl.Date, pl.Datetime)) != (parsed.dtype in (pl.Date, pl.Datetime)):
        raise AliquotError(
            f"Column {trained.name!r} holds {parsed.dtype} here, and held {dtype} in training."
        )
    if isinstance(dtype, pl.Datetime) and not getattr(parsed.dtype, "time_zone", None):
        local = parsed.cast(pl.Datetime(dtype.time_unit)).dt
        return local.replace_time_zone(dtype.time_zone, ambiguous="earliest", non_existent="null")
    return parsed.cast(dtype)
