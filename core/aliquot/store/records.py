"""What the catalog knows: commits, their files, and each file's rows by partition and bucket."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import Literal

import numpy as np

from aliquot.engine.columns import Integers
from aliquot.store.schema import Field, Schema

Operation = Literal["create", "upsert", "delete", "drop"]
FileKind = Literal["upsert", "update", "delete", "base"]
"""An update was routed by key, and never makes a row. A base is what compaction writes."""
Buckets = tuple[tuple[int, int], ...]
"""Each bucket that has rows, in order, with their number."""

_STEPS = 16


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


@dataclass(frozen=True)
class Section:
    """The runs of a portion, and a few places at which they can all be cut."""

    runs: Sequence[Run]
    marks: Integers
    """How many merged rows come before each place, from none to all."""
    cuts: Sequence[Integers]
    """For each run, how many of its own rows do."""

    @property
    def rows(self) -> int:
        return int(self.marks[-1])

    def around(self, start: int, stop: int) -> tuple[list[Run], int]:
        """Runs that hold these merged rows, and how many others come before them there."""
        first = int(np.searchsorted(self.marks, start, "right")) - 1
        last = int(np.searchsorted(self.marks, stop))
        spans = ((int(cuts[first]), int(cuts[last])) for cuts in self.cuts)
        runs = [run.cut(a, b) for run, (a, b) in zip(self.runs, spans, strict=True) if a < b]
        return runs, start - int(self.marks[first])


def marks_for(rows: int) -> Integers:
    return np.append(np.arange(0, rows, rows // _STEPS + 1), rows)


def ranges(sections: Sequence[Section], size: int) -> Iterator[tuple[list[Run], int, int]]:
    """For each `size` rows: runs that hold them, the rows to skip in their merge, and their number."""
    starts = list(accumulate((section.rows for section in sections), initial=0))
    for start in range(0, starts[-1], size):
        stop = min(start + size, starts[-1])
        parts = [
            sections[i].around(max(start - starts[i], 0), min(stop, starts[i + 1]) - starts[i])
            for i in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        ]
        yield [run for runs, _ in parts for run in runs], parts[0][1], stop - start
