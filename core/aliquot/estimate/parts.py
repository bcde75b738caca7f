"""A statistic in each of some parts of the table, and what each way of sampling makes of it."""

import numpy as np
import polars as pl

from aliquot import sandbox
from aliquot.blocks.randomness import draw_pool, sampling_orders
from aliquot.columns import ROW
from aliquot.errors import QueryError
from aliquot.estimate import weighted
from aliquot.estimate.answer import Answer
from aliquot.estimate.bootstrap import BLOCKS, Plan, bootstrap_parts
from aliquot.estimate.query import TOTALS, Query
from aliquot.estimate.sample import Sample
from aliquot.tasks import Progress, part_of

_PART = "__aliquot_part__"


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


def compare_methods(sample: Sample, number: int, plan: Plan, progress: Progress) -> pl.DataFrame:
    """Measure `number`, ungrouped, with its bootstrap interval from equally many rows each way."""
    blocks, query = sample.blocks, sample.query
    measure = query.measures[number]
    if measure.statistic != "count" and not all(map(sample.matcher.is_numeric, measure.arguments)):
        raise QueryError(f"Only a statistic of numbers can be bootstrapped, not {measure.label}.")
    statistic = weighted.of_measure(measure)
    drawn = draw_pool(blocks, len(query.columns) + 1, plan.seed)
    pool = blocks.collect(drawn, [*query.columns, ROW]).rechunk()
    count = max(1, min(BLOCKS, len(drawn) // 4))
    # Rules may have dropped rows, so a part stands for more rows than it has.
    growth = blocks.sizes[drawn].sum() / max(pool.height, 1)
    orders, rows = sampling_orders(pool[ROW], plan.seed), []
    for position, (method, order) in enumerate(orders.items()):
        pieces = np.array_split(order, len(drawn))[:count]
        parts = [(pool[piece], round(len(piece) * growth)) for piece in pieces]
        share = part_of(progress, position / len(orders), (position + 1) / len(orders))
        result = bootstrap_parts(blocks, statistic, parts, query.where, plan, share)
        rows.append((method, result.value, result.low, result.high, result.rows_read))
    overall = Query((measure,), query.where, ())
    answer = Answer.start(blocks, overall, plan.seed, plan.confidence)
    truth = (answer if answer.exact else answer.finished(progress)).bands[0].value[0]
    compared = pl.DataFrame(rows, ["method", "value", "low", "high", "rows_read"], orient="row")
    return compared.with_columns(truth=truth)
