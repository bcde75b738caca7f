"""A statistic in each of some parts of the table, and what each way of sampling makes of it."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from aliquot import sandbox
from aliquot.blocks.packing import to_arrow
from aliquot.blocks.randomness import draw_pool, sampling_orders
from aliquot.columns import ROW
from aliquot.errors import QueryError
from aliquot.estimate import measures
from aliquot.estimate.answer import Answer
from aliquot.estimate.query import TOTALS, Query
from aliquot.estimate.sample import Sample
from aliquot.tasks import Progress

_PART = "__aliquot_part__"
_BLOCKS = 10


def block_values(sample: Sample, number: int) -> pl.DataFrame:
    """Measure `number` in each of the first blocks drawn, with totals scaled to the table.

    Their spread shows how samples vary. Their mean is no estimate: it can be biased.
    """
    blocks, query = sample.blocks, sample.query
    drawn = sample.order[: len(draw_pool(blocks, len(query.columns), 0))]
    frames = [
        blocks.layout.parse(frame).with_columns(pl.lit(int(index)).alias(_PART))
        for index, frame in zip(drawn, blocks.stream(drawn, [*query.columns, ROW]), strict=True)
    ]
    no_rows = blocks.layout.parse(blocks.collect([], [*query.columns, ROW])).with_columns(
        pl.lit(0).alias(_PART)
    )
    sql = query.exact_sql(sample.matcher.types, [*(key.sql for key in query.keys), _PART])
    values = sandbox.run(sql, lambda: frames, no_rows, query.columns)
    block, value = values[f"k{len(query.keys)}"], values[f"m{number}"]
    if query.measures[number].statistic in TOTALS:
        value = value.cast(pl.Float64) * pl.Series(sample.total / blocks.sizes[block.to_numpy()])
    return values.select(*query.key_names, block=block, value=value)


@dataclass(frozen=True)
class _Chosen(Sample):
    """A sample of any rows, where a `Sample` has those of its first blocks."""

    size: int = 0
    tail_rows: int = 0

    @property
    def read(self) -> int:
        return self.size

    @cached_property
    def rest_read(self) -> int:
        return self.size - self.tail_rows


def compare_methods(
    sample: Sample, number: int, confidence: float, seed: int, progress: Progress
) -> pl.DataFrame:
    """Measure `number`, ungrouped, with its interval from equally many rows taken each way."""
    blocks, measure = sample.blocks, sample.query.measures[number]
    if measure.statistic in measures.BOUNDED:
        raise QueryError(f"No sample gives {measure.label} an interval to compare.")
    if measure.statistic != "count" and not all(map(sample.matcher.is_numeric, measure.arguments)):
        raise QueryError(f"Only a statistic of numbers can be compared, not {measure.label}.")
    query = Query((measure,), sample.query.where, ())
    answer = Answer.start(blocks, query, seed, confidence)
    truth = (answer if answer.exact else answer.finished(progress)).bands[0].value[0]
    # Only now, as that pass may have recorded the arguments' ranges.
    start = Sample.start(blocks, query, seed)
    drawn = draw_pool(blocks, len(query.columns) + 1, seed)
    pool = blocks.layout.parse(blocks.collect(drawn, [*query.columns, ROW]).rechunk())
    share = max(1, min(_BLOCKS, len(drawn) // 4)) / max(len(drawn), 1)
    # Rules may have dropped rows, so the chosen ones stand for more.
    size, rows = round(blocks.sizes[drawn].sum() * share), []
    for method, order in sampling_orders(pool[ROW], seed).items():
        taken = pool[order[: round(pool.height * share)]]
        matched = start.matcher.match(to_arrow(taken))
        own = {name: getattr(start, name) for name in Sample.__dataclass_fields__}
        own |= {"drawn": matched.rows, "is_tail": matched.is_tail}
        in_tail = taken[ROW].is_in(start.matcher.tail_index[ROW].implode()).sum()
        chosen = _Chosen(**own, size=size, tail_rows=int(in_tail))
        ends = measures.from_sample(measure, chosen, confidence).parts
        rows.append((method, *(float(end[0]) for end in ends), chosen.rows_read))
    compared = pl.DataFrame(rows, ["method", "value", "low", "high", "rows_read"], orient="row")
    return compared.with_columns(truth=truth)
