import gc
import os
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import date

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy import stats

import aliquot as aq
from aliquot.engine.columns import ROW
from aliquot.errors import DatasetError, OutdatedDatasetWarning
from aliquot.io import files
from aliquot.sampling import one_pass
from samples import every_type, odd_names

KEEP = 3000


def month(number, rows=4000, scale=1.0):
    rng = np.random.default_rng(number)
    return pl.DataFrame(
        {
            "id": number * 10**6 + np.arange(rows),
            "month": np.full(rows, number),
            "fare": (scale * rng.lognormal(2, 1, rows)).round(2),
            "kind": rng.choice(["bus", "cab", "NA"], rows, p=[0.6, 0.3, 0.1]),
            "day": pl.Series([date(2024, 1, 1)] * rows),
        }
    )


@pytest.fixture(params=["parquet", "csv"])
def save(request, tmp_path):
    def save(name, rows):
        getattr(rows, f"write_{request.param}")(tmp_path / "trips" / f"{name}.{request.param}")

    (tmp_path / "trips").mkdir()
    save.folder, save.kind = tmp_path / "trips", request.param
    for number in (1, 2, 3):
        save(number, month(number))
    return save


@pytest.fixture
def opened(monkeypatch):
    """The names of the files whose rows a pass has asked for."""
    seen, fragments = set(), files._OpenFile.fragments

    def noting(self, size):
        if size > 2**19:
            seen.add(self.file.path.stem)
        return fragments(self, size)

    monkeypatch.setattr(files._OpenFile, "fragments", noting)
    return seen


def sample_of(save, name="trips.aq", **options):
    return aq.partition(save.folder, save.folder.parent / name, **{"keep": KEEP, **options})


def assert_is_of(dataset, source):
    """The statistics, and each row that it holds, are those of the table as it is now."""
    table, blocks = aq.scan(source).collect(), dataset.blocks
    assert dataset.schema == table.schema
    assert dataset.n_rows == table.height
    for held in (blocks.collect(range(len(blocks)), [*table.columns, ROW]), blocks.tail_rows):
        assert held[ROW].is_unique().all()
        assert held[table.columns].equals(table[held[ROW]])
    parsed = blocks.schema.parse(table)
    for values in parsed:
        known = blocks.stats[values.name]
        assert (known.count, known.min, known.max) == (values.count(), values.min(), values.max())
        assert known.count + known.missing + known.errors == table.height
        distinct = blocks.distinct[values.name]
        assert distinct.low <= values.drop_nulls().n_unique() <= distinct.high
        if values.dtype.is_numeric():
            assert known.moments.std == pytest.approx(values.std())
            low, high = blocks.rest_range(values.name)
            outside = np.flatnonzero((~values.is_between(low, high)).fill_null(False))
            assert set(outside) <= set(blocks.tail_rows[ROW])
        if groups := blocks.groups.get(values.name):
            counted = zip(groups.series(blocks.schema[values.name]), groups.counts, strict=True)
            assert dict(counted) == dict(values.value_counts().rows())


def test_one_pass_keeps_a_sample_and_the_whole_tables_statistics(save):
    dataset = sample_of(save)
    assert (dataset.n_rows, dataset.rows_kept) == (12_000, KEEP)
    assert_is_of(dataset, save.folder)
    assert not list(dataset.path.glob("*/spill"))


def test_the_sample_is_a_tenth_within_its_limits():
    kept = [one_pass.rows_to_keep(rows * 10**5, 50, None) for rows in (7, 30, 200, 9000)]
    assert kept == [700_000, 10**6, 2 * 10**6, 5 * 10**6]
    assert one_pass.rows_to_keep(10**7, 5000, None) == 100_000
    rates = [one_pass.rate_for(int(rows), 50, None) for rows in np.geomspace(1, 1e10, 500)]
    assert rates == sorted(rates, reverse=True)


def test_a_small_table_is_kept_whole_and_needs_no_source(save):
    dataset = aq.open(save.folder)
    assert_is_of(dataset, save.folder)
    truth = aq.scan(save.folder).collect()["fare"].median()
    for path in save.folder.iterdir():
        path.unlink()
    assert dataset.estimate("median", "fare", fraction=1).value == pytest.approx(truth)


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_wrong_guess_of_the_rows_does_not_change_how_many_are_kept(save, monkeypatch, factor):
    info = files.FileTable.info

    def guess(self):
        return replace(info(self), rows=int(12_000 * factor))

    monkeypatch.setattr(files.FileTable, "info", guess)
    dataset = sample_of(save)
    assert dataset.rows_kept == KEEP
    assert dataset.blocks.manifest.sampling.spare_rows < KEEP / 5


