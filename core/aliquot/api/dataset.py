"""Dataset: the one object that users hold. It only hands work to the features."""

from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, TypeVar, Unpack

import polars as pl
from pydantic import NonNegativeInt

from aliquot.api import cache
from aliquot.api.comparing import as_reference, open_reference
from aliquot.api.inputs import NamedTables, TableLike, as_table
from aliquot.cleaning.effect import Effect, preview
from aliquot.cleaning.export import Cleaning, write_cleaned
from aliquot.cleaning.quality import Quality, start_quality
from aliquot.cleaning.rule_file import Rules, as_rules
from aliquot.cleaning.rules import Method
from aliquot.cleaning.suggestions import Suggestions, suggest
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing.drafting import draft
from aliquot.comparing.gate import Verdict, run_gate
from aliquot.engine.columns import Integers
from aliquot.engine.executor import Progress, Scheduler, cluster, silent
from aliquot.engine.options import Columns, Confidence, Count, Seed, Share, as_names, validated
from aliquot.engine.stopping import Stop, StoppingRule
from aliquot.errors import AliquotError
from aliquot.exploring.contrast import Contrast, contrast
from aliquot.exploring.grouping import Pivot, Trend, pivot, trend
from aliquot.exploring.histogram import BinsOption, Histogram, histogram
from aliquot.exploring.looks import Plan
from aliquot.io.reader import Reader, lazy_frame
from aliquot.io.storage import AnyPath, Location, locate
from aliquot.io.views import only
from aliquot.models.metrics import Curve
from aliquot.models.settings import Settings, TrainKeywords
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import map_blocks, process_pool
from aliquot.sql.bootstrap import Bootstrap, BootstrapKeywords, UserStatistic, bootstrap
from aliquot.sql.estimate import Estimate, start_estimate
from aliquot.sql.exact_rows import ExactRows
from aliquot.sql.query import Query
from aliquot.sql.regression import regression
from aliquot.stats.profile import Profile, profile_blocks
from aliquot.stats.randomness import Comparison, Randomness, check_randomness, compare_sampling

if TYPE_CHECKING:
    from aliquot.api.models import TrainedModel


T = TypeVar("T")


