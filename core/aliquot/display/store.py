"""A sample store in words and charts: its commits, its partitions and their files."""

from typing import TYPE_CHECKING

import altair as alt
import polars as pl

from aliquot.display.charts import ACCENT, EXACT, Chart, canvas
from aliquot.engine.formatting import counted, format_bytes
from aliquot.store.records import Commit
from aliquot.store.version import StoreVersion

if TYPE_CHECKING:
    from aliquot.store.maintenance import Compaction, Vacuum


MOST_PARTITIONS = 200
_MOST_BUCKETS, _MOST_CELLS = 64, 3000
_IN_ORDER = alt.EncodingSortField("position", op="min")
_PARTITION_AXIS = alt.Axis(labelOverlap=True, labelAngle=0, labelLimit=140)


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


def coverage(shares: pl.DataFrame) -> Chart:
    """The share of each partition's rows that have a value in one column."""
    return Chart(_coverage, shares.tail(MOST_PARTITIONS).with_row_index("position").to_dicts())


def _coverage() -> alt.Chart:
    bars: alt.Chart = (
        canvas()
        .mark_bar(color=EXACT)
        .properties(height=260)
        .encode(
            alt.X("partition:N", sort=_IN_ORDER, axis=_PARTITION_AXIS),
            alt.Y(
                "coverage:Q",
                title="rows with a value",
                axis=alt.Axis(format="%"),
                scale=alt.Scale(domain=[0, 1]),
            ),
            tooltip=[
                "partition:N",
                alt.Tooltip("rows:Q", format=","),
                alt.Tooltip("present:Q", format=","),
                alt.Tooltip("coverage:Q", format=".1%"),
            ],
        )
    )
    return bars


def files(listed: pl.DataFrame) -> Chart:
    """How many files a read merges in each partition and bucket."""
    most = min(MOST_PARTITIONS, _MOST_CELLS // min(listed["bucket"].n_unique(), _MOST_BUCKETS))
    latest = listed["partition"].unique(maintain_order=True).tail(most)
    cells = (
        listed.filter(
            pl.col("partition").is_in(latest.implode()),
            pl.col("bucket").rank("dense") <= _MOST_BUCKETS,
        )
        .group_by("partition", "bucket", maintain_order=True)
        .agg(files=pl.len(), rows=pl.col("rows").sum())
        .with_row_index("position")
    )
    return Chart(_files, cells.to_dicts(), (cells["bucket"].n_unique(), max(8, *cells["files"])))


def _files(buckets: int, most: int) -> alt.Chart:
    colours = alt.Scale(domain=[1, most], range=[EXACT, ACCENT], interpolate="hcl")
    grid: alt.Chart = (
        canvas()
        .mark_rect(stroke="white", strokeOpacity=0.5)
        .properties(height=min(100 + 24 * buckets, 400))
        .encode(
            alt.X("partition:N", sort=_IN_ORDER, axis=_PARTITION_AXIS),
            alt.Y("bucket:O", axis=alt.Axis(labelOverlap=True)),
            alt.Color("files:Q", scale=colours, legend=alt.Legend(format="d", gradientLength=70)),
            tooltip=["partition:N", "bucket:O", "files:Q", alt.Tooltip("rows:Q", format=",")],
        )
    )
    return grid
