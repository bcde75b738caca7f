"""A cleaned view works wherever a dataset does, and is written with an account."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.errors import OutputError, QueryError

RULES = aq.Rules(
    [
        {"do": "mark_missing", "column": "x", "values": [99999]},
        {"do": "check", "column": "y", "min": 0, "on_fail": "drop"},
        {"do": "trim", "column": "g"},
    ]
)


@pytest.fixture(scope="module")
def dirty():
    rng, rows = np.random.default_rng(0), 60_000
    x = np.where(rng.random(rows) < 0.02, 99999, rng.lognormal(2, 0.5, rows))
    return pl.DataFrame(
        {"x": x, "y": rng.normal(2, 1, rows), "g": rng.choice(["a", " a", "b"], rows)}
    )


@pytest.fixture(scope="module")
def truth(dirty):
    return dirty.filter(pl.col("y") >= 0).with_columns(
        pl.col("x").replace(99999, None), pl.col("g").str.strip_chars()
    )


@pytest.fixture(scope="module")
def view(dirty, tmp_path_factory):
    return aq.partition(dirty, tmp_path_factory.mktemp("dirty")).clean(RULES)


@pytest.mark.parametrize("statistic", ["count", "sum", "mean", "std", "median", "max"])
def test_intervals_cover_the_cleaned_table(view, truth, statistic):
    expected = getattr(truth["x"], statistic)()
    assert view.estimate(statistic, "x", fraction=1).value == pytest.approx(expected)
    view.estimate("mean", "x")  # This pass finds the range that 99999 hid.
    question = {"where": "y > -1", "fraction": 0.05}
    estimates = [view.estimate(statistic, "x", seed=seed, **question) for seed in range(20)]
    assert all(estimate.fraction < 0.06 for estimate in estimates)
    assert sum(e.low <= expected <= e.high for e in estimates) >= 17
    if statistic == "mean":
        assert estimates[0].high - estimates[0].low < 2 * 3.92 * truth["x"].std() / np.sqrt(3000)


def test_no_stale_statistic_is_shown(view, truth):
    profile = view.profile(fraction=1)
    assert (profile.n_rows, profile["x"].max, profile["g"].distinct.value) == (
        truth.height,
        truth["x"].max(),
        2,
    )
    assert view.sql("select count(*), min(y) from data", fraction=1).to_frame().row(0)[::3] == (
        truth.height,
        truth["y"].min(),
    )
    assert view.estimate("distinct", "g").value == 2


def test_untouched_columns_keep_their_statistics(view):
    renamed = aq.open(view.path).clean(aq.Rules().add(do="rename", column="y", to="z"))
    assert renamed.estimate("mean", "z").rows_read == 0


@pytest.mark.slow
def test_the_rest_of_a_dataset_works(view, truth, shuffled):
    assert view.randomness().passed
    assert view.compare_sampling("x").truth == pytest.approx(truth["x"].mean())
    assert view.bootstrap("mean", "x").value == pytest.approx(truth["x"].mean(), rel=0.03)
    assert sum(view.map_blocks(len, processes=True)) == shuffled(view).n_rows == truth.height


def test_the_effect_is_estimated(view, dirty, truth):
    effect = view.effect()
    assert effect.counts[0].value == (dirty["x"] == 99999).sum()
    assert effect.rows_kept.value == truth.height
    before, after = effect.statistics("x").values()
    assert (before["max"].value, after["mean"].value) == (99999, pytest.approx(truth["x"].mean()))
    assert effect.distribution("g").filter(when="after")["label"].to_list() == ["a", "b"]


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.aq"])
@pytest.mark.parametrize("is_original_there", [True, False])
def test_writing(dirty, truth, tmp_path, name, is_original_there):
    dirty.write_csv(source := tmp_path / "source.csv")
    view = aq.partition(source, tmp_path / "source.aq").clean(RULES)
    if not is_original_there:
        source.write_text("x\n1\n")
    report = view.write(tmp_path / name)
    assert_frame_equal(aq.scan(report.path).collect(), truth, check_row_order=name != "out.aq")
    assert report.counts == [
        (dirty["x"] == 99999).sum(),
        dirty.height - truth.height,
        (dirty.filter(pl.col("y") >= 0)["g"] == " a").sum(),
    ]
    dropped = aq.scan(report.dropped_path).collect().sort("source_row")
    assert_frame_equal(dropped.drop("source_row", "reason"), dirty[dropped["source_row"]])
    assert (dropped.height, dropped["reason"][0][:20]) == (report.counts[1], "rule 2: check that y")
    with pytest.raises(OutputError, match="exists"):
        view.write(tmp_path / name)


def test_the_source_is_never_replaced_and_a_cancelled_write_leaves_nothing(write, tmp_path):
    def cancel(stage, done):
        raise aq.Cancelled

    view = aq.partition(source := write("x,y,g\n1,-1,a\n"), tmp_path / "t.aq").clean(RULES)
    with pytest.raises(OutputError, match="source itself"):
        view.write(source, overwrite=True)
    with pytest.raises(aq.Cancelled):
        view.write(tmp_path / "out.parquet", progress=cancel)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.aq", "table.csv"]


def test_new_dropped_rows_are_as_private_as_the_output(write, tmp_path):
    (target := write("old", "out.csv")).chmod(0o600)
    report = aq.clean(write("x,y,g\n1,-1,a\n"), target, RULES, overwrite=True)
    assert {path.stat().st_mode & 0o777 for path in (target, report.dropped_path)} == {0o600}


def test_intended_types_go_into_outputs(shuffled, write, tmp_path):
    shuffled(write("x\n" + "2\n" * 20 + "12kg\n")).write(tmp_path / "out.parquet")
    column = aq.profile(tmp_path / "out.parquet")["x"]
    assert (column.mean, column.errors) == (2, 1)


@pytest.mark.slow
def test_the_profile_of_a_view_is_that_of_its_rows_whichever_columns_changed(flights):
    rules = [
        {"do": "rename", "column": "dest", "to": "to"},
        {"do": "drop_columns", "column": "year"},
    ]
    for more in ([], [{"do": "clip", "column": "air_time", "max": 100}]):
        view = flights.clean(aq.Rules(rules + more))
        ours, rows = view.profile().to_frame(), view.scan().collect()
        assert_frame_equal(ours, aq.profile(rows).to_frame())


def test_a_filter_is_a_dataset_that_reads_nothing_until_asked(view, truth, monkeypatch):
    learned = view.clean(aq.Rules().add(do="fill", column="x", strategy="median"))
    with monkeypatch.context() as patch:
        patch.setattr(type(view.blocks.base), "_read_table", None)
        small = learned.filter("y < 1").filter("g = 'a'")
    chosen = truth.with_columns(pl.col("x").fill_null(truth["x"].median())).filter(
        pl.col("y") < 1, g="a"
    )
    assert_frame_equal(small.scan().collect(), chosen, check_row_order=False)
    assert small.blocks.bounds("y") == (0, 1)
    with pytest.raises(QueryError, match="z"):
        view.filter("z > 1")


def test_duplicates_are_dropped_from_a_query_whose_order_varies(tmp_path):
    query = pl.LazyFrame({"x": np.arange(999) % 100}).select(pl.col("x").shuffle())
    done = aq.clean(query, tmp_path / "out.parquet", aq.Rules().add(do="drop_duplicates"))
    assert sorted(pl.read_parquet(done.path)["x"]) == list(range(100))
