"""The current snapshot of a Delta Lake table, as delta-rs reads its log."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from aliquot.engine.columns import Integers
from aliquot.errors import SourceError, first_line
from aliquot.io.lakehouse.columns import FIELD_ID, STORED_NAMES, with_inner
from aliquot.io.lakehouse.snapshot import DataFile, Snapshot
from aliquot.io.storage import AnyPath, locate

_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
"""What a table may ask of its readers. Ignoring another could give wrong rows."""
_READER_VERSION = 3
_DETAILS = (
    "path",
    "size_bytes",
    "modification_time",
    "num_records",
    "partition",
    "deletion_vector",
)


def read_snapshot(location: str) -> Snapshot:
    root = locate(location)
    try:
        table = DeltaTable(location, storage_options=_storage_options(root))
        protocol, schema = table.protocol(), pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions())
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    except (DeltaError, OSError) as error:
        raise SourceError(f"Cannot read the Delta table {root}: {first_line(error)}.") from error
    features = set(protocol.reader_features or ())
    if (unknown := sorted(features - _FEATURES)) or protocol.min_reader_version > _READER_VERSION:
        needs = ", ".join(unknown) or f"version {protocol.min_reader_version}"
        raise SourceError(f"The Delta table {root} needs a reader with {needs}.")
    # Without these features a schema only gains columns, which leaves old files as they read.
    layout = table.schema().to_json() if mapping != "none" or _is_widened(features) else None
    masks = cache(partial(_deletion_vectors, table))
    added = actions.select([name for name in _DETAILS if name in actions.column_names]).to_pylist()
    added.sort(key=lambda action: (action["modification_time"], action["path"]))
    return Snapshot(
        root,
        pa.schema(_mapped(field, mapping) for field in schema),
        [_data_file(root, action, layout, masks) for action in added],
    )


def _is_widened(features: set[str]) -> bool:
    return any(feature.startswith("typeWidening") for feature in features)


def _data_file(
    root: AnyPath,
    action: dict[str, Any],
    layout: str | None,
    masks: Callable[[], dict[str, pa.Array]],
) -> DataFile:
    name, rows, vector = (
        unquote(action["path"]),
        action["num_records"],
        action.get("deletion_vector"),
    )
    # A shallow clone refers to another table's files.
    path = locate(_without_file_scheme(name)) if ":/" in name else root / name
    partition = action.get("partition") or {}
    return DataFile(
        path,
        action["size_bytes"],
        rows and rows - (vector["cardinality"] if vector else 0),
        (action["modification_time"], vector, partition, layout),
        partition,
        partial(_deleted, masks, _without_file_scheme(name)) if vector else None,
    )


def _without_file_scheme(url: str) -> str:
    return url.removeprefix("file://").removeprefix("file:")


def _deletion_vectors(table: DeltaTable) -> dict[str, pa.Array]:
    """Which rows to keep, by each file's path as the log has it."""
    try:
        vectors = pa.table(table.deletion_vectors())
    except Exception as error:  # Its errors from storage have no class of their own.
        raise SourceError(f"Cannot read a deletion vector: {first_line(error)}.") from error
    root = unquote(table.table_uri).rstrip("/") + "/"
    urls = (unquote(url).removeprefix(root) for url in vectors["filepath"].to_pylist())
    paths = map(_without_file_scheme, urls)
    return {
        path: mask.values for path, mask in zip(paths, vectors["selection_vector"], strict=True)
    }


def _deleted(masks: Callable[[], dict[str, pa.Array]], name: str) -> Integers:
    return np.flatnonzero(~masks()[name].to_numpy(zero_copy_only=False))


def _mapped(field: pa.Field, mode: str) -> pa.Field:
    """With column mapping, files name or number their columns in a way that outlasts renaming."""
    own = field.metadata or {}
    keys = {STORED_NAMES: b"delta.columnMapping.physicalName"} if mode != "none" else {}
    keys |= {FIELD_ID: b"delta.columnMapping.id"} if mode == "id" else {}
    metadata = {key: own[name] for key, name in keys.items() if name in own}
    return with_inner(field, partial(_mapped, mode=mode)).with_metadata(metadata)


def _storage_options(root: AnyPath) -> dict[str, str] | None:
    """delta-rs reaches S3 by itself, so it is told what the AWS settings come to here."""
    return None if isinstance(root, Path) else root.client_settings()
