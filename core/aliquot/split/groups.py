"""Dealing whole groups to parts, in memory that does not grow with their number.

While groups are few, each is a unit of its own. Beyond that, those whose hashes begin alike form
one unit: it is whole units that go to parts, and there are plenty to get the sizes right.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.columns import Integers
from aliquot.errors import AliquotError, LimitError
from aliquot.mixing import Hashes
from aliquot.split.apportion import part_sizes
from aliquot.split.balancing import balance
from aliquot.split.dealing import Deal
from aliquot.split.hashing import or_coins
from aliquot.split.keys import GROUP, Keys, Labels
from aliquot.split.recipe import Recipe
from aliquot.split.strata import Strata
from aliquot.units import counted, format_share

MOST_CLASSES = 1000
_UNIT_BITS, _CELL_BITS = 16, 21
_NOTABLE_MISS = 0.01


@dataclass(frozen=True)
class _Units:
    bits: int
    groups: Hashes | None
    """Every group's hash, in order, if there are no more than units."""

    def __len__(self) -> int:
        return 2**self.bits if self.groups is None else len(self.groups)

    def of(self, hashes: Hashes) -> Integers:
        if self.groups is None:
            return (hashes >> np.uint64(64 - self.bits)).view(np.int64)
        return np.searchsorted(self.groups, hashes)


def deal_groups(keys: Keys, recipe: Recipe) -> Deal:
    totals, parts = part_sizes(keys.n_rows, recipe.shares), list(recipe.shares)
    strata = Strata.of(keys, recipe) if recipe.stratify else None
    classes = len(strata) if strata else 1
    if classes > MOST_CLASSES:
        raise LimitError(
            f"There are {classes:,} classes; with groups the limit is {MOST_CLASSES:,}. "
            "Stratify on fewer columns, or set bins for a number."
        )

    def partitions(*names: str) -> Iterator[tuple[Hashes, pl.DataFrame]]:
        for start, rows in zip(keys.partition_starts, keys.partitions(GROUP, *names), strict=True):
            yield or_coins(rows[GROUP], start, recipe.seed), rows

    bits = min(_UNIT_BITS, _CELL_BITS - (classes - 1).bit_length())
    units = _find_units((hashes for hashes, _ in partitions()), bits)
    table, ungrouped = np.zeros((len(units), classes), np.int64), 0
    for hashes, rows in partitions(*(strata.keys if strata else ())):
        cells = units.of(hashes) * classes + (strata.codes(rows) if strata else 0)
        np.add.at(table.reshape(-1), cells, 1)
        ungrouped += rows[GROUP].null_count()
    is_used = table.any(axis=1)
    if (used := int(is_used.sum())) < len(parts):
        raise AliquotError(
            f"{counted(used, 'group')} cannot fill {len(parts):,} parts. "
            "Ask for fewer parts, or group by something finer."
        )
    owners = np.zeros(len(units), np.uint16)
    owners[is_used] = balance(table[is_used], totals, np.random.default_rng(recipe.seed))

    def labels() -> Iterator[Labels]:
        return (owners[units.of(hashes)] for hashes, _ in partitions())

    counts = np.zeros((len(parts), classes), np.int64)
    np.add.at(counts, owners, table)
    notes = _miss(counts.sum(axis=1) / keys.n_rows, table, recipe)
    if ungrouped:
        notes.append(f"Rows without a group ({ungrouped:,}) were dealt one by one.")
    return Deal(labels, notes + (strata.absences(counts.T, parts) if strata else []))


def _find_units(partitions: Iterator[Hashes], bits: int) -> _Units:
    groups = pl.Series(dtype=pl.UInt64)
    for hashes in partitions:
        groups = groups.append(pl.Series(hashes)).unique()
        if len(groups) > 2**bits:
            return _Units(bits, None)
    return _Units(bits, groups.sort().to_numpy())


def _miss(shares: np.ndarray, table: Integers, recipe: Recipe) -> list[str]:
    asked = np.array(list(recipe.shares.values()), np.float64)
    worst = np.abs(shares - asked).argmax()
    if abs(shares - asked)[worst] <= _NOTABLE_MISS:
        return []
    return [
        f"Groups stay whole, so {list(recipe.shares)[worst]!r} has {format_share(shares[worst])} "
        f"of the rows instead of {format_share(asked[worst])}. The largest group holds "
        f"{format_share(table.sum(axis=1).max() / table.sum())}."
    ]
