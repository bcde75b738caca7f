"""Whatever a user passes as a table becomes a Table."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeAlias, runtime_checkable

import polars as pl
import pyarrow as pa

from aliquot.engine.executor import Scheduler
from aliquot.errors import AliquotError, OutdatedDatasetWarning, warn
from aliquot.io.arrow_streams import from_stream, is_arrow_stream
from aliquot.io.files import refuse_file_column
from aliquot.io.frames import FrameTable, from_arrow, from_pandas, without_reserved
from aliquot.io.listing import is_dataset, is_store
from aliquot.io.locations import as_text, is_file_list, is_path
from aliquot.io.options import ReadOptions
from aliquot.io.sources import open_location
from aliquot.io.spool import LazyTable
from aliquot.io.storage import AnyPath, Location, is_location, locate
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks

if TYPE_CHECKING:
    import pandas as pd

_KINDS = (
    "a table: a path, a pattern, a folder, a URL or a list of them, a Polars or pandas frame, "
    "an Arrow stream, a Dataset or a SampleStore"
)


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


class ArrowStream(Protocol):
    """Such as a PyArrow table or reader, or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def is_table(given: object) -> bool:
    """Whether this is one table, though it may be iterable as several would be."""
    others = (pl.DataFrame, pl.LazyFrame, Partitioned, Versioned, Table)
    tests = (_is_pandas, is_location, is_file_list, is_arrow_stream)
    return any(test(given) for test in tests) or isinstance(given, others)


TableLike: TypeAlias = Annotated[
    "Location | Sequence[Location] | Frame | ArrowStream | Partitioned | Versioned | Table",
    is_table,
    _KINDS,
]


def _are_named_tables(given: object) -> bool:
    return isinstance(given, Mapping) and all(
        isinstance(name, str) and is_table(table) for name, table in given.items()
    )


NamedTables: TypeAlias = Annotated[
    "Mapping[str, TableLike]", _are_named_tables, "a dict of tables by their names"
]


def as_table(table: TableLike, read: Mapping[str, Any]) -> Table:
    options = ReadOptions.of(**read)
    if is_location(table) or is_file_list(table):
        location = as_text(table)
        if (stored := _stored_at(locate(location)) if is_path(location) else None) is None:
            return open_location(location, options)
        table = stored
    if isinstance(table, pa.Table | pa.RecordBatch):
        table = from_arrow(table)
    if isinstance(table, pl.DataFrame | pl.LazyFrame) or is_arrow_stream(table):
        refuse_file_column(options, "a frame")
    if isinstance(table, pl.DataFrame):
        return FrameTable(without_reserved(table), options)
    if isinstance(table, pl.LazyFrame):
        return LazyTable(without_reserved(table), options)
    if _is_pandas(table):
        return from_pandas(table, options)
    if is_arrow_stream(table):
        return from_stream(table, options)
    if isinstance(table, Versioned):
        table = table.at()
    source = table.blocks if isinstance(table, Partitioned) else table
    if not isinstance(source, Table):
        raise AliquotError(f"Cannot read a {type(table).__name__}. It must be {_KINDS}.")
    if options != ReadOptions():
        raise AliquotError(f"{source.name} was read already, so reading options do not apply.")
    return source


def is_stored(table: object) -> bool:
    """Whether this is the path of a dataset or of a sample store, which take no reading options."""
    if not (is_location(table) and is_path(location := as_text(table))):
        return False
    return is_dataset(path := locate(location)) or store_address(path) is not None


def _stored_at(path: AnyPath) -> Table | None:
    """The dataset, or the version of a sample store, that a path stands for."""
    if store := store_address(path):
        from aliquot.api.sample_store import SampleStore  # It brings SQLAlchemy with it.

        return SampleStore.open(store[0]).at(store[1])
    return open_blocks(path) if is_dataset(path) else None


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
