"""No output loses a user's file, opens it to others, or becomes part of its own source."""

import io
import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import aliquot as aq
from aliquot.api import cache, workspace
from aliquot.app import home as uploads
from aliquot.app.home import recent
from aliquot.engine.executor import silent
from aliquot.errors import OutdatedDatasetWarning, OutputError, RejectedRowsWarning
from aliquot.io import storage, transaction
from aliquot.io.options import ReadOptions
from commands import aliquot

FRAME = pl.DataFrame({"x": range(100)})
RULES = aq.Rules([{"do": "check", "column": "x", "min": 1, "on_fail": "drop"}])
WRITERS = {
    "parts": aq.split,
    "o.csv": lambda source, target, **how: aq.clean(source, target, RULES, **how),
    "o.parquet": lambda source, target, **how: aq.clean(source, target, RULES, **how),
    "o.aq": aq.partition,
}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_file_that_appears_in_the_target_meanwhile_survives(write, overwrite):
    if overwrite:
        aq.split(FRAME, "out")
    with pytest.raises(OutputError):
        aq.split(FRAME, "out", overwrite=overwrite, progress=lambda *_: write("!", "out/notes.txt"))
    assert Path("out/notes.txt").read_text() == "!"
    assert [path.name for path in Path().iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["o.csv", "o.dropped.csv"])
def test_a_file_that_appears_at_the_target_meanwhile_survives(write, name):
    with pytest.raises(OutputError, match="exists"):
        aq.clean(FRAME, "o.csv", RULES, progress=lambda *_: write("!", name))
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "!"}


