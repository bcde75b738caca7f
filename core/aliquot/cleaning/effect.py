"""What rules do, judged on a few blocks before they are run over all."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.cleaning.cleaner import Cleaner, RuleCounts
from aliquot.cleaning.rules import Rule, describe, unit
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import Integers, cells, floats
from aliquot.engine.executor import Executor
from aliquot.engine.formatting import format_number
from aliquot.engine.options import validated
from aliquot.engine.results import Figure, Result
from aliquot.io.schema import Column
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sql.estimate import Estimate, start_estimate
from aliquot.sql.query import Measure, Query
from aliquot.sql.view import View
from aliquot.stats.column_profile import choose_edges
from aliquot.stats.intervals import Ordered, count_bounds, counts

_SAMPLE_CELLS, _MOST_ROWS = 2 * 10**6, 100_000
_STATISTICS = ("mean", "std", "median", "min", "max")
_TOP_VALUES = 12


@dataclass(frozen=True, repr=False)
class Effect(Result):
    """What a cleaned dataset's rules do to the whole table, estimated from a few blocks.

    >>> effect = ds.clean(aq.Rules().add(do="clip", column="distance", max=1000)).effect()
    >>> effect.rows_kept.value
    336776
    """

    view: CleanedBlocks
    drawn: Integers
    counts: list[Figure]
    """For each rule, over the whole table."""
    rows_kept: Figure

    @property
    def rows_read(self) -> int:
        """The rows that the rules were tried on."""
        return int(self.view.sizes[self.drawn].sum())

    @property
    def columns(self) -> list[str]:
        """The cleaned table's columns, those that the latest rules worked on first."""
        compiled = self.view.compiled
        last = {key: op.rule for op in compiled.ops for key in (*op.reads, op.target)}
        return sorted(compiled.slots, key=lambda name: -last.get(compiled.slots[name].key, -1))

    def to_frame(self) -> pl.DataFrame:
        """A row for each rule: the cells or rows that it affects, with their interval.

        >>> effect.to_frame().select("description", "of").rows()
        [('clip distance to be at most 1000', 'cells changed')]
        """
        counts = self.counts
        low, high = [count.low for count in counts], [count.high for count in counts]
        return rule_frame(self.view.rules, count=[c.value for c in counts], low=low, high=high)

    @validated
    def statistics(self, column: str) -> dict[str, dict[str, Figure]]:
        """A `column`'s statistics before and after, for the whole table.

        >>> {when: found["max"].value for when, found in effect.statistics("distance").items()}
        {'before': 4983.0, 'after': 1000.0}
        """
        sides = self._sides(column)
        return {when: _statistics(blocks, name, len(self.drawn)) for when, blocks, name in sides}

    @validated
    def distribution(self, column: str) -> pl.DataFrame:
        """The bars of a histogram of the `column` in the rows read, before and after.

        >>> effect.distribution("distance").columns
        ['position', 'label', 'rows', 'when']
        """
        sides = []
        for when, blocks, name in self._sides(column):
            described = blocks.schema[name]
            values = described.parse(cells(blocks.collect(self.drawn, [name]), name)).drop_nulls()
            sides.append(
                _bars(described, values).with_row_index("position").with_columns(when=pl.lit(when))
            )
        return pl.concat(sides)

    def _sides(self, column: str) -> list[tuple[str, Blocks, str]]:
        """A new column has no before, unless it took another's name."""
        origin = self.view.compiled.lineage(self.view.schema[column].name).origin or column
        sides = [("before", self.view.base, origin), ("after", self.view, column)]
        return sides if origin in self.view.base.schema else sides[1:]


def rule_frame(rules: Iterable[Rule], **counts: Iterable[float]) -> pl.DataFrame:
    """A row for each rule: its number and description, these counts, and what they count."""
    lines = zip(itertools.count(1), map(describe, rules), *counts.values(), map(unit, rules))
    schema = {"rule": int, "description": str, **dict.fromkeys(counts, int), "of": str}
    return pl.DataFrame(list(lines), schema, orient="row")


