"""Giving a partition to rows that come with a key alone."""

import numpy as np
import polars as pl

from aliquot.columns import Integers
from aliquot.store.errors import BatchError
from aliquot.store.finder import Finder
from aliquot.store.frames import numbered, pick, take
from aliquot.store.version import StoreVersion
from aliquot.units import counted


def route(
    rows: pl.DataFrame, version: StoreVersion, finder: Finder, *, skip_unknown: bool
) -> pl.DataFrame:
    """The rows, each with the partition in which the store has its key."""
    keys = pick(rows, (name for name in version.spec.identity if name in rows.columns))
    lacking = [name for name in version.spec.partition_by if name not in rows.columns]
    matched, places = version.find(keys, finder)
    columns = " and ".join(map(repr, lacking))
    if len(repeated := matched[1:][matched[1:] == matched[:-1]]):
        raise BatchError(
            f"The store has {_some(keys, repeated)} in several partitions, so "
            f"the batch does not say which row to update. Add {columns} to it."
        )
    if len(matched) < rows.height:
        if not skip_unknown:
            unknown = np.delete(np.arange(rows.height), matched)
            raise BatchError(
                f"The store does not have {_some(keys, unknown)}, so their partition is unknown. "
                f"Add {columns} to the batch, upsert their rows first, or ask to skip unknown keys."
            )
        rows = take(rows, matched)
    return rows.hstack(pick(places, lacking))


def _some(keys: pl.DataFrame, rows: Integers) -> str:
    distinct = numbered(take(keys, rows)).unique(maintain_order=True)
    shown = [repr(row if keys.width > 1 else row[0]) for row in distinct.head(3).rows()]
    more = ", ..." if distinct.height > 3 else ""
    return f"{counted(distinct.height, 'key')} ({', '.join(shown)}{more})"
