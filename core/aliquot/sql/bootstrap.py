"""The Bag of Little Bootstraps, with blocks as its subsamples.

Each block is resampled by multinomial weights to the size of a sample that is as precise as all
the blocks read together. The resamples' variance, averaged over the blocks, is then the variance
of the pooled estimate.

A bootstrap cannot see what its rows do not show, and it fails on a quantile with ties. So a
statistic that Aliquot knows takes only its standard error from here, and its interval from the
estimator that was made for it.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Floats, check_names
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.options import check_confidence, check_options
from aliquot.engine.results import Figure, Intervals, Result, plain
from aliquot.errors import AliquotError, QueryError
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import BLOCK
from aliquot.sql.estimate import Estimate
from aliquot.sql.query import Expression, Measure, Query, evaluate
from aliquot.sql.ranges import UNKNOWN
from aliquot.sql.regression import regress
from aliquot.sql.sample import Matches
from aliquot.sql.weighted import REGRESSION, OfWeights, Statistic, of_measure
from aliquot.stats import intervals
from aliquot.stats.intervals import t_score

Target = Literal["table", "population"]
BLOCKS, RESAMPLES = 10, 30


@dataclass(frozen=True)
class Plan:
    target: Target = "table"
    """What the interval is for: this table's own value, or that of the process behind it."""
    resamples: int = RESAMPLES
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        check_confidence(self.confidence)
        if self.target not in get_args(Target):
            raise AliquotError(f"target is {self.target!r}; it must be 'table' or 'population'.")
        if self.resamples < 2:
            raise AliquotError(f"resamples is {self.resamples}; it must be at least 2.")


@dataclass(frozen=True, repr=False)
class Bootstrap(Result):
    """The value, interval and standard error of each term."""

    figures: dict[str, Figure]
    std_errors: dict[str, float]
    target: Target
    confidence: float
    rows_read: int
    approximate: bool
    """Whether values that were not seen could defeat the intervals."""

    def __getitem__(self, term: str) -> Figure:
        check_names([term], self.figures)
        return self.figures[term]

    @property
    def exact(self) -> bool:
        return all(figure.exact for figure in self.figures.values())

    @property
    def value(self) -> float:
        return self._single().value

    @property
    def low(self) -> float:
        return self._single().low

    @property
    def high(self) -> float:
        return self._single().high

    @property
    def notes(self) -> list[str]:
        advice = "it is undefined, or constant in the rows read. Read more blocks, or drop a redundant feature."
        notes = [
            f"{term} has no interval: {advice}"
            for term, figure in self.figures.items()
            if not math.isfinite(figure.high - figure.low)
        ]
        unseen = "the rows read" if self.target == "table" else "the table"
        caveat = f"The intervals are approximate: they cannot allow for values rarer than {unseen} can show."
        return notes + [caveat] * self.approximate

    def __repr__(self) -> str:
        heading = f"Bootstrap for the {self.target}, {self.rows_read:,} rows read"
        return "\n".join([heading, str(self.to_frame()), *self.notes])

    def to_frame(self) -> pl.DataFrame:
        rows = [(t, f.value, f.low, f.high, self.std_errors[t]) for t, f in self.figures.items()]
        return pl.DataFrame(rows, ["term", "value", "low", "high", "std_error"], orient="row")

    def to_json(self) -> str:
        names = ("target", "exact", "approximate", "confidence", "rows_read", "notes")
        fields = {name: getattr(self, name) for name in names}
        return json.dumps(plain({**fields, "rows": self.to_frame()}))

    def _single(self) -> Figure:
        if len(self.figures) > 1:
            raise AliquotError(
                "This bootstrap has several terms. Index it by name, or use to_frame()."
            )
        return next(iter(self.figures.values()))


def bootstrap_blocks(
    blocks: Blocks,
    statistic: Statistic | Measure,
    names: Sequence[str],
    condition: str | None,
    count: int | None,
    options: Mapping[str, Any],
    progress: Progress = silent,
) -> Bootstrap:
    check_options(options, Plan)
    plan = Plan(**options)
    where = Expression.parse(condition, blocks.schema.parsed) if condition else None
    count = min(BLOCKS, len(blocks)) if count is None else count
    if not 1 <= count <= len(blocks):
        raise AliquotError(f"Cannot draw {count:,} blocks from {len(blocks):,}.")
    names = list(dict.fromkeys([*names, *(where.columns if where else ())]))
    drawn = blocks.order(plan.seed)[:count]

    def resample(prepared: Statistic) -> Bootstrap:
        parts = zip(blocks.stream(drawn, [*names, ROW]), blocks.sizes[drawn].tolist(), strict=True)
        return _resample(blocks, prepared, list(parts), where, plan, progress)

    if not isinstance(statistic, Measure):
        return resample(statistic)
    query = Query((statistic,), where, ())
    if statistic.statistic == REGRESSION:
        return _regression(Matches.start(blocks, query, plan.seed).grown(count), plan, progress)
    return _named(blocks, query, count, plan, partial(resample, of_measure(statistic)), progress)


