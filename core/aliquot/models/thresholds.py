"""For two classes: precision and recall at each threshold, and how true the probabilities are."""

from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy.special import betaincinv

from aliquot.engine.columns import Floats
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array

_GRID = sorted(
    {k / 10**places for places in range(2, 6) for k in range(10, 100)}
    | {1 - 1 / 1000 * k for k in range(1, 10)}
)
"""Two significant digits, so that a rare label has thresholds too."""
_BINS, _ROWS_A_BIN = 10, 20

Aim = Literal["f1", "precision", "recall"]


class Counts(BaseModel, frozen=True):
    """Of the rows whose probability reaches each threshold: how many, and how many are positive."""

    thresholds: list[float]
    flagged: list[int]
    hits: list[int]
    rows: int
    positives: int

    @classmethod
    def of(cls, is_positive: Array, probabilities: Floats, chosen: float | None = None) -> Self:
        thresholds = np.union1d(np.round(_GRID, 5), [chosen or 0.5])
        flagged, hits = (
            len(own) - np.sort(own).searchsorted(thresholds)
            for own in (probabilities, probabilities[is_positive])
        )
        return cls(
            thresholds=thresholds.tolist(),
            flagged=flagged.tolist(),
            hits=hits.tolist(),
            rows=len(probabilities),
            positives=int(is_positive.sum()),
        )

    def to_frame(self, confidence: float) -> pl.DataFrame:
        hits, flagged = np.array(self.hits), np.array(self.flagged)
        columns = {
            "threshold": self.thresholds,
            **_shares("precision", hits, flagged, confidence),
            **_shares("recall", hits, np.full(len(hits), self.positives), confidence),
            "f1": 2 * hits / np.maximum(flagged + self.positives, 1),
            "flagged": flagged / self.rows,
        }
        return pl.DataFrame(columns).fill_nan(None)

    def best(self, aim: Aim, least: float = 0) -> float:
        """The threshold with the best F1, or the best of the other share once `aim` is at `least`."""
        frame = self.to_frame(0.95).filter(pl.col("recall") > 0)
        if (reaching := frame.filter(pl.col(aim) >= least)).is_empty():
            most = max(frame[aim], default=0)
            raise AliquotError(
                f"No threshold gives that {aim} on the validation rows, where it is at most {most:.3g}."
            )
        other = {"precision": "recall", "recall": "precision", "f1": "f1"}[aim]
        return float(reaching.sort(other, aim, "threshold")["threshold"][-1])


class Probabilities(BaseModel, frozen=True):
    """What held-out rows showed of a model's probabilities. It is saved, and those rows are not."""

    validation: Counts
    """A threshold is chosen by these, so that the test rows can judge it."""
    test: Counts
    bins: list[tuple[float, int, int]]
    """Bins of test rows: the mean probability, the rows, and the positive ones."""

    def calibration(self, confidence: float) -> pl.DataFrame:
        predicted, rows, hits = map(np.array, zip(*self.bins, strict=True))
        observed = _shares("observed", hits, rows, confidence)
        return pl.DataFrame({"predicted": predicted, **observed, "rows": rows})


def calibration_bins(is_positive: Array, probabilities: Floats) -> list[tuple[float, int, int]]:
    count = min(_BINS, max(1, len(probabilities) // _ROWS_A_BIN))
    quantiles = np.quantile(probabilities, np.arange(1, count) / count)
    # Where a label is rare, the highest quantile would hide all the probabilities that matter.
    steps = np.arange(1, count) / count
    edges = np.union1d(quantiles, steps[steps > quantiles.max(initial=0)])
    places = edges.searchsorted(probabilities)
    return [
        (float(probabilities[own].mean()), int(own.sum()), int(is_positive[own].sum()))
        for own in (places == place for place in np.unique(places))
    ]


@np.errstate(invalid="ignore")
def _shares(name: str, hits: Array, rows: Array, confidence: float) -> dict[str, Floats]:
    """With Clopper and Pearson's interval."""
    tail = (1 - confidence) / 2
    return {
        name: hits / rows,
        f"{name}_low": np.where(hits > 0, betaincinv(hits, rows - hits + 1, tail), 0),
        f"{name}_high": np.where(hits < rows, betaincinv(hits + 1, rows - hits, 1 - tail), 1),
    }
