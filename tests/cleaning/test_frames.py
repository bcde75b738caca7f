"""Rules do to a frame what they do to a dataset, and fit into scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import aliquot as aq

RULES = aq.Rules(
    [
        {"do": "trim", "column": "country"},
        {"do": "fill", "column": "country", "value": "unknown"},
        {"do": "cast", "column": "age", "to": "integer"},
        {"do": "filter", "where": "user > 2"},
        {"do": "drop_duplicates", "columns": ["user", "age"]},
        {"do": "fill", "column": "x", "strategy": "median"},
        {"do": "check", "column": "x", "outliers": "tukey", "on_fail": "drop"},
        {"do": "derive", "column": "^a$", "sql": "x * age"},
        {"do": "rename", "column": "user", "to": "who"},
    ]
)


@pytest.fixture(scope="module")
def rows():
    rng, count = np.random.default_rng(0), 600
    return pl.DataFrame(
        {
            "user": rng.integers(40, size=count),
            "country": rng.choice(["DE", " FR", "NA", ""], count),
            "age": rng.choice(["20", "31", "47", "old", *map(str, range(50, 70))], count),
            "x": pl.Series(rng.lognormal(size=count)).scatter(range(0, count, 9), None),
            "y": rng.normal(size=count),
        }
    )


def test_each_kind_of_frame_gives_what_a_dataset_does(rows, tmp_path):
    truth = pl.read_parquet(aq.clean(rows, tmp_path / "out.parquet", RULES).path)
    assert set(truth["country"]) == {"DE", "FR", "NA", "unknown"}
    assert_frame_equal(RULES.apply(rows), truth)
    for engine in ("in-memory", "streaming"):
        assert_frame_equal(RULES.apply(rows.lazy()).collect(engine=engine), truth)
    assert_frame_equal(pl.from_pandas(RULES.apply(rows.to_pandas())), truth, check_dtypes=False)


def test_a_lazy_frame_is_not_run():
    def fail(rows):
        raise ZeroDivisionError

    query = pl.LazyFrame({"x": [1]}).map_batches(fail)
    rules = aq.Rules().add(do="derive", column="y", sql="x / 2").add(do="drop_duplicates")
    assert rules.apply(query).collect_schema() == {"x": pl.Int64, "y": pl.Float64}


def test_pandas_keeps_its_index_and_its_other_columns():
    frame = pd.DataFrame(
        {"x": [1, -2, 3], 7: pd.Categorical(["b", "a", "b"], ["b", "a"], ordered=True)},
        pd.Index(["p", "q", "p"], name="key"),
    )
    rules = aq.Rules().add(do="filter", where="x > 0").add(do="derive", column="y", sql="x * 2")
    pd.testing.assert_frame_equal(rules.apply(frame), frame[frame.x > 0].assign(y=[2, 6]))


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_a_pipeline_learns_from_each_training_fold_alone(rows, shuffled, kind):
    filling = aq.Rules().add(do="fill", column="x", strategy="mean").add(do="filter", where="y > 0")
    rules = shuffled(rows).clean(filling).rules.add(do="drop_columns", column="user")
    pipeline = make_pipeline(rules.transformer(), LinearRegression())
    found = cross_validate(
        pipeline,
        kind(rows["user", "x"]),
        rows["y"].to_numpy(),
        cv=aq.Folds(3, group="user"),
        return_estimator=True,
        return_indices=True,
        error_score="raise",
    )
    for fitted, train in zip(found["estimator"], found["indices"]["train"], strict=True):
        [fill, _] = fitted[0].rules_
        assert fill.fitted["x"] == pytest.approx(rows["x"][train].mean())
    step = pickle.loads(pickle.dumps(fitted))[0]
    new = step.transform(kind(pl.DataFrame({"other": 1, "x": None, "user": 1})))
    assert (list(new.columns), list(new["x"])) == (["x"], [fill.fitted["x"]])
    with pytest.raises(aq.AliquotError, match="Polars or pandas"):
        step.transform(np.zeros((1, 2)))


@pytest.mark.parametrize("how", [{}, {"group": "user"}, {"stratify": "country"}])
def test_folds_are_those_of_a_split(rows, tmp_path, how):
    parts = aq.split(rows, tmp_path / "parts", folds=3, seed=2, **how)
    X, y = rows.to_pandas().drop(columns="country"), rows.to_pandas()["country"]
    for name, (train, test) in zip(
        parts.sizes, aq.Folds(3, seed=2, **how).split(X, y), strict=True
    ):
        assert_frame_equal(rows[test], parts.scan(name).collect())
        assert sorted([*train, *test]) == list(range(rows.height))


def test_folds_by_time_never_train_on_the_future(rows):
    folds = aq.Folds(4, time="x", gap=0.05)
    pairs = list(folds.split(rows))
    assert len(pairs) == folds.get_n_splits() == 3
    for train, test in pairs:
        assert rows["x"][train].max() + 0.05 <= rows["x"][test].min()
        assert not rows["x"][train].has_nulls()


def test_folds_take_arrays_and_groups_as_scikit_learn_gives_them():
    X, y, groups = np.zeros((60, 2)), np.arange(60) % 10 == 0, np.arange(60) // 4
    assert [y[test].sum() for _, test in aq.Folds(3, stratify="y").split(X, y)] == [2, 2, 2]
    for train, test in aq.Folds(3).split(X, y, groups):
        assert not set(groups[train]) & set(groups[test])


def test_pandas_integers_with_gaps_keep_every_digit():
    frame = pl.DataFrame({"n": [2**60 + 1, -9]}).to_pandas()
    rules = aq.Rules().add(do="mark_missing", column="n", values=[-9])
    cleaned = rules.add(do="derive", column="big", sql="n > 0").apply(frame)
    assert (cleaned["n"][0], list(map(str, cleaned.dtypes))) == (2**60 + 1, ["Int64", "boolean"])
    assert eval(repr(rules), {"Rules": aq.Rules}) == rules
