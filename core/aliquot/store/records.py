"""What the catalog knows: commits, their files, the runs of rows in those, and a version's runs."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from propcache.api import cached_property

from aliquot.io.leases import Lease
from aliquot.io.storage import AnyPath
from aliquot.store.partitions import Partitions
from aliquot.store.schema import Field, Schema
from aliquot.store.spec import Spec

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

    folder: AnyPath
    spec: Spec
    version: int
    time: float
    """Tells it from the same version of a copy that has gone its own way."""
    schema: Schema
    runs: tuple[Run, ...]
    """Oldest first."""
    lease: Lease | None = None
    """Keeps a vacuum from the files, for as long as anything refers to it."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs no catalog. The original protects its files, as a lease cannot travel."""
        return State, (self.folder, self.spec, self.version, self.time, self.schema, self.runs)

    @cached_property
    def by_partition(self) -> dict[str, list[Run]]:
        runs = defaultdict(list)
        for run in self.runs:
            runs[run.partition].append(run)
        return runs

    @cached_property
    def partitions(self) -> Partitions:
        return Partitions(self.by_partition, self.schema.select(self.spec.partition_by))
