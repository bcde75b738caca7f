"""The current snapshot of an Iceberg table, as PyIceberg plans its scan."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import _read_deletes, schema_to_pyarrow
from pyiceberg.schema import index_by_id
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from aliquot.engine.columns import Integers
from aliquot.errors import AliquotError, SourceError, first_line
from aliquot.io import storage
from aliquot.io.lakehouse.columns import FIELD_ID, STORED_NAMES, with_inner
from aliquot.io.lakehouse.snapshot import DataFile, Snapshot
from aliquot.io.locations import is_catalog
from aliquot.io.storage import AnyPath, locate

_SUFFIX = ".metadata.json"


def read_snapshot(location: str) -> Snapshot:
    try:
        return _snapshot(*_metadata(location))
    except AliquotError:
        raise
    except Exception as error:  # Catalogs, Avro and Pydantic each raise their own.
        cause = re.sub(r"://\S*@", "://", first_line(error))
        raise SourceError(f"Cannot read the Iceberg table {location}: {cause}.") from None


def _metadata(location: str) -> tuple[TableMetadata, AnyPath, tuple[str, ...]]:
    """With the table's folder, and a note if the version had to be guessed."""
    if is_catalog(location):
        catalog, _, name = location.removeprefix("iceberg://").partition("/")
        with load_catalog(catalog) as opened:
            metadata = opened.load_table(name).metadata
        return metadata, _path(metadata.location), ()
    file, notes = locate(location), list[str]()
    if not location.endswith(_SUFFIX):
        file, notes = _latest(file / "metadata")
    return FromInputFile.table_metadata(_Input(file)), file.parent.parent, tuple(notes)


def _latest(folder: AnyPath) -> tuple[AnyPath, list[str]]:
    names = storage.names_in(folder)
    numbered = {
        name: int(number[1])
        for name in names
        if name.endswith(_SUFFIX) and (number := re.match(r"v?(\d+)", name))
    }
    last = max(numbered.values(), default=None)
    latest = [name for name, number in numbered.items() if number == last]
    if len(latest) != 1:
        raise SourceError(
            f"Only its catalog knows which file in {folder} is current. Give that file, or "
            "iceberg://catalog/namespace.table."
        )
    note = (
        f"Read as {latest[0]} describes it, which is the newest. A commit that failed leaves such "
        "a file too: to ask the catalog, open iceberg://catalog/namespace.table."
    )
    # In a table without a catalog, which names them v1, v2 and so on, writing the file commits it.
    return folder / latest[0], [] if latest[0].startswith("v") else [note]


def _snapshot(metadata: TableMetadata, root: AnyPath, notes: tuple[str, ...]) -> Snapshot:
    io, schema = _Storage(metadata.location.rstrip("/"), root), metadata.schema()
    read_deletes = lru_cache(16)(partial(_read_deletes, io))
    defaults = {f.name: f.initial_default for f in schema.fields if f.initial_default is not None}
    former = _former_fields(metadata)

    def data_file(task: FileScanTask) -> DataFile:
        file, deletes = task.file, sorted(each.file_path for each in task.delete_files)
        if file.file_format != "PARQUET":
            raise SourceError(f"{root} has {file.file_format.name} files. Aliquot reads Parquet.")
        return DataFile(
            io.path(file.file_path),
            file.file_size_in_bytes,
            file.record_count,
            (deletes, former),
            defaults | dict(_partition(metadata, task)),
            partial(_deleted, read_deletes, task) if deletes else None,
        )

    tasks = sorted(DataScan(metadata, io).plan_files(), key=lambda task: task.file.file_path)
    names = dict(_stored_names(metadata.name_mapping() or ()))
    fields = pa.schema(_named(field, names) for field in schema_to_pyarrow(schema))
    return Snapshot(root, fields, list(map(data_file, tasks)), notes)


def _former_fields(metadata: TableMetadata) -> list[str]:
    """Those since renamed, widened or dropped. Unlike added ones, they change how old files read."""

    def described(schema: Any) -> set[str]:
        return {
            f"{number} {field.name} {field.field_type if field.field_type.is_primitive else ''}"
            for number, field in index_by_id(schema).items()
        }

    return sorted(set().union(*map(described, metadata.schemas)) - described(metadata.schema()))


def _partition(metadata: TableMetadata, task: FileScanTask) -> Iterator[tuple[str, Any]]:
    """Files that were adopted from Hive lack the columns that their folders name."""
    schema = metadata.schema()
    for place, field in enumerate(metadata.specs()[task.file.spec_id].fields):
        name = schema.find_column_name(field.source_id)
        if name and isinstance(field.transform, IdentityTransform):
            yield name, task.file.partition[place]


def _deleted(read_deletes: Callable[[Any], dict[str, Any]], task: FileScanTask) -> Integers:
    found = (read_deletes(file).get(task.file.file_path) for file in task.delete_files)
    places = [each.to_numpy().astype(np.int64) for each in found if each is not None]
    return np.unique(np.concatenate([np.empty(0, np.int64), *places]))


def _stored_names(mapping: Any) -> Iterator[tuple[bytes, str]]:
    """What each field is called in adopted files, which do not number theirs."""
    for field in mapping:
        yield str(field.field_id).encode(), "\0".join(field.names)
        yield from _stored_names(field.fields)


def _named(field: pa.Field, names: dict[bytes, str]) -> pa.Field:
    number = field.metadata[FIELD_ID]
    metadata = {FIELD_ID: number, STORED_NAMES: names.get(number, field.name)}
    return with_inner(field, partial(_named, names=names)).with_metadata(metadata)


def _path(url: str) -> AnyPath:
    return locate(re.sub(r"^file:(//)?", "", url))


@dataclass
class _Storage(FileIO):
    """The files as Aliquot reaches any others. A table that was copied is read where it is now."""

    written_at: str
    root: AnyPath

    def path(self, location: str) -> AnyPath:
        inside = location.removeprefix(f"{self.written_at}/")
        return _path(location) if inside == location else self.root / inside

    def new_input(self, location: str) -> InputFile:
        return _Input(self.path(location))

    def new_output(self, location: Any) -> Any:
        raise PermissionError("Aliquot only reads Iceberg tables")

    delete = new_output


class _Input(InputFile):
    def __init__(self, path: AnyPath) -> None:
        super().__init__(str(path))
        self._path = path

    def __len__(self) -> int:
        return storage.file_version(self._path).size

    def exists(self) -> bool:
        return self._path.exists()

    def open(self, seekable: bool = True) -> Any:
        return pa.BufferReader(self._path.read_bytes())
