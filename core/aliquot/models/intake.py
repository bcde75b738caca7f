"""Reading and cleaning other tables the way the training table was read and cleaned."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl
from pydantic import BaseModel

from aliquot.blocks.manifest import decode_schema, encode_schema
from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW, cells
from aliquot.errors import AliquotError
from aliquot.inputs import as_source
from aliquot.quality.cleaner import Cleaner
from aliquot.quality.program import Mode, Program
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import Check, DropDuplicates, Filter
from aliquot.quality.view import Cleaned
from aliquot.sources import vectors
from aliquot.sources.files import keeping_text
from aliquot.sources.layout import Column, Layout
from aliquot.sources.protocol import Source
from aliquot.sparse.selection import listed
from aliquot.sparse.vocabulary import as_categories
from aliquot.units import counted

_TOO_MANY_ERRORS = 20
"""This many cells, of which none can be read, are a mistake and not stray errors."""


class Intake(BaseModel, frozen=True):
    arrow_schema: str
    readings: list[tuple[str | None, tuple[str, ...]]]
    """Each column's spelling, and the text that counts as missing in it."""
    rule_file: str

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        base, rules = (blocks.base, blocks.rules) if isinstance(blocks, Cleaned) else (blocks, ())
        return cls(
            arrow_schema=encode_schema(base.layout.schema),
            readings=[(column.spelling, column.placeholders) for column in base.layout],
            rule_file=Rules(rules).to_toml(),
        )

    @cached_property
    def rules(self) -> Rules:
        return Rules.parse(self.rule_file, "The model's rules")

    @cached_property
    def layout(self) -> Layout:
        """The training table's, before cleaning."""
        schema = decode_schema(self.arrow_schema)
        columns = zip(schema.items(), self.readings, strict=True)
        return Layout(tuple(Column(*typed, *reading) for typed, reading in columns))

    def source(self, table: Any, read: dict[str, Any]) -> Source:
        """Any table. In a file, what was text in training stays text, whatever it looks like."""
        source = keeping_text(as_source(table, read), self.layout.of_kind("text"))
        if isinstance(source, Cleaned) and self.has_rules(source.given):
            return source.base
        return source

    def has_rules(self, rules: Rules) -> bool:
        """Whether it cleans by these rules already. It cannot follow both them and others."""
        if len(self.rules) and _unfitted(rules) != _unfitted(self.rules):
            raise AliquotError(
                "The model cleans by its own rules, and was given others. Give the table as it "
                "was before cleaning."
            )
        return len(self.rules) > 0

    def bind(self, found: Layout, origin: str, names: Sequence[str], mode: Mode) -> "Passage":
        """The way from another table's stored rows to these of the model's columns."""
        trained = Cleaner.of(Program.of(self.layout, self.rules, mode), names)
        if absent := [name for name in trained.inputs if name not in found]:
            raise AliquotError(f"The model needs columns that {origin} lacks: {listed(absent)}.")
        columns = (
            _reading(c, found[c.name]) if c.name in trained.inputs else c for c in self.layout
        )
        cleaning = Cleaning.of(Layout(tuple(columns)), self.rules, mode, names)
        return Passage(found, cleaning, trained.program.layout.select(names))


@dataclass(frozen=True)
class Cleaning:
    """Rules, and a second run of them that finds the cells which they would blank or fill unread."""

    cleaner: Cleaner
    auditor: Cleaner

    @classmethod
    def of(cls, layout: Layout, rules: Rules, mode: Mode, names: Sequence[str]) -> Self:
        edits = [rule for rule in rules if not isinstance(rule, Check | Filter | DropDuplicates)]
        return cls(
            Cleaner.of(Program.of(layout, rules, mode), names),
            Cleaner.of(Program.of(layout, edits, "audit"), names, flags=True),
        )

    def __call__(self, stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The cleaned rows, and by column how many cells could not be read."""
        numbered = stored.with_columns(pl.int_range(stored.height, eager=True).alias(ROW))
        audit, unreadable = self.auditor.run(numbered), Counter[str]()
        for name in self.auditor.outputs.values():
            column, values = self.auditor.program.slots[name].column, cells(audit.rows, name)
            if (parsed := column.parse(values)).has_nulls():
                is_error = parsed.is_null() & ~column.is_missing(values)
                unreadable[name] = int((is_error | audit.flags.get(name, False)).sum())
        return self.cleaner.run(numbered).rows.drop(ROW), unreadable


@dataclass(frozen=True)
class Passage:
    found: Layout
    cleaning: Cleaning
    wanted: Layout

    def __call__(self, stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The parsed rows, and by column how many cells could not be read."""
        cleaner = self.cleaning.cleaner
        inputs = {
            name: _stored_as(cleaner.program.source[name], self.found[name], cells(stored, name))
            for name in cleaner.inputs
        }
        cleaned, unreadable = self.cleaning(pl.DataFrame(inputs))
        rows = cleaner.program.layout.parse(cleaned)
        return pl.DataFrame(
            {c.name: _like(c, cells(rows, c.name)) for c in self.wanted}
        ), unreadable


def unreadable_notes(unreadable: Counter[str]) -> Iterator[str]:
    for name, count in (+unreadable).items():
        yield (
            f"Column {name!r} has {counted(count, 'cell')} that could not be read, which the "
            "model takes as missing. Correct them, or train with rules that do."
        )


def _reading(trained: Column, found: Column) -> Column:
    """How to read a column. Text that says nothing for itself is read as it was in training."""
    if found.dtype == pl.String and (trained.kind == "text" or not found.spelling):
        is_read = trained.dtype == pl.String or trained.spelling
        return replace(trained, dtype=pl.String()) if is_read else trained
    is_number = {trained.kind, found.kind} <= {"number", "boolean"}
    is_vector = vectors.is_vector(trained.dtype) and vectors.is_vector(found.dtype)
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
    """Truth values and times in training's type and zone, so that each still means the same."""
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
