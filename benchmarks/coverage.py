"""How often nominal 95% intervals hold the truth, and how wide they are.

Each table is partitioned once, which fixes its column statistics and its tail index. Every run then deals its
rows to blocks afresh, in memory, and goes through the product's own estimators and stopping rule.
The truth is DuckDB's exact answer. Values with no known range are asked for once beforehand, which
is exact and records their range, so the runs measure every later question.
"""

import os
from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy import stats

import aliquot as aq
from aliquot import demo
from aliquot.engine.columns import ROW
from aliquot.engine.stopping import STEP_GROWTH, Schedule, StoppingRule
from aliquot.sampling.aggregate import execute
from aliquot.sql.answer import Answering, from_sample
from aliquot.sql.matching import Matcher
from aliquot.sql.query import BOUNDED, STATISTICS, Query, arity, evaluate
from aliquot.stats import delta_method
from aliquot.stats.delta_method import Rows
from benchmarks.harness import Line, scratch

RUNS = int(os.environ.get("COVERAGE_RUNS", 500))
ROWS, BLOCKS = 200_000, 100
READS = ("1%", "5%", "20%", "stop")
WITH_INTERVALS = [name for name in STATISTICS if name not in BOUNDED]


def table(kind, rows=ROWS):
    """Columns x and y to measure, u to filter on and g to group by."""
    if kind == "flights":
        flights = aq.scan(demo.flights()).collect()
        return flights.select(
            x="arr_delay", y="distance", u=pl.col("month") / 12.1 + 0.01, g="carrier"
        )
    rng = np.random.default_rng(1)
    normal = rng.normal(10, 3, rows)
    x = {
        "lognormal": rng.lognormal(0, 1.5, rows),
        "Pareto": 1 + rng.pareto(1.5, rows),
        "99.9% zeros": rng.lognormal(3, 1, rows) * (rng.random(rows) < 0.001),
        "sentinels": np.where(rng.permutation(rows) < 20, 999_999, normal),
        "ties": np.arange(rows) % 10,
        "near ties": rng.choice(3, rows, p=[0.503, 0.395, 0.102]) + 1,
    }.get(kind, normal)
    shares = [0.9, 0.089, 0.01, 0.0008, 0.0002] if kind == "rare groups" else [0.5, 0.3, 0.2]
    g = rng.choice(len(shares), rows, p=shares)
    x = x * (1 + g / 4) if kind == "rare groups" else x
    frame = pl.DataFrame(
        {"x": x, "y": 10 + np.arcsinh(x) + rng.normal(size=rows), "u": rng.random(rows), "g": g}
    )
    if kind in COMPUTED:
        return with_rare_extremes(frame, rng)
    return frame.sort("g", "x") if kind == "sorted" else frame


