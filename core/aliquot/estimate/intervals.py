"""Intervals for a finite table's own values, from a simple random sample of its rows.

SciPy's special functions are imported where they are used: exact results never need them.
"""

import math
from statistics import NormalDist

import numpy as np
import numpy.typing as npt

from aliquot.columns import Floats
from aliquot.results import Figure

JACKKNIFE_GROUPS = 20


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


def counts(hits: npt.ArrayLike, read: int, total: int, confidence: float) -> list[Figure]:
    """Counts in a sample, scaled up to the table."""
    seen = np.asarray(hits, np.int64)
    if read == total:
        return [Figure.exactly(count) for count in seen.tolist()]
    low, high = count_bounds(seen, read, total, confidence)
    value = np.clip(np.round(seen * (total / max(read, 1))), low, high)
    return list(map(Figure, *(part.astype(np.int64).tolist() for part in (value, low, high))))


def quantile_of(ordered: Floats, q: float) -> float:
    """DuckDB's `quantile_cont`, of sorted values."""
    position = q * (len(ordered) - 1)
    below, above = float(ordered[math.floor(position)]), float(ordered[math.ceil(position)])
    return below if below == above else below + (above - below) * (position % 1)


def quantile_ranks(q: float, read: int, unread_share: float, confidence: float) -> tuple[int, int]:
    """Two positions among `read` sorted values that enclose the table's quantile.

    How many sampled values lie below it is hypergeometric; the bounds on that number correct for
    its skew. A position outside the sample means that no sampled value gives a bound.
    """
    z, spread = z_score(confidence), math.sqrt(read * q * (1 - q) * unread_share)
    skew = (z * z - 1) / 6 * (1 - 2 * q) * (2 * unread_share - 1)
    middle = read * q + skew
    # Reading most rows, the table's quantile may lie between two values that were both read.
    slack = 0.5 if unread_share > 0.5 else 1.5
    return math.floor(middle - z * spread - slack), math.floor(middle + z * spread + slack)


def quantile(
    ordered: Floats, q: float, unread_share: float, bounds: tuple[float, float], confidence: float
) -> Figure:
    """A quantile from a sorted sample of values that are known to lie within `bounds`."""
    if not len(ordered):
        return Figure(math.nan, *bounds) if unread_share else Figure.exactly(math.nan)
    value = quantile_of(ordered, q)
    if not unread_share:
        return Figure.exactly(value)
    first, last = quantile_ranks(q, len(ordered), unread_share, confidence)
    low = float(ordered[first]) if first >= 0 else bounds[0]
    high = float(ordered[last]) if last < len(ordered) else bounds[1]
    return Figure(value, min(low, value), max(high, value))


def mad(
    ordered: Floats, unread_share: float, bounds: tuple[float, float], confidence: float
) -> Figure:
    """The unscaled median absolute deviation, allowing for the median's own uncertainty."""
    median, widest = quantile(ordered, 0.5, unread_share, bounds, confidence), bounds[1] - bounds[0]

    def about(centre: float) -> Figure:
        return quantile(
            np.sort(np.abs(ordered - centre)), 0.5, unread_share, (0, widest), confidence
        )

    plain = about(median.value)
    if plain.exact or not len(ordered):
        return plain
    if math.isinf(median.high - median.low):
        return Figure(plain.value, 0, widest)
    all_three = [plain, *map(about, {median.low, median.high} - {median.value})]
    return Figure(plain.value, min(f.low for f in all_three), max(f.high for f in all_three))


def jackknife_margin(left_out: Floats, unread_share: float, confidence: float) -> Floats:
    """Half an interval's width, from a statistic's values without each group of rows in turn."""
    from scipy.special import stdtrit

    groups = len(left_out)
    variance = (groups - 1) * left_out.var(axis=0) * unread_share
    margin: Floats = stdtrit(groups - 1, (1 + confidence) / 2) * np.sqrt(variance)
    return margin
