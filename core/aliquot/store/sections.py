"""Which rows of which runs make up a range of a version's rows, so that it can be merged alone."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from aliquot.columns import Integers
from aliquot.store.records import Run

_STEPS = 16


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
