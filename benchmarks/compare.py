"""Comparing two tables: false alarms, what it finds, its intervals, and its time beside DuckDB's."""

import os

import duckdb
import numpy as np
import polars as pl
from scipy.stats import ks_2samp

import aliquot as aq
from aliquot import demo
from benchmarks import inputs
from benchmarks.harness import Line, faster, race, scratch

RUNS = int(os.environ.get("COMPARE_RUNS", 100))


def awkward(rows, seed=0):
    """Heavy tails, ties, rare values, gaps, errors and identifiers."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 500, rows).astype(str)
    return pl.DataFrame(
        {
            "id": rng.permutation(rows),
            "token": [f"t{n}" for n in rng.permutation(rows)],
            "amount": rng.pareto(1.2, rows),
            "zeros": np.where(rng.random(rows) < 0.97, 0, rng.integers(1, 9, rows)),
            "price": rng.choice([0.99, 4.99, 9.99, 99.0], rows, p=[0.6, 0.3, 0.099, 0.001]),
            "product": [f"p{n}" for n in rng.zipf(1.3, rows)],
            "state": [f"s{n}" for n in rng.geometric(0.25, rows)],
            "customer": rng.integers(max(rows // 5, 2), size=rows),
            "gappy": np.where(rng.random(rows) < 0.004, np.nan, rng.normal(size=rows)),
            "sparse": np.where(rng.random(rows) < 0.99, np.nan, 1.0),
            "size": np.where(rng.random(rows) < 0.01, "big", sizes),
            "fraud": rng.random(rows) < 0.002,
        }
    )


def alarms(table, sizes, seeds):
    """In how many pairs of disjoint random samples of these sizes some column has changed."""
    first, second = sizes
    drawn = (table.sample(first + second, shuffle=True, seed=seed) for seed in seeds)
    return sum(bool(aq.compare(rows[:first], rows[first:]).changed) for rows in drawn)


def false_alarms():
    flights, made = aq.scan(demo.flights()).collect(), awkward(200_000)
    for name, table, sizes in [
        ("awkward columns", made, (200, 200)),
        ("awkward columns", made, (20_000, 300)),
        ("awkward columns", made, (5000, 5000)),
        ("flights", flights, (1000, 1000)),
        ("flights", flights, (10_000, 10_000)),
    ]:
        count = alarms(table, sizes, range(RUNS))
        work = f"false alarms in samples of {sizes[0]:,} and {sizes[1]:,} rows of {name}"
        yield Line(work, f"{count} of {RUNS}", aim="at most 5%", is_met=count <= 0.05 * RUNS)


def _total_variation(one, other):
    shares = [own.alias("v").value_counts(normalize=True, name="p") for own in (one, other)]
    joined = shares[0].join(shares[1], "v", "full").fill_null(0)
    return (joined["p"] - joined["p_right"]).abs().sum() / 2


def shifted(rows):
    """Two tables in which every column differs, each in its own way."""

    def table(seed, shift):
        rng = np.random.default_rng(seed)
        is_moved = rng.random(rows) < shift
        return pl.DataFrame(
            {
                "float": rng.normal(shift, size=rows),
                "cents": rng.lognormal(7 + shift, 1, rows).astype(int),
                "rating": rng.binomial(5, 0.5 + shift / 4, rows),
                "codes": 2 * rng.integers(6, size=rows) + is_moved,
                "recoded": 2 * rng.integers(300, size=rows) + (rng.random(rows) < 2 * shift),
                "few words": np.char.add("w", (rng.integers(4, size=rows) + is_moved).astype(str)),
                "words": np.char.add(
                    np.where(is_moved, "b", "a"), rng.integers(200, size=rows).astype(str)
                ),
            }
        )

    return table(0, 0), table(1, 0.3)


def covered(tables, kept, seeds):
    """For each column, whether each sample's interval holds the tables' own distance, and its width."""
    truths = {
        (name, measure): float(function(tables[0][name], tables[1][name]))
        for name, dtype in tables[0].schema.items()
        for measure, function in [
            ("total variation", _total_variation),
            *[("Kolmogorov-Smirnov", lambda a, b: ks_2samp(a, b, method="asymp")[0])]
            * dtype.is_numeric(),
        ]
    }
    rows = []
    with scratch() as folder:
        for seed in seeds:
            samples = (
                aq.partition(
                    own,
                    folder / str(n),
                    keep=kept,
                    block_rows=kept,
                    seed=2 * seed + n,
                    overwrite=True,
                )
                for n, own in enumerate(tables)
            )
            found = aq.compare(*samples).to_frame().select("column", "measure", "low", "high")
            rows += [
                (c, low <= truths[c, m] <= high, high - low) for c, m, low, high in found.rows()
            ]
    return pl.DataFrame(rows, ["column", "holds", "width"], orient="row").group_by("column").mean()


def intervals():
    found = covered(shifted(100_000), 10_000, range(runs := RUNS // 4))
    worst, widest = found["holds"].min(), found["width"].max()
    yield Line(
        f"intervals of {found.height} distances from a tenth of the rows, {runs} samples",
        f"the worst covered {worst:.1%}; the widest spans {widest:.2f}",
        aim="95% for each",
        is_met=worst >= 0.95,
    )


def _ours(folder, before, after, home=None):
    os.environ["ALIQUOT_HOME"] = str(home or folder)
    return dict(aq.compare(before, after).to_frame().select("column", "distance").rows())


def _by_hand(folder, before, after):
    """Each column's exact distance, gaps and unshared values, from one grouping of both tables."""
    connection, found = duckdb.connect(config={"temp_directory": str(folder)}), {}
    connection.sql("set enable_progress_bar = false")
    connection.sql(
        f"create view t as select *, 1 a from '{before}' union all select *, 0 from '{after}'"
    )
    [(n, m)] = connection.sql("select sum(a)::double, sum(1 - a)::double from t").fetchall()
    for name, kind, *_ in connection.sql(f"describe from '{before}'").fetchall():
        counts = f"select {name} v, sum(a) / {n} p, sum(1 - a) / {m} q from t group by 1"
        gap = (
            "p - q"
            if kind == "VARCHAR"
            else "sum(p - q) over (order by v rows unbounded preceding)"
        )
        [(found[name], *_)] = connection.sql(
            f"select {'sum(abs(gap)) / 2' if kind == 'VARCHAR' else 'max(abs(gap))'}, "
            "sum(p) filter (v is null), sum(q) filter (v is null), count_if(p = 0), count_if(q = 0) "
            f"from (select *, {gap} gap from ({counts}))"
        ).fetchall()
    return found


def speed():
    """Free text is left out: by hand it is slow, and its exact distance means nothing."""
    with scratch() as folder:
        rows = pl.scan_parquet(inputs.lineitem(3)).drop("l_comment")
        is_early = pl.col("l_shipdate") < pl.date(1995, 6, 17)
        rows.filter(is_early).sink_parquet(before := folder / "before.parquet")
        rows.filter(~is_early).sink_parquet(after := folder / "after.parquet")
        opened = (_ours, before, after, folder / "home")
        race(opened, repeats=1)
        first, again, theirs = race((_ours, before, after), opened, (_by_hand, before, after))
    worst = max(abs(own - theirs.result[name]) for name, own in first.result.items())
    yield faster(
        "compare two halves of lineitem, never opened before", first, "DuckDB by hand", theirs
    )
    yield faster("the same, once they have been opened", again, "DuckDB by hand", theirs)
    yield Line("the largest error of those 15 distances", f"{worst:.3f}")


BENCHMARKS = [false_alarms, intervals, speed]
