"""Which columns are missing together."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from aliquot.columns import cells
from aliquot.estimate import intervals
from aliquot.results import Figure
from aliquot.sources.layout import Layout

MOST_PATTERNS = 10


@dataclass(frozen=True)
class MissingPattern:
    columns: list[str]
    """The rows lack these columns and no others."""
    rows: Figure


def missing_patterns(
    stored: pl.DataFrame, gappy: Layout, total: int, confidence: float
) -> list[MissingPattern]:
    """The commonest patterns among the `gappy` columns, from a sample of `total` rows."""
    if not len(gappy) or stored.is_empty():
        return []
    masks = np.array([column.is_missing(cells(stored, column.name)).to_numpy() for column in gappy])
    octets = pl.DataFrame({str(i): octet for i, octet in enumerate(np.packbits(masks, axis=0))})
    seen = octets.group_by(pl.all()).len("rows")
    top = seen.sort("rows", *octets.columns, descending=True).head(MOST_PATTERNS)
    bits = np.unpackbits(top.drop("rows").to_numpy(), axis=1, count=len(gappy))
    rows = intervals.counts(top["rows"].to_numpy(), stored.height, total, confidence)
    names = gappy.names
    return [
        MissingPattern([names[i] for i in np.flatnonzero(pattern)], count)
        for pattern, count in zip(bits, rows, strict=True)
    ]
