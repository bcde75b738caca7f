"""Reading other tables the way the training table was read."""

import os
import sys
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from aliquot.blocks.stored import Blocks
from aliquot.columns import cells
from aliquot.errors import AliquotError
from aliquot.sources import vectors
from aliquot.sources.files import FileSource
from aliquot.sources.frames import FrameSource, from_arrow, from_pandas
from aliquot.sources.layout import Column, Kind, Layout
from aliquot.sources.listing import is_dataset
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Source


class Expected(BaseModel, frozen=True):
    """A column as training met it."""

    name: str
    kind: Kind
    spelling: str | None
    placeholders: tuple[str, ...]
    is_text: bool
    """Whether it was stored as text."""
    time_type: str | None
    time_zone: str | None

    @classmethod
    def of(cls, column: Column) -> Self:
        dtype = column.parsed_dtype
        return cls(
            name=column.name,
            kind=column.kind,
            spelling=column.spelling,
            placeholders=column.placeholders,
            is_text=column.dtype == pl.String,
            time_type=dtype.base_type().__name__ if column.kind == "time" else None,
            time_zone=getattr(dtype, "time_zone", None),
        )

    def parse(self, stored: pl.Series, found: Column) -> pl.Series:
        own = Column(self.name, pl.String(), self.spelling, self.placeholders)
        knows_text = found.dtype == pl.String and (self.kind == "text" or not found.spelling)
        values = (own if knows_text and (self.is_text or self.spelling) else found).parse(stored)
        is_empty = values.null_count() == len(values)
        if self.kind == "time" and (is_empty or values.dtype.is_temporal()):
            return self._as_time(values.cast(pl.Null) if is_empty else values)
        if self.kind == "text" and not values.dtype.is_nested():
            return values
        if self.kind in ("number", "boolean"):
            if values.dtype.is_numeric() or values.dtype == pl.Boolean:
                return values
            if is_empty:
                return pl.Series(dtype=pl.Float64).clear(len(values))
        if self.kind == "other" and vectors.is_vector(values.dtype):
            return values
        raise AliquotError(
            f"Column {self.name!r} holds {found.type_name} here, which the model cannot take as "
            f"the {self.kind} column that it was trained on. Correct it with the option types."
        )

    def _as_time(self, values: pl.Series) -> pl.Series:
        if self.time_type in ("Time", "Duration"):
            return values.cast(pl.Time if self.time_type == "Time" else pl.Duration("us"))
        zone = getattr(values.dtype, "time_zone", None)
        moments = values.cast(pl.Datetime("us", zone))
        if zone and self.time_zone:
            return moments.dt.convert_time_zone(self.time_zone)
        return moments.dt.replace_time_zone(
            self.time_zone, ambiguous="earliest", non_existent="null"
        )


class Intake(BaseModel, frozen=True):
    columns: list[Expected]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(columns=[Expected.of(column) for column in layout])

    def select(self, names: list[str]) -> Self:
        wanted = set(names)
        return self.model_copy(update={"columns": [c for c in self.columns if c.name in wanted]})

    def parse(self, stored: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        """The parsed view of another table's rows, in the kinds that training knew."""
        return pl.DataFrame(
            {c.name: c.parse(cells(stored, c.name), layout[c.name]) for c in self.columns}
        )

    def check(self, layout: Layout, source: str) -> None:
        if absent := [column.name for column in self.columns if column.name not in layout]:
            listed = ", ".join(map(repr, absent[:8])) + ", ..." * (len(absent) > 8)
            raise AliquotError(f"The model needs columns that {source} lacks: {listed}.")

    def source(self, table: Any, read: dict[str, Any]) -> Source:
        """Any table. In a file, what was text in training stays text, whatever it looks like."""
        options = ReadOptions.of(read)
        if isinstance(table, str | os.PathLike):
            if is_dataset(folder := Path(table).expanduser()):
                return Blocks(folder)
            there = FileSource(table, options).outline().schema
            text = {c.name: "text" for c in self.columns if c.kind == "text" and c.name in there}
            return FileSource(table, ReadOptions.of(read | {"types": text | options.types}))
        if isinstance(table, pa.Table | pl.DataFrame | pl.LazyFrame):
            return FrameSource(from_arrow(table) if isinstance(table, pa.Table) else table, options)
        if (pandas := sys.modules.get("pandas")) and isinstance(table, pandas.DataFrame):
            return from_pandas(table, options)
        if not isinstance(source := getattr(table, "blocks", table), Source):
            raise AliquotError(f"Cannot read a {type(table).__name__} as a table.")
        return source
