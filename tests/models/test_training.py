import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import dump_svmlight_file, make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import LinearSVC

import aliquot as aq
from aliquot.engine.columns import ROW
from samples import every_type, odd_names

QUICK = {"boosting": {"max_iter": 30}, "forest": {"n_estimators": 8}}


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.seen_ = set(y)
        return self

    def predict(self, x):
        return np.zeros(len(x))


@pytest.mark.parametrize("model", ["boosting", "linear", "tree", "forest"])
def test_text_dates_and_gaps_need_no_preparation(orders, model):
    options = {"model": model, "params": QUICK.get(model), "member_rows": 1200}
    numbers = orders.train("amount", drop="large", **options)
    classes = orders.train("large", drop="amount", **options)
    assert (numbers.metric, classes.metric) == ("r2", "roc_auc")
    assert numbers.score.low > 0.7 > 0.01 > abs(numbers.baseline)
    assert classes.score.low > 0.88 > classes.baseline == 0.5
    assert "'id'" in numbers.notes[0]
    assert not numbers.report.leaks


@pytest.mark.parametrize("estimator", [LinearSVC(), LinearDiscriminantAnalysis(), BernoulliNB()])
def test_any_estimator_gives_probabilities(orders, shop, estimator):
    model = orders.train("large", drop="amount", model=estimator, member_rows=1200)
    assert roc_auc_score(shop["large"], model.predict(shop)["probability_true"]) > 0.85
    assert not hasattr(estimator, "classes_")


def test_the_score_is_that_of_the_predictions_for_a_test_table(shop, shuffled, tmp_path):
    aq.split(shop, tmp_path, sizes={"train": 0.75, "test": 0.25})
    dataset, test = shuffled(tmp_path / "train"), aq.scan(tmp_path / "test").collect()
    model = dataset.train("large", drop="amount", model="logistic", test=tmp_path / "test")
    truth, answers = test["large"], model.predict(test)
    assert model.score.value == pytest.approx(roc_auc_score(truth, answers["probability_true"]))
    counts = confusion_matrix(truth, answers["prediction"])
    assert model.confusion()["rows"].to_list() == counts.ravel().tolist()
    with pytest.raises(aq.AliquotError, match="is the training table"):
        dataset.train("large", test=dataset)


def test_a_few_blocks_match_one_model_on_everything(shuffled):
    x, y = make_classification(60_000, 8, n_informative=5, n_classes=3, random_state=0)
    dataset = shuffled(pl.DataFrame(x[:50_000]).with_columns(y=y[:50_000]), block_rows=1000)
    test = pl.DataFrame(x[50_000:]).with_columns(y=y[50_000:])
    model = dataset.train("y", model="logistic", test=test, member_rows=2000, metric="accuracy")
    whole = LogisticRegression().fit(x[:50_000], y[:50_000]).score(x[50_000:], y[50_000:])
    assert model.score.value == pytest.approx(whole, rel=0.01)
    assert model.rows_used <= 10_000
    assert "levelled off" in model.report.stopped
    reference = model.with_reference().report.reference
    assert (reference.rows, reference.score.value) == (45_000, pytest.approx(whole, rel=0.003))


@pytest.mark.parametrize("block_rows", [100, 1000])
@pytest.mark.parametrize("way", [{}, {"group": "user"}, {"time": "when"}])
def test_no_held_out_row_is_trained_on(shuffled, way, block_rows):
    rng, y = np.random.default_rng(0), np.arange(2000) + 0.5
    frame = pl.DataFrame({"y": y, "x": y**2, "user": y // 50, "when": rng.integers(99, size=2000)})
    model = shuffled(frame, block_rows=block_rows).train("y", model=Recorder(), **way)
    seen = set().union(*(member.estimator.seen_ for member in model.ensemble.members))
    train = frame.filter(pl.col("y").is_in(seen))
    parts = [train, model.held_out.validation, model.held_out.test]
    column = way.get("group", "y")
    assert sum(part[column].n_unique() for part in parts) == frame[column].n_unique()
    assert [part.height for part in parts] == pytest.approx([1400, 200, 400], abs=60)
    if "time" in way:
        assert train["when"].max() < parts[1]["when"].min()
        assert parts[1]["when"].max() < parts[2]["when"].min()
    assert model.ensemble.features.numbers[0].mean == pytest.approx(train["x"].mean())
    assert ("user" in model.features) != ("group" in way)


def test_a_class_that_most_blocks_lack(shop, shuffled):
    labels = pl.when(pl.col("large")).then(10).otherwise(2)
    frame = shop.select("price", "zip", y=pl.when(pl.int_range(4000) < 3).then(7).otherwise(labels))
    dataset = shuffled(frame, block_rows=200)
    model = dataset.train("y", model="linear", member_rows=200, tolerance=0)
    assert {len(member.classes) for member in model.ensemble.members} == {2, 3}
    answers = model.predict(frame)
    assert answers.columns == ["prediction", "probability_2", "probability_7", "probability_10"]
    assert answers.drop("prediction").sum_horizontal().to_numpy() == pytest.approx(1)
    assert (answers["prediction"] == frame["y"]).mean() > 0.7


def test_rare_labels_get_all_rows_and_a_metric_that_suits(shuffled, monkeypatch):
    monkeypatch.setattr("aliquot.models.plan._PLANNING_ROWS", 1000)
    monkeypatch.setattr("aliquot.models.growth._FIRST_ROWS", (100, 100))
    x = np.random.default_rng(0).normal(size=(40_000, 2))
    frame = pl.DataFrame({"x": x[:, 0], "y": np.where(x.sum(axis=1) > 3, "fraud", "ok")})
    model = shuffled(frame, block_rows=100).train("y", model="linear")
    assert (model.metric, model.ensemble.target.positive) == ("average_precision", "fraud")
    assert model.rows_used == 28_000
    assert model.baseline < 0.03 < model.score.low


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_sparse_features_stay_sparse(shuffled, tmp_path, model):
    rng = np.random.default_rng(0)
    signal = rng.integers(2, size=(600, 2))
    noise = sparse.random_array((600, 3000), density=1e-3, rng=rng)
    x = sparse.hstack([sparse.csr_array(signal), noise])
    dump_svmlight_file(x.tocsr(), signal.prod(axis=1), str(path := tmp_path / "wide.svm"))
    params = {"n_estimators": 5} if model == "boosting" else None
    trained = shuffled(path).train("label", model=model, params=params)
    assert trained.ensemble.features.form == "sparse"
    assert trained.predict(path).height == 600
    assert set(trained.importance()["feature"][:2]) == {"features[0]", "features[1]"}
    with pytest.raises(aq.AliquotError, match="takes no sparse features"):
        shuffled(path).train("label", model=LinearDiscriminantAnalysis())


def test_a_table_of_mostly_zeros_is_trained_as_csr(shuffled):
    x = sparse.random_array((1000, 12), density=0.1, rng=0).toarray()
    model = shuffled(pl.DataFrame(x).with_columns(y=x.sum(axis=1))).train("y", model="linear")
    assert (model.ensemble.features.form, model.score.value > 0.99) == ("sparse", True)


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("large", pl.when("large").then(pl.col("noise"))),
        ("large", pl.col("large").cast(pl.String)),
        ("large", pl.col("amount")),
        ("amount", pl.col("amount").exp()),
    ],
)
def test_a_feature_that_gives_the_target_away_is_named(shop, shuffled, target, leak):
    dataset = shuffled(shop.select(target, "price", "zip", leak=leak), block_rows=400)
    model = dataset.train(target, model="linear")
    assert model.report.leaks == ["leak"]
    assert "'leak' alone" in repr(model)


