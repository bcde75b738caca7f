"""A sample store's partitions: how well they are labelled, and how many files they have."""

import altair as alt
import polars as pl

from aliquot.charts.drawing import ACCENT, EXACT, Drawing, canvas

MOST_PARTITIONS = 200
_MOST_BUCKETS, _MOST_CELLS = 64, 3000
_IN_ORDER = alt.EncodingSortField("position", op="min")
_PARTITION_AXIS = alt.Axis(labelOverlap=True, labelAngle=0, labelLimit=140)


def coverage(shares: pl.DataFrame) -> Drawing:
    """The share of each partition's rows that have a value in one column."""
    return Drawing(_coverage, shares.tail(MOST_PARTITIONS).with_row_index("position").to_dicts())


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


def files(listed: pl.DataFrame) -> Drawing:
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
    return Drawing(_files, cells.to_dicts(), (cells["bucket"].n_unique(), max(8, *cells["files"])))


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
