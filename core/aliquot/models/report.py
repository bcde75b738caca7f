"""What training found, with its learning curve. It is saved with the model, and holds no rows."""

from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel

from aliquot.engine.results import Figure, Result
from aliquot.models.metrics import METRICS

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


@dataclass(frozen=True, repr=False)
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


class Reference(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One model of the same kind, trained on all rows that are not held out."""

    rows: int
    seconds: float
    validation_score: float
    score: Figure


class Report(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    estimator: str
    score: Figure
    baseline: float
    """The score of always answering with the training rows' mean, or their shares of classes."""
    confidence: float
    curve: Curve
    stopped: str
    """Why training ended."""
    seconds: float
    table_rows: int
    validation_rows: int
    test_rows: int
    held_out: str
    """Where the test rows came from."""
    leaks: list[str]
    notes: list[str]
    reference: Reference | None = None
