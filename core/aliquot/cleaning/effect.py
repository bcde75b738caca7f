"""What rules do, judged on a few blocks before they are run over all."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.cleaning.compiler import Cleaner
from aliquot.cleaning.rules import describe, unit
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, Integers, cells, floats
from aliquot.engine.formatting import format_number
from aliquot.engine.results import Figure, Result
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks
from aliquot.sql.estimate import Estimate, View
from aliquot.sql.query import Measure, Query
from aliquot.stats.column_profile import choose_edges
from aliquot.stats.intervals import Ordered, count_bounds, counts

_SAMPLE_CELLS, _MOST_ROWS = 2 * 10**6, 100_000
_STATISTICS = ("mean", "std", "median", "min", "max")
_TOP_VALUES = 12


@dataclass(frozen=True, repr=False)
class Effect(Result):
    view: CleanedBlocks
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
        compiled = self.view.compiled
        last = {key: op.rule for op in compiled.ops for key in op.reads}
        return sorted(compiled.slots, key=lambda name: -last.get(compiled.slots[name].key, -1))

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
            described = blocks.schema[name]
            values = described.parse(cells(blocks.collect(self.drawn, [name]), name)).drop_nulls()
            sides[when] = (
                _bars(described, values).with_row_index("position").with_columns(when=pl.lit(when))
            )
        return pl.concat(sides.values())

    def _sides(self, column: str) -> list[tuple[str, Blocks, str]]:
        view = self.view
        return [
            ("before", view.base, view.compiled.origin(view.schema[column].name)),
            ("after", view, column),
        ]


def preview(view: CleanedBlocks, confidence: float = 0.95) -> Effect:
    cleaner = Cleaner.of(view.compiled, [], everything=True)
    rows = min(_MOST_ROWS, _SAMPLE_CELLS // max(len(cleaner.inputs), 1))
    drawn = view.order(0)[: math.ceil(rows / view.sizes.max(initial=1))]
    stored = view.base.collect(drawn, [*cleaner.inputs, ROW]).rechunk()
    outcome, total = cleaner.run(stored, counting=True), view.base.n_rows
    figures = []
    for number in range(len(view.rules)):
        # A rule's cells in one row may all change together, so they count as one trial.
        width = max(1, sum(op.rule == number for op in view.compiled.ops))
        figures.append(_scaled(outcome.counts[number], width, stored.height, total, confidence))
    kept = counts([outcome.rows.height], stored.height, total, confidence)[0]
    return Effect(view, drawn, figures, Figure.exactly(total) if view.keeps_every_row else kept)


def _scaled(cells: int, width: int, read: int, total: int, confidence: float) -> Figure:
    if read == total:
        return Figure.exactly(cells)
    low, high = count_bounds(cells / width, read, total, confidence)
    return Figure(round(cells * total / read), math.floor(low * width), math.ceil(high * width))


def _statistics(blocks: Blocks, name: str, count: int) -> dict[str, Figure]:
    schema = blocks.schema.parsed
    wanted = ("count", *(_STATISTICS if blocks.schema[name].kind == "number" else ["distinct"]))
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
