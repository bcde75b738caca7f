"""Telling copies of a row, which would be both learnt and tested, from rows that agree by chance."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from aliquot.engine.columns import Hashes, cells, floats

_FEWEST = 5
_SHARE = 0.005
"""Fewer copies than this share of the table do not move a score."""
_BEYOND_CHANCE = 10


def row_hashes(rows: pl.DataFrame, names: Sequence[str]) -> Hashes:
    """Equal values hash alike, whichever types two tables keep them in."""

    def plain(values: pl.Series) -> pl.Series:
        if values.dtype.is_numeric():
            return pl.Series(floats(values))
        return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values

    frame = pl.DataFrame({str(i): plain(cells(rows, name)) for i, name in enumerate(names)})
    return frame.hash_rows().to_numpy()


def has_copies(sample: pl.DataFrame, names: Sequence[str], share: float) -> bool:
    """Whether rows repeat far more than they do once each column is shuffled by itself.

    A sample that is a `share` of its table shows that share of the copies' twins.
    """
    repeats = _repeats(row_hashes(sample, names))
    if repeats < max(_FEWEST, _SHARE * share * sample.height):
        return False
    shuffled = pl.DataFrame({name: cells(sample, name).shuffle(i) for i, name in enumerate(names)})
    return repeats > _BEYOND_CHANCE * _repeats(row_hashes(shuffled, names))


def share_their_target(sample: pl.DataFrame, names: Sequence[str], target: str) -> bool:
    """Whether rows of equal features do, far beyond chance. Two sales of one product need not."""
    if not (features := [name for name in names if name != target]):
        return False
    shuffled = sample.with_columns(cells(sample, target).shuffle(0).alias(target))
    own, by_chance = (_repeats(row_hashes(rows, names)) for rows in (sample, shuffled))
    most = _repeats(row_hashes(sample, features))
    return own > _BEYOND_CHANCE * by_chance or _BEYOND_CHANCE * (most - own) <= most - by_chance


def is_drawn_from(test: Hashes, training: Hashes) -> bool:
    """Whether test rows are among the training rows far more often than those are among themselves."""
    _, counts = np.unique(training, return_counts=True)
    distinct = np.unique(test)
    by_chance = (counts[counts > 1].sum() + 2) * len(test) / len(training)
    return bool(np.isin(distinct, training).sum() > 2 * (by_chance + _FEWEST))


def _repeats(hashes: Hashes) -> int:
    return len(hashes) - pl.Series(hashes).n_unique()
