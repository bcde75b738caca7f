"""A dataset's folder, and its manifest: the file that is written last and makes it a dataset."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Self

import polars as pl
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from aliquot.engine.results import Figure
from aliquot.errors import DatasetError, OutputError
from aliquot.io import storage
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.listing import LOCK, MANIFEST, is_dataset
from aliquot.io.options import ReadOptions
from aliquot.io.schema import CleanedBy, Column, TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Address
from aliquot.io.transaction import RUN_NAME, Transaction, is_run
from aliquot.sampling import groups
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.packing import to_arrow, write_frame

VERSION = 2
STATS, EXTREMES = "facts.parquet", "extremes.parquet"
TAILS, REJECTS, GROUPS = "tails.parquet", "rejects.parquet", "groups.parquet"
SPARE = "spare.parquet"


class ColumnEntry(BaseModel):
    name: str
    type: str
    """For people; `arrow_schema` is what is read."""
    spelling: str | None
    placeholders: tuple[str, ...]
    distinct: Figure
    range: tuple[float, float] | None
    """Where the values outside the tail index lie, if the column has rows in it."""
    has_groups: bool = False
    """Whether it has so few values that each one's rows were counted."""
    has_rare: bool = False
    """Whether all the rows of some of those values are in the tail index."""


class Sampling(BaseModel):
    """How one pass drew the blocks' rows, and a few spare ones."""

    keep: int | None
    rate: float
    """The chance that each row had of being drawn."""
    refreshes: int
    spare_rows: int
    spare_bytes: int


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = VERSION
    seed: int
    source: str
    fingerprint: str | None
    origin: Address | None = None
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
    table_rows: int | None = Field(default=None, exclude_if=lambda rows: rows is None)
    """The rows of the table, if the blocks hold only a sample of them."""
    wanted_block_rows: int | None = None
    sampling: Sampling | None = None
    """None for a full shuffle."""
    cleanings: list[CleanedBy] = Field(default=[], exclude_if=lambda found: not any(found))
    """The rules that the source's rows had been through."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.block_rows) != len(self.block_bytes):
            raise ValueError("block_rows and block_bytes differ in length")
        if self.table_rows is not None and self.table_rows < sum(self.block_rows):
            raise ValueError("the blocks hold more than table_rows")
        self.table_schema()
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

    @property
    def rejection(self) -> str | None:
        """The note on rows that could not be read, which a Reader puts first."""
        return self.notes[0] if self.rejected_rows else None

    def block_file(self, index: int) -> tuple[str, int, int]:
        """A block's name, rows and bytes. The spare rows are in the place of one more."""
        if self.sampling and index == len(self.block_rows):
            return SPARE, self.sampling.spare_rows, self.sampling.spare_bytes
        return block_name(index), self.block_rows[index], self.block_bytes[index]

    def table_schema(self) -> TableSchema:
        schema = decode_schema(self.arrow_schema)
        return TableSchema(
            tuple(Column(c.name, schema[c.name], c.spelling, c.placeholders) for c in self.columns)
        )


def encode_schema(schema: pl.Schema) -> str:
    return base64.b64encode(to_arrow(schema.to_frame()).schema.serialize()).decode()


def decode_schema(encoded: str) -> pl.Schema:
    return pl.Schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))))


def block_name(index: int) -> str:
    return f"blocks/{index:05}.parquet"


def check_target(target: AnyPath, *, overwrite: bool) -> None:
    if (target / MANIFEST).exists() and not overwrite:
        raise OutputError(f"{target} is a dataset already. Choose another path, or overwrite it.")
    if not is_dataset(target) and (
        target.is_file() or not all(is_run(target / n) for n in storage.names_in(target))
    ):
        raise OutputError(f"{target} exists and is not a dataset. Choose a new or empty folder.")


@dataclass(frozen=True)
class Run:
    """An empty folder for a dataset's files, and the way to commit them."""

    folder: AnyPath
    transaction: Transaction

    def commit(
        self,
        manifest: Manifest,
        stats: BlockStats,
        tail_rows: pl.DataFrame,
        rejects: pl.DataFrame,
        by_value: Mapping[str, groups.Groups] | None = None,
    ) -> None:
        """Add what describes the whole table to the blocks, which are written already."""
        write_frame(stats.to_frame(), self.folder / STATS)
        write_frame(stats.extremes, self.folder / EXTREMES)
        write_frame(tail_rows, self.folder / TAILS)
        write_frame(rejects, self.folder / REJECTS)
        write_frame(groups.to_frame(by_value or {}), self.folder / GROUPS)
        self.transaction.file(self.folder.parent / MANIFEST).write_bytes(dump_versioned(manifest))


@contextmanager
def new_run(target: AnyPath, *, overwrite: bool) -> Iterator[Run]:
    """Until the block has ended, an earlier dataset in `target` stays whole."""

    def committed() -> str | None:
        return Manifest.load(target).run if (target / MANIFEST).exists() else None

    with Transaction(overwrite=overwrite) as transaction:
        folder = transaction.run(target / LOCK, committed)
        check_target(target, overwrite=overwrite)
        (folder / "blocks").mkdir()
        yield Run(folder, transaction)
