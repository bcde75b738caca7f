"""Each feature on a dataset that holds only a sample, against the same call on a full shuffle."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.api import cache
from aliquot.engine.columns import ROW
from aliquot.errors import DatasetError
from aliquot.io import batches
from aliquot.sampling import further_rows
from commands import aliquot

ROWS, KEPT = 20_000, 3000
TIDY = aq.Rules(
    [
        {"do": "trim", "column": "city"},
        {"do": "mark_missing", "column": "x", "values": [-999]},
        {"do": "cast", "column": "weight", "to": "integer"},
        {"do": "drop_duplicates"},
        {"do": "rename", "column": "y", "to": "paid"},
        {"do": "filter", "where": "city != 'Lima'"},
    ]
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=ROWS).round(3)
    rows = pl.DataFrame(
        {
            "id": np.arange(ROWS),
            "user": rng.integers(0, 400, ROWS),
            "x": np.where(rng.random(ROWS) < 0.01, -999, x),
            "y": (2 * x + rng.normal(size=ROWS)).round(3),
            "city": rng.choice(["Oslo", " Oslo", "Lima", "Pune"], ROWS),
            "weight": pl.Series(rng.integers(1, 90, ROWS).astype(str)).scatter(
                [7001, 9002, 19_003], "heavy"
            ),
        }
    )
    return rows[np.where(np.arange(ROWS) % 97 == 96, np.arange(ROWS) // 2, np.arange(ROWS))]


def keep_a_sample(table, folder):
    (source := folder / "source").mkdir()
    for index, part in enumerate(table.iter_slices(7000)):
        part.write_csv(source / f"{index}.csv")
    return aq.partition(source, folder / "sample.aq", keep=KEPT, block_rows=200)


@pytest.fixture(scope="module")
def sample(table, tmp_path_factory):
    return keep_a_sample(table, tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="module")
def source(sample):
    return sample.path.parent / "source"


@pytest.fixture(scope="module")
def full(sample, source):
    return aq.partition(source, sample.path.parent / "full.aq", block_rows=2000)


@pytest.fixture(scope="module")
def tidy(table):
    cleaned = table.with_columns(
        pl.col("city").str.strip_chars(),
        pl.col("x").replace(-999, None),
        pl.col("weight").cast(pl.Int64, strict=False),
    )
    return (
        cleaned.unique(maintain_order=True).rename({"y": "paid"}).filter(pl.col("city") != "Lima")
    )


def test_exact_answers_under_rules_come_from_the_cleaned_source(sample, tidy):
    cleaned = sample.clean(TIDY)
    assert cleaned.n_rows == tidy.height
    assert_frame_equal(cleaned.scan().collect(), tidy)
    median = cleaned.filter("user < 99").estimate("median", "paid", fraction=1)
    truth = tidy.filter(pl.col("user") < 99)["paid"].median()
    assert (median.exact, median.value) == (True, pytest.approx(truth))
    assert cleaned.sql(
        "select id from data order by x desc nulls last limit 1"
    ).to_frame().item() == (tidy.top_k(1, by="x")["id"].item())
    assert cleaned.filter("false").n_rows == 0


def test_a_pass_reads_only_the_columns_that_its_rules_need(sample, monkeypatch):
    load, seen = batches.load, set()

    def watching(fragments, info, *rest):
        seen.update(info.schema)
        return load(fragments, info, *rest)

    monkeypatch.setattr(batches, "load", watching)
    sample.filter("user < 9").estimate("median", "y", fraction=1)
    assert seen & set(sample.columns) == {"user", "y"}


@pytest.mark.parametrize("name", ["clean.parquet", "clean.aq"])
def test_cleaned_output(sample, source, tidy, tmp_path, name):
    done = sample.clean(TIDY).write(tmp_path / f"a-{name}")
    direct = aq.clean(source, tmp_path / f"b-{name}", TIDY)
    assert (done.counts, done.rows_in) == (direct.counts, ROWS)
    for written in (done, direct):
        rows = aq.scan(written.path).collect()
        assert_frame_equal(rows, tidy, check_row_order=name != "clean.aq")
    assert_frame_equal(pl.read_parquet(done.dropped_path), pl.read_parquet(direct.dropped_path))


def test_quality_and_the_gate(sample, full, table):
    checks = aq.Rules(
        [{"do": "check", "column": "y", "min": 0}, {"do": "filter", "where": "id > 9"}]
    )
    columns = ["column", "missing", "error"]
    ours, theirs = (ds.quality(checks, fraction=1).to_frame()[columns] for ds in (sample, full))
    assert_frame_equal(ours, theirs)
    share = theirs.filter(column="y")["error"].item()
    for limit, passes in [(share + 1e-6, True), (share - 1e-6, False)]:
        assert sample.gate(checks + aq.Rules([], [{"max_error": limit}])).passed == passes
    errors = sample.quality(fraction=0.05).examples("weight", "error")
    assert errors["source_row"].to_list() == (table["weight"] == "heavy").arg_true().to_list()


def test_suggestions_and_effect(sample, full, tidy):
    ours, theirs = (ds.suggestions(duplicates=True) for ds in (sample, full))
    assert ours[-1].evidence == theirs[-1].evidence
    assert {(s.kind, s.column) for s in ours} >= {("sentinel", "x"), ("stray spaces", "city")}
    effect = sample.clean(TIDY).effect()
    assert effect.rows_kept.low < tidy.height < effect.rows_kept.high
    median = effect.statistics("paid")["after"]["median"]
    assert median.low < tidy["paid"].median() < median.high


def test_bootstrap_and_regression(sample, tidy):
    cleaned, known = sample.clean(TIDY), tidy.drop_nulls("x")
    mean = cleaned.bootstrap("mean", "paid")
    assert mean.low < tidy["paid"].mean() < mean.high
    own = cleaned.bootstrap(lambda rows, w: rows["paid"].to_numpy() @ w / w.sum(), "paid")
    assert own.low < tidy["paid"].mean() < own.high
    slope = cleaned.regression("paid", "x")["x"]
    assert slope.low - 1e-9 < np.polyfit(known["x"], known["paid"], 1)[0] < slope.high + 1e-9


@pytest.mark.parametrize("how", [{"stratify": "city"}, {"group": "user"}])
def test_a_split_gives_each_row_the_same_part(sample, full, tmp_path, how):
    ours = aq.split(sample.clean(TIDY), tmp_path / "a", **how)
    theirs = aq.split(full.clean(TIDY), tmp_path / "b", **how)
    assert_frame_equal(ours.scan("test").collect(), theirs.scan("test").collect())


def test_a_split_after_dropping_outliers_learns_from_its_training_part(sample, table, tmp_path):
    rules = aq.Rules().add(do="check", column="y", outliers="tukey", on_fail="drop")
    parts = aq.split(sample.clean(rules).filter("id >= 10000"), tmp_path / "parts", time="id")
    bounds = next(iter(aq.Rules.load(parts.path / "rules.toml"))).fitted["y"]
    train, test = (parts.scan(name).collect() for name in ("train", "test"))
    kept = table.filter(pl.col("y").is_between(bounds.low, bounds.high), pl.col("id") >= 10_000)
    assert_frame_equal(pl.concat([train, test])["id", "y"], kept["id", "y"], check_row_order=False)
    assert train["id"].max() < test["id"].min()
    assert test.height / kept.height == pytest.approx(0.2, abs=0.01)
    drawn = sample.sample(blocks=sample.n_blocks).filter(pl.col("id") >= 10_000)
    first, third = np.quantile(drawn.filter(pl.col("id") < test["id"].min())["y"], [0.25, 0.75])
    assert bounds.high == pytest.approx(third + 1.5 * (third - first))


def test_what_needs_every_block_says_how_to_get_them(sample, tmp_path):
    with pytest.raises(DatasetError, match="without keep"):
        aq.split(sample, tmp_path / "parts", blocks=True)
    with pytest.raises(DatasetError, match="without keep"):
        sample.map_blocks(len)


def test_sparse(sample, tidy):
    cleaned = sample.clean(TIDY)
    assert aq.to_sparse(cleaned, columns="id").matrix.toarray()[:, 0].tolist() == list(tidy["id"])
    for fraction in (0.1, 0.6):
        ids = aq.to_sparse(cleaned, columns="id", fraction=fraction).matrix.toarray()[:, 0]
        assert len(ids) / tidy.height == pytest.approx(fraction, rel=0.1)
        assert set(ids) <= set(tidy["id"])
        assert aq.sparsity(sample, fraction=fraction).n_rows == ROWS


@pytest.mark.parametrize("how", [{}, {"group": "user"}, {"time": "id"}])
def test_training_takes_further_rows_without_a_leak(sample, tidy, how, monkeypatch):
    bands, band = [], further_rows.FurtherBlocks._band
    monkeypatch.setattr(
        further_rows.FurtherBlocks, "_band", lambda *given: bands.append(1) or band(*given)
    )
    cleaned = sample.clean(TIDY.add(do="fill", column="x", strategy="median"))
    model = cleaned.train("paid", features="x", model="linear", member_rows=4000, **how)
    assert (len(bands), model.report.stopped) == (1, "every training row was used")
    held = model.held_out
    training = held.holdout.collect(held.holdout.training)
    assert training.height == model.rows_used > 2 * KEPT
    parts = [training, held.validation, held.test]
    key = how.get("group", how.get("time", ROW))
    assert sum(rows[key].n_unique() for rows in parts) == pl.concat(parts)[key].n_unique()
    assert pl.concat(parts)[ROW].n_unique() == sum(map(len, parts)) == tidy.height
    assert model.score.value > 0.7


def test_further_blocks_are_the_same_in_however_many_passes(sample, monkeypatch):
    def numbers():
        further = further_rows.FurtherBlocks(sample.blocks, ["y", ROW], 1, lambda *_: None)
        return [further.read(index)[ROW].to_list() for index in range(len(further))]

    at_once = numbers()
    monkeypatch.setattr(further_rows, "_BAND_BYTES", 10**5)
    assert numbers() == at_once
    assert abs(np.corrcoef(at_once[0], range(len(at_once[0])))[0, 1]) < 0.25


def test_predictions_are_in_source_order(sample, full, table):
    model = full.clean(TIDY).train("paid", features="x", model="linear")
    for given in (sample, sample.clean(TIDY)):
        assert_frame_equal(model.predict(given, keep="id"), model.predict(table, keep="id"))


def test_without_its_source(table, tmp_path):
    sample = keep_a_sample(table, tmp_path)
    cleaned = sample.clean(TIDY.without(3))
    (tmp_path / "source" / "1.csv").unlink()
    assert not cleaned.quality().exact
    assert len(cleaned.suggestions().to_frame()) < 9
    assert not cleaned.effect().statistics("paid")["after"]["mean"].exact
    model = cleaned.train("paid", features="x", model="linear")
    assert "source has changed" in model.report.stopped
    for work in (
        lambda: cleaned.n_rows,
        lambda: sample.clean(TIDY),
        lambda: cleaned.write(tmp_path / "out.csv"),
        lambda: aq.split(cleaned, tmp_path / "parts"),
        lambda: aq.to_sparse(cleaned),
        lambda: model.predict(sample),
        model.with_reference,
    ):
        with pytest.raises(DatasetError, match="holds only a sample"):
            work()


def test_commands_that_pass_over_a_table_do_not_open_it(source, tidy, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "open_table", None)
    TIDY.save(rules := tmp_path / "rules.toml")
    split = aliquot("split", source, tmp_path / "parts", "--rules", rules, "--no-report", "--json")
    assert sum(json.loads(split.out)["rows"].values()) == tidy.height
    sparse = aliquot("sparse", source, tmp_path / "x.npz", "--rules", rules, "--json")
    assert json.loads(sparse.out)["shape"] == [tidy.height, 5]
    assert aliquot("clean", source, tmp_path / "out.csv", "--rules", rules).code == 0


@pytest.mark.parametrize("kind", ["sample", "full"])
def test_a_sample_of_a_filtered_dataset(kind, request, table, tmp_path):
    even = request.getfixturevalue(kind).filter("id % 2 = 0")
    once = aq.partition(even, tmp_path / "even.aq", keep=1000).clean(TIDY.without(5))
    truth = table.filter(pl.col("id") % 2 == 0)["id"].unique(maintain_order=True)
    assert aq.to_sparse(once, columns="id").matrix.toarray()[:, 0].tolist() == truth.to_list()


def test_a_fill_learns_from_the_source_if_the_sample_has_no_value(sample, table):
    unheld = table.join(sample.sample(blocks=sample.n_blocks), "id", "anti")[:3]
    few = sample.filter(f"id in {tuple(unheld['id'])}")
    *_, fill = few.clean(aq.Rules().add(do="fill", column="y", strategy="mean")).rules
    assert fill.fitted["y"] == pytest.approx(table.join(unheld, "id", "semi")["y"].mean())
