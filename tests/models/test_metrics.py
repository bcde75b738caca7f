from functools import partial
from statistics import fmean, pvariance

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics as theirs

from aliquot.models.metrics import METRICS, Curve, Step
from aliquot.models.settings import Target


def against_the_rest(score, truth, outputs, scored, **weights):
    return np.mean([score(truth == code, outputs[:, code], **weights) for code in scored])


def of_guesses(score, truth, outputs, scored, **weights):
    return score(truth, outputs.argmax(axis=1), **weights)


CLASSIFICATION = {
    "roc_auc": partial(against_the_rest, theirs.roc_auc_score),
    "average_precision": partial(against_the_rest, theirs.average_precision_score),
    "accuracy": partial(of_guesses, theirs.accuracy_score),
    "balanced_accuracy": partial(of_guesses, theirs.balanced_accuracy_score),
    "f1": lambda truth, outputs, scored, **weights: theirs.f1_score(
        truth, outputs.argmax(axis=1), labels=scored, average="macro", **weights
    ),
    "log_loss": lambda truth, outputs, _, **weights: theirs.log_loss(truth, outputs, **weights),
}
REGRESSION = {
    "r2": lambda truth, errors: 1 - fmean(errors**2) / pvariance(truth.tolist()),
    "rmse": lambda _, errors: fmean(errors**2) ** 0.5,
    "mae": lambda _, errors: fmean(abs(errors)),
}


@given(st.integers(0, 999), st.integers(2, 4))
def test_every_metric_is_the_usual_one_with_ties_and_weights(seed, classes):
    rng = np.random.default_rng(seed)
    truth, votes = np.arange(60) % classes, rng.integers(1, 4, (60, classes))
    outputs, scored = votes / votes.sum(axis=1, keepdims=True), list(range(classes))
    weights = np.append(np.ones(classes), rng.integers(0, 2, 60 - classes))
    for name, score in CLASSIFICATION.items():
        expected = score(truth, outputs, scored, sample_weight=weights)
        answers = outputs.argmax(axis=1) if METRICS[name].is_of_labels else outputs
        assert METRICS[name].prepare(truth, answers, scored)(weights) == pytest.approx(expected)
    truth, outputs = rng.normal(1e6, 1, (2, 60))
    for name, score in REGRESSION.items():
        expected = score(truth[weights > 0], (truth - outputs)[weights > 0])
        assert METRICS[name].prepare(truth, outputs, [])(weights) == pytest.approx(expected)
    assert {*CLASSIFICATION, *REGRESSION} == set(METRICS)


@pytest.mark.parametrize(("name", "share"), [("roc_auc", 0.3), ("average_precision", 0.05)])
def test_intervals_hold(name, share):
    rng, metric = np.random.default_rng(0), METRICS[name]
    target = Target.fit("y", pl.Series([0, 0, 1]), None)

    def draw(rows):
        truth = (rng.random(rows) < share).astype(int)
        chance = norm.cdf(rng.normal(1.5 * truth))
        return truth, np.stack([1 - chance, chance], axis=1)

    true = metric.value(target, *draw(500_000))
    figures = [metric.figure(target, *draw(1000), np.arange(1000) % 20, 0.95) for _ in range(300)]
    assert 0.92 <= np.mean([figure.low <= true <= figure.high for figure in figures]) <= 0.99


@pytest.mark.parametrize(("name", "outputs"), [("r2", [1.0, 2.0]), ("mae", [1.0, np.nan])])
def test_a_score_that_the_rows_cannot_give_is_nan(name, outputs):
    target = Target.fit("y", pl.Series([0.5, 1.5]), None)
    figure = METRICS[name].figure(target, np.ones(2), np.array(outputs), np.zeros(2, int), 0.95)
    assert np.isnan(figure.value)


def test_a_flawless_score_on_few_rows_is_not_certain():
    truth, target = np.arange(40) % 2, Target.fit("y", pl.Series([0, 1]), None)
    figure = METRICS["accuracy"].figure(target, truth, np.eye(2)[truth], np.arange(40) % 20, 0.95)
    assert (figure.value, figure.low) == (1, pytest.approx(1 - 3 / 40, abs=0.001))


@pytest.mark.parametrize(("metric", "sign"), [("r2", -1), ("rmse", 1)])
def test_the_curve_levels_off_when_little_is_left_to_gain(metric, sign):
    def curve(count):
        scores = [1 + sign * 0.1 / k for k in range(1, count + 1)]
        return Curve(metric, tuple(Step(k, 1, 0, s, scores[0]) for k, s in enumerate(scores, 1)))

    assert not curve(8).has_levelled(0.01, batch=4)
    assert curve(11).has_levelled(0.01, batch=4)
