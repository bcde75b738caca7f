"""Ways to see how samples behave: a statistic in single blocks, and under other sampling methods."""

from dataclasses import replace
from functools import partial

import polars as pl

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import QueryError
from aliquot.sampling.aggregate import Sample, execute
from aliquot.sampling.packing import to_arrow
from aliquot.sampling.sketches import BLOCK
from aliquot.sql import sandbox
from aliquot.sql.answer import Answering, from_sample
from aliquot.sql.exact import exact_sql
from aliquot.sql.matching import Matcher, Matches
from aliquot.sql.query import BOUNDED, TOTALS, Expression, Measure
from aliquot.stats.randomness import draw_pool, sampling_orders

_BLOCKS_COMPARED = 10


def block_values(matcher: Matcher, measure: Measure, order: Integers) -> pl.DataFrame:
    """A measure in each of the first blocks drawn, with totals scaled to the table.

    Their spread shows how samples vary. Their mean is no estimate: it can be biased.
    """
    blocks, query = matcher.blocks, matcher.query
    drawn = order[: len(draw_pool(blocks, len(query.columns), 0))].tolist()
    stored = Executor().map(partial(blocks.read, names=[*query.columns, ROW]), drawn)
    frames = [
        blocks.schema.parse(rows).with_columns(pl.lit(index).alias(BLOCK))
        for index, rows in zip(drawn, stored, strict=True)
    ]
    no_rows = matcher.no_rows.with_columns(pl.lit(0).alias(BLOCK))
    by_block = replace(query, keys=(*query.keys, Expression.parse(BLOCK, no_rows.schema)))
    values = sandbox.run(
        exact_sql(by_block, matcher.types), lambda: frames, no_rows, query.columns, query.tables
    )
    block, value = values[by_block.key_names[-1]], values[f"m{query.measures.index(measure)}"]
    if measure.statistic in TOTALS:
        scale = blocks.table_rows / blocks.sizes[block.to_numpy()]
        value = value.cast(pl.Float64) * pl.Series(scale)
    return values.select(*query.key_names, block=block, value=value).sort(*query.key_names, "block")


def compare_methods(
    asked: Matcher, measure: Measure, confidence: float, seed: int, progress: Progress
) -> pl.DataFrame:
    """A measure, ungrouped, with its interval from equally many rows taken each way."""
    if measure.statistic in BOUNDED:
        raise QueryError(f"No sample gives {measure.label} an interval to compare.")
    if not asked.is_of_numbers(measure):
        raise QueryError(f"Only a statistic of numbers can be compared, not {measure.label}.")
    blocks, query = asked.blocks, replace(asked.query, measures=(measure,), keys=())
    every_row = StoppingRule(fraction=1)
    truth = execute(blocks, Answering(blocks, query), stop=every_row, progress=progress).bands[0]
    # Only now, as that pass may have recorded the arguments' ranges.
    matcher = Matcher(blocks, query)
    tail = matcher.tail_places[ROW]
    drawn = draw_pool(blocks, len(query.columns) + 1, seed)
    pool = blocks.schema.parse(blocks.collect(drawn, [*query.columns, ROW]).rechunk())
    share = max(1, min(_BLOCKS_COMPARED, len(drawn) // 4)) / max(len(drawn), 1)
    # Rules may have dropped rows, so the chosen ones stand for more.
    size, rows = round(blocks.sizes[drawn].sum() * share), []
    sample = Sample(blocks.schema, size, blocks.table_rows, confidence, tail_rows=len(tail))
    for method, order in sampling_orders(pool[ROW], seed).items():
        taken = pool[order[: round(pool.height * share)]]
        in_tail = taken[ROW].is_in(tail.implode()).to_numpy()
        own = replace(sample, tail_rows_drawn=int(in_tail.sum()))
        bands = from_sample(measure, Matches(matcher, matcher.match(to_arrow(taken), in_tail), own))
        rows.append((method, *(float(end[0]) for end in bands.parts), own.rows_read))
    compared = pl.DataFrame(rows, ["method", "value", "low", "high", "rows_read"], orient="row")
    return compared.with_columns(truth=truth.value[0])
