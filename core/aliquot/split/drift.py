"""How far each column's values in a part are from those in the first part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.blocks.randomness import chi_square, decile_bins
from aliquot.columns import Integers, cells
from aliquot.results import Figure
from aliquot.sources.layout import Layout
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
        codes, bins = decile_bins(
            column, values if values.count() else pl.Series([None] * len(values))
        )
        table = np.bincount(labels * len(bins) + codes, minlength=len(parts) * len(bins))
        table = table.reshape(len(parts), -1)
        is_used = table.any(axis=0)
        spreads[column.name] = Spread(
            np.array(bins)[is_used].tolist(),
            {parts[part]: (table[part, is_used] / read[part]).tolist() for part in filled},
        )
        ordered = _by_part(values, labels, filled) if column.kind in ("number", "time") else None
        for part in filled[1:]:
            pair = [filled[0], part]
            sampled = [int(read[p]) for p in pair if read[p] < sizes[parts[p]]]
            if ordered:
                distance, sets = _between_ranges([ordered[p] for p in pair], read[pair]), 2
            else:
                distance, sets = _between_sets(table[pair]), 2 ** int(is_used.sum())
            p_value = chi_square(table[pair])
            p_value = None if p_value is None else min(1.0, p_value * tests)
            drifts.append(
                Drift(
                    column.name,
                    parts[part],
                    _with_bounds(distance, sampled, sets),
                    p_value,
                    distance >= NOTABLE and p_value is not None and p_value < ALARM,
                )
            )
    return sorted(drifts, key=lambda drift: -drift.distance.value), spreads


def _by_part(values: pl.Series, labels: Integers, parts: list[int]) -> dict[int, np.ndarray]:
    """Each part's values, sorted."""
    if values.has_nulls():
        labels, values = labels[values.is_not_null().to_numpy()], values.drop_nulls()
    scaled = on_scale(values)
    return {part: np.sort(scaled[labels == part]) for part in parts}


def _between_ranges(ordered: Sequence[np.ndarray], rows: Integers) -> float:
    steps = np.concatenate(
        [own[np.append(own[1:] != own[:-1], True)[: len(own)]] for own in ordered]
    )
    one, other = np.array([own.searchsorted(steps, "right") for own in ordered]) / rows[:, None]
    return float(np.abs(one - other).max(initial=0))


def _between_sets(table: Integers) -> float:
    one, other = table / table.sum(axis=1, keepdims=True)
    return float(np.abs(one - other).sum() / 2)


def _with_bounds(distance: float, sampled: list[int], sets: int) -> Figure:
    """Hoeffding's bound over so many sets. Ranges count as two (Dvoretzky, Kiefer, Wolfowitz)."""
    if not sampled:
        return Figure.exactly(distance)
    events = len(sampled) * sets
    margin = sum(math.sqrt(math.log(events / _RISK) / (2 * rows)) for rows in sampled)
    return Figure(distance, max(0.0, distance - margin), min(1.0, distance + margin))
