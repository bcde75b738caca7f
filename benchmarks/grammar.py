"""Seeded random queries over the SQL that is estimated, and awkward tables to check them on."""

import math
import random
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal


def tables(rows, seed=0):
    """With heavy tails, rare groups, null keys, keys that match nothing and keys that repeat."""
    rng = np.random.default_rng(seed)

    def with_nulls(values, share):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(len(values)) < share), None)

    day = np.sort(rng.integers(365, size=rows))
    x = rng.normal(50, 10, rows) + day / 30
    kind = rng.choice(list("abcde"), rows, p=[0.55, 0.3, 0.13, 0.0195, 0.0005])
    data = {
        "x": with_nulls(x, 0.05),
        "y": 2 * x + rng.normal(0, 15, rows),
        "heavy": rng.pareto(1.5, rows) * np.where(kind == "e", 30, 1),
        "spiky": np.where(rng.random(rows) < 0.002, rng.lognormal(8, 1, rows), 0),
        "n": rng.poisson(3, rows),
        "price": pl.Series(rng.lognormal(3, 1, rows)).cast(pl.Decimal(12, 2)),
        "kind": with_nulls(kind, 0.02),
        "flag": rng.random(rows) < 0.3,
        "day": pl.Series(day + 20_089).cast(pl.Date),
        "shop": with_nulls((60 * rng.random(rows) ** 2).astype(np.int64), 0.03),
    }
    shops = {
        "shop": with_nulls(np.arange(55), 0.05),
        "town": with_nulls(rng.integers(8, size=55), 0.1),
        "size": rng.choice(["small", "large"], 55),
        "rate": rng.lognormal(0, 0.7, 55),
    }
    towns = {"town": np.arange(7), "region": list("nnnssew"), "tax": rng.uniform(0, 0.3, 7)}
    tags = {"shop": rng.integers(60, size=80), "tag": rng.choice(["new", "sale"], 80)}
    named = {"data": data, "shops": shops, "towns": towns, "tags": tags}
    return {name: pl.DataFrame(columns) for name, columns in named.items()}


_VALUES = ["x", "y", "heavy", "spiky", "n", "price", "x * n", "abs(y - 100)", "coalesce(x, 0)"]
_TESTS = [
    *("x > 55", "flag", "n between 2 and 5", "kind in ('a', 'c')", "kind is distinct from 'b'"),
    *("day >= date '2025-04-01'", "not flag or heavy > 1", "x is not null", "n = 9"),
    "shop in (select s.shop from shops s where s.size = 'large')",
    "exists (select 1 from tags t where t.shop = data.shop and t.tag = 'sale')",
    "not exists (from shops s where s.shop = data.shop)",
]
_KEYS = [
    "kind",
    "flag",
    "quarter(day)",
    "(n > 3)",
    "least(n, 5)",
    "case when y > 110 then 'hi' else 'lo' end",
]
_JOINS = {
    "join shops using (shop)": (["size", "town"], ["x * rate", "rate"]),
    "left join shops using (shop)": (["size", "town"], ["heavy * rate"]),
    "join shops using (shop) left join towns using (town)": (["region"], ["y * (1 + tax)"]),
    "left join shops using (shop) join towns using (town)": (["region", "size"], ["tax"]),
    "left join (from shops where rate > 1) big using (shop)": (["size"], ["rate"]),
    "join tags using (shop)": (["tag"], []),
}
_AGGREGATES = [
    *("count(*)", "count({v})", "count_if({t})", "sum({v})", "sum({v})", "avg({v})", "avg({v})"),
    *("sum({v}) filter (where {t})", "avg(case when {t} then {v} end)", "stddev({v})"),
    *(
        "var_samp({v})",
        "var_pop({v})",
        "median({v})",
        "quantile_cont({v}, 0.9)",
        "quantile_disc({v}, 0.3)",
        "corr(y, x)",
    ),
    *("covar_samp({v}, y)", "regr_slope({v}, y)", "regr_intercept(y, x)", "regr_r2(y, x)"),
]
_FORMULAS = [
    *("{a}", "{a}", "round({a}, 2)", "{a} - {b}", "{a} + {b}", "100.0 * sum({v}) / count(*)"),
    *("sum({v}) / nullif(sum(n), 0)", "({a})::bigint", "sqrt(abs({a}))", "greatest({a}, {b})"),
    *("case when count(*) > 2000 then {a} else 0 end", "quantile_cont({v}, [0.25, 0.75])"),
    *("{s} / sum({s}) over ()", "{s} / (select {s} from data)"),
]
_ALONG_KEYS = [
    "sum({s}) over (order by {k})",
    "{a} - lag({a}) over (order by {k})",
    "rank() over (order by {s} desc)",
]


@dataclass(frozen=True)
class Generated:
    text: str
    keys: int
    """How many of its first columns tell its rows apart."""


def generate(seed):
    rng = random.Random(seed)
    form = rng.choices([_grouped, _nested, _rolled_up, _pivoted, _united], [5, 2, 1, 1, 1])[0]
    return form(_Vocabulary(rng))


