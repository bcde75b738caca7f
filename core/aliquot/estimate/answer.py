"""What is known of a query's answer, and the two ways to learn more: further blocks, or all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from aliquot import sandbox
from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW
from aliquot.errors import QueryError
from aliquot.estimate import exact, measures, recorded
from aliquot.estimate.intervals import Bands, count_bounds
from aliquot.estimate.matching import Matcher
from aliquot.estimate.progressive import Goal
from aliquot.estimate.query import Measure, Query
from aliquot.estimate.sample import Sample
from aliquot.expressions import Expression
from aliquot.tasks import Progress, silent


@dataclass(frozen=True)
class Answer:
    sample: Sample
    confidence: float
    keys: pl.DataFrame
    bands: list[Bands]
    """One for each measure, with a row for each of `keys`. None yet before the first look."""
    rows_read: int = 0
    scanned: exact.Exact | None = None
    """The answer, once every block has been read."""

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int, confidence: float) -> Self:
        trees = [expression.tree for expression in (*query.keys, *query.arguments)]
        if any(node.get("class") == "COLLATE" for node in sandbox.walk(trees)):
            raise QueryError("A collation cannot be sampled. Use a function such as lower.")
        sample = Sample.start(blocks, query, seed)
        for measure in query.measures:
            _check_types(measure, sample)
        return cls(sample, confidence, sample.keys, measures.from_facts(sample) or [])

    @property
    def query(self) -> Query:
        return self.sample.query

    @property
    def blocks_read(self) -> int:
        return len(self.sample.order) if self.scanned is not None else self.sample.blocks_read

    @property
    def exact(self) -> bool:
        if self.scanned is not None or not self.bands:
            return self.scanned is not None
        # A sampled quantile of a few values can have a width of zero and yet be wrong.
        are_certain = not self.blocks_read or all(
            m.statistic in measures.BOUNDED for m in self.query.measures
        )
        is_tight = all(np.array_equal(b.low, b.high, equal_nan=True) for b in self.bands)
        return are_certain and is_tight and not self.unseen_rows

    @property
    def unseen_rows(self) -> int:
        """How many rows a group may have and still not have been seen; zero if none can exist."""
        sample = self.sample
        if (
            self.scanned is not None
            or not self.query.keys
            or self.keys.height == _most_groups(sample)
        ):
            return 0
        return int(count_bounds(0, sample.rest_read, sample.rest_total, self.confidence)[1])

    def shortfall(self, goal: Goal) -> float:
        return max((goal.shortfall(bands) for bands in self.bands), default=np.inf)

    def grown(self, blocks_read: int, progress: Progress = silent) -> Self:
        """The answer from this many blocks, or from all if a sample cannot be trusted."""
        wanted = self.query.measures
        if not all(_can_be_sampled(measure, self.sample) for measure in wanted):
            return self.finished(progress)
        sample = self.sample.grown(blocks_read)
        if not sample.is_finite:
            return self.finished(progress)
        bands = [measures.from_sample(measure, sample, self.confidence) for measure in wanted]
        pairs = list(zip(wanted, bands, strict=True))
        loose = [
            argument
            for measure, own in pairs
            for argument in measures.with_loose_range(measure, sample, own, self.confidence)
        ]
        if loose or any(measures.is_rounded(measure, sample, own) for measure, own in pairs):
            return self.finished(progress, loose)
        return replace(
            self, sample=sample, keys=sample.keys, bands=bands, rows_read=sample.rows_read
        )

    def finished(self, progress: Progress, loose: Sequence[Expression] = ()) -> Self:
        """The exact answer. Its pass also records the arguments that lack a useful range."""
        query, sample = self.query, self.sample
        unknown = [a for m in query.measures for a in measures.without_range(m, sample)]
        wanted = {
            expression.sql: expression
            for argument in filter(sample.matcher.is_numeric, (*unknown, *loose))
            for expression in recorded.missing(sample.blocks, argument, query.where)
        }
        task = partial(_scan, sample.matcher, list(wanted.values()))
        scanned, records = sample.runner.call(task, progress)
        recorded.save(sample.blocks, records)
        columns = [scanned.rows[f"m{i}"] for i in range(len(query.measures))]
        bands = [
            Bands.exactly(
                c.cast(pl.Float64).to_numpy() if c.dtype.is_numeric() else np.zeros(len(c))
            )
            for c in columns
        ]
        keys = scanned.rows.select(query.key_names)
        return replace(self, keys=keys, bands=bands, rows_read=sample.total, scanned=scanned)


def _scan(
    matcher: Matcher, expressions: list[Expression], progress: Progress
) -> tuple[exact.Exact, list[recorded.Record]]:
    query, blocks = matcher.query, matcher.blocks
    names = list(query.columns)
    scan = recorded.Pass(blocks, names, expressions, progress)
    no_rows = blocks.layout.parse(blocks.collect([], [*names, ROW]))
    return exact.compute(query, matcher.types, scan.parts, no_rows), scan.records()


def _check_types(measure: Measure, sample: Sample) -> None:
    if measure.statistic in (*measures.COUNTING, "min", "max", "spearman"):
        return
    for argument in measure.arguments:
        dtype = sample.matcher.types[sample.query.name_of(argument)]
        is_time = dtype.is_temporal() and measure.statistic in ("mean", "median", "quantile", "mad")
        if not sample.matcher.is_numeric(argument) and not is_time:
            raise QueryError(
                f"{measure.statistic} needs numbers, and {argument.label!r} holds {dtype}."
            )


def _can_be_sampled(measure: Measure, sample: Sample) -> bool:
    """Dates and text can be counted in a sample. All else takes numbers, and most a range."""
    if measure.statistic in measures.COUNTING:
        types = [sample.matcher.types[sample.query.name_of(a)] for a in measure.arguments]
        return measure.statistic == "count" or pl.Duration("ns") not in types
    are_numbers = all(map(sample.matcher.is_numeric, measure.arguments))
    return are_numbers and not measures.without_range(measure, sample)


def _most_groups(sample: Sample) -> int | None:
    """The number of groups that the keys' distinct values allow, if those are known."""
    most = 1
    for key in sample.query.keys:
        distinct = key.column and sample.blocks.known_distinct(key.column)
        facts = key.column and sample.blocks.known_facts(key.column)
        if not distinct or not distinct.exact or not facts:
            return None
        most *= int(distinct.value) + bool(facts.missing + facts.errors)
    return most
