"""Estimates, SQL and the bootstrap."""

import numpy as np
import pytest
from tests.snapshots.pinning import attributes, check_views, is_refused, parsed, signatures

OF_ONE = [
    "count",
    "sum",
    "mean",
    "std",
    "skew",
    "kurtosis",
    "min",
    "max",
    "median",
    "mad",
    "distinct",
]
OF_TWO = ["ratio", "pearson", "spearman"]
QUERIES = {
    "grouped": "select region, avg(size), count(*), sum(loss) / sum(size) from data group by 1 order by 1",
    "filters": "select count(*) filter (wait > 5) as slow, quantile_cont(spend, 0.9) from data where churned",
    "others": "select stddev(size), mad(size), corr(size, spend), count(distinct user) from data",
    "exact": 'select "at", fee, rank() over (order by loss desc) as place from data order by 3, 1 limit 3',
}


def figures(estimate):
    return list(attributes(estimate, "value low high exact approximate rows_read").values())


def whole(result):
    return {"frame": result.to_frame(), "json": parsed(result)}


def test_signatures(pin, datasets):
    ds = datasets["odd"]
    pin.at_least(
        signatures(ds, "estimate estimate_steps sql bootstrap regression map_blocks")
        | signatures(ds.estimate("count"), "refine difference block_values compare_methods")
    )


@pytest.mark.parametrize(
    ("name", "columns", "options"),
    [
        pytest.param(
            "typed", ["size", "spend"], {"where": "user > 99", "fraction": 0.1}, id="normal"
        ),
        pytest.param("typed", ["loss", "wait"], {"where": "churned", "fraction": 0.15}, id="heavy"),
        pytest.param("typed", ["wait", "fee"], {"fraction": 0.1}, id="unfiltered"),
        pytest.param("dirty", ["weight", "price"], {"where": "paid", "fraction": 1}, id="exact"),
    ],
)
def test_statistics(pin, datasets, name, columns, options):
    ds = datasets[name]
    pin(
        {statistic: figures(ds.estimate(statistic, columns[0], **options)) for statistic in OF_ONE}
        | {statistic: figures(ds.estimate(statistic, *columns, **options)) for statistic in OF_TWO}
        | {"quantile": figures(ds.estimate("quantile", columns[0], q=0.9, **options))}
    )


def test_columns_and_expressions(pin, datasets):
    typed, odd = datasets["typed"], datasets["odd"]
    cases = [
        ("mean", "fee"),
        ("sum", "spend / size * 60"),
        ("mean", "sin(size)"),
        ("mean", "churned"),
    ]
    cases += [("max", "at"), ("min", "region"), ("distinct", "region")]
    pin(
        {" ".join(c): figures(typed.estimate(*c, where="size > 40", fraction=0.1)) for c in cases}
        | {f"odd {name}": figures(odd.estimate("median", name)) for name in odd.columns[:7]}
        | {
            "odd groups": odd.estimate("sum", "two words", by="select").to_frame(),
            "odd sql": odd.sql('select sum(a), sum(A_1), max("q""uote") from data').to_frame(),
            "no rows": figures(typed.estimate("mean", "size", where="user < 0")),
            "wide": figures(datasets["wide"].estimate("mean", "share", where="x0 = 0")),
        }
    )


def test_stopping(pin, datasets):
    ds, question = datasets["typed"], {"where": "user > 99", "seed": 5}
    first = ds.estimate("mean", "size", rel_error=0.05, **question)
    steps = ds.estimate_steps("mean", "size", rel_error=0.01, **question)
    check_views(first)
    pin(
        whole(first)
        | {
            "default": figures(ds.estimate("mean", "size", **question)),
            "abs_error": figures(
                ds.estimate("mean", "spend", abs_error=3, confidence=0.8, **question)
            ),
            "too precise": figures(ds.estimate("mean", "loss", rel_error=1e-4, **question)),
            "seconds": figures(ds.estimate("mean", "size", seconds=600, fraction=0.1, **question)),
            "refined": figures(first.refine(rel_error=0.01)),
            "refined to the end": figures(first.refine(fraction=1)),
            "steps": [figures(step) for step in steps],
        }
    )


@pytest.mark.parametrize("fraction", [0.1, 1])
@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_groups(pin, datasets, statistic, fraction):
    estimate = datasets["typed"].estimate(statistic, "loss", by="region", fraction=fraction)
    assert repr(estimate)
    pin(
        whole(estimate)
        | attributes(estimate, "unseen_rows notes")
        | {"difference": estimate.difference("north", "south")}
    )


def test_groups_of_several_columns(pin, datasets):
    estimate = datasets["typed"].estimate("count", by=["churned", "wait > 4"], fraction=0.1)
    check_views(estimate)
    pin(whole(estimate))


def test_blocks_and_methods(pin, datasets):
    estimate = datasets["typed"].estimate("mean", "spend", where="user > 99", fraction=0.1)
    pin({"blocks": estimate.block_values(), "methods": estimate.compare_methods()})


@pytest.mark.parametrize("query", QUERIES)
def test_sql(pin, datasets, query):
    result = datasets["typed"].sql(QUERIES[query], fraction=0.1, seed=1)
    check_views(result)
    pin(whole(result) | attributes(result, "exact notes"))


def test_bootstrap(pin, datasets):
    def slow(rows, weights):
        return np.average(rows["wait"].fill_null(0) > 5, weights=weights)

    ds = datasets["typed"]
    results = {
        "function": ds.bootstrap(slow, "wait", blocks=4),
        "heavy tail": ds.bootstrap("mean", "loss", blocks=4, seed=1, confidence=0.9),
        "quantile": ds.bootstrap("quantile", "size", q=0.25, where="churned", blocks=4),
        "every block": datasets["dirty"].bootstrap("mean", "weight", blocks=7),
        "population": datasets["dirty"].bootstrap("mean", "weight", target="population"),
        "regression": ds.regression("spend", "size", "wait", where="user > 99", blocks=4),
    }
    check_views(results["regression"])
    pin({case: whole(result) for case, result in results.items()})


def test_map_blocks(pin, datasets):
    ds = datasets["dirty"]
    pin(
        {
            "all": ds.map_blocks(lambda block: block["weight"].sum()),
            "some": ds.map_blocks(
                lambda block: [block.columns, block["weight"][0]],
                blocks=2,
                columns=["weight"],
                seed=3,
                parsed=False,
            ),
        }
    )


def test_refusals(datasets):
    ds = datasets["dirty"]
    assert is_refused(ds.estimate, "mode", "price")
    assert is_refused(ds.estimate, "mean", "prize")
    assert is_refused(ds.estimate, "mean", "price", confidence=2)
    assert is_refused(ds.sql, "select 1; select 2")