def preview(view: CleanedBlocks) -> Effect:
    effects = _Effects(view)
    rows = min(_MOST_ROWS, _SAMPLE_CELLS // max(len(effects.cleaner.inputs), 1))
    drawn = view.order(0)[: math.ceil(rows / view.sizes.max(initial=1))]
    return execute(view.base, effects, drawn=drawn, executor=Executor(0))


class _Effects(Aggregate[RuleCounts, Effect]):
    def __init__(self, view: CleanedBlocks) -> None:
        self.view, self.cleaner = view, Cleaner.of(view.compiled, [], everything=True)
        self.columns = list(self.cleaner.inputs)

    def partial(self, batch: Batch) -> RuleCounts:
        return self.cleaner.run(batch.stored().rechunk(), counting=True).counts

    def initial(self, no_rows: Batch) -> RuleCounts:
        return RuleCounts()

    def merge(self, a: RuleCounts, b: RuleCounts) -> RuleCounts:
        return a + b

    def result(self, state: RuleCounts, sample: Sample) -> Effect:
        view, total = self.view, sample.table_rows
        ops = Counter(op.rule for op in view.compiled.ops)
        figures = [_scaled(state.by_rule[n], ops[n] or 1, sample) for n in range(len(view.rules))]
        kept = counts([state.rows_out], sample.rows, total, sample.confidence)[0]
        return Effect(
            view, sample.blocks, figures, Figure.exactly(total) if view.keeps_every_row else kept
        )


def _scaled(cells: int, width: int, sample: Sample) -> Figure:
    """A rule's `width` cells in one row may all change together, so they count as one trial."""
    if sample.exact:
        return Figure.exactly(cells)
    read, total = sample.rows, sample.table_rows
    low, high = count_bounds(cells / width, read, total, sample.confidence)
    return Figure(round(cells * total / read), math.floor(low * width), math.ceil(high * width))


def _statistics(blocks: Blocks, name: str, count: int) -> dict[str, Figure]:
    schema = blocks.schema.parsed
    wanted = ("count", *(_STATISTICS if blocks.schema[name].kind == "number" else ["distinct"]))
    measures = {s: Query.of(schema, s, [name]).measures[0] for s in wanted}

    def start(*chosen: Measure) -> Estimate:
        view = View(tuple((f"m{i}", measure.statistic) for i, measure in enumerate(chosen)))
        return start_estimate(blocks, Query(chosen, None, ()), 0, 0.95, view)

    estimates = {statistic: start(measure) for statistic, measure in measures.items()}
    if unknown := [statistic for statistic in wanted if not estimates[statistic].exact]:
        together = start(*(measures[statistic] for statistic in unknown))
        share = count / len(blocks) * blocks.share_held
        estimates |= dict.fromkeys(unknown, together.refine(fraction=share))
    return {statistic: found.figures(statistic)[0] for statistic, found in estimates.items()}


def _bars(column: Column, values: pl.Series) -> pl.DataFrame:
    schema = pl.Schema({"label": pl.String, "rows": pl.Int64})
    if column.kind == "other" or values.is_empty():
        return pl.DataFrame(schema=schema)
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    if column.kind != "number":
        seen = values.cast(pl.String).rename("label").value_counts(name="rows").cast(schema)
        return seen.sort("rows", "label", descending=[True, False]).head(_TOP_VALUES)
    ordered = Ordered.of(floats(values))
    ends = ordered.values[0], ordered.values[-1]
    edges = choose_edges(ordered, ends, is_whole=values.dtype.is_integer())
    labels = [format_number(float(edge)) for edge in edges.values[:-1]]
    return pl.DataFrame({"label": labels, "rows": np.asarray(edges.count(ordered.values))}, schema)
