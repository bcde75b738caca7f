import gc
import json

import polars as pl
import pytest

import aliquot as aq
from aliquot.api import cache
from aliquot.api.inputs import as_table
from aliquot.engine.executor import silent
from aliquot.sampling import one_pass
from commands import aliquot


def table(folder, name, rows=3000):
    pl.DataFrame({"x": range(rows)}).write_parquet(path := folder / f"{name}.parquet")
    return path


def test_a_table_is_read_once_and_then_refreshes_by_itself(tmp_path):
    table(tmp_path, "a")
    first, stages = aq.open(tmp_path), []
    assert aq.open(tmp_path, progress=lambda stage, _: stages.append(stage)).path == first.path
    assert not stages
    table(tmp_path, "b", 500)
    second = aq.open(tmp_path)
    assert (second.n_rows, second.blocks.manifest.sampling.refreshes) == (3500, 1)
    assert first.scan().collect().height == 3000
    assert first.refresh().path == second.path


def test_a_full_shuffle_serves_in_place_of_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(one_pass, "FEWEST_ROWS", 1000)
    path = table(tmp_path, "a")
    assert aq.open(path).rows_kept == 1000
    cache.open_table(as_table(path, {}), silent, keep_all=True)
    assert aq.open(path).rows_kept == 3000


def test_the_least_recently_used_go_but_not_those_in_use(tmp_path, monkeypatch):
    own = aq.partition(table(tmp_path, "own"), tmp_path / "own.aq")
    held = aq.open(table(tmp_path, "held"))
    paths = {name: aq.open(table(tmp_path, name)).path for name in ("gone", "a", "b")}
    (tmp_path / "gone.parquet").unlink()
    aq.open(tmp_path / "a.parquet")
    gc.collect()
    each = sum(path.stat().st_size for path in held.path.rglob("*") if path.is_file())
    monkeypatch.setenv("ALIQUOT_CACHE_SIZE", str(int(4.5 * each)))
    aq.open(table(tmp_path, "c"))
    assert [name for name, path in paths.items() if not path.exists()] == ["b"]
    gc.collect()
    monkeypatch.setenv("ALIQUOT_CACHE_SIZE", "1")
    newest = aq.open(tmp_path / "b.parquet")
    assert set(held.path.parents[1].glob("*/blocks*")) == {held.path, newest.path}
    assert own.scan().collect().height == 3000


def test_a_wrong_size_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_CACHE_SIZE", "plenty")
    with pytest.raises(aq.AliquotError, match="plenty"):
        aq.open(table(tmp_path, "a"))


def test_the_commands_keep_a_sample_and_refresh_it(tmp_path):
    (folder := tmp_path / "in").mkdir()
    table(folder, "a")
    said = aliquot("partition", folder, tmp_path / "x.aq", "--keep", "1000").out
    assert "Wrote a sample of 1,000 of 3,000 rows" in said
    table(folder, "b")
    refreshed = json.loads(aliquot("refresh", tmp_path / "x.aq", "--json").out)
    assert (refreshed["n_rows"], refreshed["rows_kept"], refreshed["notes"]) == (6000, 1000, [])


def test_using_a_dataset_again_takes_no_further_lease(tmp_path):
    ds = aq.open(table(tmp_path, "a"))
    aq.profile(ds)
    before = sorted(ds.path.parent.rglob("*"))
    aq.profile(ds)
    assert sorted(ds.path.parent.rglob("*")) == before
