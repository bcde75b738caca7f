"""Members grow while that helps. Sizes are scaled down, so that the tables can be small."""

import threading

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import aliquot as aq
from aliquot.errors import Cancelled
from aliquot.models.learners import MODELS
from aliquot.models.metrics import Curve, Step


@pytest.fixture(autouse=True)
def _small_members(monkeypatch):
    monkeypatch.setattr("aliquot.models.growth._FIRST_ROWS", (500, 500))


@pytest.fixture(scope="module")
def rows():
    """`smooth` is a line. `deep` is a chessboard, whose squares a small member cannot make out."""
    rng = np.random.default_rng(0)
    (a, b), noise = rng.random((2, 40_000)), rng.normal(0, 0.1, 40_000)
    deep = (a // 0.05 + b // 0.05) % 2
    return pl.DataFrame({"a": a, "b": b, "smooth": a + b + noise, "deep": deep + noise})


@pytest.fixture(scope="module", params=[None, 10_000], ids=["all blocks", "a sample"])
def dataset(rows, tmp_path_factory, request):
    rows[:35_000].write_parquet(path := tmp_path_factory.mktemp("growth") / "t.parquet")
    return aq.partition(path, path.with_suffix(".aq"), block_rows=1000, keep=request.param)


def train(dataset, rows, target, model, **options):
    return dataset.train(target, features=["a", "b"], model=model, test=rows[35_000:], **options)


def member_rows(model):
    return [steps[0].rows for steps in model.curve.ensembles]


def test_a_smooth_table_takes_few_rows(dataset, rows):
    model = train(dataset, rows, "smooth", "linear")
    assert (member_rows(model), model.rows_used) == ([500, 2000], 4000)
    assert model.report.stopped == "neither more nor larger members helped"
    assert model.score.value == pytest.approx(
        model.with_reference().report.reference.score.value, rel=0.002
    )


def test_members_grow_to_all_rows_where_small_ones_fall_short(dataset, rows):
    model = train(dataset, rows, "deep", KNeighborsRegressor())
    x, y = rows.select("a", "b").to_numpy(), rows["deep"].to_numpy()
    whole = KNeighborsRegressor().fit(x[:35_000], y[:35_000])
    assert member_rows(model) == [500, 2000, model.rows_used]
    assert model.rows_used + model.report.validation_rows == 35_000
    assert model.score.value == pytest.approx(r2_score(y[35_000:], whole.predict(x[35_000:])), 0.03)
    fixed = train(dataset, rows, "deep", KNeighborsRegressor(), member_rows=2000)
    assert fixed.score.high < 0.8 * model.score.value


def test_memory_limits_a_member_and_a_note_says_so(dataset, rows):
    model = train(dataset, rows, "deep", KNeighborsRegressor(), memory="1MB")
    assert 4000 < member_rows(model)[-1] < 10**6 / (3 * 24)
    assert len(model.ensemble.members) > 1
    assert "1.0 MB of memory holds only" in model.notes[-1]


def test_a_budget_or_a_watcher_ends_the_growth(dataset, rows):
    tree = DecisionTreeRegressor(max_depth=2)
    assert train(dataset, rows, "deep", tree, seconds=0).rows_used == 1000
    assert train(dataset, rows, "deep", tree, watch=lambda curve: True).rows_used == 1000
    assert train(dataset, rows, "deep", tree, fraction=0.2).rows_used == pytest.approx(7000, 0.05)


def test_no_gain_between_members_that_differ_widely_proves_nothing():
    def helps(*alone):
        steps = (Step(1 + i % 2, 1, 0, 0.5, score) for i, score in enumerate(alone))
        return Curve("r2", tuple(steps)).larger_members_help(0.002)

    assert not helps(0.49, 0.49, 0.5, 0.5)
    assert helps(0.49, 0.49, 0.51, 0.51)
    assert helps(0.46, 0.5, 0.5, 0.5)


def test_a_small_table_gets_one_model_and_still_a_curve(orders):
    model = orders.train("amount", model="tree", drop="large")
    assert (member_rows(model), len(model.ensemble.members)) == ([100, 529, 2800], 1)
    assert model.score == model.with_reference().report.reference.score
    assert orders.train("amount", model=KNeighborsRegressor(150)).rows_used == 2800


def test_boosting_that_runs_out_of_rounds_takes_larger_steps(rows, shuffled, monkeypatch):
    few_rounds = [clone(own).set_params(max_iter=10) for own in MODELS["boosting"]]
    monkeypatch.setitem(MODELS, "boosting", few_rounds)
    dataset = shuffled(rows[:2000].drop("deep"), block_rows=200)
    model, as_told = dataset.train("smooth"), dataset.train("smooth", params={"learning_rate": 0.1})
    assert ("doubled" in model.notes[0], as_told.notes) == (True, [])
    assert model.score.low > as_told.score.high


@pytest.mark.parametrize("model", ["boosting", "forest"])
def test_a_member_reports_between_trees_and_can_be_cancelled(orders, model):
    def progress(stage, done):
        assert threading.current_thread() is threading.main_thread()
        if stage.startswith("Training") and 0 < done < 1:
            raise Cancelled("Enough.")

    endless = {"max_iter" if model == "boosting" else "n_estimators": 10**4}
    with pytest.raises(Cancelled, match="Enough"):
        orders.train("amount", model=model, params=endless, progress=progress)


@pytest.mark.parametrize("model", ["boosting", "forest"])
def test_reporting_does_not_change_a_member(orders, model):
    params = {"max_iter" if model == "boosting" else "n_estimators": 7}
    trained = orders.train("amount", model=model, params=params, member_rows=4000)
    holdout, [member] = trained.held_out.holdout, trained.ensemble.members
    training = holdout.collect(holdout.training)
    matrix = trained.ensemble.features.transform(training)
    plain = clone(member.estimator).fit(matrix, training["amount"].to_numpy())
    assert (plain.predict(matrix) == member.outputs(matrix)).all()


def test_an_estimator_that_tells_nothing_still_shows_life(orders):
    reports = threading.Semaphore(0)

    class Slow(Ridge):
        def fit(self, x, y):
            assert all(reports.acquire(timeout=60) for _ in range(3))
            return super().fit(x, y)

    def progress(stage, done):
        if stage.startswith("Training 1 member on about 2,800 rows"):
            reports.release()

    assert orders.train("amount", model=Slow(), member_rows=4000, progress=progress).rows_used
