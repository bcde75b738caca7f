"""Cleaning rules must learn their medians and fences from the training part alone."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from aliquot.columns import ROW
from aliquot.errors import AliquotError
from aliquot.quality.fitting import Training
from aliquot.quality.view import Cleaned
from aliquot.split.dealing import Deal
from aliquot.split.recipe import Recipe
from aliquot.storage import AnyPath

RULES = "rules.toml"
_WAY_OUT = "Split the uncleaned table, clean the training rows, and apply their rules to the rest."


def refit(view: Cleaned, deal: Deal, recipe: Recipe, folder: AnyPath) -> tuple[Cleaned, str]:
    """The same rows, cleaned with values from the part `train` or else the first, and a note."""
    if recipe.folds:
        raise AliquotError(
            f"The rules learn from rows, and folds share no training part. {_WAY_OUT}"
        )
    parts = list(recipe.shares)
    training = parts.index("train") if "train" in parts else 0
    kept = _kept_rows(view)
    is_training = np.zeros_like(kept)
    is_training[kept] = np.concatenate([labels == training for labels in deal.labels()])

    def among_training(numbers: pl.Series) -> pl.Series:
        known = numbers.to_numpy()
        return pl.Series(is_training.take(known, mode="clip") & (known < len(kept)))

    refitted = view.fitted_on(Training(rows=among_training))
    if not np.array_equal(kept, _kept_rows(refitted)):
        raise AliquotError(f"Which rows the rules drop depends on what they learn. {_WAY_OUT}")
    refitted.rules.save(folder / RULES)
    return refitted, f"The rules learned from {parts[training]!r} alone. They are in {RULES}."


def _kept_rows(view: Cleaned) -> np.ndarray:
    """For each of the source's row numbers, up to the last in the view, whether it is there."""

    def numbers() -> Iterator[np.ndarray]:
        return (rows[ROW].to_numpy() for rows in view.stream(range(len(view)), [ROW]))

    kept = np.zeros(max(own.max(initial=0) for own in numbers()) + 1, bool)
    for own in numbers():
        kept[own] = True
    return kept
