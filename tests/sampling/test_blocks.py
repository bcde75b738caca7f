"""Blocks that hold only a sample still speak for their whole table."""

import json

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.errors import DatasetError
from aliquot.io.checksums import dump_versioned
from aliquot.sampling.blockwise import measure
from aliquot.sampling.manifest import Manifest, block_name

ROWS, KEPT_BLOCKS = 60_000, 12


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=ROWS)
    x[:3] = 50_000
    y = pl.Series(x + rng.normal(size=ROWS)).scatter(range(100, 3000), None)
    return pl.DataFrame({"x": x, "y": y, "group": rng.choice(["a", "b", "c"], ROWS)})


def keep_a_sample(table, folder):
    """A dataset of the first blocks of a shuffle, which are a simple random sample."""
    table.write_csv(folder / "source.csv")
    path = aq.partition(folder / "source.csv", folder / "sample.aq").path
    whole = Manifest.load(path)
    for index in range(KEPT_BLOCKS, len(whole.block_rows)):
        (path / whole.run / block_name(index)).unlink()
    kept = {name: getattr(whole, name)[:KEPT_BLOCKS] for name in ("block_rows", "block_bytes")}
    manifest = whole.model_copy(update={**kept, "table_rows": table.height})
    (path / "aliquot.json").write_bytes(dump_versioned(manifest))
    return aq.open(path)


@pytest.fixture(scope="module")
def sample(table, tmp_path_factory):
    return keep_a_sample(table, tmp_path_factory.mktemp("sample"))


def test_only_a_sample_records_its_tables_rows(sample, flights):
    assert (sample.n_rows, sample.sample(blocks=KEPT_BLOCKS).height) == (ROWS, 7200)
    assert "table_rows" not in json.loads((flights.path / "aliquot.json").read_text())


def test_its_estimates_cover(sample, table):
    chosen = table.filter(pl.col("group") != "a")
    for statistic, truth in [("sum", chosen["x"].sum()), ("median", chosen["x"].median())]:
        for seed in range(4):
            found = sample.estimate(
                statistic, "x", where="\"group\" != 'a'", fraction=0.04, seed=seed
            )
            assert not found.exact
            assert 2400 <= found.rows_read < 2700
            assert found.low < truth < found.high < 1.3 * found.low


def test_its_exact_answers_come_from_the_source(sample, table):
    truth = table.filter(group="b")["y"].median()
    for stop in ({"fraction": 1}, {"rel_error": 1e-6}):
        found = sample.estimate("median", "y", where="\"group\" = 'b'", **stop)
        assert (found.exact, found.value) == (True, pytest.approx(truth))
    top = sample.sql("select y from data where y is not null order by y limit 3").to_frame()
    assert top["y"].to_list() == table["y"].drop_nulls().sort()[:3].to_list()


def test_its_profile_is_of_the_whole_table(sample, table):
    profile = sample.profile()
    assert (profile.n_rows, profile.rows_read, profile["y"].missing) == (ROWS, 7200, 2900)
    assert (profile["x"].max, profile["x"].mean) == pytest.approx((50_000, table["x"].mean()))
    median, strength = profile["x"].quantiles["median"], profile.associations[0].strength
    assert median.low < table["x"].median() < median.high
    assert strength.value == pytest.approx(table.select(pl.corr("x", "y")).item(), abs=1e-3)
    assert sample.profile(fraction=0.06).rows_read == 3600
    whole = sample.profile(fraction=1)["x"].quantiles["median"]
    assert whole == aq.Figure.exactly(table["x"].median())


def test_a_pass_over_it_reads_every_row(sample, table, shuffled):
    stats, distinct = measure(sample.blocks, ["y", "group"])
    assert (stats["y"].count, distinct["group"].value) == (table["y"].count(), 3)
    assert sample.scan().collect().equals(table)
    assert shuffled(sample).scan().collect().sort("x", "y").equals(table.sort("x", "y"))


def test_without_its_source_it_estimates_and_says_what_is_missing(table, tmp_path):
    sample = keep_a_sample(table, tmp_path)
    (tmp_path / "source.csv").unlink()
    assert not sample.estimate("median", "x", fraction=0.04).exact
    assert sample.profile().n_rows == ROWS
    with pytest.raises(DatasetError, match="holds only a sample"):
        sample.estimate("median", "x", fraction=1)
