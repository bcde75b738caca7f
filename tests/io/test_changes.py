"""A source that changes gives one version or a refusal."""

import os
import shutil

import polars as pl
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import SourceError
from aliquot.io import reader
from aliquot.io.files import FileTable, change_since, is_same_version
from commands import aliquot

ROWS = 4000


def put(path, value):
    frame = pl.DataFrame({"k": range(ROWS)}).with_columns(v=pl.lit(value, pl.Int64))
    if ".csv" in path.suffixes:
        frame.write_csv(path)
    else:
        frame.write_parquet(path, compression="uncompressed", row_group_size=200)


def rename(path):
    before, copy = path.stat(), path.with_name(f".copy{path.suffix}")
    put(copy, 2)
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    copy.replace(path)


def rewrite(path):
    before = path.stat()
    put(path.with_name(f".copy{path.suffix}"), 2)
    with path.open("r+b") as file:
        file.write(path.with_name(f".copy{path.suffix}").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    path.write_bytes(b"")


@pytest.fixture(params=["csv", "parquet"])
def table(request, tmp_path, monkeypatch):
    """A file that is read in many batches."""
    fragments = FileTable.fragments
    monkeypatch.setattr(FileTable, "fragments", lambda self, size: fragments(self, 4000))
    monkeypatch.setattr(
        reader, "_group", lambda fragments, size: ([fragment] for fragment in fragments)
    )
    (tmp_path / "in").mkdir()
    put(path := tmp_path / "in" / f"a.{request.param}", 1)
    return path


def midway(change):
    """A progress callback that makes a change once, while a pass is under way."""
    calls = iter(range(10**6))
    return lambda stage, done: change() if next(calls) == 3 else None


FEATURES = {
    "clean": lambda source, out, p: aq.clean(source, out / "o.parquet", aq.Rules(), progress=p),
    "split": lambda source, out, p: aq.split(source, out / "o", progress=p),
    "partition": lambda source, out, p: aq.partition(source, out / "o.aq", progress=p),
    "to_sparse": lambda source, out, p: aq.to_sparse(source, progress=p),
    "upsert": lambda source, out, p: aq.SampleStore.create(out / "s", key="k").upsert(
        source, progress=p
    ),
}


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("change", [rewrite, truncate])
def test_a_change_during_a_pass_is_refused(table, tmp_path, feature, change):
    if (feature, table.suffix) == ("upsert", ".parquet"):
        put(table := table.with_suffix(".csv"), 1)  # So little Parquet is read before any progress.
    with pytest.raises(SourceError, match="changed while"):
        FEATURES[feature](table, tmp_path, midway(lambda: change(table)))
    assert not list(tmp_path.glob("o*"))


def test_a_change_during_prediction_is_refused(table, shuffled):
    model = shuffled(pl.DataFrame({"k": range(200), "y": range(200)})).train("y", model="linear")
    with pytest.raises(SourceError, match="changed while"):
        model.predict(table, progress=midway(lambda: rename(table)))


def test_a_change_during_the_last_pass_is_refused(table, tmp_path):
    def late(stage, done):
        if done > 0.6 and not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            rename(table)

    with pytest.raises(SourceError, match="changed while"):
        FEATURES["clean"](table, tmp_path, late)
    assert not (tmp_path / "o.parquet").exists()


@pytest.mark.parametrize("change", [rename, rewrite, truncate, os.unlink])
def test_a_stream_gives_no_row_of_another_version(table, change):
    (source := reader.Reader(as_table(table, {}))).infer_schema()
    batches, seen = source.stream(), []
    seen.append(next(batches))
    change(table)
    with pytest.raises(SourceError, match="changed while"):
        seen.extend(batches)
    assert set(pl.concat(seen)["v"]) == {1}


def test_a_lazy_frame_that_stops_early_refuses_another_version(table):
    rows = aq.scan(table)
    rename(table)
    with pytest.raises(SourceError, match="changed while"):
        rows.head(3).collect()


def test_a_file_that_arrives_meanwhile_is_left_for_next_time(table):
    arrive = midway(lambda: put(table.with_stem("b"), 2))
    assert aq.to_sparse(table.parent, columns="v", progress=arrive).matrix.sum() == ROWS


def test_a_file_that_leaves_meanwhile_is_refused(table):
    put(table.with_stem("b"), 1)
    with pytest.raises(SourceError, match="changed while"):
        aq.to_sparse(table.parent, progress=midway(table.unlink))


@pytest.mark.parametrize("change", [rename, rewrite])
def test_kept_blocks_give_way_to_a_file_of_the_same_size_and_time(tmp_path, change):
    put(path := tmp_path / "a.csv", 1)
    assert "8,000" not in aliquot("estimate", path, "sum", "v").out
    change(path)
    assert "8,000" in aliquot("estimate", path, "sum", "v").out


def test_a_fingerprint_without_identities_still_matches(write):
    path = write("a\n1\n")
    stored = as_table(path, {}).fingerprint().partition("-")[0]
    assert is_same_version(as_table(path, {}), stored)
    assert not is_same_version(as_table(write("a\n10\n"), {}), stored)


def test_new_permissions_are_told_apart_from_new_contents(write):
    path = write("a\n1\n")
    stored = as_table(path, {}).fingerprint()
    shutil.copy2(path, path.with_name("copy")).replace(path)  # Its ctime alone may not tick.
    path.chmod(0o600)
    assert change_since(as_table(path, {}), stored).startswith("may have changed")
    assert change_since(as_table(write("a\n10\n"), {}), stored) == "has changed"
