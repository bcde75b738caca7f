"""Least squares with an intercept, over the rows that have every value.

The tail index is counted exactly and a sample stands for the other rows, with the variance of
their influence values. As for a mean, the interval also allows for two imagined rows, the most
influential that the columns' ranges admit. If that makes it wide, the sample says too little, as
with a heavy tail or a rare indicator, and the fit is made on every row.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, Unpack

import numpy as np

from aliquot.engine.columns import Floats
from aliquot.engine.executor import Progress, silent
from aliquot.engine.results import Intervals
from aliquot.errors import QueryError
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sql.bootstrap import Bootstrap, BootstrapKeywords, BootstrapOptions, draw
from aliquot.sql.matching import Matcher, Matches
from aliquot.sql.query import Expression, Measure, Query
from aliquot.stats import digits
from aliquot.stats.delta_method import IMAGINED_ROWS, Rows
from aliquot.stats.intervals import t_score

_WIDEST = 3
"""How many times as wide as the textbook's a sample's interval may be."""
_SINGULAR = 1e7
"""The condition number from which features count as redundant."""


_Coefficients = tuple[Floats, Floats, Floats]
"""Their values, standard errors and margins of error. The intercept's come first."""


@np.errstate(all="ignore")
def regression(
    blocks: Blocks,
    outcome: str,
    features: Sequence[str],
    *,
    where: str | None = None,
    count: int | None = None,
    progress: Progress = silent,
    **given: Unpack[BootstrapKeywords],
) -> Bootstrap:
    """From `count` blocks if they say enough, and else from every row."""
    if not features:
        raise QueryError("A regression needs at least one feature after its outcome.")
    options, schema = BootstrapOptions.of(**given), blocks.schema.parsed
    confidence, of_population = options.confidence, options.target == "population"
    arguments = tuple(Expression.parse(text, schema) for text in (*features, outcome))
    condition = Expression.parse(where, schema) if where else None
    matcher = Matcher(blocks, Query((Measure("regression", arguments),), condition, ()))
    matches = execute(
        blocks, matcher, drawn=draw(blocks, count, options.seed), confidence=confidence
    )
    for argument in arguments:
        _check_numbers(matches, argument)
    found = None if matches.sample.exact else _from_sample(matches, of_population)
    rows_read = matches.sample.rows_read if found else blocks.table_rows
    values, errors, margins = found or _from_every_row(matches, of_population, progress)
    terms = ["(intercept)", *(feature.label for feature in arguments[:-1])]
    is_exact = not of_population and rows_read == blocks.table_rows
    bands = Intervals(values, values - margins, values + margins)
    figures = dict(zip(terms, bands.figures(exact=is_exact), strict=True))
    std_errors = dict(zip(terms, errors.tolist(), strict=True))
    return Bootstrap(figures, std_errors, options.target, confidence, rows_read, of_population)


@dataclass(frozen=True)
class _Fit:
    """Its methods take rows of a 1, the features and the outcome."""

    coefficients: Floats
    inverse: Floats
    """Of the Gram matrix's triangular factor."""

    @classmethod
    def of(cls, rows: Floats) -> Self:
        """From rows, or from the stacked QR factors of several runs of them."""
        size = rows.shape[1] - 1
        factor = _factor(np.vstack([rows, np.zeros((size, size + 1))]))[:size]
        scaled = factor[:, :-1] / np.linalg.norm(factor[:, :-1], axis=0)
        # Without the intercept's row and column, the factor is that of the centred features.
        centred = factor[1:, 1:-1] / np.linalg.norm(factor[1:, 1:-1], axis=0)
        if not (np.abs(scaled.diagonal()) > 1e-13).all() or np.linalg.cond(centred) > _SINGULAR:
            return cls(np.full(size, np.nan), np.full((size, size), np.nan))
        inverse = np.asarray(np.linalg.inv(factor[:, :-1]), np.float64)
        return cls(inverse @ factor[:, -1], inverse)

    def influences(self, rows: Floats) -> Floats:
        """How far each row pulls each coefficient."""
        residuals = rows @ np.append(-self.coefficients, 1)
        pulls: Floats = rows[:, :-1] @ self.inverse @ self.inverse.T * residuals[:, None]
        return pulls

    def influence_sums(self, rows: Floats) -> Floats:
        squares = self.influences(rows) ** 2
        return np.array([squares.sum(axis=0), (squares**2).sum(axis=0)])

    def most_influence(self, low: Floats, high: Floats) -> Floats:
        """A bound on that of any row between these two."""

        def largest(linear: Floats) -> Floats:
            size = len(linear)
            middle, reach = (low + high)[:size] / 2, (high - low)[:size] / 2
            return np.asarray(np.abs(middle @ linear) + reach @ np.abs(linear))

        return largest(self.inverse @ self.inverse.T) * largest(np.append(-self.coefficients, 1))


