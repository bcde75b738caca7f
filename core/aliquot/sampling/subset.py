"""A dataset made of some of another's blocks, which are not read."""

import polars as pl

from aliquot.engine.columns import Integers
from aliquot.engine.results import Figure
from aliquot.io import storage
from aliquot.io.storage import AnyPath
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.manifest import (
    ColumnEntry,
    block_name,
    new_run,
)
from aliquot.sampling.sketches import BLOCK


def write_subset(whole: Blocks, chosen: Integers, target: AnyPath) -> None:
    """Blocks never change, so the two datasets can share files. Either outlives the other."""
    manifest, stats = whole.manifest, whole.stats.of_blocks(chosen)
    places = {block: place for place, block in enumerate(chosen.tolist())}
    tail_rows = whole.tail_rows.filter(pl.col(BLOCK).is_in(list(places)))
    tail_rows = tail_rows.with_columns(pl.col(BLOCK).replace(places))
    with new_run(target, overwrite=False) as new:
        run, old = new.folder, whole.run
        storage.copy((old / block_name(b), run / block_name(place)) for b, place in places.items())
        own = {
            "source": whole.name,
            "fingerprint": whole.fingerprint(),
            "origin": None,
            "notes": [],
            "rejected_rows": 0,
            "run": run.name,
            "columns": [_entry(column, whole.stats, stats) for column in manifest.columns],
            "block_rows": [manifest.block_rows[block] for block in places],
            "block_bytes": [manifest.block_bytes[block] for block in places],
            "table_rows": None,
            "sampling": None,
        }
        new.commit(manifest.model_copy(update=own), stats, tail_rows, whole.rejects().clear())


def _entry(column: ColumnEntry, whole: BlockStats, part: BlockStats) -> ColumnEntry:
    name, inner = column.name, None
    if column.range and part[name].count:
        # Rows outside the tail index lie within the whole's range, and within the part's own.
        low, high = part.bounds(name)
        inner = tuple(min(max(end, low), high) for end in column.range)
    distinct = _distinct(column.distinct, whole[name], part[name])
    return column.model_copy(update={"distinct": distinct, "range": inner, "has_groups": False})


def _distinct(known: Figure, whole: ColumnStats, part: ColumnStats) -> Figure:
    """The bounds follow from the counts. The estimate takes all values to be equally common."""
    if not part.count:
        return Figure.exactly(0)
    if part.min is not None and part.min == part.max:
        return Figure.exactly(1)
    low = max(1 if part.min is None else 2, known.low - (whole.count - part.count))
    high = min(known.high, part.count)
    unseen = (1 - part.count / whole.count) ** (whole.count / known.value)
    return Figure(min(max(round(known.value * (1 - unseen)), low), high), low, high, low == high)
