"""How far each column's values in a part are from those in the first part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells, on_scale
from aliquot.engine.executor import Executor, threads_for
from aliquot.engine.results import Figure
from aliquot.io.schema import Column, TableSchema
from aliquot.io.views import PART
from aliquot.stats.randomness import chi_square, decile_bins

NOTABLE, ALARM = 0.05, 0.01
"""A column drifts if its distance is at least the one, and its corrected p below the other."""
MOST_CODES = 20
"""Integers with more values than this are taken for amounts, whose order matters."""
_RECODED = 1 / 3
"""Unless their values differ by this much."""
_RISK = 0.05

Measure = Literal["Kolmogorov-Smirnov", "total variation"]


@dataclass(frozen=True)
class Drift:
    column: str
    part: str
    distance: Figure
    """The largest gap between the two parts' shares of rows, from 0 to 1.

    It is taken over the values up to any number or time (Kolmogorov-Smirnov), or over any set of
    words or codes (total variation). Rare ones count only beyond what chance explains.
    Missing cells count.
    """
    p_value: float | None
    """The chance of so unlike a pair of random parts, corrected for the number of tests."""
    drifts: bool
    measure: Measure
    """Which of the two the distance and its interval are of."""

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < ALARM


@dataclass(frozen=True)
class Distribution:
    """The share of each part's rows in each of a column's tenths or commonest values."""

    bins: list[str]
    shares: dict[str, list[float]]


@dataclass(frozen=True)
class _Parts:
    labels: Integers
    """The part of each row read."""
    names: list[str]
    read: Integers
    sizes: Integers
    tests: int

    @property
    def filled(self) -> list[int]:
        return np.flatnonzero(self.read).tolist()

    def sampled(self, pair: list[int]) -> list[int]:
        """The rows read of those that were not read whole."""
        return [int(self.read[part]) for part in pair if self.read[part] < self.sizes[part]]


def measure_drift(
    schema: TableSchema, sample: pl.DataFrame, sizes: dict[str, int]
) -> tuple[list[Drift], dict[str, Distribution]]:
    """From a random sample of each part, which may be all of it. The farthest come first."""
    labels = sample[PART].to_numpy().astype(np.int64)
    read = np.bincount(labels, minlength=len(sizes))
    columns = [column for column in schema if column.kind != "other"]
    if (tests := len(columns) * (int(np.count_nonzero(read)) - 1)) <= 0:
        return [], {}
    parts = _Parts(labels, list(sizes), read, np.array(list(sizes.values())), tests)
    found = Executor(threads_for(sample.height)).map(
        lambda column: _of_column(column, column.parse(cells(sample, column.name)), parts), columns
    )
    drifts, spreads = zip(*found, strict=True)
    return (
        sorted((own for each in drifts for own in each), key=lambda own: -own.distance.value),
        {column.name: spread for column, spread in zip(columns, spreads, strict=True)},
    )


def _of_column(
    column: Column, values: pl.Series, parts: _Parts
) -> tuple[list[Drift], Distribution]:
    labels, read, filled = parts.labels, parts.read, parts.filled
    codes, bins = decile_bins(column, values if values.count() else pl.Series([None] * len(values)))
    table = np.bincount(labels * len(bins) + codes, minlength=len(read) * len(bins))
    table = table.reshape(len(read), -1)
    is_used = table.any(axis=0)
    spread = Distribution(
        np.array(bins)[is_used].tolist(),
        {parts.names[part]: (table[part, is_used] / read[part]).tolist() for part in filled},
    )
    ordered = _by_part(values, labels, filled) if column.kind in ("number", "time") else None
    are_codes = column.parsed_dtype.is_integer() or (column.kind == "text" and len(bins) > 10)
    is_recoded = ordered and column.kind == "number" and _may_be_apart(*ordered.values())
    by_value = _by_value(values, labels, len(read)) if are_codes or is_recoded else None

    def drift(pair: list[int]) -> Drift:
        sampled, chances = parts.sampled(pair), [_chance_of_bins(table[pair])]
        measure: Measure = "Kolmogorov-Smirnov" if ordered else "total variation"
        if ordered:
            gap = _between_ranges([ordered[part] for part in pair], read[pair])
            distance = _with_bounds(gap, sampled, 2)
            # Kolmogorov-Smirnov sees a shift within one tenth, which the bins do not.
            chances += [2 * math.exp(-2 * gap**2 / (1 / read[pair]).sum())] * (gap > 0)
        else:
            distance = _with_bounds(_between_sets(table[pair]), sampled, 2 ** int(is_used.sum()))
        if by_value is not None:
            is_apart = _are_apart(by_value[pair])
            if are_codes or is_apart:
                by_values, chance = _between_values(by_value[pair], sampled, is_apart=is_apart)
                chances.append(chance)
                are_amounts = ordered and by_value.shape[1] - 1 > MOST_CODES
                least = max(distance.value, _RECODED if are_amounts else 0)
                if by_values.value > least and chance * parts.tests < ALARM:
                    low, measure = max(distance.low, by_values.low), "total variation"
                    distance = by_values if by_values.exact else replace(by_values, low=low)
        known = [chance for chance in chances if chance is not None]
        p_value = min(1.0, min(known) * len(known) * parts.tests) if known else None
        drifts = distance.value >= NOTABLE and p_value is not None and p_value < ALARM
        return Drift(column.name, parts.names[pair[1]], distance, p_value, drifts, measure)

    return [drift([filled[0], part]) for part in filled[1:]], spread


def _by_part(values: pl.Series, labels: Integers, parts: list[int]) -> dict[int, np.ndarray]:
    """Each part's values, sorted."""
    if values.has_nulls():
        labels, values = labels[values.is_not_null().to_numpy()], values.drop_nulls()
    scaled = on_scale(values)
    return {part: np.sort(scaled[labels == part]) for part in parts}