class _Vocabulary:
    def __init__(self, rng):
        self.pick, self.chance, self._rng = rng.choice, lambda p: rng.random() < p, rng
        join = self.pick(list(_JOINS)) if self.chance(0.4) else ""
        keys, values = _JOINS.get(join, ([], []))
        self._keys, self._values = _KEYS + 3 * keys, _VALUES + 3 * values
        tests = [self.pick(_TESTS) for _ in range(self.pick([0, 1, 1, 2]))]
        self.rows = f"from data {join} where {' and '.join(f'({t})' for t in tests) or 'true'}"

    def keys(self, count):
        return list(dict.fromkeys(self.pick(self._keys) for _ in range(count)))

    def aggregate(self):
        return self.pick(_AGGREGATES).format(v=self.pick(self._values), t=self.pick(_TESTS[:9]))

    def total(self):
        return self.pick(["count(*)", f"sum({self.pick(_VALUES)})"])

    def formula(self, keys=()):
        parts = {"a": self.aggregate(), "b": self.aggregate(), "s": self.total()}
        template = self.pick(_FORMULAS + 2 * _ALONG_KEYS * bool(keys))
        return template.format(**parts, v=self.pick(self._values), k=", ".join(keys))

    def scalar(self):
        while "[" in (formula := self.formula()):
            pass
        return formula


def _named(keys):
    return [f"{key} as k{i}" for i, key in enumerate(keys)]


def _grouped(words):
    keys = words.keys(words.pick([0, 1, 1, 1, 2]))
    items = [f"{words.formula(keys)} as c{i}" for i in range(words.pick([1, 2, 3]))]
    ordinals = ", ".join(str(i + 1) for i in range(len(keys)))
    aliases = ", ".join(f"k{i}" for i in range(len(keys)))
    text = f"select {', '.join(_named(keys) + items)} {words.rows}"
    if keys:
        has_window = " over " in text or "(select" in "".join(items)
        text += f" group by {words.pick([ordinals, aliases, ', '.join(keys)] + ['all'] * (not has_window))}"
        if words.chance(0.25):
            text += f" having {words.pick(['count(*) > 3000', 'sum(n) >= 900', 'avg(n) > 2'])}"
        if words.chance(0.3):
            text += f" order by {words.pick([words.total(), 'avg(n)'])} desc, {ordinals} limit 2"
    return Generated(text, len(keys))


def _nested(words):
    [key], value = words.keys(1), words.pick(_VALUES)
    inner = f"select {key} as k, {value} as v, n + 1 as w {words.rows}"
    groups = "select k, sum(v) as total, avg(v * w) as mean, count(*) as rows from {} where w > 2 group by k"
    if words.chance(0.5):
        return Generated(groups.format(f"({inner})"), 1)
    outer = (
        "select k, total / (select sum(total) from g) as share, mean * 2, rows from g order by k"
    )
    return Generated(f"with r as ({inner}), g as ({groups.format('r')}) {outer}", 1)


def _rolled_up(words):
    keys = words.keys(2)
    listed, kind = ", ".join(keys), words.pick(["rollup", "cube"])
    items = [*_named(keys), f"grouping({listed}) as level", words.aggregate(), "sum(y) / count(*)"]
    return Generated(
        f"select {', '.join(items)} {words.rows} group by {kind} ({listed})", len(keys) + 1
    )


def _pivoted(words):
    [key], on = words.keys(1), words.pick(["flag", "kind", "kind in ('a', 'b')"])
    rows = f"(select {key} as k, flag, kind, x, heavy {words.rows})"
    using = words.pick(["count(*)", "sum(heavy)", "avg(x) as mean, count(*) as rows"])
    return Generated(f"pivot {rows} on {on} using {using} group by k", 1)


def _united(words):
    first = f"select 'some' as part, {words.scalar()} as c {words.rows}"
    return Generated(f"{first} union all select 'all', {words.scalar()} {words.rows} and n > 0", 1)


def truth(text, frames):
    with duckdb.connect() as database:
        database.execute("set TimeZone = 'UTC'")
        for name, frame in frames.items():
            database.register(name, frame.to_arrow())
        return database.sql(text).pl()


def is_same(found, expected):
    """Whether an exact result has DuckDB's columns, types and rows, but for the order of sums."""
    own = found.select(name for name in found.columns if name in expected.columns)
    try:
        assert_frame_equal(own, expected, check_row_order=False, rel_tol=1e-7)
    except AssertionError:
        return False
    return True


def covered(found, expected, keys):
    """For each estimated number in the rows that both have, whether its interval holds the truth."""
    truths = {row[:keys]: row for row in expected.rows()}
    for row in found.rows(named=True):
        true_row = truths.get(tuple(row[name] for name in expected.columns[:keys]))
        for name, value in zip(expected.columns, true_row or (), strict=False):
            if f"{name}_low" in row:
                cells = value, row[f"{name}_low"], row[f"{name}_high"]
                each = zip(*cells, strict=True) if isinstance(value, list) else [cells]
                yield from (_holds(*own) for own in each if own[0] is not None and own[0] == own[0])


def _holds(value, low, high):
    value = float(value) if isinstance(value, Decimal) else value
    slack = 1e-9 * abs(value)
    return (
        (-math.inf if low is None else low) - slack
        <= value
        <= (math.inf if high is None else high) + slack
    )
