"""Intervals for anything computed from estimates, by computing it from replicates of them.

A replicate is what the estimates might have been. Its noise has two parts. One is the sample's own:
rows fall at random into buckets, and all measures and groups mix their buckets' influence values by
the same weights, so they vary together as they do between samples. The other is independent, and
widens each to its full interval, so the guard against unseen rows carries over.
"""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import numpy.typing as npt

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.results import Intervals
from aliquot.sql.matching import Matches
from aliquot.sql.query import Measure
from aliquot.stats import delta_method
from aliquot.stats.delta_method import Rows
from aliquot.stats.intervals import z_score

_BUCKETS = 128
COUNT = 2 * _BUCKETS
"""Each mix of the buckets comes with its mirror image."""
_REACH = 1.96
"""Whatever the confidence, an interval's end lies this many standard deviations of noise away."""
_MARGIN = 1.98
"""As above, with the allowance of Student's t for that many buckets."""
_FAR = 1e6
"""Stands in for an infinite reach, in multiples of the value."""


@lru_cache(32)
def _bucket_assignment(rows: int) -> npt.NDArray[np.uint8]:
    return (np.random.default_rng(0).permutation(rows) % _BUCKETS).astype(np.uint8)


def in_buckets(rows: Rows, batch_rows: int, batch: int) -> Rows:
    """With buckets for their `places`. All get equally many of the batch's rows."""
    assert rows.places is not None
    shift = np.random.default_rng(batch + 1).integers(max(batch_rows, 1))
    return replace(rows, places=np.roll(_bucket_assignment(batch_rows), shift).take(rows.places))


@cache
def _weights() -> Floats:
    """Orthogonal, so that the replicates have exactly the buckets' covariance."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(_BUCKETS, _BUCKETS))).Q


@np.errstate(all="ignore")
def replicate(
    measure: Measure, matches: Matches, bands: Intervals, rng: np.random.Generator, kept: Integers
) -> Floats:
    """A row for each replicate, with a column for each `kept` group. Rows are `in_buckets`."""
    value, low, high = (part[kept] for part in bands.parts)
    middle = np.nan_to_num((low + high) / 2, posinf=0, neginf=0) * (measure.statistic != "sum")
    centre = np.where(np.isnan(value), middle, value)
    is_vague = ~np.isfinite(high - low) | np.isnan(value)
    far = _FAR * (np.abs(centre) + 1)
    below, above = np.fmin(centre - low, far), np.fmin(high - centre, far)

    rows, influence = _influence(measure, matches, bands)
    together, spread = _mixed(rows, influence, matches, kept)
    if measure.statistic in ("median", "quantile"):
        shared = np.minimum(below, above) * (spread > 0)
    else:
        shared = np.fmin(z_score(matches.sample.confidence) * spread, np.maximum(below, above))
    alone = _standardised(rng.normal(size=together.shape))
    together, alone = np.vstack([together, -together]), np.vstack([alone, -alone])
    # The longer side counts for both: lopsided noise would add up to a shift in a sum of groups.
    rest = np.sqrt(np.maximum(np.maximum(below, above) ** 2 - shared**2, 0))
    values = centre + (together * shared + alone * rest) / _REACH
    values[0, is_vague] = np.nan
    return np.asarray(values)


def keeping_signs(values: Floats, bands: Intervals, kept: Integers) -> Floats:
    """What cannot change its sign keeps it, for the sake of shares, roots and logarithms."""
    low, high = bands.low[kept], bands.high[kept]
    ends = np.where(low >= 0, low / 2, -np.inf), np.where(high <= 0, high / 2, np.inf)
    return np.asarray(np.clip(values, *ends))


def _influence(measure: Measure, matches: Matches, bands: Intervals) -> tuple[Rows, Floats]:
    """The sampled rows that bear on a measure, and how much each moves it."""
    names, statistic = matches.matcher.query.names_of(measure), measure.statistic
    if statistic in delta_method.SMOOTH:
        return (sums := matches.sums(measure)).rows, sums.influence()
    if statistic in ("median", "quantile"):
        rows = matches.drawn.having(names)
        is_below = rows.values[names[0]] <= bands.value.take(rows.groups)
        return rows, measure.q - is_below.astype(np.float64)
    rows = matches.rest.having(names)
    return rows, np.full(len(rows.groups), float(statistic == "count"))


def _mixed(
    rows: Rows, influence: Floats, matches: Matches, kept: Integers
) -> tuple[Floats, Floats]:
    """Noise with a standard deviation of one in each group, and the textbook's standard error."""
    design, sums = matches.design, np.zeros((len(kept) + 1, _BUCKETS))
    starts = np.full(design.groups, len(kept) * _BUCKETS)
    starts[kept] = np.arange(len(kept)) * _BUCKETS
    assert rows.places is not None
    np.add.at(sums.ravel(), starts.take(rows.groups) + rows.places, influence)
    sums = np.where(np.isfinite(sums), sums, 0)[:-1]
    squares = rows.totals(design.groups, influence**2)[kept] - sums.sum(axis=1) ** 2 / design.read
    variance = squares / (design.read - 1) * design.total * (design.total / design.read - 1)
    mixes = np.einsum("rb,gb->rg", _weights(), sums - sums.mean(axis=1, keepdims=True))
    return _standardised(mixes), np.sqrt(np.fmax(variance, 0))


def _standardised(noise: Floats) -> Floats:
    return np.asarray(np.nan_to_num(noise / np.sqrt((noise**2).mean(axis=0))))


@np.errstate(all="ignore")
def intervals(value: Floats, replicated: Floats, is_present: Floats) -> Intervals:
    """Around each value, from a row of `replicated` values for each replicate.

    Each end is the first replicate beyond that side's spread, so it is a value that the
    computation can give, however it rounds or jumps. A gap in some replicates leaves no bound.
    """
    is_gap = is_present.astype(bool) & ~np.isfinite(replicated)
    is_null = np.isnan(value) & np.isnan(replicated).all(axis=0)
    is_vague = (is_gap.any(axis=0) | ~np.isfinite(value)) & ~is_null

    def end(sign: int) -> Floats:
        beyond = np.fmax(sign * (replicated - value), 0)
        reach = _MARGIN * np.sqrt(2 * (beyond**2).sum(axis=0) / is_present.sum(axis=0))
        first = np.where(beyond >= reach, beyond, np.inf).argmin(axis=0)
        chosen = np.where(beyond.max(axis=0) >= reach, first, beyond.argmax(axis=0))
        found = np.take_along_axis(replicated, chosen[None], axis=0)[0]
        return np.where(is_vague, sign * np.inf, np.where(reach > 0, found, value))

    return Intervals(value, end(-1), end(1))