def _chance_of_bins(table: Integers) -> float | None:
    """Pearson's test alarms falsely where a small part meets a rare bin, so the G-test must agree."""
    from scipy.special import chdtrc, rel_entr

    if (pearson := chi_square(table)) is None:
        return None
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    g = max(2 * rel_entr(table, expected).sum(), 0)
    return max(pearson, float(chdtrc(table.any(axis=0).sum() - 1, g)))


def _by_value(values: pl.Series, labels: Integers, parts: int) -> Integers:
    """How many of each part's rows have each value. Missing cells come first."""
    counts = pl.DataFrame({"value": values, "part": labels}).group_by("value", "part").len()
    codes = (
        counts["value"].hash().rank("dense").to_numpy() * counts["value"].is_not_null().to_numpy()
    )
    table = np.zeros((parts, codes.max() + 1), np.int64)
    table[counts["part"].to_numpy(), codes] = counts["len"].to_numpy()
    return table


def _may_be_apart(first: np.ndarray, *others: np.ndarray) -> bool:
    """From each part's sorted values, which is much quicker than counting them."""
    steps = _steps(first)
    return len(steps) <= (1 - NOTABLE / 2) * len(first) and any(
        np.array_equal(own.searchsorted(steps), own.searchsorted(steps, "right")) for own in others
    )


def _are_apart(table: Integers) -> bool:
    """Whether two parts share no value, though each repeats its own, as no identifier does."""
    values = table[:, 1:]
    repeating = (values * (values > 1)).sum(axis=1)
    return not values.all(axis=0).any() and bool((repeating >= NOTABLE * table.sum(axis=1)).all())


def _between_values(table: Integers, sampled: list[int], *, is_apart: bool) -> tuple[Figure, float]:
    """The total variation beyond that of random parts, and the chance of as large a chi-square.

    Two samples of one table differ in many rare values, and in every unique one, so both are
    measured against the same rows assigned to the parts at random.
    """
    from scipy.special import chdtrc, gammaln

    table = table[:, table.any(axis=0)]
    own, counts = table[0], table.sum(axis=0).astype(np.float64)
    n, values, repeated = float(counts.sum()), len(counts), counts > 1
    if n < 4 or values < 2 or not repeated.any():
        return Figure.exactly(0.0), 1.0
    p = float(own.sum()) / n
    pq = p * (1 - p)

    # With cells this small the usual distribution fails, but Haldane's moments are exact.
    statistic = ((own - counts * p) ** 2 / counts).sum() / pq
    sigma, tau = (1 / pq - 4) / (n - 2), (n * (1 / counts).sum() - values**2) / (n - 2)
    nu, mu = (n - 2) / (n - 1), (values - 1) * (n - values) / (n - 1)
    variance = 2 * n / (n - 3) * (nu - sigma) * (mu - tau) + n**2 / (n - 1) * sigma * tau
    # A continuity correction: what two rows of one rare value add by meeting in one part.
    surplus = statistic - (values - 1) * n / (n - 1) - 2 / (counts[repeated].min() * pq)
    degrees = int(repeated.sum())
    score = max(surplus, 0) / math.sqrt(max(variance, 1))
    chance = chdtrc(degrees, degrees + score * math.sqrt(2 * degrees))

    # Values that occur once are one value here. De Moivre gives a binomial's mean deviation.
    k, m = (np.append(rows[repeated], rows[~repeated].sum()) for rows in (own, counts))
    above = np.floor(m * p) + 1
    ways = gammaln(m + 1) - gammaln(above) - gammaln(m - above + 1)
    usual = 2 * np.exp(ways + above * math.log(p) + (m - above + 1) * math.log1p(-p)).sum()
    room = max(2 * n * pq - usual, 1e-9)
    excess, whole = min(float((np.abs(k - m * p).sum() - usual) / room), 1.0), _between_sets(table)
    value = whole if is_apart else min(excess, whole)
    if not sampled:
        return Figure.exactly(value), float(chance)
    # The samples' whole variation is on average above the tables', and a row moves it by at most
    # its own share (McDiarmid).
    margin = math.sqrt(math.log(2 / _RISK) / 2 * sum(1 / rows for rows in sampled))
    low = min(excess, value) - margin * 2 * n * pq / room
    return Figure(value, max(0.0, float(low)), min(1.0, whole + margin)), float(chance)


def _steps(ordered: np.ndarray) -> np.ndarray:
    """Each of some sorted values once."""
    return ordered.compress(np.append(ordered[1:] != ordered[:-1], True)[: len(ordered)])


def _between_ranges(ordered: Sequence[np.ndarray], rows: Integers) -> float:
    steps = np.concatenate(list(map(_steps, ordered)))
    one, other = np.array([own.searchsorted(steps, "right") for own in ordered]) / rows[:, None]
    return round(float(np.abs(one - other).max(initial=0)), 12)


def _between_sets(table: Integers) -> float:
    one, other = table / table.sum(axis=1, keepdims=True)
    return round(float(np.abs(one - other).sum() / 2), 12)


def _with_bounds(distance: float, sampled: list[int], sets: int) -> Figure:
    """Hoeffding's bound over so many sets. Ranges count as two (Dvoretzky, Kiefer, Wolfowitz)."""
    if not sampled:
        return Figure.exactly(distance)
    events = len(sampled) * sets
    margin = sum(math.sqrt(math.log(events / _RISK) / (2 * rows)) for rows in sampled)
    return Figure(distance, max(0.0, distance - margin), min(1.0, distance + margin))