@pytest.mark.parametrize("rows", [0, 1])
def test_a_table_of_hardly_any_rows_opens(rows):
    dataset = aq.open(month(1).head(rows))
    assert (dataset.n_rows, dataset.rows_kept) == (rows, rows)


def test_a_frames_blocks_end_with_their_dataset():
    dataset = aq.open(month(1))
    path = dataset.path
    assert dataset.estimate("sum", "month", where="fare > 0", fraction=1).value == 4000
    del dataset
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize("keep", [None, 100])
def test_a_query_that_gives_other_rows_each_time_is_run_for_one_dataset_only_once(keep, tmp_path):
    rng = np.random.default_rng(0)
    noise = pl.col("id").map_batches(lambda ids: pl.Series(rng.random(len(ids))), pl.Float64)
    dataset = aq.partition(month(1).lazy().select(noise), tmp_path / "x.aq", keep=keep)
    written = pl.read_parquet(dataset.write(tmp_path / "x.parquet").path)
    assert written["id"].max() == dataset.blocks.stats["id"].max


def test_the_sample_does_not_depend_on_the_threads(save, monkeypatch):
    first = sample_of(save)
    monkeypatch.setattr("aliquot.engine.limits.Budget.workers", lambda *_: 0)
    second = sample_of(save, "again.aq")
    assert first.sample(blocks=5).equals(second.sample(blocks=5))
    assert first.blocks.tail_rows.equals(second.blocks.tail_rows)


