"""Least squares with an intercept, over the rows that have every value.

The tail index is counted exactly and a sample stands for the other rows, with the variance of
their influence values. As for a mean, the interval also allows for two imagined rows, the most
influential that the columns' ranges admit. If that makes it wide, the sample says too little, as
with a heavy tail or a rare indicator, and the fit is made on every row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import numpy as np

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.executor import Progress
from aliquot.errors import QueryError
from aliquot.sql.answer import rest_ranges
from aliquot.sql.query import Expression, Query
from aliquot.sql.sample import Matcher, Matches
from aliquot.stats import digits
from aliquot.stats.delta_method import IMAGINED_ROWS, Rows
from aliquot.stats.intervals import t_score

_WIDEST = 3
"""How many times as wide as the textbook's a sample's interval may be."""
_SINGULAR = 1e7
"""The condition number from which features count as redundant."""


@dataclass(frozen=True)
class Coefficients:
    """The intercept's come first."""

    values: Floats
    std_errors: Floats
    margins: Floats
    rows_read: int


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


@np.errstate(all="ignore")
def regress(
    sample: Matches, confidence: float, progress: Progress, *, of_population: bool
) -> Coefficients:
    """The sample's one measure has the features as its arguments, and then the outcome."""
    query = sample.query
    for argument in query.arguments:
        _check_numbers(sample, argument)
    if sample.read < sample.total and (found := _from_sample(sample, confidence, of_population)):
        return found
    factors, no_rows = _each_run(sample, _factor, progress), _design(query, sample.rest)[:0]
    fit = _Fit.of(reduce(lambda a, b: _factor(np.vstack([a, b])), factors, no_rows))
    errors = margins = fit.coefficients * 0
    if of_population:
        squares, fourths = sum(
            _each_run(sample, fit.influence_sums, progress), np.zeros((2, len(errors)))
        )
        errors = np.sqrt(squares)
        margins = t_score(confidence, np.nan_to_num(squares**2 / fourths)) * errors
    return Coefficients(fit.coefficients, errors, margins, sample.total)


def _check_numbers(sample: Matches, argument: Expression) -> None:
    name = sample.query.name_of(argument)
    dtype, seen = sample.matcher.types[name], sample.drawn.having([name]).values[name]
    if not sample.matcher.is_numeric(argument):
        raise QueryError(f"A regression needs numbers, and {argument.label!r} holds {dtype}.")
    reach = np.abs(seen).max(initial=0)
    if digits.is_long(dtype, reach) and digits.is_narrow(reach, seen.std()):
        raise QueryError(
            f"{argument.label!r} varies only in digits that a float drops. Subtract a constant "
            f"from it, as in {argument.sql} - {seen[0]:.0f}."
        )


def _from_sample(sample: Matches, confidence: float, of_population: bool) -> Coefficients | None:
    tail, rest = _design(sample.query, sample.tail), _design(sample.query, sample.rest)
    read = max(sample.rest_read, 1)
    scale = sample.rest_total / read
    fit = _Fit.of(np.vstack([tail, rest * np.sqrt(scale)]))
    squares, fourths = fit.influence_sums(rest)
    # Rows that do not match count too, with no influence.
    variance = scale * (scale - 1) * (squares - fit.influences(rest).sum(axis=0) ** 2 / read)
    if of_population:
        variance += scale * squares + fit.influence_sums(tail)[0]
    low, high = np.array([(1, 1), *rest_ranges(sample.query.measures[0], sample)]).T
    most = fit.most_influence(low, high)
    # Satterthwaite's degrees of freedom: how many rows the variance really rests on.
    score = t_score(confidence, np.nan_to_num(squares**2 / fourths))
    guarded = variance + IMAGINED_ROWS * scale * (scale - 1) * most**2
    margins = IMAGINED_ROWS * (scale - 1) * most + score * np.sqrt(guarded)
    errors = np.sqrt(variance)
    if not (margins < _WIDEST * t_score(confidence, read) * errors).all():
        return None
    return Coefficients(fit.coefficients, errors, margins, sample.rows_read)


def _each_run(
    sample: Matches, function: Callable[[Floats], Floats], progress: Progress
) -> Iterator[Floats]:
    runs = sample.blocks.in_runs(np.arange(len(sample.blocks)))
    for done, result in enumerate(
        sample.executor.map(partial(_run, sample.matcher, function), runs)
    ):
        progress("Reading every row", done / len(runs))
        yield result


def _run(matcher: Matcher, function: Callable[[Floats], Floats], indices: Integers) -> Floats:
    return function(_design(matcher.query, matcher.read(indices).rows))


def _design(query: Query, rows: Rows) -> Floats:
    columns = [rows.values[query.name_of(argument)] for argument in query.measures[0].arguments]
    design = np.column_stack([np.ones(len(rows.groups)), *columns])
    whole: Floats = design[np.isfinite(design).all(axis=1)]
    return whole


def _factor(rows: Floats) -> Floats:
    """A few rows with the same least-squares fit, and none of the normal equations' rounding."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
