"""What the app and the commands say about a store."""

from typing import TYPE_CHECKING

from aliquot.store.records import Commit
from aliquot.store.version import StoreVersion
from aliquot.units import counted, format_bytes

if TYPE_CHECKING:
    from aliquot.store.compaction import Compaction
    from aliquot.store.vacuum import Vacuum


def headline(version: StoreVersion, rows: int) -> str:
    files = {run.file for run in version.state.runs}
    return (
        f"{counted(rows, 'row')} × {counted(len(version.schema), 'column')} in "
        f"{counted(len(version.runs), 'partition')} at version {version.version}, from "
        f"{counted(len(files), 'file')} ({format_bytes(sum(file.size for file in files))})."
    )


def settings(version: StoreVersion) -> str:
    spec = version.spec
    parts = [
        f"Key: {', '.join(spec.key)}",
        f"partitioned by {', '.join(spec.partition_by)}" if spec.partition_by else None,
        counted(spec.buckets, "bucket"),
        f"event time in {spec.event_time}" if spec.event_time else None,
        f"catalog in {spec.catalog or 'SQLite'}",
    ]
    return "; ".join(filter(None, parts)) + "."


def committed(commit: Commit) -> str:
    if commit.is_replay:
        return f"Batch {commit.batch_id!r} is in version {commit.version} already. Nothing changed."
    rows, columns = counted(commit.rows, "row"), counted(len(commit.columns), "column")
    done = {"upsert": f"set {columns} of {rows}", "delete": f"deleted {rows}"}
    skipped = (
        f" Skipped {counted(commit.skipped, 'row')} of unknown keys." if commit.skipped else ""
    )
    return f"Version {commit.version}: {done.get(commit.operation, f'dropped {columns}')}.{skipped}"


def compacted(result: "Compaction") -> str:
    if not result.partitions:
        return "Nothing to compact."
    return (
        f"Compacted {counted(result.partitions, 'partition')}: "
        f"{counted(result.runs_before, 'run')} of rows became {result.runs_after:,}."
    )


def vacuumed(result: "Vacuum") -> str:
    return (
        f"Removed {counted(result.files, 'file')} ({format_bytes(result.size)}). Named snapshots "
        f"and versions from {result.oldest_version} on can be read."
    )
