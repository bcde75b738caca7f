"""The features' intervals under rules, on datasets that hold only a sample, against DuckDB."""

import os
from collections import defaultdict

import duckdb
import numpy as np
import polars as pl

import aliquot as aq
from benchmarks.harness import Line, scratch

ROWS, KEPT = 200_000, 20_000
RUNS = int(os.environ.get("SAMPLE_RUNS", 300))
RULES = aq.Rules(
    [
        {"do": "mark_missing", "column": "fare", "values": [-999]},
        {"do": "filter", "where": "kind != 'b'"},
    ]
)
CHECKS = aq.Rules([{"do": "check", "column": "tip", "max": 3}])
STATISTICS = {
    "count": "count({})",
    "mean": "avg({})",
    "std": "stddev_samp({})",
    "skew": "skewness({})",
    "kurtosis": "kurtosis({})",
}


def trips():
    """In an order that drifts, with a sentinel value, a heavy tail and many zeros."""
    rng = np.random.default_rng(0)
    fare = rng.lognormal(np.linspace(1.5, 2.5, ROWS), 1)
    return pl.DataFrame(
        {
            "fare": np.where(rng.random(ROWS) < 0.03, -999, fare),
            "tip": np.where(rng.random(ROWS) < 0.5, 0, fare / 5 + rng.pareto(1.8, ROWS)),
            "paid": rng.random(ROWS) < 0.9,
            "kind": rng.choice(["a", "b", "c"], ROWS),
        }
    )


def _figures(cleaned):
    """For each feature, its figures with the SQL of what they estimate."""
    profile = cleaned.profile()
    for column in ("fare", "tip"):
        for name, sql in STATISTICS.items():
            yield "profile", profile[column].figure(name), sql.format(column)
        yield "profile", profile[column].quantiles["p95"], f"quantile_cont({column}, 0.95)"
    yield "profile", profile["paid"].figure("mean"), "avg(paid::int)"
    yield "profile", profile.estimates["n_rows"], "count(*)"
    yield "profile", profile.associations[0].strength, "corr(fare, tip)"
    shares = cleaned.quality(CHECKS).to_frame()
    for column, kind, test in [("fare", "missing", "fare is null"), ("tip", "error", "tip > 3")]:
        ends = shares.filter(column=column).select(kind, f"{kind}_low", f"{kind}_high").row(0)
        yield "quality", aq.Figure(*ends), f"avg(({test})::int)"
    yield "effect", cleaned.effect().rows_kept, "count(*)"
    yield "bootstrap", cleaned.bootstrap("mean", "tip"), "avg(tip)"
    yield "regression", cleaned.regression("tip", "fare")["fare"], "regr_slope(tip, fare)"


def coverage():
    connection, hits = duckdb.connect(), defaultdict(lambda: defaultdict(list))
    with scratch() as folder:
        trips().write_parquet(source := folder / "trips.parquet")
        connection.sql(
            "create table t as select * replace (nullif(fare, -999) as fare) "
            f"from '{source}' where kind != 'b'"
        )
        for seed in range(RUNS):
            sample = aq.partition(
                source, folder / "t.aq", keep=KEPT, block_rows=2000, seed=seed, overwrite=True
            )
            for feature, figure, sql in _figures(sample.clean(RULES)):
                [(truth,)] = connection.sql(f"select {sql} from t").fetchall()
                slack = 1e-9 * abs(truth)
                hits[feature][sql].append(figure.low - slack <= truth <= figure.high + slack)
    for feature, by_figure in hits.items():
        shares = [np.mean(own) for own in by_figure.values()]
        worst = f"; the worst of {len(shares)} figures {min(shares):.1%}" * (len(shares) > 1)
        yield Line(
            f"{feature} under rules, a tenth of the rows kept, {RUNS} samples",
            f"{np.mean(shares):.1%} covered{worst}",
            aim="92% for each",
            is_met=min(shares) >= 0.92,
        )


BENCHMARKS = [coverage]
