import os

import numpy as np
import polars as pl
import pytest
from scipy import stats

import aliquot as aq
from aliquot.sql.query import STATISTICS, arity
from truths import truth_of


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 40_000))
    y = pl.Series(1 + 2 * x - z + rng.normal(size=40_000) * (1 + abs(x))).scatter(range(4), 9999)
    return pl.DataFrame({"x": x, "z": z, "y": y})


@pytest.fixture(scope="module")
def dataset(frame, tmp_path_factory):
    return aq.partition(frame, tmp_path_factory.mktemp("dataset"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "statistic", [s for s in STATISTICS if s not in ("min", "max", "distinct")]
)
def test_weighted_statistics_agree_with_the_exact_ones(dataset, frame, statistic):
    columns, options = (
        ("abs(x)", "abs(y)")[: arity(statistic)],
        {"where": "z > 0", "q": 0.9 if statistic == "quantile" else None},
    )
    whole = dataset.bootstrap(statistic, *columns, blocks=100, **options)
    exact = truth_of(statistic, *frame.filter(pl.col("z") > 0).select(pl.col("x", "y").abs()))
    assert whole.low == whole.high == pytest.approx(exact)
    wider = dataset.bootstrap(
        statistic, *columns, blocks=100, target="population", resamples=2, **options
    )
    assert wider.low < wider.value == pytest.approx(exact, rel=1e-3)


def test_regression_covers_the_tables_own_coefficients(dataset, frame):
    design = np.column_stack([np.ones(frame.height), frame["x"], frame["z"]])
    truth = np.linalg.lstsq(design, frame["y"].to_numpy())[0]
    fits = [dataset.regression("y", "x", "z", seed=seed).to_frame() for seed in range(40)]
    assert all((fit["low"] < fit["high"]).all() for fit in fits)
    covered = [(fit["low"].to_numpy() <= truth) & (truth <= fit["high"].to_numpy()) for fit in fits]
    assert np.mean(covered) >= 0.9
    spread = np.std([fit["value"].to_numpy() for fit in fits], axis=0)
    assert fits[0]["std_error"].to_numpy() == pytest.approx(spread, rel=0.5)
    assert "redundant" in dataset.regression("y", "x", "2 * x").notes[0]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    rng, i = np.random.default_rng(0), np.arange(50_001)
    heavy = rng.pareto(1.2, len(i))
    frame = pl.DataFrame(
        {
            "tied": i % 10,
            "heavy": heavy,
            "wild": heavy + rng.lognormal(0, 3, len(i)),
            "rare": (i % 500 == 0) * 1.0,
            "skewed": rng.lognormal(0, 1, len(i)),
            "epoch": 1.7e9 + i / 100,
        }
    )
    return frame, aq.partition(frame, tmp_path_factory.mktemp("awkward"))


def covers(result, truth):
    ends = result.to_frame()
    return (ends["low"].to_numpy() - 1e-9 <= truth) & (truth <= ends["high"].to_numpy() + 1e-9)


@pytest.mark.parametrize("target", ["table", "population"])
def test_a_median_with_ties_is_covered(awkward, target):
    frame, dataset = awkward
    for seed in range(10):
        result = dataset.bootstrap("median", "tied", target=target, resamples=2, seed=seed)
        assert covers(result, frame["tied"].median())
        assert result.high - result.low <= 1
        assert not result.approximate


@pytest.mark.parametrize(("y", "x"), [("wild", "heavy"), ("skewed", "rare"), ("skewed", "epoch")])
def test_regression_is_covered_on_awkward_columns(awkward, y, x):
    frame, dataset = awkward
    line = stats.linregress(frame[x], frame[y])
    truth = [line.intercept, line.slope]
    assert np.mean([covers(dataset.regression(y, x, seed=s), truth) for s in range(20)]) >= 0.95
    whole = dataset.regression(y, x, blocks=dataset.n_blocks)
    assert whole.exact
    assert whole.to_frame()["value"].to_list() == pytest.approx(truth, rel=1e-6)


def test_a_populations_regression_has_the_textbook_errors(awkward):
    frame, dataset = awkward
    fit = dataset.regression("skewed", "tied", target="population", blocks=dataset.n_blocks)
    textbook = stats.linregress(frame["tied"], frame["skewed"]).stderr
    assert fit.std_errors["tied"] == pytest.approx(textbook, rel=0.1)


def test_a_regression_without_rows_or_variation_has_no_value(dataset):
    for fit in (dataset.regression("y", "x", where="x > 99"), dataset.regression("y", "0.1")):
        assert fit.to_frame()["value"].is_nan().all()
    with pytest.raises(aq.AliquotError, match="needs numbers"):
        dataset.regression("y", "x::text")


def test_a_regression_refuses_digits_that_floats_drop(shuffled):
    dataset = shuffled(pl.DataFrame({"x": np.arange(50), "y": 2**60 + np.arange(50)}))
    with pytest.raises(aq.AliquotError, match="Subtract a constant"):
        dataset.regression("y", "x")
    assert dataset.regression(f"y - {2**60}", "x")["x"].value == pytest.approx(1)


def test_the_two_targets(dataset, frame):
    def mean(rows, weights):
        return np.average(rows["x"], weights=weights)

    table, population = (
        dataset.bootstrap(mean, "x", blocks=75, target=t) for t in ("table", "population")
    )
    assert table.approximate
    assert "approximate" in repr(table)
    textbook = stats.sem(frame["x"]) / np.sqrt(0.75)
    assert population.std_errors["value"] == pytest.approx(textbook, rel=0.06)
    assert table.std_errors["value"] == pytest.approx(textbook / 2, rel=0.06)


def test_rules_may_drop_rows_of_the_tail(dataset, frame):
    cleaned = dataset.clean(aq.Rules([{"do": "check", "where": "y < 9999", "on_fail": "drop"}]))
    found = cleaned.bootstrap(lambda rows, weights: weights @ rows["y"].to_numpy(), "y", blocks=100)
    assert (found.exact, found.value) == (True, pytest.approx(frame["y"][4:].sum()))


def test_file_order_misleads_and_blocks_do_not(flights):
    rows = flights.estimate("mean", "air_time").compare_methods()
    covers = rows.select("method", (pl.col("truth").is_between("low", "high")))
    assert dict(covers.rows()) == {
        "Random blocks": True,
        "File-order chunks": False,
        "Row-level samples": True,
    }


def test_the_methods_compared_cover_a_median_with_ties(awkward):
    frame, dataset = awkward
    for seed in range(6):
        rows = dataset.estimate("median", "tied").compare_methods(seed=seed)
        assert (rows["low"] <= frame["tied"].median()).all()
        assert (rows["high"] >= frame["tied"].median()).all()


def test_block_values_scale_totals_to_the_table(flights):
    values = flights.estimate("count", where="origin = 'JFK'").block_values()["value"]
    assert values.mean() == pytest.approx(111_279, rel=1e-3)


def test_map_blocks(dataset, frame):
    assert sum(dataset.map_blocks(lambda rows: rows["x"].sum())) == pytest.approx(frame["x"].sum())
    elsewhere = dataset.map_blocks(
        lambda rows: (os.getpid(), rows), blocks=2, seed=4, processes=True
    )
    assert os.getpid() not in dict(elsewhere)
    assert pl.concat(rows for _, rows in elsewhere).equals(dataset.sample(blocks=2, seed=4))
    with pytest.raises(ZeroDivisionError, match="on block"):
        dataset.map_blocks(lambda rows: 1 / 0)
