"""Progress from inside members, which are fitted on other threads and may take minutes."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

from aliquot.engine.executor import Progress
from aliquot.errors import Cancelled
from aliquot.models.learners import Tick

_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.25
_QUIET_SECONDS = 3
_NEARLY_DONE = 0.95


@dataclass
class Meter:
    """Fits tick on their own threads. `progress` is called only on the one that waits for them."""

    progress: Progress
    stage: str
    expected_seconds: float = float("inf")
    """The bar goes by this for estimators that tell nothing, and for those on a cluster."""
    _start: float = field(default_factory=time.perf_counter)
    _done: dict[Hashable, float] = field(default_factory=dict)
    _is_cancelled: bool = False

    def ticker(self, fit: Hashable) -> Tick:
        self._done[fit] = 0
        return partial(self._tick, fit)

    def wait(self) -> None:
        """Report, and let a moment pass. Whatever interrupts that ends the fits at their next tick."""
        seconds, shares = time.perf_counter() - self._start, list(self._done.values())
        guess = min(seconds / self.expected_seconds, _NEARLY_DONE)
        clock = f" ({seconds:.0f} s)" if seconds > _QUIET_SECONDS else ""
        try:
            self.progress(self.stage + clock, sum(shares) / len(shares) if any(shares) else guess)
            time.sleep(min(_SHORTEST_WAIT + seconds / 50, _LONGEST_WAIT))
        except BaseException:
            self._is_cancelled = True
            raise

    def _tick(self, fit: Hashable, done: float) -> None:
        if self._is_cancelled:
            raise Cancelled("Training was stopped.")
        self._done[fit] = done
