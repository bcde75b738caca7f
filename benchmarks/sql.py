"""SQL beside DuckDB: random queries for their intervals, and TPC-H and everyday ones for speed."""

import statistics
import time
from collections import Counter
from itertools import chain

import duckdb

import aliquot as aq
from benchmarks import everyday, grammar, tpch
from benchmarks.harness import WORK, Line, duration, scratch, warm
from benchmarks.inputs import sampled
from benchmarks.inputs import tpch as tpch_table

PRECISION = 0.05
STOPS = {
    "from 2%": {"fraction": 0.02},
    "from 10%": {"fraction": 0.1},
    "within 10%": {"rel_error": 0.1},
}


def check(dataset, frames, seed, **stop):
    """One random query: whether its exact run is DuckDB's, and which of its intervals hold.

    A settled HAVING or LIMIT counts as one more interval. An exact answer has none.
    """
    query, others = grammar.generate(seed), {n: t for n, t in frames.items() if n != "data"}
    truth = grammar.truth(query.text, frames)
    is_right = grammar.is_same(dataset.sql(query.text, tables=others, fraction=1).to_frame(), truth)
    found = dataset.sql(query.text, tables=others, seed=seed, **stop)
    if found.exact:
        return is_right and grammar.is_same(found.to_frame(), truth), []
    holds = list(grammar.covered(found.to_frame(), truth, query.keys))
    if found.settled and (" having " in query.text or " limit " in query.text):
        shown, true = (set(rows[:, : query.keys].rows()) for rows in (found.to_frame(), truth))
        holds.append(shown <= true if found.unseen_rows else shown == true)
    return is_right, holds


def coverage(tables=10, queries=100):
    """A new table for every hundred queries, so that no one sample's luck decides."""
    right, holds = Counter(), {name: [] for name in STOPS}
    for number in range(tables):
        frames = grammar.tables(200_000, number)
        with scratch() as folder:
            frames["data"].write_parquet(source := folder / "data.parquet")
            dataset = aq.partition(source, folder / "data.aq", keep=100_000, block_rows=2000)
            for seed in range(number * queries, (number + 1) * queries):
                stop = list(STOPS)[seed % len(STOPS)]
                is_right, own = check(dataset, frames, seed, **STOPS[stop])
                right[is_right] += 1
                holds[stop] += [own] * bool(own)
    total = right.total()
    yield Line(
        "random queries, run exactly",
        f"{right[True]} of {total}",
        "",
        "equal DuckDB",
        "all",
        not right[False],
    )
    for stop, runs in holds.items():
        cells = sum(map(sum, runs)) / sum(map(len, runs))
        each = statistics.mean(map(statistics.mean, runs))
        outcome = f"{cells:.1%} of intervals; {each:.1%} in the average query"
        yield Line(
            f"{len(runs)} estimated {stop}",
            outcome,
            "",
            "cover",
            "94%",
            min(cells, each) >= 0.94,
        )


def _race(dataset, text, paths):
    """Seconds for DuckDB, and for the first and a later estimate, and that estimate."""
    others = {name: path for name, path in paths.items() if name != "data"}

    def ask():
        found = dataset.sql(text, tables=others, rel_error=PRECISION)
        found.to_frame()
        return found

    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
        for name, path in paths.items():
            database.execute(f"create view {name} as from '{path}'")
        theirs = warm(lambda: database.sql(text).to_arrow_table(), 3)
        truth = database.sql(text).pl()
    started = time.perf_counter()
    ask()
    cold = time.perf_counter() - started
    ours, found = warm(ask, 3), ask()
    return theirs, cold, ours, found, truth


def _report(races, aim):
    gains = []
    for name, (theirs, cold, ours, found, _) in races:
        gains += [theirs / ours] * (not found.exact or not found.rows_read)
        read = f"read {found.rows_read:,} rows" + ", exact" * found.exact
        timing = f"{duration(ours)}; first {duration(cold)}"
        allowed = 1.3 * theirs + 0.05
        yield Line(
            name,
            timing,
            f"DuckDB: {duration(theirs)}",
            f"{theirs / ours:.3g}x; {read}",
            duration(allowed),
            ours <= allowed,
        )
    median = statistics.median(gains)
    yield Line(
        f"the median of the {len(gains)} that need no scan",
        "",
        "",
        f"{median:.3g}x as fast",
        f"{aim}x",
        median >= aim,
    )


def _tpch_races(scale, numbers):
    for number in numbers:
        text, largest, others = tpch.QUERIES[number]
        paths = {"data": tpch_table(largest, scale)} | {n: tpch_table(n, scale) for n in others}
        dataset = sampled(paths["data"])
        race = _race(dataset, text, paths)
        del paths["data"]
        if not grammar.is_same(dataset.sql(text, tables=paths, fraction=1).to_frame(), race[-1]):
            raise AssertionError(f"Query {number} does not give DuckDB's answer.")
        yield f"TPC-H {number}, {6 * scale}M rows", race


def _everyday_races(files):
    """Each file has 18M rows. The other tables are those that came with the first."""
    for subject, queries in everyday.SUBJECTS.items():
        folder = WORK / f"{subject.__name__}-{files}"
        paths = {name: folder / name / "*.parquet" for name in subject(1)}
        for seed in range(files):
            if not (folder / "data" / f"{seed}.parquet").exists():
                for name, frame in reversed(subject(18 * 10**6, seed).items()):
                    if name == "data" or not seed:
                        frame.write_parquet(folder / name / f"{seed}.parquet", mkdir=True)
        dataset = sampled(paths["data"])
        for name, text in queries.items():
            yield name, _race(dataset, text, paths)


def tpc_h():
    """All 22 within 5%, warm. The first run also reads the other tables."""
    yield from _report(_tpch_races(3, tpch.QUERIES), 10)


def questions():
    """The forty everyday queries within 5%, on 18M rows."""
    yield from _report(_everyday_races(1), 10)


def large():
    """On 180M rows, the queries whose other tables stay small."""
    yield from _report(chain(_tpch_races(30, (1, 6)), _everyday_races(10)), 100)


BENCHMARKS = [coverage, tpc_h, questions, large]
