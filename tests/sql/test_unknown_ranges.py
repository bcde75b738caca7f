"""Values with no known range are computed exactly once, and estimated from then on."""

import json

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.sql import expression_stats

ROWS = 100_000
MINUTES = "date_diff('minute', a, b)"
PARSING = aq.Rules(
    [
        {"do": "replace", "column": "fare", "pattern": "[$]", "replacement": ""},
        {"do": "cast", "column": "fare", "to": "number"},
    ]
)


@pytest.fixture(scope="module")
def frame():
    i, rng = np.arange(ROWS), np.random.default_rng(0)
    minutes = pl.Series(np.where(i % 10_001 == 0, 500_000, 60 + i % 10))
    start, price = pl.Series(i * 10**6).cast(pl.Datetime("us")), rng.lognormal(3, 1, ROWS)
    return pl.DataFrame({"minutes": minutes, "a": start, "g": i % 3, "price": price}).with_columns(
        b=pl.col("a") + pl.duration(minutes=minutes),
        fare=pl.format("${}.00", minutes),
        cost=price * rng.uniform(0.5, 0.9, ROWS),
    )


@pytest.fixture
def trips(frame, tmp_path):
    return aq.partition(frame.drop("minutes"), tmp_path / "trips.aq", block_rows=2500)


def assert_estimated(estimate, truths):
    rows = estimate.to_frame()
    assert not estimate.exact
    assert estimate.fraction < 0.11
    low, high = (rows[:, end].to_numpy() for end in (-2, -1))
    assert np.all((low <= truths) & (truths <= high) & (high - low < 0.05 * np.array(truths)))


@pytest.mark.parametrize(("x", "stop"), [(MINUTES, {}), ("fare", {"fraction": 0.05})])
def test_the_first_answer_is_exact_and_later_ones_are_estimated(trips, frame, x, stop):
    def opened():
        return aq.open(trips.path).clean(PARSING) if x == "fare" else aq.open(trips.path)

    [first] = opened().estimate_steps("sum", x, where="g = 0", **stop)
    assert (first.exact, first.value) == (True, frame.filter(g=0)["minutes"].sum())
    whole = opened().estimate("std", x)
    assert (whole.rows_read, whole.value) == (0, pytest.approx(frame["minutes"].std()))
    means = frame.group_by("g").agg(pl.mean("minutes")).sort("g")["minutes"].to_list()
    assert_estimated(opened().estimate("mean", x, by="g", fraction=0.1, confidence=0.999), means)
    query = f"select avg({x}) filter (where g = 1) from data"
    assert_estimated(opened().sql(query, fraction=0.1, confidence=0.999), means[1:2])


def test_a_useless_range_is_replaced(trips, frame):
    margin, truth = "(price - cost) / price", 1 - frame["cost"] / frame["price"]
    assert trips.estimate("mean", margin, fraction=0.05).value == pytest.approx(truth.mean())
    later, truth = trips.estimate("mean", margin, where="g = 0", fraction=0.1), truth[::3]
    assert_estimated(later, [truth.mean()])
    assert later.high - later.low < 1.2 * 3.92 * truth.std() / np.sqrt(len(truth) / 10)


@pytest.mark.parametrize("x", ["replace(g::text, '0', 'x')::int", "pow(price, 0.1) / g"])
def test_rows_that_fail_without_their_filter_are_not_forgotten(trips, x):
    first = trips.estimate("mean", x, where="g > 0", fraction=0.05)
    later = trips.estimate("mean", x, where="g > 0 and cost > 0", fraction=0.1, confidence=0.999)
    assert (first.exact, later.exact) == (True, False)
    assert later.low <= first.value <= later.high
    if "replace" in x:
        with pytest.raises(aq.AliquotError, match="convert"):
            trips.estimate("mean", x)
    else:
        assert trips.estimate("mean", x).value == np.inf


def test_what_holds_in_every_row_is_not_recorded_under_its_filter_too(trips):
    trips.estimate("mean", MINUTES, where="a > '1970-01-01 01:00'")
    assert len(list(trips.path.glob("*/expression-*.json"))) == 1


def test_what_depends_on_the_clock_is_not_kept(trips):
    for _ in range(2):
        assert trips.estimate("mean", "date_diff('day', a, current_date)").rows_read == ROWS


def test_a_damaged_record_is_made_again(trips):
    truth = trips.estimate("mean", MINUTES).value
    [path] = trips.path.glob("*/expression-*.json")
    content = json.loads(path.read_text())
    content["stats"]["moments"]["mean"] += 1
    path.write_text(json.dumps(content))
    assert aq.open(trips.path).estimate("mean", MINUTES).value == pytest.approx(truth)
    assert aq.open(trips.path).estimate("mean", MINUTES).rows_read == 0


def test_a_read_only_dataset_remembers_while_it_is_open(trips, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(expression_stats, "write_frame", refuse)
    assert [trips.estimate("mean", MINUTES).rows_read for _ in range(2)] == [ROWS, 0]


def test_an_unexpected_error_while_recording_reaches_the_caller(trips, monkeypatch):
    monkeypatch.setattr(expression_stats, "beyond", None)
    with pytest.raises(TypeError, match="not callable"):
        trips.estimate("mean", MINUTES)


def test_a_split_can_be_overwritten_after_a_question_about_a_part(trips, tmp_path):
    aq.split(trips, tmp_path / "out", blocks=True)
    assert aq.open(tmp_path / "out" / "train").estimate("mean", MINUTES).exact
    aq.split(trips, tmp_path / "out", blocks=True, overwrite=True)


def test_a_profile_and_an_effect_allow_for_parsed_extremes(frame, shuffled):
    rows = frame.select("fare", y=pl.col("price") % 1)
    cleaned = shuffled(rows, block_rows=2500).clean(PARSING)
    mean = cleaned.effect().statistics("fare")["after"]["mean"]
    assert (mean.exact, mean.value) == (True, pytest.approx(frame["minutes"].mean()))
    [pair] = cleaned.profile(fraction=0.05).associations
    truth = np.corrcoef(frame["minutes"], rows["y"])[0, 1]
    assert pair.strength.value == pytest.approx(truth, abs=1e-4)


def test_a_quantile_among_ties_does_not_stop_by_luck(shuffled):
    dataset = shuffled(pl.DataFrame({"x": np.arange(ROWS) % 10}), block_rows=500)
    lasts = [list(dataset.estimate_steps("median", "x", seed=seed))[-1] for seed in range(20)]
    assert sum(last.low <= 4.5 <= last.high for last in lasts) >= 19
