"""When an estimate stops, and how many blocks it reads at each look until then."""

import math
import time
from typing import Self, TypedDict

import numpy as np

from aliquot.engine.columns import Integers
from aliquot.engine.options import NonNegative, Options, Share
from aliquot.engine.results import Intervals

_FIRST_ROWS = 5000
_WORTH_SAMPLING = 0.2
"""Beyond this share of a table, a sample and its intervals cost as much as the exact answer."""
_CHEAP_ROWS = 500_000
"""In a large table, reading up to so many too early costs less than another look would."""
_QUICK_ROWS = 10**6
_MOST_ROWS = 12 * 10**6
"""A sample is held in memory."""
STEP_GROWTH = 1.5
"""For many small looks, as when a user watches an interval shrink."""


class Stop(TypedDict, total=False):
    """A `StoppingRule` as the keywords of a public function."""

    rel_error: NonNegative | None
    abs_error: NonNegative | None
    fraction: Share | None
    seconds: NonNegative | None


class StoppingRule(Options, frozen=True, strict=True):
    """When to stop: as soon as any of these is reached."""

    rel_error: NonNegative | None = None
    abs_error: NonNegative | None = None
    fraction: Share | None = None
    seconds: NonNegative | None = None

    def or_else(self, **defaults: float) -> Self:
        return self.of(**defaults) if self == StoppingRule() else self

    @property
    def asks_precision(self) -> bool:
        return self.rel_error is not None or self.abs_error is not None

    @np.errstate(all="ignore")
    def shortfall(self, bands: Intervals) -> float:
        """How many times too wide the worst interval is. Only its width counts, never its place."""
        reach = np.maximum(bands.value - bands.low, bands.high - bands.value)
        allowed = np.maximum((self.rel_error or 0) * np.abs(bands.value), self.abs_error or 0)
        ratios = np.nan_to_num(np.where(reach == 0, 0, reach / allowed), nan=np.inf, posinf=np.inf)
        return float(ratios.max()) if len(ratios) else math.inf


class Schedule:
    """How many blocks to have read after each look.

    With a `growth`, each look reads at most that many times the blocks of the one before.
    """

    def __init__(
        self, rule: StoppingRule, sizes: Integers, table_rows: int, growth: float | None = None
    ) -> None:
        self._rule, self._growth = rule, growth
        self._block_rows = rows = int(sizes.max(initial=1))
        in_table = len(sizes) * max(1, table_rows / max(int(sizes.sum()), 1))
        count = math.ceil(in_table)
        last = count if rule.fraction is None else math.ceil(rule.fraction * in_table * (1 - 1e-12))
        if last * rows > _QUICK_ROWS and last > _WORTH_SAMPLING * count:
            last = count
        # Half is the most that is ever sampled: a short unread part is too uneven to predict.
        most = min(_MOST_ROWS // rows, math.ceil(count / 2), len(sizes))
        self.sampled_at_most = max(1, most)
        """The blocks that may be read if the exact answer is not to be had."""
        if rule.asks_precision and last == count:
            most = min(most, int(_WORTH_SAMPLING * count))
        self._cheap = _CHEAP_ROWS / rows * (table_rows > 20 * _CHEAP_ROWS)
        self._count, self._most = count, max(1, most)
        self.last = last
        """The blocks after which the rule's fraction is reached."""
        self._deadline = time.perf_counter() + (math.inf if rule.seconds is None else rule.seconds)

    def next_look(self, read: int, shortfall: float, pace: float = 0) -> int | None:
        """None once the rule is met. `pace` is the seconds that a block took in the last look."""
        rule, count, most, last = self._rule, self._count, self._most, self.last
        if shortfall <= 1 or read >= last > 0:
            return None
        wanted = last
        if rule.asks_precision or rule.seconds is not None or self._growth:
            wanted = min(last, self._grown(read, shortfall, self._growth))
            # Where even a width that fell as 1 / rows would need too many, go straight there.
            if most < read * shortfall < math.inf and last == count and not self._growth:
                wanted = count
        if pace:
            affordable = int(min(count, (self._deadline - time.perf_counter()) / pace))
            if wanted > most and affordable < count:
                wanted = most
            if (wanted := min(wanted, affordable)) <= read:
                return None
        elif rule.seconds is not None:
            wanted = min(wanted, self._grown(read, math.inf, STEP_GROWTH))
        return most if read < most < wanted < count and rule.asks_precision else wanted

    def is_every_row(self, blocks: int) -> bool:
        """Whether a look at this many blocks should give way to the exact answer."""
        return blocks > self._most or blocks >= self._count

    def _grown(self, read: int, shortfall: float, growth: float | None) -> int:
        if not read:
            return 1 if growth else math.ceil(_FIRST_ROWS / self._block_rows)
        # Widths fall as the root of the rows. A tenth more makes another look unlikely.
        needed = max(1.1 * min(shortfall, 100) ** 2, 1.2)
        most = max(8, self._cheap / read) if shortfall < math.inf else 4
        return math.ceil(read * min(needed, growth or most))
