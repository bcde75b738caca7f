"""SQL beside DuckDB: random queries for their intervals, and TPC-H and everyday ones for speed."""

import statistics
import time
from collections import Counter
from dataclasses import dataclass
from itertools import chain, count

import duckdb

import aliquot as aq
from benchmarks import everyday, grammar, tpch
from benchmarks.harness import WORK, Line, duration, scratch, warm, within
from benchmarks.inputs import lineitem, sampled
from benchmarks.inputs import tpch as tpch_table

PRECISION = 0.05
_NUMBERS = count()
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


def retyped(text):
    """The same query in a text that has not been asked yet, so that it is planned anew."""
    return f"{text} -- {next(_NUMBERS)}"


@dataclass(frozen=True)
class _Race:
    """In seconds. Only the `first` run reads blocks from the disk, and the other tables."""

    theirs: float
    first: float
    new: float
    again: float
    found: object
    truth: object


def _race(dataset, text, paths):
    others = {name: path for name, path in paths.items() if name != "data"}

    def ask(query):
        found = dataset.sql(query, tables=others, rel_error=PRECISION)
        found.to_frame()
        return found

    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
        for name, path in paths.items():
            database.execute(f"create view {name} as from '{path}'")
        theirs = warm(lambda: database.sql(text).to_arrow_table(), 3)
        truth = database.sql(text).pl()
    started = time.perf_counter()
    ask(text)
    first = time.perf_counter() - started
    new, again = warm(lambda: ask(retyped(text)), 3), warm(lambda: ask(text), 3)
    return _Race(theirs, first, new, again, ask(text), truth)


def _report(races, aim):
    sampled_races = []
    for name, race in races:
        found, allowed = race.found, 1.3 * race.theirs + 0.05
        sampled_races += [race] * (not found.exact or not found.rows_read)
        read = f"read {found.rows_read:,} rows" + ", exact" * found.exact
        yield Line(
            name,
            f"{duration(race.new)}; first {duration(race.first)}, again {duration(race.again)}",
            f"DuckDB: {duration(race.theirs)}",
            f"{race.theirs / race.new:.3g}x; {read}",
            duration(allowed),
            race.new <= allowed,
        )
    first, new, again = (
        statistics.median(race.theirs / getattr(race, run) for race in sampled_races)
        for run in ("first", "new", "again")
    )
    yield Line(
        f"the median of the {len(sampled_races)} that need no scan",
        "",
        "",
        f"{new:.3g}x as fast; first {first:.3g}x, again {again:.3g}x",
        f"{aim}x",
        new >= aim,
    )


def _tpch_races(scale, numbers):
    for number in numbers:
        text, largest, others = tpch.QUERIES[number]
        paths = {"data": tpch_table(largest, scale)} | {n: tpch_table(n, scale) for n in others}
        dataset = sampled(paths["data"])
        race = _race(dataset, text, paths)
        del paths["data"]
        if not grammar.is_same(dataset.sql(text, tables=paths, fraction=1).to_frame(), race.truth):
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
    """All 22 within 5%: as a new text, the very first time, and as the same text again."""
    yield from _report(_tpch_races(3, tpch.QUERIES), 10)


def questions():
    """The forty everyday queries within 5%, on 18M rows."""
    yield from _report(_everyday_races(1), 10)


def large():
    """On 180M rows, the queries whose other tables stay small."""
    yield from _report(chain(_tpch_races(30, (1, 6)), _everyday_races(10)), 100)


def scans():
    """Exact answers on 18M rows from more than plain Parquet. The allowance is 1.3x plus 50 ms."""
    query = "select l_returnflag, avg({}) from data where l_shipdate >= '1994-01-01' group by 1"
    parquet, csv, price = lineitem(), lineitem(kind="csv"), query.format("l_extendedprice")
    doubled = aq.Rules().add(do="derive", column="l_extendedprice", sql="2 * l_extendedprice")
    views = {
        "a filtered view": (
            sampled(parquet).filter("l_discount > 0.02"),
            f"from '{parquet}' where l_discount > 0.02",
        ),
        "a view that changes the column": (
            sampled(parquet).clean(doubled),
            f"select * replace (2 * l_extendedprice as l_extendedprice) from '{parquet}'",
        ),
        "CSV": (sampled(csv), f"from '{csv}'"),
    }

    def line(name, ours, view, text):
        with duckdb.connect() as database:
            database.execute(f"set enable_progress_bar = false; create view data as {view}")
            theirs = warm(lambda: database.execute(text).fetchall(), 1)
        return within(name, ours, 1.3 * theirs + 0.05, f"DuckDB: {duration(theirs)}")

    for name, (dataset, view) in views.items():
        ours = warm(lambda dataset=dataset: dataset.sql(retyped(price), fraction=1), 1)
        yield line(name, ours, view, price)
    with scratch() as folder:
        dataset = aq.partition(parquet, folder / "data.aq", keep=1_800_000)
        unbounded = query.format("l_extendedprice / date_diff('day', l_shipdate, l_receiptdate)")
        started = time.perf_counter()
        dataset.sql(unbounded, rel_error=PRECISION)
        ours = time.perf_counter() - started
    yield line("the query that records an expression's range", ours, f"from '{parquet}'", unbounded)


BENCHMARKS = [coverage, tpc_h, questions, scans, large]
