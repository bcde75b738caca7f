"""What counts as an outlier: values beyond two bounds, and sentinel values such as -999."""

import math
from decimal import Decimal

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.cleaning.rules import Method, OutlierBounds
from aliquot.engine.columns import EXACT_FLOATS, Floats, Integers, floats
from aliquot.io.schema import Column
from aliquot.sampling.sketches import Range

_NO_RANGE = (np.nan, np.nan)
_FEWEST_BEYOND = 30
_FEWEST_REPEATS, _FEWEST_OTHERS, _NEIGHBOURS = 5, 10, 10
_CODES = np.array(
    [
        sign * float(f"{'9' * digits}{tail}")
        for sign in (-1, 1)
        for digits in range(2, 13)
        for tail in ("", ".9", ".99")
    ]
    + [-9900, -9990, -99900, -99990]
    + [32767, -32768, -32767, 65535, 2**31 - 1, -(2**31), 2**32 - 1]
)
"""What instruments and old programs write for "no value"."""


def fit_column(parsed: pl.Series, method: Method, extremes: Range = _NO_RANGE) -> OutlierBounds:
    """Like `fit`. Long values that lie too close for floats get whole numbers as their bounds."""
    values = floats(parsed)
    bounds = fit(values, method, extremes)
    if not len(values) or parsed.dtype.is_float():
        return bounds
    first, middle, third = np.quantile(values[:1000], [0.25, 0.5, 0.75]).tolist()
    if not EXACT_FLOATS <= abs(middle) < 1e37 or third - first > abs(middle) / 2**40:
        return bounds
    origin, scale = int(middle), getattr(parsed.dtype, "scale", 0)
    exact = (parsed.to_physical() if parsed.dtype.is_temporal() else parsed).cast(
        pl.Decimal(38, scale)
    )
    offsets = exact.filter(~np.isin(values, bounds.spikes)) - pl.Series([Decimal(origin)])
    near = fit(floats(offsets), method)
    # No value within the bounds may be cut off by rounding them.
    round_low, round_high = (math.floor, math.ceil) if scale else (math.ceil, math.floor)
    return OutlierBounds(
        low=origin + round_low(near.low) if math.isfinite(near.low) else near.low,
        high=origin + round_high(near.high) if math.isfinite(near.high) else near.high,
        spikes=bounds.spikes,
    )


def fit(values: Floats, method: Method, extremes: Range = _NO_RANGE) -> OutlierBounds:
    """Bounds from a sample of a column's values. Its `extremes` may show a rare sentinel value."""
    if not len(values):
        return OutlierBounds()
    ordered = np.sort(values)
    if method != "default":
        low, high = _tukey(ordered) if method == "tukey" else _three_mad(ordered)
        return OutlierBounds(low=low, high=high) if low < high else OutlierBounds()
    sentinels = _sentinels(ordered, extremes)
    rest = ordered[~np.isin(ordered, sentinels)] if sentinels else ordered
    median = float(rest[len(rest) // 2])
    below = rest[: np.searchsorted(rest, median)]
    above = rest[np.searchsorted(rest, median, "right") :]
    low, high = median - _reach(median - below[::-1]), median + _reach(above - median)
    return OutlierBounds(low=low, high=high, spikes=sentinels)


def is_outlier(values: Floats, bounds: OutlierBounds) -> npt.NDArray[np.bool_]:
    found = (values < bounds.low) | (values > bounds.high)
    for sentinel in bounds.spikes:
        found |= values == sentinel
    return found


def outlier_test(parsed: pl.Expr, column: Column, bounds: OutlierBounds) -> pl.Expr:
    """`is_outlier` in Polars, which compares integers with integers exactly."""
    exact = parsed.to_physical() if column.kind == "time" else parsed
    rounded = exact.cast(pl.Float64)
    values = exact if bounds.are_integers and not column.parsed_dtype.is_float() else rounded
    sentinels = (rounded == sentinel for sentinel in bounds.spikes)
    return pl.any_horizontal(values < bounds.low, values > bounds.high, *sentinels)


def _tukey(ordered: Floats) -> Range:
    first, third = np.quantile(ordered, [0.25, 0.75]).tolist()
    return first - 1.5 * (third - first), third + 1.5 * (third - first)


def _three_mad(ordered: Floats) -> Range:
    median = float(np.median(ordered))
    reach = 3 * 1.4826 * float(np.median(np.abs(ordered - median)))
    return median - reach, median + reach


def _reach(distances: Floats) -> float:
    """How far one side may stretch: the faster its distances grow, the further."""
    if len(distances) < _FEWEST_BEYOND:
        return np.inf
    middle, far = float(distances[len(distances) // 2]), float(distances[len(distances) * 4 // 5])
    return far * min(max(far / middle, 2), 1e6) ** 3


def _sentinels(ordered: Floats, extremes: Range) -> list[float]:
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    levels, counts = ordered[starts], np.diff(starts, append=len(ordered))
    at = np.searchsorted(levels, _CODES).clip(max=len(levels) - 1)
    codes = np.union1d(_CODES[levels[at] == _CODES], np.intersect1d(extremes, _CODES))
    is_other = ~np.isin(levels, codes) if len(codes) else slice(None)
    others, other_counts = levels[is_other], counts[is_other]
    sentinels = [
        code
        for code in codes.tolist()
        if len(others)
        and _stands_out(code, int(counts[levels == code].sum()), others, other_counts)
    ]
    # Any other repeated value is a sentinel if it lies far from all the rest.
    while len(others) > _FEWEST_OTHERS:
        for end, rest in ((0, slice(1, None)), (-1, slice(None, -1))):
            span, gap = others[rest][-1] - others[rest][0], abs(others[end] - others[rest][end])
            if others[end] and other_counts[end] >= _FEWEST_REPEATS and gap > 2 * span:
                sentinels.append(float(others[end]))
                others, other_counts = others[rest], other_counts[rest]
                break
        else:
            break
    return sorted(sentinels)


def _stands_out(code: float, count: int, others: Floats, counts: Integers) -> bool:
    """Whether a value that looks like a code also behaves like one."""
    if code < 0 <= others[0]:
        return True
    # A price of 99.99 or 999 is common, and a code only if it dwarfs all the rest.
    if 0 < code < 9000:
        return bool(len(others) > 1 and code > 10 * np.abs(others).max())
    reached = counts.cumsum()
    low, first, third, high = others[
        np.searchsorted(reached, reached[-1] * np.array([0.01, 0.25, 0.75, 0.99]))
    ]
    gap, at = np.abs(others - code).min(), int(np.searchsorted(others, code))
    if not low <= code <= high and gap > max(third - first, (high - low) / 4, abs(code) / 4):
        return True
    nearby = counts[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
    return count >= max(_FEWEST_REPEATS, 10 * nearby.max()) and code not in (-99, -99.9, -99.99)
