"""Small shares that have multiplied, which a distance overlooks: a rare category, or outliers."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.cleaning import outliers
from aliquot.comparing.samples import Count, TableSample, alike
from aliquot.engine.columns import Floats, cells, floats
from aliquot.engine.results import Figure
from aliquot.stats.drift import ALARM, MOST_CODES

NOTABLE_POINTS = 0.01


@dataclass(frozen=True)
class ShareChange:
    """A share of the rows that has moved by a point or more, and beyond chance."""

    value: str | None
    """The category. None stands for the outliers among numbers."""
    before: Figure
    after: Figure

    @property
    def ratio(self) -> float:
        """Of the larger share to the smaller."""
        less, more = sorted((self.before.value, self.after.value))
        return more / less if less else float("inf")

    @property
    def subject(self) -> str:
        return "outliers" if self.value is None else repr(self.value[:40])


def share_changes(old: TableSample, new: TableSample, name: str, columns: int) -> list[ShareChange]:
    """Of one of so many `columns`, the largest ratio first."""
    if not (old.can_compare(name) and new.can_compare(name)):
        return []
    one, other = alike(cells(old.parsed, name), cells(new.parsed, name))
    pooled, read = pl.concat([one, other]), (len(one), len(other))
    if pooled.dtype.is_temporal() or not pooled.count():
        return []
    # What is counted depends on the pooled rows alone, so that the test is one of random parts.
    if pooled.dtype.is_numeric() and pooled.n_unique() > MOST_CODES:
        values = floats(pooled)
        bounds = outliers.fit(values[np.isfinite(values)], "default")
        is_beyond = outliers.is_outlier(values, bounds)
        counts = [(None, int(is_beyond[: read[0]].sum()), int(is_beyond[read[0] :].sum()))]
    else:
        is_old = pl.col("row") < read[0]
        counts = (
            pl.DataFrame({"value": pooled})
            .with_row_index("row")
            .drop_nulls()
            .group_by("value")
            .agg(old=is_old.sum(), new=(~is_old).sum())
            .filter(pl.col("old") + pl.col("new") >= NOTABLE_POINTS * min(read))
            .select(pl.col("value").cast(pl.String), "old", "new")
            .sort("value")
            .rows()
        )
    found = [
        ShareChange(
            value,
            Count(before, read[0], old.stored.size).share,
            Count(after, read[1], new.stored.size).share,
        )
        for value, before, after in counts
        if abs(before / read[0] - after / read[1]) >= NOTABLE_POINTS
        and chance_of_hits(before, read[0], after, read[1]) * columns * len(counts) < ALARM
    ]
    return sorted(found, key=lambda own: -own.ratio)


def chance_of_hits(
    hits: npt.ArrayLike, rows: int, other_hits: npt.ArrayLike, other_rows: int
) -> Floats:
    """That of so uneven a division of the hits, or of the other rows, between two random parts."""
    from scipy.special import bdtr

    one, other = np.asarray(hits, np.int64), np.asarray(other_hits, np.int64)
    are_most = 2 * (one + other) > rows + other_rows
    one, other = np.where(are_most, (rows - one, other_rows - other), (one, other))
    share = rows / (rows + other_rows)
    return np.asarray(
        2 * np.minimum(bdtr(one, one + other, share), bdtr(other, one + other, 1 - share))
    )