def test_importance_finds_what_matters(classifier, monkeypatch):
    ranking = classifier.importance()
    assert ranking["feature"].gather([0, -1]).to_list() == ["price", "noise"]
    monkeypatch.setattr("aliquot.models.evaluation.MOST_FEATURES", 3)
    assert classifier.importance().equals(ranking[:3])


def test_budgets_and_a_watcher_end_training(orders):
    def rows(**options):
        return orders.train("amount", model="tree", member_rows=400, tolerance=0, **options)

    assert rows().rows_used == 2800
    assert rows(fraction=0.3).rows_used == 1200
    assert rows(seconds=0).report.stopped == "the time was spent"
    assert rows(watch=lambda curve: len(curve.steps) == 3).rows_used == 1600


def test_the_seed_decides_and_the_number_of_cores_does_not(orders, shop, monkeypatch):
    def answers(seed):
        model = orders.train(
            "amount", model="forest", params=QUICK["forest"], member_rows=800, seed=seed
        )
        return model.predict(shop[:50])

    first = answers(0)
    monkeypatch.setattr("aliquot.models.trainer.cores", lambda: 1)
    assert first.equals(answers(0))
    assert not first.equals(answers(1))


@pytest.mark.parametrize("model", ["boosting", "linear"])
def test_awkward_names_and_types(shuffled, model):
    frame = odd_names().with_columns(every_type(200))
    trained = shuffled(frame).train("*", model=model, params=QUICK.get(model), group="^a$")
    assert {"^.*$", "date", "zoned", "time", "duration", "enum", "long"} <= set(trained.features)
    answers = trained.predict(frame, keep=["^a$"])
    assert answers.columns == ["^a$", "prediction"]
    assert answers["prediction"].is_finite().all()
    assert ROW not in trained.features


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("nothing", {}, "no column 'nothing'"),
        ("day", {}, "A target holds"),
        ("id", {}, "the limit is 200"),
        ("zip", {"task": "regression"}, "holds text"),
        ("large", {"model": "deep"}, "no model 'deep'"),
        ("large", {"model": LogisticRegression}, "an instance"),
        ("large", {"model": "logistic", "metric": "r2"}, "do not go together"),
        ("large", {"params": {"depth": 3}}, "Invalid parameter"),
        ("large", {"params": {"max_iter": -1}}, "max_iter"),
        ("large", {"features": ["id"]}, "varies"),
        ("large", {"features": ["large"]}, "is the target"),
        ("large", {"time": "zip"}, "no dates or numbers"),
        ("amount", {"group": "large"}, "2 distinct values"),
        ("large", {"rows": 5}, "no option 'rows'"),
        ("large", {"batch": 0}, "at least 1"),
    ],
)
def test_bad_requests(orders, target, options, message):
    with pytest.raises(aq.AliquotError, match=message):
        orders.train(target, **options)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_too_few_rows(shop, shuffled, rows):
    with pytest.raises(aq.AliquotError, match="each need their own"):
        shuffled(shop[:rows]).train("large")


@pytest.mark.slow
def test_a_group_named_by_text_among_numbers_is_held_out_whole(write, shuffled):
    rng = np.random.default_rng(0)
    rows = (
        f"{'A' if g < 12 else ''}{g},{g},{rng.normal()},{rng.integers(2)}\n"
        for g in rng.integers(400, size=8000)
    )
    dataset = shuffled(write("user,number,x,y\n" + "".join(rows)))
    held_out = dataset.train("y", group="user", model="logistic").held_out
    trained_on = held_out.holdout.collect(held_out.holdout.training)
    assert not set(trained_on["number"]) & set(held_out.test["number"])
