"""Intervals for a finite table's own values, from a simple random sample of its rows.

SciPy's special functions are imported where they are used: exact results never need them.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import numpy.typing as npt

from aliquot.columns import Floats
from aliquot.results import Figure

JACKKNIFE_GROUPS = 20


@dataclass(frozen=True)
class Bands:
    """Values with their intervals, one for each group. NaN stands for no value."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def exactly(cls, value: npt.ArrayLike) -> Self:
        values = np.atleast_1d(np.asarray(value, np.float64))
        return cls(values, values, values)

    @property
    def parts(self) -> tuple[Floats, Floats, Floats]:
        return self.value, self.low, self.high

    def within(self, limits: tuple[float, float]) -> "Bands":
        """Cut to what is possible, while each interval still holds its value."""
        value, low, high = (np.clip(part, *limits) for part in self.parts)
        return Bands(value, np.fmin(low, value), np.fmax(high, value))

    def figures(self, *, exact: bool) -> list[Figure]:
        return [Figure(v, low, high, exact) for v, low, high in np.array(self.parts).T.tolist()]


def t_score(confidence: float, degrees: npt.ArrayLike) -> Floats:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(np.maximum(degrees, 1), (1 + confidence) / 2))


def z_score(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def count_bounds(
    hits: npt.ArrayLike, read: int, total: int, confidence: float
) -> tuple[Floats, Floats]:
    """Bounds on how many of `total` rows have a trait that `hits` of the `read` ones have.

    The exact hypergeometric bounds are quantiles of two beta-binomial distributions for the unread
    rows. Those are slow to invert, so beta distributions with the same two moments stand in.
    """
    seen, unread = np.asarray(hits, np.float64), total - read
    if not unread or not read:
        return seen, seen + unread
    from scipy.special import betaincinv

    shrink = max(unread - 1, 1e-9) / (unread + read + 1)

    def quantile(successes: Floats, level: float) -> Floats:
        failures = read + 1 - successes
        inner = betaincinv(
            np.maximum(successes, 1) * shrink, np.maximum(failures, 1) * shrink, level
        )
        return unread * np.where(successes == 0, 0, np.where(failures == 0, 1, inner))

    tail = (1 - confidence) / 2
    return seen + np.floor(quantile(seen, tail)), seen + np.ceil(quantile(seen + 1, 1 - tail))


def scaled_counts(hits: npt.ArrayLike, read: int, total: int, confidence: float) -> Bands:
    """Counts in a sample, scaled up to the table."""
    low, high = count_bounds(hits, read, total, confidence)
    return Bands(np.clip(np.round(np.multiply(hits, total / max(read, 1))), low, high), low, high)


def counts(hits: npt.ArrayLike, read: int, total: int, confidence: float) -> list[Figure]:
    if read == total:
        return list(map(Figure.exactly, np.asarray(hits, np.int64).tolist()))
    parts = scaled_counts(hits, read, total, confidence).parts
    return [
        Figure(v, low, high, read == total) for v, low, high in np.array(parts, np.int64).T.tolist()
    ]


def jackknife_margin(left_out: Floats, unread_share: float, confidence: float) -> Floats:
    """Half an interval's width, from a statistic's values without each group of rows in turn."""
    groups = len(left_out)
    variance = (groups - 1) * left_out.var(axis=0) * unread_share
    margin: Floats = t_score(confidence, groups - 1) * np.sqrt(variance)
    return margin