def with_rare_extremes(frame, rng):
    """Dates and text in which one row in 10,000 hides a value far beyond the rest."""
    rows = frame.height
    minutes = pl.Series(np.where(rng.random(rows) < 1e-4, 500_000, rng.integers(60, 70, rows)))
    start = pl.Series(rng.integers(10**15, 2 * 10**15, rows)).cast(pl.Datetime("us"))
    price = rng.lognormal(3, 1, rows)
    return frame.with_columns(
        x=pl.format("${}.50", minutes),
        start=start,
        stop=start + pl.duration(minutes=minutes),
        note=pl.lit("").str.pad_end(minutes // 20),
        price=price,
        cost=price * rng.uniform(0.5, 0.9, rows),
    )


COMPUTED = {
    "dates": "date_diff('minute', start, stop)",
    "text": "length(note)",
    "parsed": "x",
    "margins": "(price - cost) / price",
}
"""What stands in for x in the tables whose values have no known range, or no useful one."""
PARSING = aq.Rules(
    [
        {"do": "replace", "column": "x", "pattern": "[$]", "replacement": ""},
        {"do": "cast", "column": "x", "to": "number"},
    ]
)


TABLES_TRIED = (
    "normal",
    "lognormal",
    "Pareto",
    "99.9% zeros",
    "sentinels",
    "rare groups",
    "sorted",
    "flights",
    "ties",
    "near ties",
    *COMPUTED,
)
SHAPES = {"filtered": {"where": "u < 0.1"}, "grouped": {"by": "g"}}


class Trial:
    def __init__(self, dataset, statistics, x="x", **shape):
        blocks, schema = dataset.blocks, dataset.blocks.schema.parsed
        queries = [
            Query.of(
                schema,
                name,
                (x, "y")[: arity(name)],
                q=0.9 if name == "quantile" else None,
                **shape,
            )
            for name in statistics
        ]
        query = replace(queries[0], measures=tuple(q.measures[0] for q in queries))
        self.query, self.sizes, every = query, blocks.sizes, np.arange(len(blocks))
        self.whole = execute(blocks, Matcher(blocks, query), drawn=every)
        exact, seen = execute(blocks, Answering(blocks, query)), self.whole.matched.keys
        order = [exact.keys.rows().index(key) for key in seen.rows()] if query.keys else [0]
        self.truths = [bands.value[order] for bands in exact.bands]
        stored = blocks.collect(every, [*query.columns, ROW])
        numbers = evaluate([ROW], query.expressions, stored, query.where)[ROW].to_numpy()
        self.place_of = np.full(blocks.n_rows, -1)
        self.place_of[numbers] = np.arange(len(numbers))

    def shuffled(self, rng):
        """A function from a number of blocks to their matches, under a new shuffle of the rows."""
        whole, permutation = self.whole, rng.permutation(self.sizes.sum())
        tail_places = np.isin(permutation, whole.matcher.tail_places[ROW].to_numpy()).nonzero()[0]
        places = self.place_of[permutation]

        def first(blocks):
            size = int(self.sizes[:blocks].sum())
            chosen = places[:size][places[:size] >= 0]
            values = {name: own[chosen] for name, own in whole.drawn.values.items()}
            rows = Rows(whole.drawn.groups[chosen], values)
            matched = replace(whole.matched, rows=rows, is_tail=whole.matched.is_tail[chosen])
            sample = replace(whole.sample, rows=size, tail_rows_drawn=(tail_places < size).sum())
            return replace(whole, matched=matched, sample=sample)

        return first


def at_stop(measure, first, sizes, rule, growth):
    """The intervals at which a rule stops, or None if it comes to read every row."""
    schedule = Schedule(rule, sizes, sizes.sum(), growth)
    read, shortfall, bands = 0, np.inf, None
    while read := schedule.next_look(read, shortfall):
        if schedule.is_every_row(read):
            return None
        bands = from_sample(measure, first(read))
        shortfall = rule.shortfall(bands)
    return bands


def holds(bands, truth):
    slack = 1e-9 * np.abs(truth)
    return ~((bands.low > truth + slack) | (bands.high < truth - slack))


def cells(kind, runs=RUNS, rows=ROWS):
    """One row for each query shape, statistic, amount read and group."""
    rng, hits, early = np.random.default_rng(0), defaultdict(int), defaultdict(int)
    with scratch() as folder:
        frame = table(kind, rows)
        dataset = aq.partition(frame, folder, block_rows=-(-frame.height // BLOCKS))
        dataset, x = (
            dataset.clean(PARSING) if kind == "parsed" else dataset,
            COMPUTED.get(kind, "x"),
        )
        if kind in COMPUTED:
            assert dataset.estimate("mean", x, fraction=0.05).exact
        # Many small looks give an interval among ties the most chances to shrink to a point.
        stops = {"stop": None} | ({"steps": STEP_GROWTH} if "ties" in kind else {})
        for shape, options in SHAPES.items():
            trial = Trial(dataset, WITH_INTERVALS, x, **options)
            for _ in range(runs):
                first = trial.shuffled(rng)
                samples = {read: first(int(read[:-1])) for read in READS[:-1]}
                for measure, truth in zip(trial.query.measures, trial.truths, strict=True):
                    name = measure.statistic
                    for read, sample in samples.items():
                        hits[shape, name, read] += holds(from_sample(measure, sample), truth)
                    stopping = (
                        StoppingRule(abs_error=0.05)
                        if name in ("skew", "pearson", "spearman")
                        else StoppingRule(rel_error=0.05)
                    )
                    for read, growth in stops.items():
                        bands = at_stop(measure, first, trial.sizes, stopping, growth)
                        hits[shape, name, read] += (
                            holds(bands, truth) if bands else np.ones(len(truth), bool)
                        )
                        early[shape, name, read] += bool(bands)
    return pl.DataFrame(
        [
            (kind, *cell, group, int(count), runs, early[cell])
            for cell, counts in hits.items()
            for group, count in enumerate(counts)
        ],
        ["table", "shape", "statistic", "read", "group", "hits", "runs", "stopped_early"],
        orient="row",
    )


def significantly_under(found, level=0.93):
    """The cells whose coverage is below `level`, at 5% with Bonferroni's correction."""
    chance = stats.binom.cdf(found["hits"], found["runs"], level)
    return found.filter(chance < 0.05 / found.height)


def summary(work, found):
    shares, under = found["hits"] / found["runs"], significantly_under(found).height
    covered = f"{shares.mean():.1%} covered, worst cell {shares.min():.1%}"
    outcome = f"{under} of {found.height:,} cells significantly under 93%"
    return Line(work, covered, "", outcome, "94.5%, and none", shares.mean() >= 0.945 and not under)


def coverage():
    found = pl.concat(map(cells, TABLES_TRIED))
    for read in READS[:-1]:
        yield summary(f"95% intervals from {read} of the rows", found.filter(read=read))
    stops = found.filter(pl.col("read").is_in(["stop", "steps"]))
    early = stops["stopped_early"].sum() / stops["runs"].sum()
    yield summary(f"at the stopping rule, which samples in {early:.0%} of runs", stops)
    for by in ("table", "statistic"):
        parts = found.partition_by(by)
        worst = min(parts, key=lambda part: part["hits"].sum() / part["runs"].sum())
        yield summary(f"the least covered {by}: {worst[by][0]}", worst)


@np.errstate(divide="ignore", invalid="ignore")
def widths(trial, runs):
    """Each group's coverage and median width of a mean at 5% read, and the textbook's."""
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        sample = trial.shuffled(rng)(5)
        bands = from_sample(trial.query.measures[0], sample)
        rows = pl.DataFrame({"g": sample.drawn.groups, "x": sample.drawn.values["a0"]}).drop_nans()
        each = rows.group_by("g").agg(mean=pl.mean("x"), error=pl.std("x") / pl.len().sqrt())
        each = pl.DataFrame({"g": range(sample.n_groups)}).join(
            each, "g", how="left", maintain_order="left"
        )
        margin = 1.96 * each["error"].to_numpy() * sample.sample.unread_share**0.5
        is_near = np.abs(each["mean"].to_numpy() - trial.truths[0]) <= margin
        found.append(
            [holds(bands, trial.truths[0]), is_near, (bands.high - bands.low) / (2 * margin)]
        )
    ours, textbook, ratios = np.moveaxis(np.array(found, float), 1, 0)
    return ours.mean(axis=0), textbook.mean(axis=0), np.nanmedian(ratios, axis=0)


def width():
    """A mean at 5% read, beside the textbook interval. With groups: the median group, and the worst."""
    with scratch() as folder:
        normal = aq.partition(table("normal", 10**6), folder / "normal", block_rows=10**4)
        flights = Trial(aq.partition(table("flights"), folder / "flights"), ["mean"], by="g")
        for name, trial, imagined in [
            ("normal, 1M rows, 10% filter", Trial(normal, ["mean"], where="u < 0.1"), 2),
            *(
                (f"flight delays by carrier, {count} imagined rows", flights, count)
                for count in (2, 1, 0)
            ),
        ]:
            with patch.object(delta_method, "IMAGINED_ROWS", imagined):
                ours, textbook, ratios = widths(trial, RUNS)
            yield Line(
                f"a mean from 5%: {name}",
                f"{np.median(ours):.1%} covered, worst group {ours.min():.1%}",
                f"textbook: {np.median(textbook):.1%}, worst {textbook.min():.1%}",
                f"{np.median(ratios):.2f}x as wide",
                *(("at most 1.25x", np.median(ratios) <= 1.25) if trial is not flights else ()),
            )


BENCHMARKS = [coverage, width]
