"""Intervals from the order of the values: quantiles, the median deviation and Spearman's rho."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.tails import Range
from aliquot.columns import Floats, Integers
from aliquot.estimate.intervals import Bands, t_score, z_score

_SPEARMAN_PARTS, _FEWEST_IN_A_PART = 10, 8
_LOOKS = 20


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
    ordered: Ordered, q: npt.ArrayLike, unread_share: float, bounds: Range, confidence: float
) -> Bands:
    """One quantile of each group, or several of one, from values known to lie within `bounds`."""
    value = ordered.quantile(q)
    if not unread_share:
        return Bands.exactly(value)

    def ends(level: float) -> tuple[Floats, Floats]:
        first, last = quantile_ranks(q, ordered.sizes, unread_share, level)
        return (
            np.fmin(ordered.at(first, bounds[0]), value),
            np.fmax(ordered.at(last, bounds[1]), value),
        )

    # Among ties, an interval shrinks to a point by luck, and every look gives it another chance
    # to stop the reading. So a point has to pass a stricter test.
    usual, strict = ends(confidence), ends(1 - (1 - confidence) / _LOOKS)
    return Bands(value, *np.where(usual[0] == usual[1], strict, usual))


def mad(ordered: Ordered, unread_share: float, bounds: Range, confidence: float) -> Bands:
    """The unscaled median absolute deviation, allowing for the median's own uncertainty."""
    median, reach = (
        quantiles(ordered, 0.5, unread_share, bounds, confidence),
        (0, bounds[1] - bounds[0]),
    )

    def about(centres: Floats) -> Bands:
        return quantiles(ordered.distances(centres), 0.5, unread_share, reach, confidence)

    plain = about(median.value)
    if not unread_share:
        return plain
    for end in (median.low, median.high):
        if (end != median.value).any():
            other = about(end)
            plain = Bands(
                plain.value, np.fmin(plain.low, other.low), np.fmax(plain.high, other.high)
            )
    return plain


def spearman(
    x: Floats, y: Floats, groups: Integers, count: int, unread_share: float, confidence: float
) -> Bands:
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
    return Bands(
        value, np.where(is_vague, -1, value - margin), np.where(is_vague, 1, value + margin)
    )
