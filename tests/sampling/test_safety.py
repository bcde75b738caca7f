"""A dataset appears whole or not at all, and damage is named."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest

import aliquot as aq
from aliquot.errors import DatasetError, LimitError, OutputError, SourceError
from aliquot.io.transaction import Transaction

FRAME = pl.DataFrame({"x": range(20_000), "y": [0.5, 1.5] * 10_000})


@pytest.fixture
def source(tmp_path):
    FRAME.write_csv(tmp_path / "source.csv")
    return tmp_path / "source.csv"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.aq"


def run(script, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import os, sys, aliquot as aq\n{script}",
        *map(str, arguments),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def cancel_at(stage):
    def progress(now, done):
        if now == stage and done:
            raise aq.Cancelled

    return progress


@pytest.mark.parametrize("stage", ["Reading", "Writing blocks"])
def test_cancelling_leaves_nothing_or_the_earlier_dataset(source, target, stage):
    with pytest.raises(aq.Cancelled):
        aq.partition(source, target, progress=cancel_at(stage))
    assert not target.exists()
    before = aq.partition(source, target).block(0)
    with pytest.raises(aq.Cancelled):
        aq.partition(source, target, seed=1, overwrite=True, progress=cancel_at(stage))
    assert aq.open(target).block(0).equals(before)
    assert len(list(target.glob("run-*"))) == 1


def test_a_rerun_cleans_up_after_a_kill(source, target):
    run(
        "aq.partition(*sys.argv[1:], progress=lambda stage, _: 'Writing' in stage and os._exit(9))",
        source,
        target,
    )
    assert list(target.glob("run-*/spill/*"))
    for attempt in (aq.open, aq.scan):
        with pytest.raises(DatasetError, match="unfinished"):
            attempt(target)
    assert aq.partition(source, target).n_rows == FRAME.height
    assert len(list(target.glob("run-*"))) == 1
    assert not list(target.glob("*/spill"))


def test_a_write_that_fails_is_named(source, target):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    failure = run(f"{limit}\naq.partition(*sys.argv[1:])", source, target)
    assert f"OutputError: Cannot write {target}" in failure.stderr
    assert not target.exists()
    assert pl.read_csv(source).equals(FRAME)


def test_too_little_disk_is_refused(source, target, monkeypatch):
    usage = shutil.disk_usage(source)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(LimitError, match=r"1\.0 KB is free"):
        aq.partition(source, target)


def test_nothing_is_replaced_unasked_and_nothing_foreign_ever(source, target, tmp_path):
    dataset = aq.partition(source, target)
    (target / "mine.txt").write_text("keep")
    with pytest.raises(OutputError, match="dataset already"):
        aq.partition(source, target)
    aq.partition(source, target, overwrite=True)
    assert (target / "mine.txt").exists()
    for table, folder in [
        (FRAME, tmp_path),
        (FRAME, source),
        (dataset, target),
        (source, tmp_path),
    ]:
        with pytest.raises(OutputError):
            aq.partition(table, folder, overwrite=True)


def test_one_writer_at_a_time(source, target):
    def progress(stage, done):
        if done:
            with pytest.raises(OutputError, match="Another process"):
                aq.partition(source, target)

    assert aq.partition(source, target, progress=progress).scan().collect().height == FRAME.height


def test_a_source_that_changes_meanwhile_is_refused(source, target):
    def append(stage, done):
        with source.open("a") as file:
            file.write("1,2.5\n")

    with pytest.raises(SourceError, match="changed"):
        aq.partition(source, target, progress=append)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda p: p.unlink(), lambda p: p.write_bytes(p.read_bytes()[:99])]
)
def test_a_damaged_block_is_named(source, target, damage):
    dataset = aq.partition(source, target)
    damage(next(target.glob("*/blocks/00007.parquet")))
    for attempt in (lambda: dataset.block(7), dataset.profile, lambda: dataset.scan().collect()):
        with pytest.raises(DatasetError, match=r"Block 7 is .*00007\.parquet"):
            attempt()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade"),
        ({"run": "../x"}, "damaged"),
        ({"arrow_schema": "AAAA"}, "damaged"),
    ],
)
def test_a_manifest_is_checked(source, target, change, message):
    aq.partition(source, target)
    manifest = target / "aliquot.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(DatasetError, match=message):
        aq.open(target)


def test_a_folder_is_replaced_whole_and_only_if_it_is_all_ours(target):
    def write(name, **options):
        with Transaction(**options) as transaction:
            (transaction.folder(target) / name).write_text("")

    write("first")
    with pytest.raises(OutputError, match="Cannot write"):
        write("no/such/folder", overwrite=True)
    with pytest.raises(OutputError, match="exists"):
        write("second")
    assert (target / "first").exists()
    write("second", overwrite=True)
    assert not (target / "first").exists()
    (target / "mine").touch()
    with pytest.raises(OutputError, match="did not write"):
        write("third", overwrite=True)
    assert list(target.parent.iterdir()) == [target]


def test_a_file_replaced_after_it_was_read_does_not_pass_for_the_dataset(write, tmp_path):
    source = write("x\n1\n2\n")

    def replace(stage, done):
        if stage == "Writing blocks":
            write("x\n1000\n2000\n")

    dataset = aq.partition(source, tmp_path / "t.aq", progress=replace)
    assert pl.read_parquet(dataset.write(tmp_path / "out.parquet").path)["x"].to_list() == [1, 2]