CHANGES = {
    "shifted values": lambda: month(4, scale=30),
    "a new category": lambda: month(4).with_columns(kind=pl.lit("tram")),
    "a new column": lambda: month(4).with_columns(tip=pl.col("fare") / 4),
    "a missing column": lambda: month(4).drop("fare"),
    "a new extreme": lambda: month(4).with_columns(pl.col("fare").replace({7.0: 1e9})),
    "other order": lambda: month(4)[:, ::-1],
    "no rows": lambda: month(4).clear(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_new_file_costs_a_pass_over_that_file(save, opened, change):
    dataset = sample_of(save)
    save("2b", CHANGES[change]())
    opened.clear()
    dataset = dataset.refresh()
    assert opened <= {"2b"}
    assert (dataset.rows_kept, dataset.notes) == (KEEP, [])
    assert_is_of(dataset, save.folder)


def test_a_changed_or_removed_file_takes_its_rows_and_statistics_with_it(save, opened):
    save(4, month(4).with_columns(kind=pl.lit("tram"), tip=1.5))
    dataset = sample_of(save)
    (save.folder / f"4.{save.kind}").unlink()
    save(2, month(7, rows=5000))
    opened.clear()
    dataset = dataset.refresh()
    assert opened == {"2"}
    assert_is_of(dataset, save.folder)
    (save.folder / f"1.{save.kind}").unlink()
    opened.clear()
    dataset = dataset.refresh()
    assert not opened
    assert_is_of(dataset, save.folder)


@pytest.mark.slow
def test_files_whose_columns_differ_refresh_to_what_a_fresh_pass_gives(save):
    save(2, month(2).with_columns(tip=1.5))
    dataset = sample_of(save)
    for name, rows in (
        ("4", month(4)),
        ("0b", month(5).rename({"id": "ID"})),
        ("0a", month(6)[:, ::-1]),
    ):
        save(name, rows)
        dataset = dataset.refresh()
        assert_is_of(dataset, save.folder)


def test_notes_go_with_their_causes(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, text in {
        "a": "x,y\n1,2\n",
        "b": "",
        "c": "Sales in March\n\nx,y\n1,2\n3,4\n",
    }.items():
        (folder / f"{name}.csv").write_text(text)
    dataset = aq.partition(folder, tmp_path / "x.aq", keep=100)
    assert len(dataset.notes) == 2
    (folder / "b.csv").write_text("x,y\n5,6\n")
    assert len((dataset := dataset.refresh()).notes) == 1
    (folder / "c.csv").unlink()
    assert dataset.refresh().notes == []


def test_a_sample_of_a_sample_is_outdated_with_it(save):
    inner = aq.partition(sample_of(save), save.folder.parent / "inner.aq", keep=100)
    save(4, month(4))
    with pytest.warns(OutdatedDatasetWarning):
        assert "trips.aq was made from it" in inner.notes[0]


@pytest.mark.slow
def test_many_small_files_are_read_together_and_still_come_and_go(save, opened, monkeypatch):
    monkeypatch.setattr("aliquot.io.reader._MANY_PARTS", 2)
    monkeypatch.setattr(one_pass, "_BATCH_BYTES", 10**6)
    for name in ("4", "5", "6", "7"):
        save(name, month(int(name), rows=0 if name == "5" else 1000))
    dataset = sample_of(save)
    for name, rows, spared in (("8", 500, "7"), ("6", 700, "8"), ("4b", 300, "8")):
        save(name, month(9, rows=rows))
        opened.clear()
        dataset = dataset.refresh()
        assert name in opened
        assert spared not in opened
        assert_is_of(dataset, save.folder)


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["12kg", "2.5"])
def test_a_cell_that_changes_a_type_does_so_until_its_file_goes(save, cell):
    dataset = sample_of(save)
    save(4, month(4).with_columns(pl.col("month").cast(pl.String).shift(fill_value=cell)))
    dataset = dataset.refresh()
    assert dataset.schema["month"] != pl.Int64
    assert_is_of(dataset, save.folder)
    (save.folder / f"4.{save.kind}").unlink()
    assert_is_of(dataset.refresh(), save.folder)


def test_the_table_is_read_again_once_the_sample_or_its_tails_are_mostly_gone(save, opened):
    save(4, month(4, rows=40_000, scale=1000))
    dataset = sample_of(save)
    (save.folder / f"4.{save.kind}").unlink()
    dataset = dataset.refresh()
    assert dataset.rows_kept == KEEP
    assert_is_of(dataset, save.folder)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [every_type(), odd_names()], ids=["types", "names"])
def test_every_type_and_name_survives_a_refresh(rows, tmp_path, opened):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        rows.write_parquet(folder / f"{name}.parquet")
    dataset = aq.partition(folder, tmp_path / "x.aq", keep=200)
    rows.reverse().write_parquet(folder / "a.parquet")
    opened.clear()
    blocks = dataset.refresh().blocks
    assert opened == {"a"}
    held, table = (
        blocks.collect(range(len(blocks)), [*rows.columns, ROW]),
        aq.scan(folder).collect(),
    )
    assert held.drop(ROW).equals(table[held[ROW]])
    whole = aq.partition(folder, tmp_path / "whole.aq").blocks
    for name in rows.columns:
        assert (blocks.stats[name].min, blocks.distinct[name]) == (
            whole.stats[name].min,
            whole.distinct[name],
        )


@pytest.mark.slow
def test_wide_tables_and_many_values_survive_a_refresh(tmp_path, opened):
    rng = np.random.default_rng(0)
    (folder := tmp_path / "in").mkdir()
    for name in "abc":
        numbers = {f"x{i}": rng.pareto(2, 700).round(2) for i in range(505)}
        pl.DataFrame({"id": rng.integers(10**9, size=700), **numbers}).write_parquet(
            folder / f"{name}.parquet"
        )
    dataset = aq.partition(folder, tmp_path / "x.aq", keep=300, block_rows=300)
    (folder / "b.parquet").unlink()
    opened.clear()
    blocks, table = dataset.refresh().blocks, aq.scan(folder).collect()
    held = blocks.collect(range(len(blocks)), [*table.columns, ROW])
    assert held.drop(ROW).equals(table[held[ROW]])
    assert blocks.distinct["id"].low < 1400 <= blocks.distinct["id"].high
    assert blocks.stats["x504"].max == table["x504"].max()


def test_lines_that_are_no_rows_come_and_go_with_their_files(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "abc":
        (folder / f"{name}.csv").write_text("x,y\n" + "1,2\n" * 50 + f"1,2,{name}\n\n,\n1,2\n")
    with pytest.warns(UserWarning, match="3 rows could not be read"):
        dataset = aq.partition(folder, tmp_path / "x.aq", keep=20)
    (folder / "b.csv").rename(folder / "d.csv")
    dataset = dataset.refresh()
    with pytest.warns(UserWarning, match="3 rows"):
        fresh = aq.partition(folder, tmp_path / "fresh.aq", keep=20)
    assert dataset.rejects().equals(fresh.rejects())
    assert dataset.notes == fresh.notes


def test_after_a_refresh_every_block_is_a_simple_random_sample(tmp_path):
    """The number of a new file's rows in a block is then hypergeometric, in mean and spread."""
    (folder := tmp_path / "in").mkdir()
    month(1, rows=30_000).write_parquet(folder / "1.parquet")
    dataset = aq.partition(folder, tmp_path / "x.aq", keep=10_000, block_rows=100)
    month(2, rows=10_000).write_parquet(folder / "2.parquet")
    blocks = dataset.refresh().map_blocks(lambda rows: rows["month"].to_numpy() == 2, blocks=100)
    counts, expected = np.sum(blocks, axis=1), stats.hypergeom(40_000, 10_000, 100)
    assert abs(counts.mean() - 25) < 3 * expected.std() / 10
    assert 0.001 < stats.chi2(99).cdf(99 * counts.var(ddof=1) / expected.var()) < 0.999
    assert stats.chisquare(np.sum(blocks, axis=0)).pvalue > 0.001


def test_a_dataset_never_passes_for_current(save):
    path = sample_of(save).path
    save(4, month(4))
    with pytest.warns(OutdatedDatasetWarning, match=r"has changed.*Refresh it"):
        dataset = aq.open(path)
    with pytest.raises(DatasetError, match=r"has changed\. Refresh the dataset"):
        dataset.estimate("median", "fare", fraction=1)
    late = dataset.filter("month > 2").refresh()
    assert late.n_rows == 8000
    assert aq.open(path).notes == []


def test_a_full_shuffle_is_refreshed_with_its_own_options(save):
    dataset = sample_of(save, keep=None, block_rows=4000, seed=5)
    assert dataset.refresh().blocks.fingerprint() == dataset.blocks.fingerprint()
    save(4, month(4))
    fresh = sample_of(save, "fresh.aq", keep=None, block_rows=4000, seed=5)
    assert dataset.refresh().block(3).equals(fresh.block(3))


def test_without_its_source_a_sample_still_estimates(save):
    path = sample_of(save).path
    truth = duckdb.sql(f"select median(fare) from '{save.folder}/*.{save.kind}'").fetchall()[0][0]
    save.folder.rename(save.folder.with_name("moved"))
    with pytest.warns(OutdatedDatasetWarning, match="is gone"):
        dataset = aq.open(path)
    found = dataset.estimate("median", "fare", fraction=0.2, confidence=0.999)
    assert found.low < truth < found.high
    for stop in ({}, {"fraction": 0.6}, {"seconds": 60}):
        best = dataset.estimate("median", "fare", by="kind", **stop)
        assert best.rows_read >= KEEP
        assert "its source is gone" in best.notes[0]
    assert dataset.estimate("mean", "fare", where="month > 1", rel_error=0.07).notes == []
    with pytest.raises(DatasetError, match="trips, is gone"):
        dataset.estimate("median", "fare", fraction=1)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_refresh_leaves_the_old_dataset_whole(tmp_path):
    (folder := tmp_path / "in").mkdir()
    month(1).write_parquet(folder / "1.parquet")
    before = aq.partition(folder, tmp_path / "x.aq", keep=1000).sample(blocks=10)
    month(2).write_parquet(folder / "2.parquet")
    script = (
        "import os, sys, aliquot as aq\n"
        "die = lambda stage, done: stage == 'Writing blocks' and os.kill(os.getpid(), 9)\n"
        "aq.open(sys.argv[1]).refresh(progress=die)"
    )
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "x.aq"], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    with pytest.warns(OutdatedDatasetWarning):
        old = aq.open(tmp_path / "x.aq")
    assert old.sample(blocks=10).equals(before)
    assert_is_of(old.refresh(), folder)
    assert len(list(old.path.glob("run-*"))) == 1


def test_a_second_question_reads_no_file(save):
    dataset = sample_of(save)
    first = dataset.estimate("mean", "fare", where="month > 1", fraction=0.1)
    for path in dataset.path.rglob("*.parquet"):
        path.unlink()
    assert dataset.estimate("mean", "fare", where="month > 1", fraction=0.1).value == first.value


@pytest.mark.parametrize("keep", [100, None])
def test_a_column_may_first_appear_long_after_the_first_rows(tmp_path, keep):
    (path := tmp_path / "t.jsonl").write_text('{"n": 1}\n' * 70_000 + '{"late": "x", "m": 2.5}\n')
    dataset = aq.partition(path, tmp_path / "blocks", keep=keep)
    sums = dataset.sql("SELECT late, sum(m) FROM data GROUP BY late ORDER BY late", fraction=1)
    assert sums.to_frame()[:, :2].rows() == [("x", 2.5), (None, None)]


def test_narrow_rows_come_in_batches_of_about_a_million(tmp_path, monkeypatch):
    heights, summarise = [], one_pass._summarise

    def watched(*arguments):
        heights.append((state := summarise(*arguments)).rows)
        return state

    monkeypatch.setattr(one_pass, "_summarise", watched)
    pl.select(x=(pl.int_range(3 * 10**6) % 7).cast(pl.Int8)).write_parquet(tmp_path / "x.parquet")
    aq.partition(tmp_path / "x.parquet", tmp_path / "x.aq", keep=KEEP)
    assert sum(heights) == 3 * 10**6
    assert max(heights) <= 1.5 * 10**6
