import json
import shutil

import polars as pl
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import SourceError

NEW = ["in/b.csv", "in/b.parquet", "in/b.html", "in/_b.csv", "in/out/train/b.csv", "b.csv"]
NEW += ["in/x/b.csv", "in/.x/b.csv", "in/x/b.txt", "input/b.csv", "in/d.aq/run/b.csv"]


@pytest.mark.parametrize(
    "location", ["in", "in/a.csv", "in/*.csv", "in/**/*.csv", "in/*/*.csv", "i?", "in/x*", "in/**"]
)
def test_it_is_known_beforehand_whether_a_new_file_joins_a_source(
    location, write, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("in/a.csv", "in/x/a.csv", "in/d.aq/aliquot.json"):
        write("a\n1\n", name)
    for name in NEW:
        foreseen = as_table(location, {}).would_read(tmp_path / name)
        file = write("a\n1\n", name)
        assert foreseen == (file in [p.absolute() for p in as_table(location, {}).paths]), name
        file.unlink()


@pytest.fixture(params=["parquet", "csv"])
def part(request, tmp_path):
    """The one file of a split's training part."""
    aq.split(pl.DataFrame({"k": range(50), "x": range(50)}), tmp_path / "out", format=request.param)
    [file] = (tmp_path / "out" / "train").iterdir()
    return file


@pytest.mark.parametrize("fault", ["missing", "empty", "added"])
def test_a_split_is_read_only_as_it_was_written(part, tmp_path, fault):
    if fault == "added":
        part = shutil.copy(part, part.with_stem("copy"))
    elif fault == "empty":
        part.write_bytes(b"")
    else:
        part.unlink()
    out, message = tmp_path / "out", f"{part.name} (is|was) {fault}"
    (tmp_path / "link").symlink_to(out / "train")
    for location in (out, out / "train", out / "*" / f"*{part.suffix}", tmp_path / "link"):
        with pytest.raises(SourceError, match=message):
            aq.scan(location)
    with pytest.raises(SourceError, match=message):
        aq.open_split(out).scan("train")
    with pytest.raises(SourceError, match=message):
        aq.open_split(out).check()
    assert aq.scan(out / "test").collect().height == 10


def test_one_lost_file_of_a_part_is_noticed(tmp_path):
    aq.split(pl.DataFrame({"k": range(50)}), tmp_path / "out")
    # A split of many batches has several files in a part.
    inventory = tmp_path / "out" / ".aliquot-files.json"
    [file] = (tmp_path / "out" / "train").iterdir()
    shutil.copy(file, file.with_stem("part-000001"))
    inventory.write_text(
        json.dumps([*json.loads(inventory.read_text()), "train/part-000001.parquet"])
    )
    first, *others = sorted((tmp_path / "out" / "train").iterdir())
    first.unlink()
    assert aq.scan(others[0]).head(1).collect().height
    with pytest.raises(SourceError, match=f"{first.name} is missing"):
        aq.scan(first.parent)


def test_a_csv_part_is_checked_through_a_link(tmp_path):
    aq.split(pl.DataFrame({"k": range(50), "x": 1}), tmp_path / "out", format="csv")
    part = tmp_path / "out" / "train" / "train.csv"
    part.write_text(part.read_text().replace(",1", ",2", 1))
    (tmp_path / "link.csv").symlink_to(part)
    with pytest.raises(SourceError, match=r"train\.csv is damaged"):
        aq.scan(tmp_path / "link.csv")


@pytest.mark.parametrize(("text", "is_blank"), [("", True), (" \r\n", True), ("a\n", False)])
def test_a_file_without_even_a_header_is_blank(write, text, is_blank):
    assert as_table(write(text), {}).is_blank() == is_blank


def test_a_pattern_may_start_in_a_folder_with_brackets(write):
    write("x\n9\n", "run1/a.csv")
    folder = write("x\n1\n", "run[12]/a.csv").parent
    assert aq.scan(folder / "*.csv").collect().rows() == [(1,)]


def test_a_name_that_is_not_utf8_is_refused(write):
    with pytest.raises(SourceError, match="not UTF-8"):
        aq.open(write("x\n1\n", "caf\udce9.csv"))
