"""A sample store in words and charts: its commits, its partitions and their files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from aliquot.display.charts import ACCENT, EXACT, Chart, alt
from aliquot.display.document import Document, Notes, Plot, Text, describes
from aliquot.engine.formatting import counted, format_bytes, format_share

if TYPE_CHECKING:
    from aliquot.store.maintenance import Compaction, Vacuum
    from aliquot.store.records import Commit
    from aliquot.store.version import StoreVersion

MOST_PARTITIONS = 200
_MOST_BUCKETS, _MOST_CELLS = 64, 3000


@describes
def describe_version(version: StoreVersion) -> Document:
    """It counts the rows, which may take a merge."""
    spec, files = version.spec, {run.file for run in version.state.runs}
    size = (
        f"{counted(version.n_rows, 'row')} × {counted(len(version.schema), 'column')} in "
        f"{counted(len(version.runs), 'partition')} at version {version.version}, from "
        f"{counted(len(files), 'file')} ({format_bytes(sum(file.size for file in files))})."
    )
    settings = [
        f"Key: {', '.join(spec.key)}",
        f"partitioned by {', '.join(spec.partition_by)}" if spec.partition_by else None,
        counted(spec.buckets, "bucket"),
        f"event time in {spec.event_time}" if spec.event_time else None,
        f"catalog in {spec.catalog or 'SQLite'}",
    ]
    return Document([Text(size), Text("; ".join(filter(None, settings)) + ".", "caption")])


@describes
def describe_commit(commit: Commit) -> Document:
    rows, columns = counted(commit.rows, "row"), counted(len(commit.columns), "column")
    done = {"upsert": f"set {columns} of {rows}", "delete": f"deleted {rows}"}
    text = f"Version {commit.version}: {done.get(commit.operation, f'dropped {columns}')}."
    if commit.is_replay:
        text = f"Batch {commit.batch_id!r} is in version {commit.version} already. Nothing changed."
    elif commit.skipped:
        text += f" Skipped {counted(commit.skipped, 'row')} of unknown keys."
    return Document.of(Text(text, "success"), Notes(list(commit.notes)))


@describes
def describe_compaction(result: Compaction) -> Document:
    text = (
        f"Compacted {counted(result.partitions, 'partition')}: "
        f"{counted(result.runs_before, 'run')} of rows became {result.runs_after:,}."
    )
    return Document([Text(text if result.partitions else "Nothing to compact.", "success")])


@describes
def describe_vacuum(result: Vacuum) -> Document:
    text = (
        f"Removed {counted(result.files, 'file')} ({format_bytes(result.size)}). Named snapshots "
        f"and versions from {result.oldest_version} on can be read."
    )
    return Document([Text(text, "success")])


def label_coverage(shares: pl.DataFrame, column: str) -> Document:
    if shares.is_empty():
        return Document([Text("There are no rows.", "info")])
    share = format_share(sum(shares["present"]) / sum(shares["rows"]))
    text = f"{share} of the rows have a value in {column}."
    if shares.height > 1:
        least = shares.sort("coverage").row(0, named=True)
        text += (
            f" The least is {format_share(least['coverage'])}, in partition {least['partition']}."
        )
    hidden = f"The last {MOST_PARTITIONS} of {shares.height:,} partitions."
    return Document(
        [Text(text), Plot(coverage(shares), hidden * (shares.height > MOST_PARTITIONS))]
    )


def coverage(shares: pl.DataFrame) -> Chart:
    """The share of each partition's rows that have a value in one column."""
    return Chart(_coverage, shares.tail(MOST_PARTITIONS).with_row_index("position").to_dicts())


def _partitions() -> alt.X:
    axis = alt.Axis(labelOverlap=True, labelAngle=0, labelLimit=140)
    return alt.X("partition:N", sort=alt.EncodingSortField("position", op="min"), axis=axis)


def _coverage() -> Any:
    return (
        alt.Chart()
        .mark_bar(color=EXACT)
        .properties(height=260)
        .encode(
            _partitions(),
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


def _files(buckets: int, most: int) -> Any:
    colours = alt.Scale(domain=[1, most], range=[EXACT, ACCENT], interpolate="hcl")
    return (
        alt.Chart()
        .mark_rect(stroke="white", strokeOpacity=0.5)
        .properties(height=min(100 + 24 * buckets, 400))
        .encode(
            _partitions(),
            alt.Y("bucket:O", axis=alt.Axis(labelOverlap=True)),
            alt.Color("files:Q", scale=colours, legend=alt.Legend(format="d", gradientLength=70)),
            tooltip=["partition:N", "bucket:O", "files:Q", alt.Tooltip("rows:Q", format=",")],
        )
    )
