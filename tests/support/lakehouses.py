"""Delta and Iceberg tables, with the deletes by position that only other engines write."""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyroaring import BitMap64


def delta_actions(folder, kind):
    logs = sorted((folder / "_delta_log").glob("*.json"))
    lines = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def delta_commit(folder, *actions):
    log = folder / "_delta_log" / f"{DeltaTable(folder).version() + 1:020}.json"
    log.write_text("\n".join(map(json.dumps, actions)))


def add_deletion_vector(folder, added, places):
    """Delete rows of the file that an `add` action names, as the Delta protocol lays down."""
    bitmap = struct.pack("<I", 1681511377) + BitMap64(places).serialize()
    file = folder / f"deletion_vector_{uuid.uuid4()}.bin"
    file.write_bytes(
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(places)}
    removed = {key: added.get(key) for key in ("path", "deletionVector")} | {"dataChange": True}
    delta_commit(folder, {"remove": removed}, {"add": added | {"deletionVector": vector}})


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def add_delete_file(table, data, places, content=DataFileContent.POSITION_DELETES):
    """Delete rows of an Iceberg table's data file."""
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    rows = pa.table({"file_path": [data.file_path] * len(places), "pos": places})
    pq.write_table(rows, path.removeprefix("file://"))
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=data.partition,
        record_count=len(places),
        file_size_in_bytes=len(table.io.new_input(path)),
    )

    class Deleting(_FastAppendFiles):
        def _manifests(self):
            output, number = self.new_manifest_output(), self._snapshot_id
            with _DeleteManifest(table.spec(), table.schema(), output, number, "null") as writer:
                added = {"status": ManifestEntryStatus.ADDED, "snapshot_id": number}
                writer.add(ManifestEntry.from_args(**added, data_file=file))
            return [writer.to_manifest_file(), *self._existing_manifests()]

    with table.transaction() as transaction:
        Deleting("append", transaction, table.io).commit()
