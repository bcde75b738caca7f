"""Whatever a user passes as a table becomes a Table."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeAlias, runtime_checkable

import polars as pl
import pyarrow as pa

from aliquot.engine.executor import Scheduler
from aliquot.errors import AliquotError, OutdatedDatasetWarning, warn
from aliquot.io.files import FileTable
from aliquot.io.frames import FrameTable, from_arrow, from_pandas, without_reserved
from aliquot.io.listing import is_dataset, is_store
from aliquot.io.options import ReadOptions
from aliquot.io.storage import AnyPath, Location, is_location, locate
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks

if TYPE_CHECKING:
    import pandas as pd


@runtime_checkable
class Partitioned(Protocol):
    """A dataset, cleaned or not."""

    blocks: Blocks
    scheduler: Scheduler


@runtime_checkable
class Versioned(Protocol):
    """A sample store. It changes, so a feature reads the version that is the latest as it starts."""

    def at(self) -> Table: ...

    def snapshots(self) -> dict[str, int]: ...


Frame: TypeAlias = "pl.DataFrame | pl.LazyFrame | pd.DataFrame | pa.Table | pa.RecordBatch"


def is_table(given: object) -> bool:
    """Whether this is one table, though it may be iterable as several would be."""
    frames = (pl.DataFrame, pl.LazyFrame, pa.Table, pa.RecordBatch)
    others = (Partitioned, Versioned, Table)
    return _is_pandas(given) or is_location(given) or isinstance(given, (*frames, *others))


TableLike: TypeAlias = Annotated[
    "Location | Frame | Partitioned | Versioned | Table",
    is_table,
    "a table: a path, a pattern, a folder, a Polars or pandas frame, a Dataset or a SampleStore",
]


def as_table(table: TableLike, read: Mapping[str, Any]) -> Table:
    options = ReadOptions.of(**read)
    if is_location(table):
        path = locate(table)
        if store := store_address(path):
            from aliquot.api.sample_store import SampleStore  # It brings SQLAlchemy with it.

            table = SampleStore.open(store[0]).at(store[1])
        elif is_dataset(path):
            table = open_blocks(path)
        else:
            return FileTable(table, options)
    if isinstance(table, pa.Table | pa.RecordBatch):
        table = from_arrow(table)
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return FrameTable(without_reserved(table), options)
    if _is_pandas(table):
        return from_pandas(table, options)
    if isinstance(table, Versioned):
        table = table.at()
    source = table.blocks if isinstance(table, Partitioned) else table
    if not isinstance(source, Table):
        raise AliquotError(
            f"Cannot read a {type(table).__name__} as a table. Give a path, a pattern, a folder, "
            "a Polars or pandas frame, a Dataset or a SampleStore."
        )
    if options != ReadOptions():
        raise AliquotError(f"{source.name} was read already, so reading options do not apply.")
    return source


def load_blocks(path: AnyPath, source: Table | None = None) -> Blocks:
    return Blocks(path, source, lambda at: as_table(at.location, at.options.model_dump()))


def open_blocks(path: AnyPath) -> Blocks:
    blocks = load_blocks(path)
    if note := blocks.outdated():
        warn(OutdatedDatasetWarning(note))
    return blocks


def scheduler_of(table: object, given: Scheduler) -> Scheduler:
    """The scheduler that was named, or else the one that a dataset was opened with."""
    return table.scheduler if given is None and isinstance(table, Partitioned) else given


def store_address(path: AnyPath) -> tuple[AnyPath, int | str | None] | None:
    """The store and the version that `samples`, `samples@12` or `samples@baseline` stands for."""
    if is_store(path):
        return path, None
    name, _, version = path.name.rpartition("@")
    if name and not path.exists() and is_store(folder := path.parent / name):
        return folder, int(version) if version.isdecimal() else version
    return None


def _is_pandas(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ()))
