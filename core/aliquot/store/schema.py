"""A store's columns at one version, and how a batch changes them."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import polars as pl
import pyarrow as pa

from aliquot import limits
from aliquot.blocks.manifest import encode_schema
from aliquot.sources.layout import TEXT_PLACEHOLDERS, Column, Layout
from aliquot.store.errors import BatchError
from aliquot.store.widening import wider


@dataclass(frozen=True)
class Field:
    name: str
    dtype: pl.DataType
    since: int = 0
    """Older files hold a column of this name only if that one was dropped."""
    is_vast: bool = False
    """Whether some value keeps the type from widening, as 2**60 cannot become a float."""
    spelling: str | None = None
    placeholders: tuple[str, ...] = TEXT_PLACEHOLDERS

    @property
    def column(self) -> Column:
        if self.dtype != pl.String:
            return Column(self.name, self.dtype)
        return Column(self.name, self.dtype, self.spelling, self.placeholders)

    def widened(self, given: "Field") -> "Field | None":
        if self.dtype == pl.Null:
            return replace(given, since=self.since)
        dtype = wider(self.dtype, given.dtype, (self.is_vast, given.is_vast))
        is_vast = self.is_vast or given.is_vast
        return None if dtype is None else replace(self, dtype=dtype, is_vast=is_vast)

    def meaning(self, column: Column) -> "Field":
        """With what a source knows about its text."""
        return replace(self, spelling=column.spelling, placeholders=column.placeholders)

    def refusal(self, given: pl.DataType) -> BatchError:
        return BatchError(
            f"Column {self.name!r} is {self.dtype} in the store and {given} in the batch, and no "
            f"type holds the values of both. Cast it to {self.dtype}, or give it another name."
        )


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]

    @classmethod
    def untyped(cls, names: Iterable[str]) -> "Schema":
        return cls({name: Field(name, pl.Null()) for name in names})

    @cached_property
    def dtypes(self) -> pl.Schema:
        return pl.Schema({name: field.dtype for name, field in self.fields.items()})

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(field.column for field in self.fields.values()))

    def select(self, names: Iterable[str]) -> pl.Schema:
        return pl.Schema({name: self.fields[name].dtype for name in names})

    def admit(self, given: Iterable[Field], version: int) -> "Schema":
        """The schema from `version` on, which brings these columns."""
        fields = dict(self.fields)
        for field in given:
            known = fields.get(field.name, Field(field.name, pl.Null(), version))
            if (both := known.widened(field)) is None:
                raise known.refusal(field.dtype)
            fields[field.name] = both
        limits.check_columns(len(fields), "With this batch, the store")
        return self if fields == self.fields else Schema(fields)

    def without(self, names: Iterable[str]) -> "Schema":
        gone = set(names)
        return Schema({name: field for name, field in self.fields.items() if name not in gone})

    def encode(self) -> str:
        fields = [
            {
                "name": field.name,
                "since": field.since,
                "is_vast": field.is_vast,
                "spelling": field.spelling,
                "placeholders": field.column.placeholders,
            }
            for field in self.fields.values()
        ]
        return json.dumps({"fields": fields, "arrow_schema": encode_schema(self.dtypes)})


@lru_cache(maxsize=16)
def decode(text: str) -> Schema:
    content = json.loads(text)
    dtypes = pl.Schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(content["arrow_schema"]))))
    fields = [
        Field(f["name"], dtype, f["since"], f["is_vast"], f["spelling"], tuple(f["placeholders"]))
        for f, dtype in zip(content["fields"], dtypes.values(), strict=True)
    ]
    return Schema({field.name: field for field in fields})
