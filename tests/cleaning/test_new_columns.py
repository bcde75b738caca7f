"""Columns that rules make work wherever a stored one does."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.display.quality import before_and_after
from aliquot.errors import RuleError

ROWS = 30_000
SPEED = "distance / minutes * 60"
RULES = aq.Rules(
    [
        {"do": "derive", "column": "speed", "sql": SPEED},
        {"do": "derive", "column": "cost", "sql": "2 * distance + minutes"},
        {"do": "extract", "column": "load"},
        {"do": "check", "column": "speed", "max": 100, "flag_column": "too_fast"},
        {"do": "drop_columns", "columns": ["distance", "load"]},
    ]
)


@pytest.fixture(scope="module")
def trips():
    rng = np.random.default_rng(0)
    minutes = rng.gamma(3, 5, ROWS)
    minutes[:3] = 1e-4
    loads = [f"{n} kg" for n in rng.integers(100, size=ROWS)]
    return pl.DataFrame({"distance": rng.lognormal(1, 1, ROWS), "minutes": minutes, "load": loads})


@pytest.fixture(scope="module")
def truth(trips):
    connection = duckdb.connect()
    connection.register("trips", trips)
    return connection.sql(
        f"select minutes, {SPEED} as speed, 2 * distance + minutes as cost, "
        "load[:-4]::double as load_value, 'kg' as load_unit, speed > 100 as too_fast from trips"
    ).pl()


@pytest.fixture(scope="module", params=[None, 6000])
def cleaned(trips, request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    return aq.partition(trips, folder, keep=request.param, block_rows=500).clean(RULES)


def test_they_are_written_and_counted(cleaned, truth, tmp_path):
    done = cleaned.write(tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(done.path), truth)
    assert done.counts[:4] == [ROWS, ROWS, 2 * ROWS, truth["too_fast"].sum()]
    assert aq.Rules.parse(RULES.to_toml()) == RULES


@pytest.mark.parametrize("name", ["speed", "cost", "load_value"])
def test_their_intervals_hold_despite_rare_extremes(cleaned, truth, name):
    wanted = truth.filter(pl.col("minutes") < 20)[name].mean()
    for seed in range(3):
        mean = cleaned.estimate("mean", name, where="minutes < 20", rel_error=0.1, seed=seed)
        assert mean.low * (1 - 1e-9) <= wanted <= mean.high * (1 + 1e-9)
    assert name != "cost" or not mean.exact
    mean = cleaned.profile(fraction=0.1)[name].figure("mean")
    assert mean.low <= truth[name].mean() <= mean.high


@pytest.mark.slow
def test_quality_effect_and_models(cleaned, trips, truth):
    shares = cleaned.quality(fraction=1).to_frame()
    assert shares.filter(column="speed")["error"].item() == pytest.approx(truth["too_fast"].mean())
    assert list(before_and_after(cleaned.effect(), "cost").parts[0].lines[0]) == [
        "Statistic",
        "After",
    ]
    model = cleaned.train("load_value", features=["cost", "too_fast"], model="linear")
    assert model.predict(trips.head(5)).height == 5


def test_a_derived_column_replaces_its_namesake_and_can_be_learned_from():
    rules = aq.Rules().add(do="derive", column="x", sql="nullif(x, 0) * 10")
    rows = pl.DataFrame({"x": [0.0, 1, 3], "y": "a"})
    assert rules.add(do="fill", column="x", strategy="mean").apply(rows).rows() == [
        (20, "a"),
        (10, "a"),
        (30, "a"),
    ]


def test_a_number_with_its_unit():
    cells = ["12kg", " 1,250.5 lb ", "-$4.50", "7", "80 m2", "1e3 g", "5%", "heavy", "3-4 kg", "NA"]
    found = aq.Rules().add(do="extract", column="x").apply(pl.DataFrame({"x": cells}))
    assert found["x_value"].to_list() == [12, 1250.5, -4.5, 7, 80, 1000, 5, None, None, None]
    assert found["x_unit"].to_list() == ["kg", "lb", "$", None, "m2", "g", "%", None, None, None]
    comma = aq.Rules().add(do="extract", column="x", decimal=",", into=["x", "unit"])
    assert comma.apply(pl.DataFrame({"x": ["1.250,5 kg"]})).rows() == [(1250.5, "kg")]


def test_the_groups_of_a_pattern():
    rules = aq.Rules().add(do="extract", column="x", pattern=r"(?<area>\d+)-(\d+)")
    assert rules.apply(pl.DataFrame({"x": ["tel 030-12", "none"]})).to_dicts() == [
        {"x": "tel 030-12", "area": "030", "x_2": "12"},
        {"x": "none", "area": None, "x_2": None},
    ]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"do": "derive", "column": "y", "sql": "sum(x)"}, "field sql"),
        ({"do": "derive", "column": "y", "sql": "z + 1"}, "field sql.*z"),
        ({"do": "derive", "column": "y", "sql": "random()"}, "field sql"),
        ({"do": "derive", "column": "y", "sql": "(select 1 from 'no-such.csv')"}, "field sql"),
        ({"do": "derive", "column": "y", "sql": "(x || 'a')::int"}, "field sql"),
        ({"do": "extract", "column": "x", "pattern": "a"}, "no group"),
        ({"do": "extract", "column": "x", "into": ["a", "a"]}, "2 different names"),
        ({"do": "check", "column": "x", "min": 0, "flag_column": "x"}, "already"),
    ],
)
def test_a_mistake_names_its_rule(rule, message):
    with pytest.raises(RuleError, match=f"Rule 1.*{message}"):
        aq.Rules([rule]).apply(pl.DataFrame({"x": [1]}))
