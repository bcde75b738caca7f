"""Histograms of a fixed size, whatever the range of the values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot.columns import Floats, Integers
from aliquot.estimate.ranks import Ordered
from aliquot.results import Figure

BINS = 30


@dataclass(frozen=True)
class Bin:
    start: Any
    end: Any
    """The bin holds values up to this one, and the last bin this one too."""
    rows: Figure
    is_overflow: bool
    """Whether it gathers a long tail, and so is not to scale."""


@dataclass(frozen=True)
class Edges:
    values: Floats
    overflows: tuple[bool, bool]

    def count(self, ordered: Floats) -> Integers:
        return np.diff([0, *np.searchsorted(ordered, self.values[1:-1]), len(ordered)])

    def is_overflow(self, index: int) -> bool:
        low, high = self.overflows
        return (low and index == 0) or (high and index == len(self.values) - 2)


def choose_edges(
    ordered: Ordered, bounds: tuple[float, float], *, is_whole: bool, is_round: bool = True
) -> Edges:
    """Equal bins over the bulk of the values, and one more for a tail that would squash them."""
    low, high = bounds
    if len(ordered.values):
        near, far = ordered.quantile([0.005, 0.995]).tolist()
        reach = (far - near) / 2
        if reach > 0:
            low, high = near if near - low > reach else low, far if high - far > reach else high
    step = high / BINS - low / BINS
    if step < np.spacing(max(abs(low), abs(high))) * 4 or step > 1e300:
        return Edges(np.array(bounds), (False, False))
    if is_round:
        power = 10.0 ** math.floor(math.log10(step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= step)
    step = max(1, math.ceil(step)) if is_whole else step
    start = math.floor(low / step) * step if is_round else low
    count = (high - start) // step + 1 if is_whole else math.ceil((high - start) / step - 1e-9)
    inner = start + step * np.arange(count + 1)
    if is_round and not is_whole:
        inner = inner.round(-math.floor(math.log10(step)))
    slack = step * 1e-6
    before = [bounds[0]] if bounds[0] < inner[0] - slack else []
    after = [bounds[1]] if bounds[1] > inner[-1] + (-0.5 if is_whole else slack) else []
    return Edges(np.array([*before, *inner, *after]), (bool(before), bool(after)))
