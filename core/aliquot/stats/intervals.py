"""Intervals for a table's own counts, quantiles and ranks, from a simple random sample of rows."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.results import Ends, Figure, Intervals

JACKKNIFE_GROUPS = 20

_SPEARMAN_PARTS, _FEWEST_IN_A_PART = 10, 8
_LOOKS = 20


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


def scaled_counts(hits: npt.ArrayLike, read: int, total: int, confidence: float) -> Intervals:
    """Counts in a sample, scaled up to the table."""
    low, high = count_bounds(hits, read, total, confidence)
    return Intervals(
        np.clip(np.round(np.multiply(hits, total / max(read, 1))), low, high), low, high
    )


def counts(hits: npt.ArrayLike, read: int, total: int, confidence: float) -> list[Figure]:
    if read == total:
        return list(map(Figure.exactly, np.asarray(hits, np.int64).tolist()))
    parts = scaled_counts(hits, read, total, confidence).parts
    return [Figure(*figure) for figure in np.array(parts, np.int64).T.tolist()]


def jackknife_margin(left_out: Floats, unread_share: float, confidence: float) -> Floats:
    """Half an interval's width, from a statistic's values without each group of rows in turn."""
    groups = len(left_out)
    variance = (groups - 1) * left_out.var(axis=0) * unread_share
    margin: Floats = t_score(confidence, groups - 1) * np.sqrt(variance)
    return margin


@dataclass(frozen=True)
class Ordered:
    """Each group's values in rising order, one group after another."""

    values: Floats
    sizes: Integers

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(np.sort(values), np.array([len(values)]))

    @classmethod
    def by_group(cls, values: Floats, groups: Integers, count: int) -> Self:
        # NumPy sorts short integers by radix.
        order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")
        return cls._sorted(values[order], np.bincount(groups, minlength=count))

    @classmethod
    def _sorted(cls, values: Floats, sizes: Integers) -> Self:
        """Sorts grouped values in place."""
        for end, size in zip(sizes.cumsum().tolist(), sizes.tolist(), strict=True):
            values[end - size : end].sort()
        return cls(values, sizes)

    @cached_property
    def _starts(self) -> Integers:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    def at(self, positions: Floats, otherwise: npt.ArrayLike) -> Floats:
        """The value at a position in each group, or `otherwise` where there is none."""
        exists = (positions >= 0) & (positions < self.sizes)
        indices = np.where(exists, self._starts + positions, 0).astype(np.int64)
        return np.where(exists, self.values[indices] if len(self.values) else np.nan, otherwise)

    @np.errstate(over="ignore", invalid="ignore")
    def quantile(self, q: npt.ArrayLike) -> Floats:
        """DuckDB's `quantile_cont`."""
        position = np.multiply(q, self.sizes - 1)
        ends = self.at(np.array([np.floor(position), np.ceil(position)]), np.nan)
        below, above = ends[0, ...], ends[1, ...]
        return np.where(below == above, below, below + (above - below) * (position % 1))

    @np.errstate(over="ignore", invalid="ignore")
    def distances(self, centres: Floats) -> Self:
        return self._sorted(np.abs(self.values - centres.repeat(self.sizes)), self.sizes)


def quantile_ranks(
    q: npt.ArrayLike, read: npt.ArrayLike, unread_share: float, confidence: float
) -> tuple[Floats, Floats]:
    """Two positions among `read` sorted values that enclose the table's quantile.

    How many sampled values lie below it is hypergeometric; the bounds on that number correct for
    its skew. A position outside the sample means that no sampled value gives a bound.
    """
    share, z = np.asarray(q, np.float64), z_score(confidence)
    spread = np.sqrt(np.multiply(read, share * (1 - share) * unread_share))
    middle = np.multiply(read, share) + (z * z - 1) / 6 * (1 - 2 * share) * (2 * unread_share - 1)
    # Reading most rows, the table's quantile may lie between two values that were both read.
    reach = z * spread + (0.5 if unread_share > 0.5 else 1.5)
    return np.floor(middle - reach), np.floor(middle + reach)


def quantiles(
    ordered: Ordered, q: npt.ArrayLike, unread_share: float, bounds: Ends, confidence: float
) -> Intervals:
    """One quantile of each group, or several of one, from values known to lie within `bounds`."""
    value = ordered.quantile(q)
    if not unread_share:
        return Intervals.exactly(value)

    def ends(level: float) -> tuple[Floats, Floats]:
        first, last = quantile_ranks(q, ordered.sizes, unread_share, level)
        return (
            np.fmin(ordered.at(first, bounds[0]), value),
            np.fmax(ordered.at(last, bounds[1]), value),
        )

    # Among ties, an interval shrinks to a point by luck, and every look gives it another chance
    # to stop the reading. So a point has to pass a stricter test.
    usual, strict = ends(confidence), ends(1 - (1 - confidence) / _LOOKS)
    return Intervals(value, *np.where(usual[0] == usual[1], strict, usual))


def mad(ordered: Ordered, unread_share: float, bounds: Ends, confidence: float) -> Intervals:
    """The unscaled median absolute deviation, allowing for the median's own uncertainty."""
    median, reach = (
        quantiles(ordered, 0.5, unread_share, bounds, confidence),
        (0, bounds[1] - bounds[0]),
    )

    def about(centres: Floats) -> Intervals:
        return quantiles(ordered.distances(centres), 0.5, unread_share, reach, confidence)

    plain = about(median.value)
    if not unread_share:
        return plain
    for end in (median.low, median.high):
        if (end != median.value).any():
            other = about(end)
            plain = Intervals(
                plain.value, np.fmin(plain.low, other.low), np.fmax(plain.high, other.high)
            )
    return plain


def spearman(
    x: Floats, y: Floats, groups: Integers, count: int, unread_share: float, confidence: float
) -> Intervals:
    """Each group's rank correlation, with an interval from how it varies over ten parts."""
    rows = pl.DataFrame({"x": x, "y": y, "group": groups}).with_columns(
        part=pl.int_range(pl.len()).over("group") % _SPEARMAN_PARTS
    )
    rho = pl.corr("x", "y", method="spearman").alias("rho")
    pooled, parts = rows.group_by("group").agg(rho), rows.group_by("group", "part").agg(rho)
    value, in_parts = np.full(count, np.nan), np.full((count, _SPEARMAN_PARTS), np.nan)
    value[pooled["group"].to_numpy()] = pooled["rho"].to_numpy()
    in_parts[parts["group"].to_numpy(), parts["part"].to_numpy()] = parts["rho"].to_numpy()
    spread = in_parts.std(axis=1, ddof=1) * np.sqrt(unread_share / _SPEARMAN_PARTS)
    sizes = np.bincount(groups, minlength=count)
    # Parts that all agree, as they do until the first discordant pair is seen, prove no certainty.
    margin = np.maximum(
        t_score(confidence, _SPEARMAN_PARTS - 1) * spread, 6 * unread_share / np.maximum(sizes, 1)
    )
    is_vague = np.isnan(margin) | (sizes < _SPEARMAN_PARTS * _FEWEST_IN_A_PART)
    return Intervals(
        value, np.where(is_vague, -1, value - margin), np.where(is_vague, 1, value + margin)
    )
