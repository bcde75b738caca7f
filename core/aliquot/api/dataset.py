"""Dataset: the one object that users hold. It only hands work to the features."""

from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import polars as pl

from aliquot.cleaning.effect import Effect, preview
from aliquot.cleaning.export import Cleaning, write_view
from aliquot.cleaning.gate import Verdict, run_gate
from aliquot.cleaning.quality import Quality
from aliquot.cleaning.rule_file import Rules, as_rules
from aliquot.cleaning.rules import Method
from aliquot.cleaning.suggestions import Suggestions, suggest
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import Integers
from aliquot.engine.executor import Progress, Scheduler, cluster, silent
from aliquot.errors import AliquotError
from aliquot.io.reader import lazy_frame
from aliquot.io.storage import AnyPath, Location, locate
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.mapping import map_blocks, process_pool
from aliquot.sql import planner, weighted
from aliquot.sql.bootstrap import Bootstrap, bootstrap_blocks
from aliquot.sql.estimate import Estimate, Stop
from aliquot.sql.planner import ExactRows
from aliquot.sql.query import Query
from aliquot.sql.weighted import UserStatistic
from aliquot.stats.profile import Profile, profile_blocks
from aliquot.stats.randomness import Comparison, Randomness, check_randomness, compare_sampling

if TYPE_CHECKING:
    from aliquot.models.trained import TrainedModel
    from aliquot.models.training import Watch


T = TypeVar("T")


