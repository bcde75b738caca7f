"""How much of a table a chart reads: a fixed amount, more for a small selection, at last all."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Progress, silent
from aliquot.engine.results import Result
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import DatasetError
from aliquot.sampling.aggregate import Aggregate, Execution
from aliquot.sampling.blocks import Blocks
from aliquot.sql.query import Expression

S = TypeVar("S")
R = TypeVar("R")

SMALL_TABLE = 10**6
"""Up to this many rows are read whole."""
FIRST_ROWS, MOST_ROWS = 150_000, 5 * 10**6
FEWEST, ENOUGH = 300, 500_000
"""With fewer matching rows than the one a sample is no use, and more than the other do not show."""
_GROWTH = 6


@dataclass(frozen=True)
class Reading:
    """What a result rests on."""

    exact: bool
    rows_read: int
    table_rows: int
    confidence: float
    unseen_rows: int = 0
    """Groups of up to this many rows may exist unseen."""


@dataclass(frozen=True, repr=False)
class Explored(Result):
    """A chart's numbers, for the whole table."""

    blocks: Blocks
    where: Expression | None
    reading: Reading

    _json_fields = ("exact", "confidence", "rows_read")
    _shows_charts = True

    @property
    def exact(self) -> bool:
        """Whether the values are the table's own, and no estimates."""
        return self.reading.exact

    @property
    def confidence(self) -> float:
        """The chance that an interval holds the table's own value."""
        return self.reading.confidence

    @property
    def rows_read(self) -> int:
        """How many rows it rests on, whether they are selected or not."""
        return self.reading.rows_read


@dataclass(frozen=True)
class Plan:
    """The options that all charts share."""

    seed: int = 0
    confidence: float = 0.95
    progress: Progress = silent
    stop: StoppingRule = field(default_factory=StoppingRule)

    def start(self, blocks: Blocks, aggregate: Aggregate[S, R]) -> Execution[S, R]:
        return Execution.start(blocks, aggregate, self.seed, self.confidence)

    def run(self, started: Execution[S, R], matching: Callable[[R], float]) -> Execution[S, R]:
        """Until the user's rule is met, or else to the last of `looks`."""
        if self.stop != StoppingRule():
            return started.refine(self.stop, self.progress)
        first = first_rows(started.blocks, ENOUGH)
        return last(looks(started, matching, first, ENOUGH, self.progress))


def is_read_whole(blocks: Blocks) -> bool:
    return blocks.is_complete and blocks.table_rows <= SMALL_TABLE


def first_rows(blocks: Blocks, otherwise: int = FIRST_ROWS) -> int:
    return blocks.table_rows if is_read_whole(blocks) else otherwise


def sampled_blocks(blocks: Blocks, seed: int, rows: int = MOST_ROWS) -> Integers:
    """The first blocks drawn that hold so many rows, or all if they hold fewer."""
    order = blocks.order(seed)
    return order[: blocks.sizes[order].cumsum().searchsorted(rows) + 1]


def looks(
    run: Execution[S, R],
    matching: Callable[[R], float],
    first: int,
    enough: int,
    progress: Progress = silent,
) -> Iterator[Execution[S, R]]:
    """Ever larger samples, from `first` rows until `enough` of those read match.

    `matching` says how many rows of the table a result stands for. Only that count decides when to
    stop, so the rows that match stay a simple random sample of all that do.
    """
    blocks, aggregate = run.blocks, run.aggregate
    held, most = blocks.sizes[run.order].cumsum(), min(MOST_ROWS, int(blocks.sizes.sum()))
    rows = min(first, most)
    while not run.exact and rows < blocks.table_rows and not aggregate.needs_every_row(run.result):
        run = run.read(int(held.searchsorted(rows)) + 1)
        if aggregate.needs_every_row(run.result):
            break
        yield run
        seen = matching(run.result) * (1 - run.sample.unread_share)
        if run.exact or seen >= 0.9 * enough or (run.sample.rows >= most and seen >= FEWEST):
            return
        if run.sample.rows >= most:
            break
        progress("Reading blocks", run.sample.rows / most)
        rows = min(_GROWTH * run.sample.rows, most)
    try:
        yield run if run.exact else run.finished(progress)
    except DatasetError:
        # Without the source, the sample's wide intervals are still an answer.
        if not run.history or blocks.is_complete or aggregate.needs_every_row(run.result):
            raise


def last(steps: Iterator[R]) -> R:
    return deque(steps, maxlen=1)[0]