@pytest.mark.parametrize("name", WRITERS)
def test_permissions_stay(name):
    def modes():
        paths = [Path(name), *Path(name).rglob("*")]
        return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}

    WRITERS[name](FRAME, name)
    for path in (Path(name), *Path(name).rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    before = modes()
    WRITERS[name](FRAME, name, overwrite=True)
    assert modes() == before


@pytest.mark.parametrize("name", WRITERS)
def test_the_old_output_stays_until_the_new_one_is_flushed(name, monkeypatch):
    def files():
        return {path.stat().st_ino for path in Path().rglob("*") if path.is_file()}

    WRITERS[name](FRAME, name)
    old, flushed = files(), set()

    def sync(path):
        if old <= files():
            flushed.add(path.stat().st_ino)

    monkeypatch.setattr(storage, "sync", sync)
    WRITERS[name](FRAME, name, overwrite=True)
    assert files() <= flushed


@pytest.mark.slow
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_rename_leaves_a_whole_split(can_exchange):
    aq.split(FRAME, "out")
    script = f"""
import os, polars as pl, aliquot as aq
from aliquot.io import transaction as output
exchange, rename = output._exchange, os.rename
output._exchange = lambda *names: {can_exchange} and exchange(*names) and os._exit(9)
os.rename = lambda *names: (rename(*names), os._exit(9))
aq.split(pl.DataFrame(dict(x=range(10))), "out", overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert Path("out").exists() == can_exchange
    assert aq.open_split("out").scan("test").collect().height == (2 if can_exchange else 20)
    aq.split(FRAME, "out", overwrite=True)
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_a_folder_is_replaced_where_names_cannot_be_exchanged(monkeypatch):
    aq.split(FRAME, "out")
    monkeypatch.setattr(transaction, "_exchange", lambda *_: False)
    assert aq.split(FRAME.head(10), "out", overwrite=True).scan("test").collect().height == 2
    assert [path.name for path in Path().iterdir()] == ["out"]


@pytest.mark.parametrize("source", ["in", "in/**/*.parquet"])
def test_an_output_never_joins_its_source(source):
    Path("in").mkdir()
    FRAME.write_parquet("in/a.parquet")
    dataset = aq.partition(source, "in/d.aq")
    view = dataset.clean(aq.Rules())
    for attempt in (
        lambda: aq.clean(source, "in/clean.parquet", RULES),
        lambda: aq.clean(source, "in/clean.aq", RULES),
        lambda: aq.split(source, "in/out"),
        lambda: aq.split(dataset, "in/out"),
        lambda: view.write("in/clean.parquet"),
    ):
        with pytest.raises(OutputError, match="inside the source"):
            attempt()
    assert aq.scan(source).collect().equals(FRAME)


def test_a_dataset_says_that_its_source_has_changed(write):
    source = write("x\n1\n2\n")
    dataset = aq.partition(source, "d.aq")
    assert aq.open("d.aq").notes == []
    write("x\n1\n2\n3\n")
    assert "has changed since" in dataset.notes[0]
    for attempt in (aq.open, aq.profile):
        with pytest.warns(OutdatedDatasetWarning, match="table.csv has changed"):
            attempt("d.aq")
    assert aliquot("estimate", "d.aq", "sum", "x").err.count("has changed since") == 1
    source.unlink()
    assert aq.open("d.aq").notes == []


def test_a_cleaned_dataset_keeps_its_source_s_rejects(write):
    source = write("x,y\n1,2\n3,4,5\n6,7\n8,9\n")
    with pytest.warns(RejectedRowsWarning):
        rejects = aq.partition(source, "d.aq").rejects()
    aq.clean(source, "c.aq", RULES)
    assert aq.open("c.aq").rejects().equals(rejects)
    assert rejects["text"].to_list() == ["3,4,5"]


def test_sizes_and_rule_files_are_taken_as_they_come():
    RULES.save("r.toml")
    assert aq.clean(FRAME, "o.csv", "r.toml").rows_out == 99
    assert aq.partition(FRAME, "d.aq", memory=1e9).clean(Path("r.toml")).n_rows == 99
    for attempt in (
        lambda: aq.clean(FRAME, "p.csv", [{"do": "fill"}]),
        lambda: aq.partition(FRAME, "e.aq", memory=float("nan")),
        lambda: aq.partition(FRAME, "e.aq", memory=[]),
    ):
        with pytest.raises(aq.AliquotError):
            attempt()


def test_blocks_in_use_stay_and_the_others_go(write, home):
    source = write("x\n1\n2\n")
    held = aq.Dataset(workspace.Entry.of(source).open(silent))
    write("x\n3\n4\n5\n")
    aliquot("estimate", source, "median", "x")
    write("x\n10\n20\n")
    aliquot("estimate", source, "median", "x")
    assert sorted(held.scan().collect()["x"]) == [1, 2]
    assert len(list(home.glob("tables/*/blocks*"))) == 2
    del held
    aliquot("estimate", source, "median", "x")
    assert len(list(home.glob("tables/*/blocks*"))) == 1


def test_the_blocks_of_a_table_without_rows_stay_too(write):
    source = write("x,y\n")
    assert [aliquot("estimate", source, "count").code for _ in range(2)] == [0, 0]


def test_a_command_leaves_the_app_s_corrections_and_blocks(write):
    entry = workspace.Entry.of(write("x\n1\n2\n"), ReadOptions(types={"x": "text"}))
    version = entry.open(silent).fingerprint()
    assert aliquot("estimate", entry.location, "median", "x").code == 0
    assert workspace.find(entry.key) == entry
    assert cache.current(entry.source()).fingerprint() == version


def test_damaged_blocks_of_the_workspace_are_made_again(write, home):
    query = ("estimate", write("x\n1\n2\n"), "median", "x")
    first = aliquot(*query).out
    block = next(home.glob("tables/*/blocks/*/blocks/*"))
    block.write_bytes(bytes(block.stat().st_size))
    assert "damaged" in aliquot(*query).err
    assert aliquot(*query).out == first


def test_a_folder_that_is_only_named_like_a_run_survives(write):
    mine = write("!", "results/run-202401311200/metrics.csv")
    with pytest.raises(OutputError, match="not a dataset"):
        aq.partition(FRAME, "results", overwrite=True)
    aq.partition(FRAME, "d.aq")
    inside = write("!", "d.aq/run-202401311200/metrics.csv")
    aq.partition(FRAME, "d.aq", overwrite=True)
    assert (mine.read_text(), inside.read_text()) == ("!", "!")
    assert len(list(Path("d.aq").glob("run-*"))) == 2


def test_a_dataset_of_release_0_2_is_replaced_whole():
    shutil.copytree(Path(__file__).parents[1] / "released/v1/dataset", "d.aq")
    aq.partition(FRAME, "d.aq", overwrite=True)
    assert pl.read_parquet("d.aq/*/blocks/*.parquet").height == FRAME.height


@pytest.mark.skipif(sys.platform != "linux", reason="sets the XDG folders")
@pytest.mark.parametrize("linked", ["aliquot", "aliquot/uploads"])
def test_a_link_from_the_cache_to_the_data_folder_loses_nothing(write, monkeypatch, linked):
    upload = write("x\n1\n", "data/aliquot/uploads/0123/a.csv")
    Path("cache", linked).parent.mkdir(parents=True)
    Path("cache", linked).symlink_to(Path("data", linked).absolute())
    monkeypatch.delenv("ALIQUOT_HOME")
    for kind in ("cache", "data"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(Path(kind).absolute()))
    assert aliquot("estimate", upload, "median", "x").code == 0
    assert upload.read_text() == "x\n1\n"


def test_deleting_an_upload_spares_its_twin():
    first, second = (
        uploads.keep_upload(name, io.BytesIO(b"a\n1\n")) for name in ("a.csv", "b.csv")
    )
    first.delete()
    assert [table.entry for table in recent()] == [second]
    assert Path(second.location).read_text() == "a\n1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the XDG folders")
def test_the_user_s_only_copies_outlive_the_cache(tmp_path, monkeypatch):
    # With one home for both, the workspace is laid out as release 0.2.0 laid out the cache.
    monkeypatch.setenv("ALIQUOT_HOME", str(tmp_path / "cache" / "aliquot"))
    upload = uploads.keep_upload("a.csv", io.BytesIO(b"x;y\n1;2\n"))
    upload = upload.model_copy(update={"options": ReadOptions(types={"y": "text"})})
    upload.open(silent)
    (upload.folder / "record.json").rename(upload.folder / "entry.json")
    RULES.save(upload.folder / "rules.toml")
    store = workspace.data_folder("demo-stores") / "demo"
    aq.SampleStore.create(store, key="x").upsert(FRAME)
    record = workspace.data_folder("stores") / f"{workspace.Entry.of(store).key}.json"
    record.write_text(workspace.Entry.of(store).model_dump_json())

    monkeypatch.delenv("ALIQUOT_HOME")
    for kind in ("cache", "data"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))
    later = uploads.keep_upload("b.csv", io.BytesIO(b"x\n3\n"))
    shutil.rmtree(tmp_path / "cache")
    entries = {table.entry.name: table.entry for table in recent()}
    assert entries["b.csv"] == later
    assert aq.Dataset(entries["a.csv"].open(silent)).block(0).rows() == [(1, "2")]
    assert aq.Rules.parse(entries["a.csv"].record.rules) == RULES
    [record] = workspace.data_folder("stores").iterdir()
    moved = aq.SampleStore.open(json.loads(record.read_text())["location"])
    moved.upsert(pl.DataFrame({"x": [100]}))
    assert sorted(moved.scan().collect()["x"]) == list(range(101))
    assert stat.S_IMODE((tmp_path / "data" / "aliquot").stat().st_mode) == 0o700


def test_the_working_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="working folder"):
        aq.split(pl.DataFrame({"x": range(50)}), ".")
