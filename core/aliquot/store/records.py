"""What the catalog knows: commits, their files, and each file's rows by partition and bucket."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

import numpy as np

from aliquot.columns import Integers
from aliquot.store.schema import Field, Schema

Operation = Literal["create", "upsert", "delete", "drop"]
FileKind = Literal["upsert", "update", "delete", "base"]
"""An update was routed by key, and never makes a row. A base is what compaction writes."""
Buckets = tuple[tuple[int, int], ...]
"""Each bucket that has rows, in order, with their number."""


@dataclass(frozen=True)
class Commit:
    version: int
    time: datetime
    operation: Operation
    rows: int
    columns: tuple[str, ...]
    batch_id: str | None
    is_replay: bool = False
    """Whether the batch id was committed before, so that nothing was written this time."""
    skipped: int = 0
    """The rows that were left out, on request, because their keys are unknown."""
    notes: tuple[str, ...] = ()
    """What was skipped or unclear when the batch was read."""


@dataclass(frozen=True, eq=False)
class DataFile:
    name: str
    kind: FileKind
    columns: frozenset[str]
    """The cells that it sets, null or not. The key and the partition are not among them."""
    rows: int
    size: int
    row_bytes: int
    """About how much memory a row takes."""
    clocks: Mapping[str, str] = field(default_factory=dict)
    """For each column with event times, the file's column that holds them."""

    @property
    def makes_rows(self) -> bool:
        return self.kind in ("upsert", "base")


@dataclass(frozen=True)
class Run:
    """Consecutive rows of a file, all in one partition, sorted by bucket and then by key."""

    file: DataFile
    partition: str
    version: int
    start: int
    buckets: Buckets

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.buckets)

    @property
    def memory(self) -> int:
        return self.rows * self.file.row_bytes

    def holds(self, column: Field) -> bool:
        return column.name in self.file.columns and self.version >= column.since

    def within(self, first: int, last: int) -> "Run":
        """Its rows in these buckets."""
        start = self.start + sum(rows for bucket, rows in self.buckets if bucket < first)
        kept = tuple(entry for entry in self.buckets if first <= entry[0] <= last)
        return replace(self, start=start, buckets=kept)

    def cut(self, start: int, stop: int) -> "Run":
        """Some of its rows, counted from its first."""
        kept, passed = [], 0
        for bucket, rows in self.buckets:
            if (count := min(stop, passed + rows) - max(start, passed)) > 0:
                kept.append((bucket, count))
            passed += rows
        return replace(self, start=self.start + start, buckets=tuple(kept))

    def followed_by(self, other: "Run") -> "Run":
        buckets = Counter(dict(self.buckets)) + Counter(dict(other.buckets))
        return replace(self, buckets=tuple(buckets.items()))


@dataclass(frozen=True)
class State:
    """All that a reader of one version needs."""

    version: int
    time: float
    """Tells it from the same version of a copy that has gone its own way."""
    schema: Schema
    runs: tuple[Run, ...]
    """Oldest first."""


def count_buckets(buckets: Integers) -> Buckets:
    counts = np.bincount(buckets)
    return tuple((bucket, int(counts[bucket])) for bucket in np.flatnonzero(counts).tolist())


def row_buckets(runs: Iterable[Run]) -> Integers:
    buckets, counts = zip(*(entry for run in runs for entry in run.buckets), strict=True)
    return np.repeat(np.array(buckets, np.int64), counts)
