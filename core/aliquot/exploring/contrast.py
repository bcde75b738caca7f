"""What is different about some rows: the columns in which they depart from the rest."""

from dataclasses import dataclass, replace

import polars as pl

from aliquot.engine.results import Figure
from aliquot.errors import AliquotError
from aliquot.exploring.differences import Difference, differences
from aliquot.exploring.drawing import ROWS, draw
from aliquot.exploring.looks import Explored, Plan, Reading
from aliquot.exploring.selection import condition
from aliquot.sampling.blocks import Blocks

_CELLS, _FEWEST_ROWS = 2 * 10**6, 2000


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
    sides = [replace(own, rows=schema.parse(own.rows)) for own in (found.outside, found.inside)]
    is_exact, read = all(own.is_whole for own in sides), sum(own.rows.height for own in sides)
    reading = Reading(is_exact, read, found.sample.table_rows, plan.confidence)
    drifting = [own for own in differences(*sides) if own.drift.drifts]
    return Contrast(
        blocks, where, reading, found.inside.count, found.outside.count, len(schema), drifting
    )
