"""What rules do, judged on a few blocks before they are run over all."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW, Integers, cells, floats
from aliquot.estimate.histogram import choose_edges
from aliquot.estimate.intervals import count_bounds, counts
from aliquot.estimate.query import Measure, Query
from aliquot.estimate.ranks import Ordered
from aliquot.estimate.result import Estimate
from aliquot.estimate.view import View
from aliquot.quality.cleaner import Cleaner
from aliquot.quality.describe import describe, unit
from aliquot.quality.view import Cleaned
from aliquot.results import Figure, Result
from aliquot.sources.layout import Column
from aliquot.units import format_number

_SAMPLE_CELLS, _MOST_ROWS = 2 * 10**6, 100_000
_STATISTICS = ("mean", "std", "median", "min", "max")
_TOP_VALUES = 12


@dataclass(frozen=True, repr=False)
class Effect(Result):
    view: Cleaned
    drawn: Integers
    counts: list[Figure]
    """For each rule, over the whole table."""
    rows_kept: Figure

    @property
    def rows_read(self) -> int:
        return int(self.view.sizes[self.drawn].sum())

    @property
    def columns(self) -> list[str]:
        """The cleaned table's columns, those that the latest rules worked on first."""
        program = self.view.program
        last = {key: op.rule for op in program.ops for key in op.reads}
        return sorted(program.slots, key=lambda name: -last.get(program.slots[name].key, -1))

    def __repr__(self) -> str:
        return f"Rows kept: {self.rows_kept}\n{self.to_frame()}"

    def to_frame(self) -> pl.DataFrame:
        rows = [
            (number, describe(rule), count.value, count.low, count.high, unit(rule))
            for number, (rule, count) in enumerate(
                zip(self.view.rules, self.counts, strict=True), 1
            )
        ]
        schema = {
            "rule": pl.Int64,
            "description": pl.String,
            **dict.fromkeys(("count", "low", "high"), pl.Int64),
            "of": pl.String,
        }
        return pl.DataFrame(rows, schema, orient="row")

    def statistics(self, column: str) -> dict[str, dict[str, Figure]]:
        """A column's statistics `before` and `after`, for the whole table."""
        return {
            when: _statistics(blocks, name, len(self.drawn))
            for when, blocks, name in self._sides(column)
        }

    def distribution(self, column: str) -> pl.DataFrame:
        """The sample's values before and after: when, position, label and rows."""
        sides = {}
        for when, blocks, name in self._sides(column):
            described = blocks.layout[name]
            values = described.parse(cells(blocks.collect(self.drawn, [name]), name)).drop_nulls()
            sides[when] = (
                _bars(described, values).with_row_index("position").with_columns(when=pl.lit(when))
            )
        return pl.concat(sides.values())

    def _sides(self, column: str) -> list[tuple[str, Blocks, str]]:
        view = self.view
        return [
            ("before", view.base, view.program.origin(view.layout[column].name)),
            ("after", view, column),
        ]


def preview(view: Cleaned, confidence: float = 0.95) -> Effect:
    cleaner = Cleaner.of(view.program, [], everything=True)
    rows = min(_MOST_ROWS, _SAMPLE_CELLS // max(len(cleaner.inputs), 1))
    drawn = view.order(0)[: math.ceil(rows / view.sizes.max(initial=1))]
    stored = view.base.collect(drawn, [*cleaner.inputs, ROW]).rechunk()
    outcome, total = cleaner.run(stored, counting=True), view.base.n_rows
    figures = []
    for number in range(len(view.rules)):
        # A rule's cells in one row may all change together, so they count as one trial.
        width = max(1, sum(op.rule == number for op in view.program.ops))
        figures.append(_scaled(outcome.counts[number], width, stored.height, total, confidence))
    kept = counts([outcome.rows.height], stored.height, total, confidence)[0]
    return Effect(view, drawn, figures, Figure.exactly(total) if view.keeps_every_row else kept)


def _scaled(cells: int, width: int, read: int, total: int, confidence: float) -> Figure:
    if read == total:
        return Figure.exactly(cells)
    low, high = count_bounds(cells / width, read, total, confidence)
    return Figure(round(cells * total / read), math.floor(low * width), math.ceil(high * width))


def _statistics(blocks: Blocks, name: str, count: int) -> dict[str, Figure]:
    schema = blocks.layout.parsed_schema
    wanted = ("count", *(_STATISTICS if blocks.layout[name].kind == "number" else ["distinct"]))
    measures = {s: Query.of(schema, s, [name]).measures[0] for s in wanted}

    def start(*chosen: Measure) -> Estimate:
        view = View(tuple((f"m{i}", measure.statistic) for i, measure in enumerate(chosen)))
        return Estimate.start(blocks, Query(chosen, None, ()), 0, 0.95, view)

    estimates = {statistic: start(measure) for statistic, measure in measures.items()}
    if unknown := [statistic for statistic in wanted if not estimates[statistic].exact]:
        together = start(*(measures[statistic] for statistic in unknown))
        estimates |= dict.fromkeys(unknown, together.refine(fraction=count / len(blocks)))
    return {statistic: found.figures(statistic)[0] for statistic, found in estimates.items()}


def _bars(column: Column, values: pl.Series) -> pl.DataFrame:
    schema = {"label": pl.String, "rows": pl.Int64}
    if column.kind == "other" or values.is_empty():
        return pl.DataFrame(schema=schema)
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    if column.kind != "number":
        seen = (
            values.cast(pl.String).rename("label").value_counts(name="rows").cast(pl.Schema(schema))
        )
        return seen.sort("rows", "label", descending=[True, False]).head(_TOP_VALUES)
    ordered = Ordered.of(floats(values))
    edges = choose_edges(
        ordered, (ordered.values[0], ordered.values[-1]), is_whole=values.dtype.is_integer()
    )
    labels = [format_number(float(edge)) for edge in edges.values[:-1]]
    return pl.DataFrame({"label": labels, "rows": np.asarray(edges.count(ordered.values))}, schema)
