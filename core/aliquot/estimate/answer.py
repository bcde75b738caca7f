"""What is known of a query's answer, and the two ways to learn more: further blocks, or all."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from aliquot import limits, sandbox
from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW
from aliquot.errors import QueryError
from aliquot.estimate import measures
from aliquot.estimate.intervals import Bands, count_bounds
from aliquot.estimate.matching import Matcher
from aliquot.estimate.progressive import Goal
from aliquot.estimate.query import Measure, Query
from aliquot.estimate.sample import Sample
from aliquot.tasks import Progress, silent


@dataclass(frozen=True)
class Answer:
    sample: Sample
    confidence: float
    keys: pl.DataFrame
    bands: list[Bands]
    """One for each measure, with a row for each of `keys`. None yet before the first look."""
    rows_read: int = 0
    scanned: pl.DataFrame | None = None
    """The exact answer in DuckDB's own types, once every block has been read."""

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int, confidence: float) -> Self:
        trees = [expression.tree for expression in (*query.keys, *query.arguments)]
        if any(node.get("class") == "COLLATE" for node in sandbox.walk(trees)):
            raise QueryError("A collation cannot be sampled. Use a function such as lower.")
        sample = Sample.start(blocks, query, seed)
        for measure in query.measures:
            _check_types(measure, sample)
        return cls(sample, confidence, sample.keys, measures.from_facts(query, blocks) or [])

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

    def grown(self, blocks_read: int) -> Self:
        if not all(_can_be_sampled(measure, self.sample) for measure in self.query.measures):
            return self.finished(silent)
        sample = self.sample.grown(blocks_read)
        if not sample.is_finite:
            return self.finished(silent)
        bands = [measures.from_sample(m, sample, self.confidence) for m in self.query.measures]
        return replace(
            self, sample=sample, keys=sample.keys, bands=bands, rows_read=sample.rows_read
        )

    def finished(self, progress: Progress) -> Self:
        query = self.query
        scanned = self.sample.runner.call(partial(_scan, self.sample.matcher), progress)
        limits.check_groups(scanned.height)
        columns = [scanned[f"m{i}"] for i in range(len(query.measures))]
        bands = [
            Bands.exactly(
                c.cast(pl.Float64).to_numpy() if c.dtype.is_numeric() else np.zeros(len(c))
            )
            for c in columns
        ]
        return replace(
            self,
            keys=scanned.select(query.key_names),
            bands=bands,
            rows_read=self.sample.total,
            scanned=scanned,
        )


def _scan(matcher: Matcher, progress: Progress) -> pl.DataFrame:
    query, blocks = matcher.query, matcher.blocks
    names = list(query.columns) or [ROW]
    sql = query.exact_sql(matcher.types, [key.sql for key in query.keys])
    return sandbox.run(
        f"{sql} limit {limits.GROUPS + 1}",
        lambda: blocks.scan_parsed(names, progress),
        blocks.layout.parse(blocks.collect([], names)),
        query.columns,
    )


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
    """Dates and text can be counted in a sample. Anything else about them takes a scan."""
    return measure.statistic in measures.COUNTING or all(
        map(sample.matcher.is_numeric, measure.arguments)
    )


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
