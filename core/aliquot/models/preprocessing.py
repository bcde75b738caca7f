"""Reading and cleaning other tables the way the training table was read and cleaned."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl
from propcache.api import cached_property
from pydantic import BaseModel

from aliquot.cleaning.cleaner import Cleaner
from aliquot.cleaning.compiler import CompiledRules, Mode
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Check, Derive, for_cells
from aliquot.engine.columns import ROW, cells
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.schema import Column, TableSchema
from aliquot.io.spellings import unit_of
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.manifest import decode_schema, encode_schema
from aliquot.sparse.vocabulary import as_categories, listed

_TOO_MANY_ERRORS = 20
"""This many cells, of which none can be read, are a mistake and not stray errors."""


class Preprocessor(BaseModel, frozen=True, ignored_types=(cached_property,)):
    arrow_schema: str
    readings: list[tuple[str | None, tuple[str, ...]]]
    """Each column's spelling, and the text that counts as missing in it."""
    rule_file: str

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        schema = blocks.base.schema
        return cls(
            arrow_schema=encode_schema(schema.stored),
            readings=[(c.for_other_rows().spelling, c.placeholders) for c in schema],
            rule_file=Rules(blocks.rules).to_toml(),
        )

    @cached_property
    def rules(self) -> Rules:
        return Rules.parse(self.rule_file, "The model's rules")

    @cached_property
    def table_schema(self) -> TableSchema:
        """The training table's, before cleaning."""
        schema = decode_schema(self.arrow_schema)
        columns = zip(schema.items(), self.readings, strict=True)
        return TableSchema(tuple(Column(*typed, *reading) for typed, reading in columns))

    def source(self, table: Table) -> Table:
        """The table to read in place of one that a user gave.

        A dataset has settled its types and set aside the lines that were not rows, so its files
        are read while they last. In a file, what was text in training stays text.
        """
        blocks = table.blocks
        if blocks is not None and blocks.is_cleaned and self.has_rules(blocks.given):
            table = blocks.base
        return (table.original() or table).keeping_text(self.table_schema.of_kind("text"))

    def spelling_notes(self, source: Table, names: Sequence[str]) -> Iterator[str]:
        """On a dataset that is read without its files, and has typed what was text in training."""
        if (blocks := source.blocks) is None or blocks.manifest.origin is None:
            return
        needed = set(self._cleaner(names, "predict").inputs) & set(
            self.table_schema.of_kind("text")
        )
        for column in blocks.base.schema:
            if column.name in needed and column.kind != "text" and not column.is_stored_as_text:
                yield (
                    f"Column {column.name!r} held text in training, and {source.name} stores it as "
                    f"{column.type_name}, so a category such as 1.10 may have lost its spelling. "
                    "Give the dataset's source, or partition it with that column as text."
                )

    def has_rules(self, rules: Rules) -> bool:
        """Whether it cleans by these rules already. It cannot follow both them and others."""
        if len(self.rules) and _unfitted(rules) != _unfitted(self.rules):
            raise AliquotError(
                "The model cleans by its own rules, and was given others. Give the table as it "
                "was before cleaning."
            )
        return len(self.rules) > 0

    def bind(
        self, found: TableSchema, origin: str, names: Sequence[str], mode: Mode
    ) -> "Converter":
        trained = self._cleaner(names, mode)
        if absent := [name for name in trained.inputs if name not in found]:
            raise AliquotError(f"The model needs columns that {origin} lacks: {listed(absent)}.")
        columns = (
            _reading(c, found[c.name]) if c.name in trained.inputs else c for c in self.table_schema
        )
        cleaning = AuditedCleaner.of(TableSchema(tuple(columns)), self.rules, mode, names)
        return Converter(found, cleaning, trained.compiled.schema.select(names))

    def _cleaner(self, names: Sequence[str], mode: Mode) -> Cleaner:
        return Cleaner.of(CompiledRules.of(self.table_schema, self.rules, mode), names)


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

    found: TableSchema
    cleaning: AuditedCleaner
    wanted: TableSchema

    def __call__(self, stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The parsed rows, and by column how many cells could not be read."""
        cleaner = self.cleaning.cleaner
        inputs = {
            name: _stored_as(cleaner.compiled.source[name], self.found[name], cells(stored, name))
            for name in cleaner.inputs
        }
        cleaned, unreadable = self.cleaning(pl.DataFrame(inputs))
        rows = cleaner.compiled.schema.parse(cleaned)
        wanted = {column.name: _like(column, cells(rows, column.name)) for column in self.wanted}
        return pl.DataFrame(wanted), unreadable


def unreadable_notes(unreadable: Counter[str]) -> Iterator[str]:
    for name, count in (+unreadable).items():
        yield (
            f"Column {name!r} has {counted(count, 'cell')} that could not be read, which the "
            "model takes as missing. Correct them, or train with rules that do."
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


def _unfitted(rules: Rules) -> list[dict[str, Any]]:
    return [rule.model_dump(exclude={"fitted"}) for rule in rules]
