import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, f1_score, precision_score, recall_score
from tests.released import writer

import aliquot as aq
from commands import aliquot


@pytest.fixture(scope="module")
def rows():
    """The rare class comes first in order, and its true probability is logistic."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    is_fraud = 2 * x - 4 + rng.logistic(size=len(x)) > 0
    return pl.DataFrame({"x": x, "y": np.where(is_fraud, "fraud", "ok")})


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    dataset = aq.partition(rows[:15_000], tmp_path_factory.mktemp("fraud"), block_rows=1500)
    return dataset.train("y", model="linear", metric="f1", test=rows[15_000:])


@pytest.mark.parametrize("threshold", [0.0123, 0.3, 0.5])
def test_scores_follow_the_threshold_and_it_is_saved(model, rows, tmp_path, threshold):
    chosen, test = model.with_threshold(threshold), rows[15_000:]
    chosen.save(tmp_path / "m.aqm")
    loaded = aq.load_model(tmp_path / "m.aqm")
    found = loaded.predict(test)
    truth, is_flagged = test["y"] == "fraud", found["prediction"] == "fraud"
    assert is_flagged.equals(found["probability_fraud"] >= threshold)

    row = loaded.thresholds().filter(threshold=threshold).row(0, named=True)
    assert row["precision"] == pytest.approx(precision_score(truth, is_flagged))
    assert row["recall"] == pytest.approx(recall_score(truth, is_flagged))
    assert [row["f1"], loaded.score.value] == pytest.approx([f1_score(truth, is_flagged)] * 2)
    exact = binomtest((truth & is_flagged).sum(), truth.sum()).proportion_ci()
    assert (row["recall_low"], row["recall_high"]) == pytest.approx(tuple(exact))
    counts = confusion_matrix(test["y"], found["prediction"])
    assert chosen.confusion()["rows"].to_list() == counts.ravel().tolist()
    assert f"at a threshold of {threshold} " in repr(loaded.with_threshold(0.9))


def test_a_threshold_is_chosen_on_the_validation_rows(model):
    validation = model.held_out.validation.select("x", "y")

    def scored(metric, *threshold, **aim):
        found = model.with_threshold(*threshold, **aim).predict(validation)["prediction"]
        return metric(validation["y"], found, pos_label="fraud")

    assert 0.6 <= scored(precision_score, precision=0.6) < 0.65
    assert 0.9 <= scored(recall_score, recall=0.9) < 0.92
    assert scored(f1_score, "f1") >= max(scored(f1_score, own) for own in (0.1, 0.2, 0.3, 0.5))


def test_calibration_tells_true_probabilities_from_inflated_ones(model, rows, shuffled):
    def misses(model):
        bins = model.calibration()
        assert bins["rows"].sum() == model.report.test_rows
        return (~bins["predicted"].is_between(bins["observed_low"], bins["observed_high"])).mean()

    balanced = shuffled(rows, block_rows=2000).train(
        "y", model="linear", params={"class_weight": "balanced"}
    )
    assert misses(model) < 0.15 < 0.6 < misses(balanced)
    assert model.calibration()["predicted"].max() > 0.8


def test_what_has_no_threshold_says_so(model, orders):
    with pytest.raises(aq.AliquotError, match="Give one of"):
        model.with_threshold(0.5, recall=0.5)
    with pytest.raises(aq.AliquotError, match="'zip' has 3 classes"):
        orders.train("zip", model="tree", features="price").with_threshold(0.5)
    with pytest.raises(aq.AliquotError, match="No threshold gives that precision"):
        orders.train("large", model="tree", features="zip").with_threshold(precision=0.99)
    old = aq.load_model(writer.MODEL_FILES / "format-2" / "logistic-rules.aqm")
    assert old.with_threshold(0.2).threshold == 0.2
    with pytest.raises(aq.AliquotError, match="Train it again"):
        old.thresholds()


def test_the_commands_take_a_threshold(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows[:2000].write_csv("t.csv")
    assert "recall=0.9" in aliquot("train", "t.csv", "y", "--threshold=high").err
    text = aliquot("train", "t.csv", "y", "m.aqm", "--model=linear", "--threshold=recall=0.9").out
    assert f"from a probability of {aq.load_model('m.aqm').threshold}" in text
    saved, strict = (
        aliquot("predict", "m.aqm", "t.csv", *own).out for own in ([], ["--threshold=0.5"])
    )
    assert saved.count("\nfraud") > 5 * strict.count("\nfraud") > 0


@pytest.mark.parametrize(
    ("classes", "given", "positive"),
    [
        ((False, True), None, "true"),
        ((0, 1), None, "1"),
        ((False, True), False, "false"),
        (("fraud", "ok"), None, "fraud"),
        (("fraud", "ok"), "ok", "ok"),
    ],
)
def test_the_threshold_is_of_the_positive_class(shop, classes, given, positive):
    rows = shop[:600].select(
        "price",
        y=pl.when(pl.col("amount") > -0.3).then(pl.lit(classes[1])).otherwise(pl.lit(classes[0])),
    )
    model = aq.open(rows).train("y", model="linear", positive=given).with_threshold(0.3)
    found = model.predict(rows)
    flagged = found["prediction"].cast(pl.String) == positive
    assert flagged.to_list() == (found[f"probability_{positive}"] >= 0.3).to_list()


def test_a_positive_class_must_be_one_of_the_two(orders):
    with pytest.raises(aq.AliquotError, match="positive is 'yes'"):
        orders.train("large", positive="yes")
