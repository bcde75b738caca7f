"""The rules that cleaned a table, recorded with it so that raw rows can be cleaned alike."""

from collections.abc import Iterable
from typing import Any, Self

from propcache.api import cached_property
from pydantic import BaseModel

from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Rule, for_cells
from aliquot.io.schema import CleanedBy, Column, TableSchema
from aliquot.io.table import Table
from aliquot.sampling.manifest import decode_schema, encode_schema


class AppliedRules(BaseModel, frozen=True, ignored_types=(cached_property,)):
    """Fitted rules, and the columns that they were written for. Stored with rows and in models."""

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


def all_rules(table: Table) -> list[AppliedRules]:
    """What made raw rows into the table's, first to last, if all its parts were cleaned alike."""
    found = [list(map(AppliedRules.model_validate, own)) for own in table.cleanings()]
    is_alike = all(cell_changes(own) == cell_changes(found[0]) for own in found)
    return found[-1] if found and is_alike else []


def recorded_rules(table: Table) -> list[AppliedRules]:
    """Those, but for any through which a dataset is only seen."""
    return all_rules(table if table.blocks is None else table.blocks.base)


def followed_by(source: Table, compiled: CompiledRules) -> list[CleanedBy]:
    """`Table.cleanings` of a source that is seen through rules. Dropping rows does not count."""
    own = [AppliedRules.of(compiled.source, compiled.rules)]
    steps = all_rules(source) + (own if cell_changes(own) else [])
    return [[step.model_dump(mode="json") for step in steps]]


def cell_changes(steps: Iterable[AppliedRules]) -> list[dict[str, Any]]:
    """What the rules do to cells, in a form to compare."""
    return unfitted(rule for step in steps for rule in for_cells(step.rules))


def unfitted(rules: Iterable[Rule]) -> list[dict[str, Any]]:
    return [rule.model_dump(exclude={"fitted"}) for rule in rules]
