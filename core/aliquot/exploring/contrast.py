"""What is different about some rows: the columns in which they depart from the rest."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.engine.columns import cells
from aliquot.engine.results import Figure, Intervals
from aliquot.errors import AliquotError
from aliquot.exploring.drawing import ROWS, Drawn, bins_of, draw
from aliquot.exploring.looks import Explored, Plan, Reading
from aliquot.exploring.selection import condition
from aliquot.io.views import PART
from aliquot.sampling.blocks import Blocks
from aliquot.stats.bins import Bins, Ranges
from aliquot.stats.drift import Drift, measure_drift
from aliquot.stats.intervals import scaled_counts

_CELLS, _FEWEST_ROWS = 2 * 10**6, 2000


@dataclass(frozen=True)
class Side:
    """One column in the selected rows, or in the rest."""

    shares: Intervals
    """Of the rows, in each bin."""
    median: object
    is_exact: bool


@dataclass(frozen=True)
class Difference:
    drift: Drift
    bins: Bins
    selected: Side
    rest: Side


@dataclass(frozen=True, repr=False)
class Contrast(Explored):
    """The columns in which the selected rows differ from the rest, each with its chart.

    A column is named if its distance is at least 0.05, and chance would give one as large in
    fewer than one of a hundred tables of as many columns.

    >>> late = ds.contrast("dep_delay > 15")
    >>> late.columns[0]
    'arr_delay'
    """

    selected_rows: Figure
    other_rows: Figure
    tested: int
    """How many columns were compared."""
    differences: list[Difference]

    @property
    def columns(self) -> list[str]:
        """Those that differ, the most different first."""
        return [own.drift.column for own in self.differences]

    def to_frame(self) -> pl.DataFrame:
        """A row for each column that differs, the most different first.

        The `distance` is the largest gap between the two sides' shares of rows, over the values
        up to any number or time, or over any set of words. `p_value` allows for all the columns.

        >>> late.to_frame().columns
        ['column', 'distance', 'low', 'high', 'p_value']
        """
        drifts = (own.drift for own in self.differences)
        rows = [
            (own.column, own.distance.value, own.distance.low, own.distance.high, own.p_value)
            for own in drifts
        ]
        numbers = dict.fromkeys(("distance", "low", "high", "p_value"), pl.Float64)
        return pl.DataFrame(rows, {"column": pl.String} | numbers, orient="row")


def contrast(blocks: Blocks, selected: str, plan: Plan) -> Contrast:
    if (where := condition(selected, blocks.schema.parsed)) is None:
        raise AliquotError('A contrast needs a SQL condition, such as "fare > 50".')
    others = (c.name for c in blocks.schema if c.name not in where.columns and c.kind != "other")
    schema = blocks.schema.select(others)
    if not len(schema):
        raise AliquotError("The condition uses every column, so there is none left to compare.")
    most = min(ROWS, max(_FEWEST_ROWS, _CELLS // len(schema)))
    found = draw(blocks, schema.names, where, plan, most, needs_both=True)
    sides = (found.outside, found.inside)
    rows = pl.concat(own.rows.with_columns(pl.lit(n).alias(PART)) for n, own in enumerate(sides))
    sizes = {"rest": _size(found.outside), "selected": _size(found.inside)}
    drifts, _ = measure_drift(schema, rows, sizes)

    def difference(drift: Drift) -> Difference:
        bins = bins_of(blocks, rows, drift.column, 20 if schema[drift.column].kind != "text" else 8)
        rest, selected = (_side(bins, own, plan.confidence) for own in sides)
        return Difference(drift, bins, selected, rest)

    is_exact = all(own.rows.height == _size(own) for own in sides)
    reading = Reading(is_exact, rows.height, found.sample.table_rows, plan.confidence)
    differences = [difference(drift) for drift in drifts if drift.drifts]
    return Contrast(
        blocks, where, reading, found.inside.count, found.outside.count, len(schema), differences
    )


def _size(side: Drawn) -> int:
    """The larger that a side may be, the less a sample of it is trusted."""
    return int(side.count.high)


def _side(bins: Bins, side: Drawn, confidence: float) -> Side:
    values, size = bins.column.parse(cells(side.rows, bins.column.name)), _size(side)
    hits = np.bincount(bins.codes(values), minlength=len(bins))
    counts = scaled_counts(hits, len(values), size, confidence)
    ordered = values.drop_nulls().sort()
    median = ordered[len(ordered) // 2] if isinstance(bins, Ranges) and len(ordered) else None
    return Side(Intervals(*(part / size for part in counts.parts)), median, len(values) == size)
