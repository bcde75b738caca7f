"""How far each column's values in a part are from those in the first part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells, on_scale
from aliquot.engine.results import Figure
from aliquot.io.schema import TableSchema
from aliquot.io.views import PART
from aliquot.stats.randomness import chi_square, decile_bins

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
    words or integer codes (total variation). Rare ones count only beyond what chance explains.
    Missing cells count.
    """
    p_value: float | None
    """The chance of so unlike a pair of random parts, corrected for the number of tests."""
    drifts: bool


@dataclass(frozen=True)
class Distribution:
    """The share of each part's rows in each of a column's tenths or commonest values."""

    bins: list[str]
    shares: dict[str, list[float]]


def measure_drift(
    schema: TableSchema, sample: pl.DataFrame, sizes: dict[str, int]
) -> tuple[list[Drift], dict[str, Distribution]]:
    """From a random sample of each part, which may be all of it. The farthest come first."""
    labels, parts = sample[PART].to_numpy().astype(np.int64), list(sizes)
    read = np.bincount(labels, minlength=len(parts))
    filled = np.flatnonzero(read).tolist()
    columns = [column for column in schema if column.kind != "other"]
    tests, drifts, spreads = len(columns) * (len(filled) - 1), [], {}
    for column in columns if tests > 0 else ():
        values = column.parse(cells(sample, column.name))
        codes, bins = decile_bins(
            column, values if values.count() else pl.Series([None] * len(values))
        )
        table = np.bincount(labels * len(bins) + codes, minlength=len(parts) * len(bins))
        table = table.reshape(len(parts), -1)
        is_used = table.any(axis=0)
        spreads[column.name] = Distribution(
            np.array(bins)[is_used].tolist(),
            {parts[part]: (table[part, is_used] / read[part]).tolist() for part in filled},
        )
        ordered = _by_part(values, labels, filled) if column.kind in ("number", "time") else None
        are_codes = column.kind == "text" or column.parsed_dtype.is_integer()
        by_value = _by_value(values, labels, len(parts)) if are_codes else table[:, :0]
        for part in filled[1:]:
            pair = [filled[0], part]
            sampled = [int(read[p]) for p in pair if read[p] < sizes[parts[p]]]
            chances = [_chance_of_bins(table[pair])]
            if ordered:
                gap = _between_ranges([ordered[p] for p in pair], read[pair])
                distance = _with_bounds(gap, sampled, 2)
                # Kolmogorov-Smirnov sees a shift within one tenth, which the bins do not.
                chances += [2 * math.exp(-2 * gap**2 / (1 / read[pair]).sum())] * (gap > 0)
            else:
                gap = _between_sets(table[pair])
                distance = _with_bounds(gap, sampled, 2 ** int(is_used.sum()))
            if by_value.shape[1] >= len(bins):
                excess, chance = _between_rare_values(by_value[pair])
                chances.append(chance)
                if excess > gap and chance * tests < ALARM:
                    distance = (
                        Figure(excess, distance.low, 1) if sampled else Figure.exactly(excess)
                    )
            known = [chance for chance in chances if chance is not None]
            p_value = min(1.0, min(known) * len(known) * tests) if known else None
            is_drift = distance.value >= NOTABLE and p_value is not None and p_value < ALARM
            drifts.append(Drift(column.name, parts[part], distance, p_value, is_drift))
    return sorted(drifts, key=lambda drift: -drift.distance.value), spreads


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
    """How many of each part's rows have each value."""
    rows = pl.DataFrame({"value": values, "part": labels})
    counts = rows.group_by("value", "part").len()
    codes = counts["value"].hash().rank("dense").to_numpy() - 1
    table = np.zeros((parts, codes.max() + 1), np.int64)
    table[counts["part"].to_numpy(), codes] = counts["len"].to_numpy()
    return table


def _between_rare_values(table: Integers) -> tuple[float, float]:
    """The total variation beyond that of random parts, and the chance of as large a chi-square.

    Two samples of one table differ in many rare values, and in every unique one, so both are
    measured against the same rows assigned to the parts at random.
    """
    from scipy.special import chdtrc, gammaln

    table = table[:, table.any(axis=0)]
    own, counts = table[0], table.sum(axis=0).astype(np.float64)
    n, values, repeated = float(counts.sum()), len(counts), counts > 1
    if n < 4 or values < 2 or not repeated.any():
        return 0.0, 1.0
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
    excess = (np.abs(k - m * p).sum() - usual) / max(2 * n * pq - usual, 1e-9)
    return min(float(excess), 1.0), float(chance)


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
