"""How often the intervals of `bootstrap` and `regression` hold the table's value, and their widths.

Every run is a call as a user makes it, with another seed. The truth is DuckDB's, or NumPy's.
"""

import os

import duckdb
import numpy as np
import polars as pl

import aliquot as aq
from aliquot.sql.query import STATISTICS
from benchmarks.coverage import summary
from benchmarks.harness import Line, scratch

RUNS = int(os.environ.get("COVERAGE_RUNS", 200))
ROWS = 100_001
FILTERS = (None, "u < 0.3")

NAMED = {
    "ties": [
        ("median", "digit"),
        ("quantile", "digit"),
        ("mad", "digit"),
        ("median", "visits"),
        ("quantile", "visits"),
    ],
    "heavy tails": [("mean", "pareto"), ("std", "wild"), ("pearson", "pareto", "wild")],
    "rare indicators": [("sum", "rare * skewed"), ("pearson", "rare", "skewed")],
    "normal columns": [("mean", "x"), ("median", "x"), ("pearson", "x", "y")],
}
REGRESSIONS = {
    "heavy tails": [("wild", "pareto"), ("wild", "x"), ("skewed", "x"), ("y", "pareto")],
    "rare indicators": [("skewed", "rare"), ("y", "x", "rare"), ("rare", "x"), ("y", "uncommon")],
    "normal columns": [("y", "x"), ("y", "x", "z", "digit")],
}


def table():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    pareto, (x, z, noise) = rng.pareto(1.2, ROWS), rng.normal(size=(3, ROWS))
    return pl.DataFrame(
        {
            "digit": row % 10,
            "visits": rng.poisson(2.67, ROWS),
            "pareto": pareto,
            "wild": pareto + rng.lognormal(0, 3, ROWS),
            "rare": (row % 500 == 0) * 1.0,
            "uncommon": (row % 30 == 0) * 1.0,
            "skewed": rng.lognormal(0, 1, ROWS),
            "x": x,
            "z": z,
            "y": 1 + x - z / 2 + noise,
            "u": rng.random(ROWS),
        }
    )


def named(dataset, frame, where, statistic, *columns):
    q = 0.9 if statistic == "quantile" else None
    select = STATISTICS[statistic].format(*(f"({c})::double" for c in columns), q=q)
    truth = duckdb.sql(f"select {select} from frame where {where or 'true'}").fetchall()[0]
    # The resamples give the standard error alone, which is not measured here.
    return truth, [
        dataset.bootstrap(statistic, *columns, where=where, q=q, resamples=2, seed=seed)
        for seed in range(RUNS)
    ]


def regression(dataset, frame, where, outcome, *features):
    rows = frame.filter(pl.sql_expr(where or "true"))
    design = np.column_stack([np.ones(rows.height), rows.select(features)])
    truth = np.linalg.lstsq(design, rows[outcome].to_numpy())[0]
    return truth, [
        dataset.regression(outcome, *features, where=where, seed=seed) for seed in range(RUNS)
    ]


def cells(truths, results):
    """One for each term. A width is relative to 95% of the estimates' own spread."""
    exact = np.array([result.exact for result in results])
    for term, truth in zip(results[0].figures, truths, strict=True):
        value, low, high = np.array([(r[term].value, r[term].low, r[term].high) for r in results]).T
        slack, spread = (
            1e-9 * abs(truth),
            np.linalg.norm(value - truth) / max(sum(~exact), 1) ** 0.5,
        )
        yield {
            "hits": int(((low <= truth + slack) & (truth - slack <= high)).sum()),
            "runs": len(results),
            "exact": exact.mean(),
            "width": np.median((high - low)[~exact]) / (3.92 * spread)
            if spread and sum(~exact) >= 20
            else None,
        }


def coverage():
    with scratch() as folder:
        frame = table()
        dataset = aq.partition(frame, folder)
        for work, run, kinds in (
            ("bootstrap", named, NAMED),
            ("regression", regression, REGRESSIONS),
        ):
            for kind, cases in kinds.items():
                found = pl.DataFrame(
                    cell
                    for case in cases
                    for where in FILTERS
                    for cell in cells(*run(dataset, frame, where, *case))
                )
                yield summary(f"`{work}`, {kind}; exact in {found['exact'].mean():.0%}", found)
                if kind == "normal columns":
                    widths = found["width"]
                    outcome = f"{widths.median():.2f}x as wide, at most {widths.max():.2f}x"
                    peer = "1.96 times the estimates' error"
                    yield Line("their widths", "", peer, outcome, "at most 3x", widths.max() <= 3)


BENCHMARKS = [coverage]
