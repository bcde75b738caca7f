"""The one loop: draw blocks, report, and stop or go on."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self, TypedDict, TypeVar

import numpy as np

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Progress
from aliquot.engine.options import NonNegative, Options, Share
from aliquot.engine.results import Intervals

_FIRST_ROWS = 5000
_WORTH_SAMPLING = 0.2
"""Beyond this share of a table, a sample and its intervals cost as much as the exact answer."""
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

    @classmethod
    def of(cls, stop: Mapping[str, Any] = {}, /, **given: Any) -> Self:
        return super().of(**stop, **given)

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


class State(Protocol):
    """What is known after some blocks."""

    @property
    def blocks_read(self) -> int: ...

    @property
    def exact(self) -> bool: ...

    def shortfall(self, stopping: StoppingRule) -> float: ...

    def grown(self, blocks_read: int, progress: Progress) -> Self: ...

    def finished(self, progress: Progress) -> Self: ...


S = TypeVar("S", bound=State)


def converge(
    state: S,
    sizes: Integers,
    stopping: StoppingRule,
    progress: Progress,
    growth: float | None = None,
    table_rows: int = 0,
) -> Iterator[S]:
    """Yield a state for each look at the table, until the goal is reached.

    With a `growth`, each look reads at most that many times the blocks of the one before.
    """
    block_rows = int(sizes.max(initial=1))
    count = math.ceil(table_rows / block_rows) if table_rows > sizes.sum() else len(sizes)
    last = count if stopping.fraction is None else math.ceil(stopping.fraction * count - 1e-9)
    # Half is the most that is ever sampled: a short unread part is too uneven to predict.
    most = max(1, min(_MOST_ROWS // block_rows, math.ceil(count / 2), len(sizes)))
    if last * block_rows > _QUICK_ROWS and last > _WORTH_SAMPLING * count:
        last = count
    if stopping.asks_precision and last == count:
        most = min(most, max(1, int(_WORTH_SAMPLING * count)))
    deadline = time.perf_counter() + (math.inf if stopping.seconds is None else stopping.seconds)
    pace = 0.0
    while not state.exact:
        read = state.blocks_read
        shortfall = state.shortfall(stopping) if stopping.asks_precision else math.inf
        if shortfall <= 1 or read >= last > 0:
            return
        wanted = last
        if stopping.asks_precision or stopping.seconds is not None or growth:
            wanted = min(last, _next_look(read, shortfall, block_rows, growth))
            # Where even a width that fell as 1 / rows would need too many, go straight there.
            if read * shortfall > most and shortfall < math.inf and last == count and not growth:
                wanted = count
        if pace:
            affordable = (
                int((deadline - time.perf_counter()) / pace) if deadline < math.inf else count
            )
            if wanted > most and affordable < count:
                wanted = most
            wanted = min(wanted, affordable)
            if wanted <= read:
                return
        elif stopping.seconds is not None:
            wanted = min(wanted, _next_look(read, math.inf, block_rows, 1.5))
        if read < most < wanted < count and stopping.asks_precision:
            wanted = most
        started = time.perf_counter()
        progress("Reading blocks", read / max(last, 1))
        is_all = wanted > most or wanted >= count
        state = state.finished(progress) if is_all else state.grown(wanted, progress)
        pace = (time.perf_counter() - started) / max(wanted - read, 1)
        yield state


def _next_look(read: int, shortfall: float, block_rows: int, growth: float | None) -> int:
    if not read:
        return 1 if growth else math.ceil(_FIRST_ROWS / block_rows)
    # Widths fall as the root of the rows. A tenth more makes another look unlikely.
    factor = min(
        max(1.1 * min(shortfall, 100) ** 2, 1.2), growth or (8 if shortfall < math.inf else 4)
    )
    return math.ceil(read * factor)