def _named(
    blocks: Blocks,
    query: Query,
    count: int,
    plan: Plan,
    resample: Callable[[], Bootstrap],
    progress: Progress,
) -> Bootstrap:
    [measure], estimate = query.measures, Estimate.start(blocks, query, plan.seed, plan.confidence)
    label, sample = measure.label, estimate.answer.sample
    if measure.statistic != "count" and not all(map(sample.matcher.is_numeric, measure.arguments)):
        raise QueryError(f"Only a statistic of numbers can be bootstrapped, not {label}.")
    if plan.target == "population" and measure.statistic in ("median", "quantile", "mad"):
        [values] = sample.grown(count).drawn.having(["a0"]).values.values()
        ordered = intervals.Ordered.of(values)
        bands = (
            intervals.mad(ordered, 1, UNKNOWN, plan.confidence)
            if measure.statistic == "mad"
            else intervals.quantiles(ordered, measure.q, 1, UNKNOWN, plan.confidence)
        )
        return replace(
            resample(), figures={label: bands.figures(exact=False)[0]}, approximate=False
        )

    estimate = estimate.refine(fraction=count / len(blocks), progress=progress)
    ends = (estimate.value, estimate.low, estimate.high)
    value, low, high = (math.nan if end is None else end for end in ends)
    if plan.target == "population":
        result = resample()
        low, high = min(result.low, float(low)), max(result.high, float(high))
        return replace(result, figures={label: Figure(result.value, low, high)})
    figures = {label: Figure(value, low, high, estimate.exact)}
    errors = {label: 0.0} if estimate.exact else resample().std_errors
    return Bootstrap(figures, errors, "table", plan.confidence, estimate.rows_read, False)


def _regression(sample: Matches, plan: Plan, progress: Progress) -> Bootstrap:
    of_population = plan.target == "population"
    found = regress(sample, plan.confidence, progress, of_population=of_population)
    terms = ["(intercept)", *(feature.label for feature in sample.query.measures[0].arguments[:-1])]
    is_exact = not of_population and found.rows_read == sample.total
    bands = Intervals(found.values, found.values - found.margins, found.values + found.margins)
    figures = dict(zip(terms, bands.figures(exact=is_exact), strict=True))
    errors = dict(zip(terms, found.std_errors.tolist(), strict=True))
    return Bootstrap(figures, errors, plan.target, plan.confidence, found.rows_read, of_population)


def _resample(
    blocks: Blocks,
    statistic: Statistic,
    parts: list[tuple[pl.DataFrame, int]],
    where: Expression | None,
    plan: Plan,
    progress: Progress = silent,
) -> Bootstrap:
    """Bootstrap from stored rows, each part with how many of the table's rows it stands for."""
    names = [name for name in parts[0][0].columns if name != ROW]
    stored_tail = blocks.tail_rows_for(names).drop(BLOCK)
    indexed = (blocks.tail_places if blocks.has_tail(names) else stored_tail)[ROW].implode()

    def matching(stored: pl.DataFrame) -> pl.DataFrame:
        rows = blocks.schema.parse(stored)
        if where is None:
            return rows
        return rows.filter(evaluate([f"{where.sql}::boolean"], [where], rows).to_series())

    tail = matching(stored_tail)
    rests = [matching(rows.filter(~rows[ROW].is_in(indexed))) for rows, _ in parts]
    sizes = [size - int(rows[ROW].is_in(indexed).sum()) for rows, size in parts]
    read, total = sum(sizes), blocks.table_rows - len(indexed[0])
    pooled = pl.concat([tail, *rests])
    weights = np.repeat([1, total / max(read, 1)], [tail.height, pooled.height - tail.height])
    with np.errstate(all="ignore"):
        values = statistic(pooled)(weights)

    is_exact = plan.target == "table" and read == total
    errors, margins = np.zeros(len(values)), np.zeros(len(values))
    if not is_exact:
        # Drawn without replacement, n of N rows are as precise as nN / (N - n) drawn with it.
        draws = round(read * total / (total - read)) if plan.target == "table" else read
        tasks = (
            partial(_variances, statistic, tail, rest, size, total, draws, plan, number)
            for number, (rest, size) in enumerate(zip(rests, sizes, strict=True))
        )
        variances = []
        for variance in Executor().run(tasks):
            variances.append(variance)
            progress("Resampling", len(variances) / len(parts))
        errors = np.sqrt(np.mean(variances, axis=0))
        margins = np.where(
            errors > 0, t_score(plan.confidence, len(parts) * (plan.resamples - 1)) * errors, np.inf
        )
    figures = {
        term: Figure(float(value), float(value - margin), float(value + margin), is_exact)
        for (term, value), margin in zip(values.items(), margins, strict=True)
    }
    std_errors = dict(zip(values, errors.tolist(), strict=True))
    rows_read = read + len(indexed[0])
    return Bootstrap(figures, std_errors, plan.target, plan.confidence, rows_read, not is_exact)


@np.errstate(all="ignore")
def _variances(
    statistic: Statistic,
    tail: pl.DataFrame,
    rest: pl.DataFrame,
    size: int,
    total: int,
    draws: int,
    plan: Plan,
    number: int,
) -> Floats:
    """Resample one part of `size` rows, of which `rest` passed the filter."""
    rng = np.random.default_rng((plan.seed, number))
    of_weights: OfWeights = statistic(pl.concat([tail, rest]))
    # The last chance is that of all the rows which did not pass.
    chances = np.append(np.full(rest.height, 1 / max(size, 1)), 0)
    results = []
    for _ in range(plan.resamples):
        certain = np.ones(tail.height) if plan.target == "table" else rng.poisson(1, tail.height)
        drawn = rng.multinomial(draws, chances)[:-1] * (total / max(draws, 1))
        results.append(list(of_weights(np.concatenate([certain, drawn])).values()))
    deviations = np.array(results, np.float64) - results[0]
    variances: Floats = deviations.var(axis=0, ddof=1)
    return variances
