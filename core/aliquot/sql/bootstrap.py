"""The Bag of Little Bootstraps, with blocks as its subsamples.

Each block is resampled by multinomial weights to the size of a sample that is as precise as all
the blocks read together. The resamples' variance, averaged over the blocks, is then the variance
of the pooled estimate.

A bootstrap cannot see what its rows do not show, and it fails on a quantile with ties. So a
statistic that Aliquot knows takes only its standard error from here, and its interval from the
estimator that was made for it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, TypedDict, Unpack

import numpy as np
import polars as pl
from pydantic import Field

from aliquot.engine.columns import ROW, Floats, Integers, check_names, floats
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.options import Confidence, Options, Seed
from aliquot.engine.results import Figure, Result
from aliquot.errors import AliquotError, QueryError
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import BLOCK
from aliquot.sql.estimate import start_estimate
from aliquot.sql.expression import UNKNOWN
from aliquot.sql.query import BOUNDED, Expression, Measure, Query, evaluate
from aliquot.stats import intervals
from aliquot.stats.delta_method import SMOOTH, monomial
from aliquot.stats.intervals import t_score

BLOCKS, RESAMPLES = 10, 30

Target = Literal["table", "population"]
"""What an interval is for: this table's own value, or that of the process behind it."""
Resamples = Annotated[int, Field(ge=2, description="a whole number of at least 2")]
UserStatistic = Callable[
    [pl.DataFrame, Floats], float | Sequence[float] | Floats | Mapping[str, float]
]
"""Takes rows and a weight for each, and gives one number or several."""
_OfWeights = Callable[[Floats], dict[str, float]]
_Statistic = Callable[[pl.DataFrame], _OfWeights]
"""Does once for some rows whatever does not depend on their weights."""


class BootstrapKeywords(TypedDict, total=False):
    """`BootstrapOptions` as the keywords of a public function."""

    target: Target
    resamples: Resamples
    confidence: Confidence
    seed: Seed


class BootstrapOptions(Options, frozen=True):
    target: Target = "table"
    resamples: Resamples = RESAMPLES
    confidence: Confidence = 0.95
    seed: Seed = 0


@dataclass(frozen=True, repr=False)
class Bootstrap(Result):
    """The value, interval and standard error of each term. Index it by a term's name.

    >>> fit = ds.regression("air_time", "distance")
    >>> round(fit["distance"].value, 3)
    0.126
    """

    figures: dict[str, Figure]
    std_errors: dict[str, float]
    target: Target
    confidence: float
    rows_read: int
    approximate: bool
    """Whether values that were not seen could defeat the intervals."""

    _json_fields = ("target", "exact", "approximate", "confidence", "rows_read", "notes")

    def __getitem__(self, term: str) -> Figure:
        check_names([term], self.figures)
        return self.figures[term]

    @property
    def exact(self) -> bool:
        """Whether every term is the table's own value."""
        return all(figure.exact for figure in self.figures.values())

    @property
    def value(self) -> float:
        """The estimate, if there is only one term."""
        return self._single().value

    @property
    def low(self) -> float:
        """The lower end of its interval."""
        return self._single().low

    @property
    def high(self) -> float:
        """The upper end of its interval."""
        return self._single().high

    @property
    def notes(self) -> list[str]:
        """What to know before relying on the intervals."""
        notes = [
            f"{term} has no interval: it is undefined, or constant in the rows read. "
            "Read more blocks, or drop a redundant feature."
            for term, figure in self.figures.items()
            if not math.isfinite(figure.high - figure.low)
        ]
        if self.approximate:
            unseen = "the rows read" if self.target == "table" else "the table"
            notes.append(
                "The intervals are approximate: "
                f"they cannot allow for values rarer than {unseen} can show."
            )
        return notes

    def to_frame(self) -> pl.DataFrame:
        """A row for each term.

        >>> fit.to_frame().columns
        ['term', 'value', 'low', 'high', 'std_error']
        """
        rows = [(t, f.value, f.low, f.high, self.std_errors[t]) for t, f in self.figures.items()]
        return pl.DataFrame(rows, ["term", "value", "low", "high", "std_error"], orient="row")

    def _single(self) -> Figure:
        if len(self.figures) > 1:
            raise AliquotError(
                "This bootstrap has several terms. Index it by name, or use to_frame()."
            )
        return next(iter(self.figures.values()))


def bootstrap(
    blocks: Blocks,
    statistic: str | UserStatistic,
    columns: Sequence[str],
    *,
    where: str | None = None,
    q: float | None = None,
    count: int | None = None,
    progress: Progress = silent,
    **given: Unpack[BootstrapKeywords],
) -> Bootstrap:
    """From `count` blocks, of a statistic that is given by its name or as a function."""
    options, schema = BootstrapOptions.of(**given), blocks.schema
    drawn = draw(blocks, count, options.seed)
    if isinstance(statistic, str):
        query = Query.of(schema.parsed, statistic, columns, where=where, q=q)
        return _named(blocks, query, drawn, options, progress)
    names = (schema.select(columns) if columns else schema).names
    condition = Expression.parse(where, schema.parsed) if where else None
    resampling = _Resampling(blocks, _of_function(statistic), names, condition, options, progress)
    return execute(blocks, resampling, drawn=drawn, executor=Executor())