def _check_numbers(matches: Matches, argument: Expression) -> None:
    matcher, name = matches.matcher, matches.matcher.query.name_of(argument)
    dtype, seen = matcher.types[name], matches.drawn.having([name]).values[name]
    if not matcher.is_numeric(argument):
        raise QueryError(f"A regression needs numbers, and {argument.label!r} holds {dtype}.")
    reach = np.abs(seen).max(initial=0)
    if digits.is_long(dtype, reach) and digits.is_narrow(reach, seen.std()):
        raise QueryError(
            f"{argument.label!r} varies only in digits that a float drops. Subtract a constant "
            f"from it, as in {argument.sql} - {seen[0]:.0f}."
        )


def _from_sample(matches: Matches, of_population: bool) -> _Coefficients | None:
    matcher, sample = matches.matcher, matches.sample
    tail, rest = _design(matcher.query, matches.tail), _design(matcher.query, matches.rest)
    read, confidence = max(sample.rest_rows, 1), sample.confidence
    scale = sample.rest_table_rows / read
    fit = _Fit.of(np.vstack([tail, rest * np.sqrt(scale)]))
    squares, fourths = fit.influence_sums(rest)
    # Rows that do not match count too, with no influence.
    variance = scale * (scale - 1) * (squares - fit.influences(rest).sum(axis=0) ** 2 / read)
    if of_population:
        variance += scale * squares + fit.influence_sums(tail)[0]
    low, high = np.array([(1, 1), *map(matcher.rest_range, matcher.query.measures[0].arguments)]).T
    most = fit.most_influence(low, high)
    # Satterthwaite's degrees of freedom: how many rows the variance really rests on.
    score = t_score(confidence, np.nan_to_num(squares**2 / fourths))
    guarded = variance + IMAGINED_ROWS * scale * (scale - 1) * most**2
    margins = IMAGINED_ROWS * (scale - 1) * most + score * np.sqrt(guarded)
    errors = np.sqrt(variance)
    if not (margins < _WIDEST * t_score(confidence, read) * errors).all():
        return None
    return fit.coefficients, errors, margins


def _from_every_row(matches: Matches, of_population: bool, progress: Progress) -> _Coefficients:
    matcher, confidence = matches.matcher, matches.sample.confidence
    # Measured from one of the rows, large values such as times keep the digits in which they vary.
    origin = _design(matcher.query, matches.rest)[:1].sum(axis=0)
    origin[0] = 0
    factoring = _OfDesign(matcher, lambda rows: _factor(rows - origin), _merged_factor)
    factor = execute(matcher.blocks, factoring, progress=progress)
    fit = _Fit.of(factor + factor[:, :1] * origin)
    if not of_population:
        return fit.coefficients, fit.coefficients * 0, fit.coefficients * 0
    summing = _OfDesign(matcher, fit.influence_sums, operator.add)
    squares, fourths = execute(matcher.blocks, summing, progress=progress)
    errors = np.sqrt(squares)
    return (
        fit.coefficients,
        errors,
        t_score(confidence, np.nan_to_num(squares**2 / fourths)) * errors,
    )


class _OfDesign(Aggregate[Floats, Floats]):
    """A function of each batch's design matrix, and a way to merge its values."""

    def __init__(
        self,
        matcher: Matcher,
        function: Callable[[Floats], Floats],
        merged: Callable[[Floats, Floats], Floats],
    ) -> None:
        self.matcher, self.function, self.merged = matcher, function, merged
        self.columns = matcher.columns

    def partial(self, batch: Batch) -> Floats:
        rows = self.matcher.match(batch.arrow(self.columns)).rows
        return self.function(_design(self.matcher.query, rows))

    def merge(self, a: Floats, b: Floats) -> Floats:
        return self.merged(a, b)

    def result(self, state: Floats, sample: Sample) -> Floats:
        return state


def _design(query: Query, rows: Rows) -> Floats:
    columns = [rows.values[name] for name in query.names_of(query.measures[0])]
    design = np.column_stack([np.ones(len(rows.groups)), *columns])
    whole: Floats = design[np.isfinite(design).all(axis=1)]
    return whole


def _factor(rows: Floats) -> Floats:
    """A few rows with the same least-squares fit, and none of the normal equations' rounding."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _merged_factor(a: Floats, b: Floats) -> Floats:
    return _factor(np.vstack([a, b]))
