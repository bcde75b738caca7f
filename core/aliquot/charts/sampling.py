"""Random blocks beside file-order chunks and row-level samples."""

import altair as alt
import polars as pl

from aliquot.blocks.randomness import Comparison
from aliquot.charts.drawing import ACCENT, EXACT, Drawing, canvas

_MOST_PARTS = 40


def part_values(comparison: Comparison, method: str) -> Drawing:
    """Each part's statistic against the whole table's, on a scale that all methods share."""
    values = [*comparison.parts["value"].drop_nulls(), comparison.truth]
    rows = comparison.parts.filter(method=method).with_columns(truth=comparison.truth)
    return Drawing(_part_values, rows.to_dicts(), (min(values), max(values)))


def _part_values(low: float, high: float) -> alt.LayerChart:
    scale = alt.Scale(domain=[low, high], zero=False, padding=10)
    dots = (
        canvas()
        .mark_circle(color=EXACT, size=40, opacity=0.9)
        .encode(
            alt.X("part:Q", title="part", axis=alt.Axis(grid=False, tickMinStep=1)),
            alt.Y("value:Q", title=None, scale=scale),
            tooltip=["part:Q", alt.Tooltip("value:Q", format=",.4~r")],
        )
    )
    truth = canvas().mark_rule(color=ACCENT, strokeWidth=2).encode(y="mean(truth):Q")
    return alt.LayerChart(layer=[dots, truth], height=230)


def part_shares(comparison: Comparison, method: str) -> Drawing:
    """How each part's rows fall into the table's deciles, with the table itself at the left."""
    shares = comparison.shares.filter(method=method)
    every = -(-shares["part"].n_unique() // _MOST_PARTS)
    whole = shares.filter(part=1).with_columns(
        label=pl.lit("whole table"), part=-2 * every, share="overall"
    )
    parts = shares.filter((pl.col("part") - 1) % every == 0).with_columns(
        label=pl.col("part").cast(pl.String)
    )
    rows = pl.concat([whole, parts], how="vertical_relaxed").select(
        "part", "label", "position", "bin", "share"
    )
    return Drawing(_part_shares, rows.to_dicts())


def _part_shares() -> alt.Chart:
    first_only = alt.Axis(labelExpr="datum.value < 0 ? 'table' : ''", labelAngle=0, ticks=False)
    bars: alt.Chart = (
        canvas()
        .mark_bar()
        .properties(height=230)
        .encode(
            alt.X("part:O", title="the table, then its parts", axis=first_only),
            alt.Y("share:Q", title=None, axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1])),
            alt.Color("position:O", scale=alt.Scale(scheme="viridis"), legend=None),
            alt.Order("position:O"),
            opacity=alt.when("datum.part < 0").then(alt.value(1)).otherwise(alt.value(0.75)),
            tooltip=[
                alt.Tooltip("label:N", title="part"),
                alt.Tooltip("bin:N", title="values"),
                alt.Tooltip("share:Q", format=".1%"),
            ],
        )
    )
    return bars
