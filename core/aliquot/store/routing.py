"""Finding the partitions of rows that come with a key alone."""

import polars as pl

from aliquot.store.errors import BatchError
from aliquot.store.frames import numbered, recast
from aliquot.store.version import StoreVersion
from aliquot.units import counted


def route(rows: pl.DataFrame, version: StoreVersion, *, skip_unknown: bool) -> pl.DataFrame:
    """The rows, each with the partition in which the store has its key."""
    given = [name for name in version.spec.identity if name in rows.columns]
    lacking = [name for name in version.spec.partition_by if name not in given]
    keys = numbered(rows[given])
    found = recast(version.locate(rows[given]), {**version.schema, **rows.schema})
    pairs = keys.with_row_index("row").join(
        numbered(found[[*given, *lacking]]), on=keys.columns, maintain_order="left"
    )
    matched, columns = pairs["row"], " and ".join(map(repr, lacking))
    if not (is_first := matched.is_first_distinct()).all():
        raise BatchError(
            f"The store has {_some(keys[matched.filter(~is_first)])} in several partitions, so "
            f"the batch does not say which row to update. Add {columns} to it."
        )
    if pairs.height < rows.height and not skip_unknown:
        unknown = keys.join(pairs, on=keys.columns, how="anti", maintain_order="left")
        raise BatchError(
            f"The store does not have {_some(unknown)}, so their partition is unknown. Add "
            f"{columns} to the batch, upsert their rows first, or ask to skip unknown keys."
        )
    places = pairs.get_columns()[-len(lacking) :]
    return rows[matched].hstack([p.alias(name) for p, name in zip(places, lacking, strict=True)])


def _some(keys: pl.DataFrame) -> str:
    distinct = keys.unique(maintain_order=True)
    shown = [repr(row if keys.width > 1 else row[0]) for row in distinct.head(3).rows()]
    more = ", ..." if distinct.height > 3 else ""
    return f"{counted(distinct.height, 'key')} ({', '.join(shown)}{more})"
