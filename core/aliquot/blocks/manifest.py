"""The JSON file that makes a folder a dataset. It is written last: without it there is none."""

import base64
from typing import Annotated, Self

import polars as pl
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from aliquot.blocks.packing import to_arrow
from aliquot.errors import DatasetError
from aliquot.output import RUN_NAME
from aliquot.results import Figure
from aliquot.sources.layout import Column, Layout
from aliquot.sources.listing import LOCK, MANIFEST
from aliquot.sources.options import ReadOptions
from aliquot.storage import AnyPath
from aliquot.versioned import load_versioned

VERSION = 1


class ColumnEntry(BaseModel):
    name: str
    type: str
    """For people; `arrow_schema` is what is read."""
    spelling: str | None
    placeholders: tuple[str, ...]
    distinct: Figure
    range: tuple[float, float] | None
    """Where the values outside the tail index lie, if the column has rows in it."""


class Origin(BaseModel):
    """How to read the same files again, which then hold exactly the dataset's rows."""

    location: str
    options: ReadOptions


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = VERSION
    seed: int
    source: str
    fingerprint: str | None
    origin: Origin | None = None
    read_options: ReadOptions
    notes: list[str]
    rejected_rows: int
    run: Annotated[str, Field(pattern=f"^{RUN_NAME}$")]
    """The folder, beside the manifest, that holds all the other files."""
    row_bytes: int
    arrow_schema: str
    columns: list[ColumnEntry]
    block_rows: list[int]
    block_bytes: list[int]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.block_rows) != len(self.block_bytes):
            raise ValueError("block_rows and block_bytes differ in length")
        self.layout()
        return self

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        if not (folder / MANIFEST).exists():
            if (folder / LOCK).exists():
                raise DatasetError(f"{folder} is unfinished. Partition its source again.")
            if not folder.exists():
                raise DatasetError(f"{folder} does not exist.")
            raise DatasetError(f"{folder} is not a dataset. Partition it to make one.")
        return load_versioned(cls, folder / MANIFEST, DatasetError, "Partition the source again.")

    def layout(self) -> Layout:
        schema = decode_schema(self.arrow_schema)
        return Layout(
            tuple(Column(c.name, schema[c.name], c.spelling, c.placeholders) for c in self.columns)
        )


def encode_schema(schema: pl.Schema) -> str:
    return base64.b64encode(to_arrow(schema.to_frame()).schema.serialize()).decode()


def decode_schema(encoded: str) -> pl.Schema:
    return pl.Schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))))
