"""Two random samples side by side: each column's drift, and its shares in bins that both use."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import cells
from aliquot.engine.results import Intervals
from aliquot.exploring.drawing import Drawn
from aliquot.io.schema import Column, TableSchema
from aliquot.io.views import PART
from aliquot.stats.bins import TOP_VALUES, Bins, Ranges, choose_bins
from aliquot.stats.drift import Drift, measure_drift
from aliquot.stats.intervals import scaled_counts

CONFIDENCE = 0.95
"""That of drift's bounds, and so of all that stands beside them."""
_RANGES = 20


@dataclass(frozen=True)
class Side:
    """One column in one of the samples."""

    shares: Intervals
    """Of the rows, in each bin."""
    median: object
    is_exact: bool


@dataclass(frozen=True)
class Difference:
    """Its bins are worked out on first use, as few of a wide table's columns are ever drawn."""

    drift: Drift
    column: Column
    samples: tuple[Drawn, Drawn]

    @property
    def values(self) -> list[pl.Series]:
        return [cells(own.rows, self.column.name) for own in self.samples]

    @cached_property
    def bins(self) -> Bins:
        count = TOP_VALUES if self.column.kind == "text" else _RANGES
        return choose_bins(self.column, pl.concat(self.values), count=count)

    @cached_property
    def sides(self) -> list[Side]:
        """The reference's, then the other's."""
        return list(map(self._side, self.values, self.samples))

    def _side(self, values: pl.Series, sample: Drawn) -> Side:
        hits = np.bincount(self.bins.codes(values), minlength=len(self.bins))
        counts = scaled_counts(hits, len(values), sample.size, CONFIDENCE)
        ordered = values.drop_nulls().sort() if isinstance(self.bins, Ranges) else values.clear()
        median = ordered[len(ordered) // 2] if len(ordered) else None
        shares = Intervals(*(part / sample.size for part in counts.parts))
        return Side(shares, median, sample.is_whole)


def differences(reference: Drawn, other: Drawn) -> list[Difference]:
    """Of parsed rows that have the same columns and types. The farthest come first."""
    samples = reference, other
    schema = TableSchema(tuple(Column(*each) for each in reference.rows.schema.items()))
    rows = pl.concat(own.rows.with_columns(pl.lit(n).alias(PART)) for n, own in enumerate(samples))
    drifts, _ = measure_drift(schema, rows, {"reference": reference.size, "other": other.size})
    return [Difference(drift, schema[drift.column], samples) for drift in drifts]
