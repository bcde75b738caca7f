"""The rules that cleaned a split's parts, recorded so that raw rows can be cleaned alike."""

from collections.abc import Iterable
from typing import Any, Self

from propcache.api import cached_property
from pydantic import BaseModel

from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Rule, for_cells
from aliquot.errors import SourceError
from aliquot.io.checksums import load_versioned
from aliquot.io.listing import SPLIT, splits_holding
from aliquot.io.schema import Column, TableSchema
from aliquot.io.table import Table
from aliquot.sampling.manifest import decode_schema, encode_schema


class AppliedRules(BaseModel, frozen=True, ignored_types=(cached_property,)):
    """Fitted rules, and the columns that they were written for. Stored in splits and in models."""

    arrow_schema: str
    readings: list[tuple[str | None, tuple[str, ...]]]
    """Each column's spelling, and the text that counts as missing in it."""
    rule_file: str

    @classmethod
    def of(cls, schema: TableSchema, rules: Iterable[Rule]) -> Self:
        return cls(
            arrow_schema=encode_schema(schema.stored),
            readings=[(c.for_other_rows().spelling, c.placeholders) for c in schema],
            rule_file=Rules(rules).to_toml(),
        )

    @cached_property
    def rules(self) -> Rules:
        return Rules.parse(self.rule_file, "The stored rules")

    @cached_property
    def table_schema(self) -> TableSchema:
        """Before cleaning."""
        schema = decode_schema(self.arrow_schema)
        columns = zip(schema.items(), self.readings, strict=True)
        return TableSchema(tuple(Column(*typed, *reading) for typed, reading in columns))


class _SplitManifest(BaseModel):
    format_version: int = 1
    cleaned_by: list[AppliedRules] = []


def recorded_rules(table: Table) -> list[AppliedRules]:
    """What cleaned a table's files, first to last, if all are parts that were cleaned alike."""
    while (blocks := table.blocks) is not None:
        if (source := blocks.base.original()) is None:
            return []
        table = source
    found = [
        load_versioned(_SplitManifest, root / SPLIT, SourceError, "Split again.").cleaned_by
        for root in splits_holding(table.paths)
    ]
    is_alike = all(cell_changes(own) == cell_changes(found[0]) for own in found)
    return found[-1] if found and is_alike else []


def all_rules(table: Table) -> list[AppliedRules]:
    """Those, and then any through which the table is seen, unless they only drop rows."""
    compiled = getattr(table, "compiled", None)
    own = [AppliedRules.of(compiled.source, compiled.rules)] if compiled else []
    return recorded_rules(table) + (own if cell_changes(own) else [])


def cell_changes(steps: Iterable[AppliedRules]) -> list[dict[str, Any]]:
    """What the rules do to cells, in a form to compare."""
    return unfitted(rule for step in steps for rule in for_cells(step.rules))


def unfitted(rules: Iterable[Rule]) -> list[dict[str, Any]]:
    return [rule.model_dump(exclude={"fitted"}) for rule in rules]
