"""How far each column's values in a part are from those in the first part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.blocks.randomness import _bins, chi_square
from aliquot.columns import Integers, cells
from aliquot.results import Figure
from aliquot.sources.layout import Column, Layout
from aliquot.split.ranks import on_scale
from aliquot.split.views import PART

NOTABLE, ALARM = 0.05, 0.01
"""A column drifts if its distance is at least the one, and its corrected p below the other."""
_RISK = 0.05


@dataclass(frozen=True)
class Drift:
    column: str
    part: str
    distance: Figure
    """The largest gap between the two parts' shares of rows, from 0 to 1.

    It is taken over the values up to any number or time (Kolmogorov-Smirnov), or over any set of
    the commonest words (total variation). Missing cells count.
    """
    p_value: float | None
    """The chance of so unlike a pair of random parts, corrected for the number of tests."""
    drifts: bool


@dataclass(frozen=True)
class Spread:
    """The share of each part's rows in each of a column's tenths or commonest values."""

    bins: list[str]
    shares: dict[str, list[float]]


def measure_drift(
    layout: Layout, sample: pl.DataFrame, sizes: dict[str, int]
) -> tuple[list[Drift], dict[str, Spread]]:
    """From a random sample of each part, which may be all of it. The farthest come first."""
    labels, parts = sample[PART].to_numpy().astype(np.int64), list(sizes)
    read = np.bincount(labels, minlength=len(parts))
    filled = np.flatnonzero(read).tolist()
    columns = [column for column in layout if column.kind != "other"]
    tests, drifts, spreads = len(columns) * (len(filled) - 1), [], {}
    for column in columns if tests > 0 else ():
        values = column.parse(cells(sample, column.name))
        codes, bins = _bins(column, values if values.count() else pl.Series([None] * len(values)))
        table = np.bincount(labels * len(bins) + codes, minlength=len(parts) * len(bins))
        table = table.reshape(len(parts), -1)
        is_used = table.any(axis=0)
        spreads[column.name] = Spread(
            np.array(bins)[is_used].tolist(),
            {parts[part]: (table[part, is_used] / read[part]).tolist() for part in filled},
        )
        for part in filled[1:]:
            pair = [filled[0], part]
            sampled = [int(read[p]) for p in pair if read[p] < sizes[parts[p]]]
            distance = _distance(column, [values.filter(labels == p) for p in pair], table[pair])
            p_value = chi_square(table[pair])
            p_value = None if p_value is None else min(1.0, p_value * tests)
            drifts.append(
                Drift(
                    column.name,
                    parts[part],
                    _with_bounds(distance, sampled, column, int(is_used.sum())),
                    p_value,
                    distance >= NOTABLE and p_value is not None and p_value < ALARM,
                )
            )
    return sorted(drifts, key=lambda drift: -drift.distance.value), spreads


def _is_ordered(column: Column) -> bool:
    return column.kind in ("number", "time")


def _distance(column: Column, pair: Sequence[pl.Series], table: Integers) -> float:
    if not _is_ordered(column):
        one, other = table / table.sum(axis=1, keepdims=True)
        return float(np.abs(one - other).sum() / 2)
    ordered = [np.sort(on_scale(values.drop_nulls())) for values in pair]
    steps = np.concatenate(ordered)
    one, other = (
        np.searchsorted(own, steps, side="right") / len(values)
        for own, values in zip(ordered, pair, strict=True)
    )
    return float(np.abs(one - other).max(initial=0))


def _with_bounds(distance: float, sampled: list[int], column: Column, bins: int) -> Figure:
    """Hoeffding's bound over all sets of bins, or Dvoretzky, Kiefer and Wolfowitz's."""
    if not sampled:
        return Figure.exactly(distance)
    events = len(sampled) * (2 if _is_ordered(column) else 2**bins)
    margin = sum(math.sqrt(math.log(events / _RISK) / (2 * rows)) for rows in sampled)
    return Figure(distance, max(0.0, distance - margin), min(1.0, distance + margin))