class Dataset:
    """A table stored as blocks, each a simple random sample of its rows.

    Frames hold the cells as they are stored. With `parsed=True` they hold what statistics see:
    every column in its intended type, and missing cells and errors as null.

    Work runs on the Dask `scheduler` that a method is given, or else on the dataset's own.
    """

    def __init__(self, blocks: Blocks, scheduler: Scheduler = None) -> None:
        self.blocks, self.scheduler = blocks, scheduler

    def __repr__(self) -> str:
        at_most = "" if self.blocks.keeps_every_row else "at most "
        shape = f"{at_most}{self.blocks.sizes.sum():,} rows × {len(self.columns):,} columns"
        return f"Dataset({str(self.path)!r}: {shape} in {self.n_blocks:,} blocks)"

    @property
    def path(self) -> AnyPath:
        return self.blocks.folder

    @property
    def n_rows(self) -> int:
        with self._on(None):
            return self.blocks.n_rows

    @property
    def n_blocks(self) -> int:
        return len(self.blocks)

    @property
    def columns(self) -> list[str]:
        return self.blocks.schema.names

    @property
    def schema(self) -> pl.Schema:
        """The types in which the columns are stored."""
        return pl.Schema(self.blocks.schema.stored)

    @property
    def notes(self) -> list[str]:
        """What was skipped or unclear when the source was read, and whether it has changed since."""
        return self.blocks.notes

    def rejects(self) -> pl.DataFrame:
        """The source's lines that were not rows: file, line, reason and text."""
        return self.blocks.rejects()

    def block(self, index: int, *, parsed: bool = False) -> pl.DataFrame:
        if not 0 <= index < self.n_blocks:
            raise AliquotError(
                f"There is no block {index}; the {self.n_blocks:,} blocks count from 0."
            )
        return self._view(self.blocks.read(index, self.columns), parsed)

    def sample(self, *, blocks: int = 1, seed: int = 0, parsed: bool = False) -> pl.DataFrame:
        """The rows of some blocks, drawn at random: a simple random sample of the table."""
        return self._view(self.blocks.collect(self._draw(blocks, seed), self.columns), parsed)

    def scan(self, *, parsed: bool = False) -> pl.LazyFrame:
        """All rows, block by block."""

        def stream(names: list[str]) -> Iterator[pl.DataFrame]:
            for frame in self.blocks.stream(range(self.n_blocks), names):
                yield self._view(frame, parsed)

        self.blocks.check_files()
        return lazy_frame(self.blocks.schema.parsed if parsed else self.schema, stream)

    def profile(
        self,
        *,
        fraction: float | None = None,
        seed: int = 0,
        confidence: float = 0.95,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Profile:
        """Profile every column. A small table is read whole, a large one for a few blocks."""
        with self._on(scheduler):
            return profile_blocks(
                self.blocks, fraction=fraction, seed=seed, confidence=confidence, progress=progress
            )

    def estimate(
        self,
        statistic: str,
        *columns: str,
        where: str | None = None,
        by: str | Sequence[str] | None = None,
        q: float | None = None,
        confidence: float = 0.95,
        seed: int = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Estimate:
        """A statistic of the whole table, from as few blocks as give the precision asked for.

        Columns, `where` and `by` are names or SQL expressions. It stops at the first of
        `rel_error`, `abs_error`, `fraction` and `seconds` to be reached; by default within 1%.
        """
        query = Query.of(self.blocks.schema.parsed, statistic, columns, where=where, by=by, q=q)
        with self._on(scheduler):
            return Estimate.start(self.blocks, query, seed, confidence).refine(
                progress=progress, **stop
            )

    def estimate_steps(
        self,
        statistic: str,
        *columns: str,
        where: str | None = None,
        by: str | Sequence[str] | None = None,
        q: float | None = None,
        confidence: float = 0.95,
        seed: int = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Iterator[Estimate]:
        """Like `estimate`, but yield the answer after each look, starting from one block."""
        query = Query.of(self.blocks.schema.parsed, statistic, columns, where=where, by=by, q=q)
        with self._on(scheduler):
            return Estimate.start(self.blocks, query, seed, confidence).steps(
                progress=progress, **stop
            )

    def sql(
        self,
        query: str,
        *,
        confidence: float = 0.95,
        seed: int = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Estimate | ExactRows:
        """One SELECT from the table `data`: estimated if it is plain aggregates, else exact."""
        with self._on(scheduler):
            return planner.run(self.blocks, query, seed, confidence, progress, **stop)

    def bootstrap(
        self,
        statistic: str | UserStatistic,
        *columns: str,
        where: str | None = None,
        q: float | None = None,
        blocks: int | None = None,
        progress: Progress = silent,
        **plan: Any,
    ) -> Bootstrap:
        """An interval for any statistic, by the Bag of Little Bootstraps on `blocks` blocks.

        `statistic` is a name, as for `estimate`, or a function of a frame and its rows' weights,
        which gets the `columns` named, or all. Further keywords: `target`, `resamples`,
        `confidence` and `seed`.
        """
        prepared, names = weighted.of_request(self.blocks.schema, statistic, columns, q)
        return bootstrap_blocks(self.blocks, prepared, names, where, blocks, plan, progress)

    def regression(
        self,
        outcome: str,
        *features: str,
        where: str | None = None,
        blocks: int | None = None,
        progress: Progress = silent,
        **plan: Any,
    ) -> Bootstrap:
        """The coefficients of a linear regression, with intervals as from `bootstrap`."""
        prepared, names = weighted.regression(self.blocks.schema, outcome, features)
        return bootstrap_blocks(self.blocks, prepared, names, where, blocks, plan, progress)

    def map_blocks(
        self,
        function: Callable[[pl.DataFrame], T],
        *,
        blocks: int | None = None,
        columns: str | Sequence[str] | None = None,
        seed: int = 0,
        parsed: bool = True,
        processes: bool = False,
        executor: futures.Executor | None = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> list[T]:
        """Call a function on each of some random blocks, or all, in parallel.

        Threads suit functions that spend their time in NumPy or Polars. For plain Python loops
        ask for `processes`.
        """
        executor = executor or (process_pool() if processes else None)
        drawn, names = (
            self._draw(self.n_blocks if blocks is None else blocks, seed),
            self._names(columns),
        )
        with self._on(scheduler):
            return map_blocks(
                self.blocks,
                function,
                drawn,
                names,
                parsed=parsed,
                executor=executor,
                progress=progress,
            )

    def quality(
        self,
        rules: "Rules | Location | None" = None,
        *,
        outliers: Method = "default",
        confidence: float = 0.95,
        seed: int = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Quality:
        """Each column's shares of valid, missing, erroneous and outlying cells.

        With `rules`, the rows are judged as they come: whatever fails a check is an error, and
        nothing is filled, clipped or de-duplicated. `clean(rules).quality()` judges the result.
        """
        with self._on(scheduler):
            started = Quality.start(self._audited(rules), outliers, seed, confidence)
            return started.refine(progress=progress, **stop)

    def gate(
        self,
        rules: "Rules | Location",
        *,
        outliers: Method = "default",
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Verdict:
        """Whether the rows, judged as by `quality`, keep the rules' thresholds. It is exact."""
        rules = as_rules(rules)
        with self._on(scheduler):
            return run_gate(
                Quality.start(self._audited(rules), outliers, 0, 0.95), rules.thresholds, progress
            )

    def suggestions(
        self,
        *,
        duplicates: bool | None = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Suggestions:
        """Rules that the data seem to call for. On a large table, ask to search for `duplicates`."""
        with self._on(scheduler):
            return suggest(self.blocks, duplicates=duplicates, progress=progress)

    def clean(
        self, rules: "Rules | Location", *, scheduler: Scheduler = None, progress: Progress = silent
    ) -> "Dataset":
        """This dataset seen through rules. Blocks are cleaned as they are read, never rewritten."""
        with self._on(scheduler):
            return Dataset(
                CleanedBlocks(self.blocks, as_rules(rules), progress=progress),
                scheduler or self.scheduler,
            )

    @property
    def rules(self) -> Rules:
        """The rules of a cleaned dataset, with the values that they learned from it."""
        return self._cleaned.rules

    def effect(self) -> Effect:
        """What a cleaned dataset's rules do to the whole table, estimated from a few blocks."""
        return preview(self._cleaned)

    def write(
        self,
        target: Location,
        *,
        overwrite: bool = False,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Cleaning:
        """Write every row to .parquet, .csv or .tsv in source order, or to a new .aq dataset."""
        with self._on(scheduler):
            return write_view(self._cleaned, locate(target), overwrite=overwrite, progress=progress)

    def train(
        self,
        target: str,
        *,
        test: Any = None,
        watch: "Watch | None" = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **settings: Any,
    ) -> "TrainedModel":
        """Train a model on each of some random blocks, and average them until the score levels off.

        `test` is any table of rows to report the score on; without it, some are held out. Further
        keywords: `model`, `params`, `task`, `metric`, `features`, `drop`, `group`, `time`,
        `member_rows`, `batch`, `tolerance`, `fraction`, `seconds`, `confidence` and `seed`.
        """
        from aliquot.models.settings import Settings
        from aliquot.models.training import train

        with self._on(scheduler):
            return train(self.blocks, target, test, Settings.of(settings), watch, progress)

    def randomness(self, *, seed: int = 0) -> Randomness:
        """Test whether the blocks are as alike as random samples should be."""
        return check_randomness(self.blocks, seed)

    def compare_sampling(self, column: str, *, seed: int = 0) -> Comparison:
        """One column in random blocks, in file-order chunks and in row-level samples."""
        return compare_sampling(self.blocks, column, seed)

    @property
    def _cleaned(self) -> CleanedBlocks:
        return (
            self.blocks
            if isinstance(self.blocks, CleanedBlocks)
            else CleanedBlocks(self.blocks, Rules())
        )

    def _on(self, scheduler: Scheduler) -> AbstractContextManager[None]:
        return cluster(scheduler or self.scheduler)

    def _audited(self, rules: "Rules | Location | None") -> Blocks:
        return CleanedBlocks(self.blocks, as_rules(rules), "audit") if rules else self.blocks

    def _draw(self, count: int, seed: int) -> Integers:
        if not 0 <= count <= self.n_blocks:
            raise AliquotError(f"Cannot draw {count:,} blocks from {self.n_blocks:,}.")
        return self.blocks.order(seed)[:count]

    def _names(self, columns: str | Sequence[str] | None) -> list[str]:
        columns = [columns] if isinstance(columns, str) else columns
        return self.columns if columns is None else self.blocks.schema.select(columns).names

    def _view(self, stored: pl.DataFrame, parsed: bool) -> pl.DataFrame:
        return self.blocks.schema.parse(stored) if parsed else stored