class Dataset:
    """A table with blocks of some or all of its rows, each a simple random sample.

    Frames hold the cells as they are stored. With `parsed=True` they hold what statistics see:
    every column in its intended type, and missing cells and errors as null.

    Four options mean the same in every method that takes them. `seed` fixes which blocks are drawn,
    and `confidence` is the level of the intervals. `scheduler` names a Dask cluster to work on, in
    place of the dataset's own. `progress` is called with a stage and the share done, and may raise
    `Cancelled`.

    >>> weather = aq.partition(demo.weather(), "weather.aq")
    >>> weather.n_rows, weather.columns[:3]
    (26115, ['origin', 'year', 'month'])
    """

    def __init__(self, blocks: Blocks, scheduler: Scheduler = None) -> None:
        self.blocks, self.scheduler = blocks, scheduler

    def __repr__(self) -> str:
        at_most = "" if self.blocks.keeps_every_row else "at most "
        shape = f"{at_most}{self.blocks.table_rows:,} rows × {len(self.columns):,} columns"
        kept = "" if self.blocks.is_complete else f", with {self.rows_kept:,} rows"
        return f"Dataset({str(self.path)!r}: {shape}{kept} in {self.n_blocks:,} blocks)"

    @property
    def path(self) -> AnyPath:
        """The dataset's folder."""
        return self.blocks.folder

    @property
    def n_rows(self) -> int:
        """The number of rows. Under rules that drop some, counting them takes a pass."""
        with self._on(None):
            return self.blocks.n_rows

    @property
    def rows_kept(self) -> int:
        """How many of the table's rows the blocks hold, before any rule drops some."""
        return int(self.blocks.sizes.sum())

    @property
    def n_blocks(self) -> int:
        """The number of blocks."""
        return len(self.blocks)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return self.blocks.schema.names

    @property
    def schema(self) -> pl.Schema:
        """The types in which the columns are stored."""
        return pl.Schema(self.blocks.schema.stored)

    @property
    def notes(self) -> list[str]:
        """What was skipped or unclear when the source was read, and whether it has changed since."""
        return self.blocks.notes

    @validated
    def refresh(self, *, scheduler: Scheduler = None, progress: Progress = silent) -> "Dataset":
        """The dataset of its source as that is now, under the same rules.

        Of a sample's source, only the files that are new or changed are read. A full shuffle is
        made again. A dataset of your own is replaced where it is, so go on with the new object.

        >>> weather.refresh().n_rows
        26115
        """
        with self._on(scheduler):
            base = cache.refresh(self.blocks.base, progress)
        fresh = Dataset(base, scheduler or self.scheduler)
        return fresh.clean(self.blocks.given, progress=progress) if self.blocks.given else fresh

    def rejects(self) -> pl.DataFrame:
        """The source's lines that were not rows.

        >>> ds.rejects().columns
        ['file', 'line', 'reason', 'text']
        """
        return self.blocks.rejects()

    @validated
    def block(self, index: int, *, parsed: bool = False) -> pl.DataFrame:
        """The rows of one block. `index` counts from 0.

        >>> ds.block(0).shape
        (3368, 19)
        """
        if not 0 <= index < self.n_blocks:
            raise AliquotError(
                f"There is no block {index}; the {self.n_blocks:,} blocks count from 0."
            )
        return self._view(self.blocks.read(index, self.columns), parsed)

    @validated
    def head(self, rows: NonNegativeInt = 10, *, parsed: bool = False) -> pl.DataFrame:
        """So many `rows` of the first blocks: a random sample, unlike the top of the source.

        >>> ds.head(3).shape
        (3, 19)
        """
        frames = [self.blocks.collect([], self.columns)]
        for index in range(self.n_blocks):
            if sum(map(len, frames)) < rows:
                frames.append(self.blocks.read(index, self.columns))
        return self._view(pl.concat(frames).head(rows), parsed)

    @validated
    def sample(self, *, blocks: int = 1, seed: Seed = 0, parsed: bool = False) -> pl.DataFrame:
        """A simple random sample of the table: the rows of so many `blocks`, drawn at random.

        >>> ds.sample(blocks=2, seed=1).width
        19
        """
        return self._view(self.blocks.collect(self._draw(blocks, seed), self.columns), parsed)

    @validated
    def scan(self, *, parsed: bool = False) -> pl.LazyFrame:
        """All rows as a lazy frame, block by block.

        >>> ds.scan().filter(origin="JFK").select(pl.len()).collect().item()
        111279
        """

        def stream(names: list[str]) -> Iterator[pl.DataFrame]:
            if self.blocks.is_complete:
                frames = self.blocks.stream(range(self.n_blocks), names)
            else:
                frames = (rows[names] for rows in Reader(only(self.blocks.whole(), names)).stream())
            return (self._view(frame, parsed) for frame in frames)

        self.blocks.check_files()
        return lazy_frame(self.blocks.schema.parsed if parsed else self.schema, stream)

    @validated
    def profile(
        self,
        *,
        fraction: Share | None = None,
        seed: Seed = 0,
        confidence: Confidence = 0.95,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Profile:
        """Summarise every column, and how the columns go together.

        A small table is read whole, and a large one for about 200,000 rows, or for the `fraction`.
        Under rules, the counts and moments that they change are then estimates too.

        >>> weather.profile()["wind_speed"].max
        1048.36058
        """
        with self._on(scheduler):
            return profile_blocks(
                self.blocks,
                CleanedBlocks.of(self.blocks).recorded_tails(),
                fraction=fraction,
                seed=seed,
                confidence=confidence,
                progress=progress,
            )

    @validated
    def estimate(
        self,
        statistic: str,
        *columns: str,
        where: str | None = None,
        by: Columns | None = None,
        q: float | None = None,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Estimate:
        """A statistic of the whole table, from as few blocks as give the precision asked for.

        It stops at the first limit that is reached, and by default within 1%.

        Args:
            statistic: count, sum, mean, ratio, std, skew, kurtosis, min, max, median, quantile,
                mad, distinct, pearson or spearman.
            columns: Names or SQL expressions.
            where: A SQL condition on the rows.
            by: Names or SQL expressions to group by.
            q: A quantile's level, from 0 to 1.
            rel_error: Stop within this share of the value.
            abs_error: Stop within this much of the value.
            fraction: Stop after this share of the rows. 1 gives the exact answer.
            seconds: Stop after about this long.

        >>> mean = ds.estimate("mean", "distance", where="month = 7", rel_error=0.05)
        >>> round(mean.low), round(mean.high)
        (990, 1069)
        """
        query = Query.of(self.blocks.schema.parsed, statistic, columns, where=where, by=by, q=q)
        with self._on(scheduler):
            return start_estimate(self.blocks, query, seed, confidence).refine(
                progress=progress, **stop
            )

    @validated
    def estimate_steps(
        self,
        statistic: str,
        *columns: str,
        where: str | None = None,
        by: Columns | None = None,
        q: float | None = None,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Iterator[Estimate]:
        """Like `estimate`, but yield the answer after each look, starting from one block.

        >>> steps = ds.estimate_steps("mean", "distance", where="month = 7", fraction=0.05)
        >>> [f"{step.fraction:.0%}" for step in steps]
        ['1%', '2%', '3%', '5%']
        """
        query = Query.of(self.blocks.schema.parsed, statistic, columns, where=where, by=by, q=q)
        with self._on(scheduler):
            return start_estimate(self.blocks, query, seed, confidence).steps(
                progress=progress, **stop
            )

    @validated
    def sql(
        self,
        query: str,
        *,
        tables: NamedTables | None = None,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Estimate | ExactRows:
        """One SELECT from the table `data`, in DuckDB's SQL.

        Aggregates, and whatever is computed from them, are estimated and stop as in `estimate`.
        Any other query runs exactly, and its `notes` say why.

        Args:
            tables: Other tables to join, by their names in the query. Each is read once.

        >>> ds.sql("select origin, avg(distance) as miles from data group by 1").to_frame().columns
        ['origin', 'miles', 'miles_low', 'miles_high']
        >>> states = pl.DataFrame({"origin": ["EWR", "JFK", "LGA"], "state": ["NJ", "NY", "NY"]})
        >>> query = "select state, round(avg(distance), -2) from data join states using (origin) group by 1"
        >>> ds.sql(query, tables={"states": states}).to_frame()[:, :2].rows()
        [('NJ', 1100.0), ('NY', 1000.0)]
        """
        from aliquot.sql import statement  # It brings sqlglot with it.

        others = {name: as_table(table, {}) for name, table in (tables or {}).items()}
        with self._on(scheduler):
            return statement.run(self.blocks, query, others, seed, confidence, progress, **stop)

    @validated
    def histogram(
        self,
        column: str,
        *,
        by: str | None = None,
        where: str | None = None,
        bins: BinsOption = 30,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Histogram:
        """How many rows lie in each bin of a column, or have each of its commonest values.

        By default a small table is read whole, and a large one for about 500,000 selected rows, or
        whole if its blocks hold too few. It also stops as `estimate` does, if told to.

        Args:
            column: Its name.
            by: A column of groups. With a second number, the result is their density.
            where: A SQL condition on the rows.
            bins: About how many, or their edges.
            rel_error: Stop within this share of the tallest bar.

        >>> ds.histogram("origin").to_frame()["value"].to_list()
        [120835, 111279, 104662]
        """
        plan = Plan(seed, confidence, progress, StoppingRule.of(**stop))
        with self._on(scheduler):
            return histogram(self.blocks, column, by, bins, where, plan)

    @validated
    def trend(
        self,
        time: str,
        statistic: str = "count",
        *columns: str,
        every: str | None = None,
        by: Columns | None = None,
        where: str | None = None,
        q: float | None = None,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Trend:
        """A statistic in each period of a column of dates or timestamps.

        It reads as much as `histogram` does. The other options are those of `estimate`.

        Args:
            time: The column's name.
            every: A count and one of s, m, h, d, w, mo, q and y, such as "1w". Weeks start on
                Monday, and days in the column's time zone. By default it fits the span.

        >>> ds.trend("time_hour", every="1y").to_frame()["value"].to_list()
        [336688, 88]
        """
        query = Query.of(self.blocks.schema.parsed, statistic, columns, where=where, by=by, q=q)
        plan = Plan(seed, confidence, progress, StoppingRule.of(**stop))
        with self._on(scheduler):
            return trend(self.blocks, time, query, every, plan)

    @validated
    def pivot(
        self,
        statistic: str,
        *of: str,
        rows: Columns,
        columns: Columns | None = None,
        where: str | None = None,
        q: float | None = None,
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Pivot:
        """A statistic for each pair of a row and a column, with the totals of both.

        It reads as much as `histogram` does. The other options are those of `estimate`.

        Args:
            of: What the statistic is of: names or SQL expressions.
            rows: Names or SQL expressions whose values go down the table.
            columns: Likewise, across it.

        >>> delays = ds.pivot("mean", "dep_delay", rows="carrier", columns="origin")
        >>> print(delays.total)
        12.64
        """
        down, across = as_names(rows), as_names(columns)
        if not down or len({*down, *across}) < len(down) + len(across):
            raise AliquotError("A pivot table needs rows, and takes each column only once.")
        schema = self.blocks.schema.parsed
        query = Query.of(schema, statistic, of, where=where, by=[*down, *across], q=q)
        plan = Plan(seed, confidence, progress, StoppingRule.of(**stop))
        with self._on(scheduler):
            return pivot(self.blocks, query, len(down), plan)

    @validated
    def contrast(
        self,
        where: str,
        *,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Contrast:
        """The other columns in which the rows that pass a SQL condition differ from the rest.

        >>> ds.contrast("origin = 'JFK'").columns[:2]
        ['distance', 'flight']
        """
        with self._on(scheduler):
            return contrast(self.blocks, where, Plan(seed, progress=progress))

    @validated
    def bootstrap(
        self,
        statistic: str | UserStatistic,
        *columns: str,
        where: str | None = None,
        q: float | None = None,
        blocks: Count | None = None,
        progress: Progress = silent,
        **options: Unpack[BootstrapKeywords],
    ) -> Bootstrap:
        """An interval for any statistic, by the Bag of Little Bootstraps.

        Args:
            statistic: A name, as for `estimate`, or a function of a frame and its rows' weights.
            columns: What the statistic is of. A function gets all columns if none is named.
            where: A SQL condition on the rows.
            q: A quantile's level, from 0 to 1.
            blocks: How many blocks to read, by default 10.
            target: Whose value the interval is for: the `table`'s, or the `population`'s behind it.
            resamples: How many resamples to draw from each block.

        >>> def miles(rows, weights):
        ...     return rows["distance"].to_numpy() @ weights / weights.sum()
        >>> round(ds.bootstrap(miles, "distance").to_frame()["value"].item(), -1)
        1040.0
        """
        return bootstrap(
            self.blocks,
            statistic,
            columns,
            where=where,
            q=q,
            count=blocks,
            progress=progress,
            **options,
        )

    @validated
    def regression(
        self,
        outcome: str,
        *features: str,
        where: str | None = None,
        blocks: Count | None = None,
        progress: Progress = silent,
        **options: Unpack[BootstrapKeywords],
    ) -> Bootstrap:
        """The coefficients of a linear regression of `outcome` on `features`.

        Its intervals and its other options are those of `bootstrap`.

        >>> round(ds.regression("air_time", "distance").to_frame()["value"][-1], 3)
        0.126
        """
        return regression(
            self.blocks, outcome, features, where=where, count=blocks, progress=progress, **options
        )

    @validated
    def map_blocks(
        self,
        function: Callable[[pl.DataFrame], T],
        *,
        blocks: int | None = None,
        columns: Columns | None = None,
        seed: Seed = 0,
        parsed: bool = True,
        processes: bool = False,
        executor: futures.Executor | None = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> list[T]:
        """Call a function on each of some random blocks, in parallel, and list its results.

        Args:
            function: It gets a block as a Polars frame.
            blocks: How many blocks to draw, by default all.
            columns: Those to read, by default all.
            processes: Use processes, which suit plain Python loops. Threads suit NumPy and Polars.
            executor: An executor of your own to run on.

        >>> sum(ds.map_blocks(len, columns="distance"))
        336776
        """
        if blocks is None:
            self.blocks.check_complete("A function of all blocks", "say how many blocks to draw")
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

    @validated
    def quality(
        self,
        rules: Rules | Location | None = None,
        *,
        outliers: Method = "default",
        confidence: Confidence = 0.95,
        seed: Seed = 0,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **stop: Unpack[Stop],
    ) -> Quality:
        """Each column's shares of valid, missing, erroneous and outlying cells.

        It stops as `estimate` does, and by default within half a percentage point.

        Args:
            rules: Rules, or a rule file, to judge the rows by as they come: whatever fails a check
                is an error, and nothing is filled, clipped or de-duplicated.
                `clean(rules).quality()` judges the result instead.
            outliers: `default` marks only glaring ones, `tukey` those of a box plot, and `mad`
                those beyond three median absolute deviations.

        >>> shares = weather.quality().to_frame()
        >>> round(shares.filter(column="wind_gust")["missing"].item(), 2)
        0.8
        """
        with self._on(scheduler):
            view = CleanedBlocks.of(self.blocks, as_rules(rules) if rules else None)
            started = start_quality(view, outliers, seed, confidence)
            return started.refine(progress=progress, **stop)

    @validated
    def gate(
        self,
        rules: Rules | Location,
        *,
        reference: TableLike | None = None,
        outliers: Method = "default",
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Verdict:
        """Whether the table, judged as by `quality`, keeps the thresholds of the rules.

        All is exact but the drift of a large table.

        Args:
            reference: The table that drift is measured from, in place of the rules' own.

        >>> weather.gate(aq.Rules([], [{"columns": ["wind_gust"], "max_missing": 0.1}])).breaches
        ['wind_gust: at least 79.6% missing; the limit is 10%.']
        """
        opener = partial(open_reference, self.blocks, reference, progress)
        with self._on(scheduler):
            return run_gate(self.blocks, as_rules(rules), outliers, opener, progress)

    @validated
    def expectations(
        self,
        rules: Rules | Location | None = None,
        *,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Rules:
        """Thresholds for `gate`, drafted from this table as a good one, after any `rules`.

        They ask for its columns and types, half to twice its rows, few more errors, its unique
        keys, few duplicates, and little drift from it. A constant column that the `rules` drop is
        checked first.

        >>> drafted = weather.expectations()
        >>> drafted.thresholds[1].min_rows, weather.gate(drafted).passed
        (13000, True)
        """
        given = Rules() if rules is None else as_rules(rules)
        with self._on(scheduler):
            return draft(self.blocks, given, as_reference(self.blocks), progress)

    @validated
    def suggestions(
        self,
        *,
        duplicates: bool | None = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Suggestions:
        """Rules that the data seem to call for, each with its evidence.

        The search for `duplicates` takes a pass, so on a large table it has to be asked for.

        >>> len(weather.suggestions().rules) > 0
        True
        """
        with self._on(scheduler):
            return suggest(self.blocks, duplicates=duplicates, progress=progress)

    @validated
    def clean(
        self, rules: Rules | Location, *, scheduler: Scheduler = None, progress: Progress = silent
    ) -> "Dataset":
        """This dataset seen through rules. Blocks are cleaned as they are read, never rewritten.

        >>> ds.clean(aq.Rules([{"do": "filter", "where": "origin = 'JFK'"}])).n_rows
        111279
        """
        with self._on(scheduler):
            view = CleanedBlocks.of(self.blocks, as_rules(rules), "clean", progress)
            return Dataset(view, scheduler or self.scheduler)

    @validated
    def filter(self, where: str) -> "Dataset":
        """The rows for which the SQL condition `where` is true. Nothing is read or copied.

        >>> late = ds.filter("dep_delay > 15")
        >>> round(late.estimate("mean", "dep_delay", rel_error=0.1).value, -1)
        70.0
        """
        return Dataset(CleanedBlocks.of(self.blocks).filtered(where), self.scheduler)

    @property
    def rules(self) -> Rules:
        """The rules of a cleaned dataset, with the values that they learned from it."""
        return CleanedBlocks.of(self.blocks).rules

    def effect(self) -> Effect:
        """What a cleaned dataset's rules do to the whole table, estimated from a few blocks.

        >>> rules = aq.Rules([{"do": "filter", "where": "origin = 'JFK'"}])
        >>> print(weather.clean(rules).effect().rows_kept)
        8,706
        """
        return preview(CleanedBlocks.of(self.blocks))

    @validated
    def write(
        self,
        target: Location,
        *,
        overwrite: bool = False,
        scheduler: Scheduler = None,
        progress: Progress = silent,
    ) -> Cleaning:
        """Write every row to .parquet, .csv or .tsv in source order, or to a new .aq dataset.

        An existing `target` is replaced only with `overwrite`.

        >>> weather.write("weather.parquet").rows_out
        26115
        """
        with self._on(scheduler):
            return write_cleaned(
                self.blocks, Rules(), locate(target), overwrite=overwrite, progress=progress
            )

    @validated
    def train(
        self,
        target: str,
        *,
        test: TableLike | None = None,
        watch: Callable[[Curve], object] | None = None,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **settings: Unpack[TrainKeywords],
    ) -> "TrainedModel":
        """Train models on random blocks and average them, until neither more nor larger ones help.

        A small table, or one where larger members keep helping, gets one model of all its rows.

        Args:
            target: The column to predict.
            test: Any table of rows to report the score on. Without it, some are held out.
            watch: Called with the learning curve after each member. True ends training.
            model: boosting, linear, logistic, tree or forest, or any scikit-learn estimator.
            params: The estimator's own parameters.
            task: classification or regression. By default the target decides.
            positive: Of two classes, the one that thresholds, precision and recall are about.
            metric: roc_auc, average_precision, accuracy, balanced_accuracy, f1, log_loss, r2,
                rmse or mae.
            features: The columns to learn from, by default all others.
            drop: Columns not to learn from.
            group: Hold out whole groups of this column.
            time: Hold out the latest rows by this column.
            member_rows: How many rows each member learns from, if they are not to grow.
            batch: How many members are trained side by side.
            tolerance: The share of the score that is too small a gain to go on for.
            fraction: Use at most this share of the rows.
            seconds: Stop after about this long.
            memory: What members may take, by default half of the machine's.

        >>> model = weather.train("dewp", features=["temp", "humid"], model="linear")
        >>> round(model.score.value, 2)
        0.99
        """
        from aliquot.api.models import train  # It brings scikit-learn with it.

        with self._on(scheduler):
            return train(self.blocks, target, test, Settings.of(**settings), watch, progress)

    @validated
    def randomness(self, *, seed: Seed = 0) -> Randomness:
        """Test whether the blocks are as alike as random samples should be.

        >>> weather.randomness().passed
        True
        """
        return check_randomness(self.blocks, seed)

    @validated
    def compare_sampling(self, column: str, *, seed: Seed = 0) -> Comparison:
        """One column in random blocks, in stretches of the file, and in row-level samples.

        >>> list(weather.compare_sampling("temp").p_values)
        ['Random blocks', 'File-order chunks', 'Row-level samples']
        """
        return compare_sampling(self.blocks, column, seed)

    def _on(self, scheduler: Scheduler) -> AbstractContextManager[None]:
        return cluster(scheduler or self.scheduler)

    def _draw(self, count: int, seed: Seed) -> Integers:
        if not 0 <= count <= self.n_blocks:
            raise AliquotError(f"Cannot draw {count:,} blocks from {self.n_blocks:,}.")
        return self.blocks.order(seed)[:count]

    def _names(self, columns: Columns | None) -> list[str]:
        return (
            self.columns if columns is None else self.blocks.schema.select(as_names(columns)).names
        )

    def _view(self, stored: pl.DataFrame, parsed: bool) -> pl.DataFrame:
        return self.blocks.schema.parse(stored) if parsed else stored
