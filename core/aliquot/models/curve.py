"""The learning curve, and telling from it when more members would no longer help."""

from dataclasses import dataclass

import polars as pl

from aliquot.models.metrics import METRICS
from aliquot.results import Result

_PATIENCE = 3
"""How many batches in a row may bring no gain."""


@dataclass(frozen=True)
class Step:
    members: int
    rows: int
    seconds: float
    score: float
    """The ensemble's, on the validation rows."""
    member_score: float
    """That of the newest member by itself."""


@dataclass(frozen=True)
class Curve(Result):
    metric: str
    steps: tuple[Step, ...] = ()

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.steps)

    def has_levelled(self, tolerance: float, batch: int) -> bool:
        """Averaging k members leaves a k-th of the error that comes from their differences. So what
        endless members would still gain is what averaging has gained so far, over k - 1."""
        count, sign = len(self.steps), METRICS[self.metric].sign
        if count < 2 or not tolerance:
            return False
        scores = [sign * step.score for step in self.steps]
        alone = sign * sum(step.member_score for step in self.steps) / count
        gains = [(scores[-1] - alone) / (count - 1)]
        if earlier := scores[: -_PATIENCE * batch]:
            gains.append(scores[-1] - earlier[-1])
        return min(gains) <= tolerance * abs(scores[-1])