def draw(blocks: Blocks, count: int | None, seed: int) -> Integers:
    count = min(BLOCKS, len(blocks)) if count is None else count
    if not 1 <= count <= len(blocks):
        raise AliquotError(f"Cannot draw {count:,} blocks from {len(blocks):,}.")
    return blocks.order(seed)[:count]


def _named(
    blocks: Blocks, query: Query, drawn: Integers, options: BootstrapOptions, progress: Progress
) -> Bootstrap:
    [measure], confidence = query.measures, options.confidence
    if measure.statistic in BOUNDED:
        raise QueryError(f"A bootstrap says nothing true of {measure.statistic}. Use estimate.")
    estimate, label = start_estimate(blocks, query, options.seed, confidence), measure.label
    matcher = estimate.answer.matcher
    if not matcher.is_of_numbers(measure):
        raise QueryError(f"Only a statistic of numbers can be bootstrapped, not {label}.")

    def resample() -> Bootstrap:
        prepare, names = partial(_of_measure, measure), list(query.columns)
        resampling = _Resampling(blocks, prepare, names, query.where, options, progress)
        return execute(blocks, resampling, drawn=drawn, executor=Executor())

    if options.target == "population" and measure.statistic in ("median", "quantile", "mad"):
        rows = execute(blocks, matcher, drawn=drawn).drawn
        ordered = intervals.Ordered.of(rows.having(["a0"]).values["a0"])
        bands = (
            intervals.mad(ordered, 1, UNKNOWN, confidence)
            if measure.statistic == "mad"
            else intervals.quantiles(ordered, measure.q, 1, UNKNOWN, confidence)
        )
        [figure] = bands.figures(exact=False)
        return replace(resample(), figures={label: figure}, approximate=False)

    share = len(drawn) / len(blocks) * blocks.share_held
    estimate = estimate.refine(fraction=share, progress=progress)
    ends = (estimate.value, estimate.low, estimate.high)
    value, low, high = (math.nan if end is None else end for end in ends)
    if options.target == "population":
        result = resample()
        low, high = min(result.low, float(low)), max(result.high, float(high))
        return replace(result, figures={label: Figure(result.value, low, high)})
    figures = {label: Figure(value, low, high, estimate.exact)}
    errors = {label: 0.0} if estimate.answer.exact else resample().std_errors
    return Bootstrap(figures, errors, "table", confidence, estimate.rows_read, False)


_Parts = list[tuple[pl.DataFrame, int]]
"""For each block, its matching rows outside the tail, and how many rows it has outside the tail."""


class _Resampling(Aggregate[_Parts, Bootstrap]):
    """It runs on this machine, where the user's function is."""

    batch_rows = 1

    def __init__(
        self,
        blocks: Blocks,
        statistic: _Statistic,
        names: list[str],
        where: Expression | None,
        options: BootstrapOptions,
        progress: Progress,
    ) -> None:
        self.blocks, self.statistic, self.where = blocks, statistic, where
        self.options, self.progress = options, progress
        self.columns = names = list(dict.fromkeys([*names, *(where.columns if where else ())]))
        stored = blocks.tail_rows_for(names)
        self.tail_places = blocks.tail_places if blocks.has_tail(names) else stored[ROW, BLOCK]
        self.tail = self._matching(blocks.schema.parse(stored.drop(BLOCK)))

    def partial(self, batch: Batch) -> _Parts:
        if batch.blocks is None or not len(batch.blocks):
            return []
        rows, [index] = batch.parsed(), batch.blocks
        size = self.blocks.sizes[index] - (self.tail_places[BLOCK] == index).sum()
        return [(self._matching(rows.filter(~batch.in_tail(rows))), int(size))]

    def merge(self, a: _Parts, b: _Parts) -> _Parts:
        return a + b

    @np.errstate(all="ignore")
    def result(self, state: _Parts, sample: Sample) -> Bootstrap:
        options, read, total = self.options, sample.rest_rows, sample.rest_table_rows
        pooled = pl.concat([self.tail, *(rows for rows, _ in state)])
        heights = [self.tail.height, pooled.height - self.tail.height]
        values = self.statistic(pooled)(np.repeat([1, total / max(read, 1)], heights))
        is_exact = options.target == "table" and read == total
        errors = margins = np.zeros(len(values))
        if not is_exact:
            # Drawn without replacement, n of N rows are as precise as nN / (N - n) drawn with it.
            draws = round(read * total / (total - read)) if options.target == "table" else read
            variances = []
            for own in Executor().map(partial(self._variances, total, draws), enumerate(state)):
                variances.append(own)
                self.progress("Resampling", len(variances) / len(state))
            errors = np.sqrt(np.mean(variances, axis=0))
            score = t_score(options.confidence, len(state) * (options.resamples - 1))
            margins = np.where(errors > 0, score * errors, np.inf)
        figures = {
            term: Figure(float(value), float(value - margin), float(value + margin), is_exact)
            for (term, value), margin in zip(values.items(), margins, strict=True)
        }
        std_errors = dict(zip(values, errors.tolist(), strict=True))
        return Bootstrap(
            figures, std_errors, options.target, options.confidence, sample.rows_read, not is_exact
        )

    def _matching(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.where is None:
            return rows
        return rows.filter(evaluate([f"{self.where.sql}::boolean"], [self.where], rows).to_series())

    @np.errstate(all="ignore")
    def _variances(
        self, total: int, draws: int, task: tuple[int, tuple[pl.DataFrame, int]]
    ) -> Floats:
        """Resample one block of `size` rows, of which `rest` passed the filter."""
        (number, (rest, size)), tail, options = task, self.tail, self.options
        rng = np.random.default_rng((options.seed, number))
        of_weights = self.statistic(pl.concat([tail, rest]))
        # The last chance is that of all the rows which did not pass.
        chances = np.append(np.full(rest.height, 1 / max(size, 1)), 0)
        results = []
        for _ in range(options.resamples):
            certain = np.ones(len(tail)) if options.target == "table" else rng.poisson(1, len(tail))
            drawn = rng.multinomial(draws, chances)[:-1] * (total / max(draws, 1))
            results.append(list(of_weights(np.concatenate([certain, drawn])).values()))
        deviations = np.array(results, np.float64) - results[0]
        variances: Floats = deviations.var(axis=0, ddof=1)
        return variances


def _of_function(function: UserStatistic) -> _Statistic:
    def named(rows: pl.DataFrame, weights: Floats) -> dict[str, float]:
        result = function(rows, weights)
        if isinstance(result, Mapping):
            return dict(result)
        values = np.ravel(result).tolist()
        return (
            {"value": values[0]} if len(values) == 1 else {str(i): v for i, v in enumerate(values)}
        )

    return lambda rows: partial(named, rows.drop(ROW))


def _of_measure(measure: Measure, rows: pl.DataFrame) -> _OfWeights:
    is_count = measure.statistic == "count"
    form = "case when {} is not null then 1.0 end::double" if is_count else "{}::double"
    select = [f"{form.format(e.sql)} as a{i}" for i, e in enumerate(measure.arguments)]
    table = evaluate(select, list(measure.arguments), rows)
    values = np.array([floats(column) for column in table]).reshape(len(select), rows.height)
    if measure.statistic == "ratio":
        values = np.nan_to_num(values)
    is_whole = ~np.isnan(values).any(axis=0)
    function = _weighted(measure, values[:, is_whole]) if is_whole.any() else lambda _: np.nan
    return lambda weights: {measure.label: float(function(weights[is_whole]))}


def _weighted(measure: Measure, values: Floats) -> Callable[[Floats], Any]:
    statistic = measure.statistic
    if statistic == "count":
        return np.sum
    if statistic in SMOOTH:
        smooth = SMOOTH[statistic]
        centres = values.mean(axis=1) * smooth.is_centred
        terms = np.array([monomial(list(values - centres[:, None]), p) for p in smooth.powers])
        return lambda weights: (
            smooth.function(*terms @ weights) + centres[0] * (statistic == "mean")
        )
    levels = [_Levels(*np.unique(column, return_inverse=True)) for column in values]
    if statistic == "spearman":
        return partial(_spearman, levels)
    if statistic == "mad":
        return partial(_mad, levels[0])
    return lambda weights: _quantile(levels[0].values, levels[0].totals(weights), measure.q)


@dataclass(frozen=True)
class _Levels:
    values: Floats
    """The distinct values, rising."""
    of_row: Any

    def totals(self, weights: Floats) -> Floats:
        return np.asarray(np.bincount(self.of_row, weights, len(self.values)), np.float64)


def _quantile(rising: Floats, weights: Floats, q: float) -> float:
    reached = weights.cumsum()
    place = np.searchsorted(reached, max(q * reached[-1], 1e-300))
    return float(rising[place]) if reached[-1] else np.nan


def _mad(levels: _Levels, weights: Floats) -> float:
    totals = levels.totals(weights)
    distances = np.abs(levels.values - _quantile(levels.values, totals, 0.5))
    order = np.argsort(distances, kind="stable")
    return _quantile(distances[order], totals[order], 0.5)


def _spearman(levels: list[_Levels], weights: Floats) -> float:
    def centred_ranks(column: _Levels) -> Any:
        totals = column.totals(weights)
        return (totals.cumsum() - totals / 2 - totals.sum() / 2)[column.of_row]

    x, y = map(centred_ranks, levels)
    return float(weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2)))
