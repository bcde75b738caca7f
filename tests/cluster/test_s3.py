"""Sources, datasets and outputs at s3:// URLs give what they give on a disk."""

import gzip
import io
import logging
import zipfile

import polars as pl
import pytest
from benchmarks import servers
from polars.testing import assert_frame_equal
from scipy import sparse

import aliquot as aq
from aliquot.engine.executor import Executor
from aliquot.errors import DatasetError, OutputError, SourceError, StorageError
from aliquot.io import storage
from aliquot.io.storage import locate
from commands import aliquot
from samples import every_type

SMALL = {"memory": "50MB", "block_rows": 10_000, "seed": 3}
RULES = aq.Rules(
    [
        {"do": "trim", "column": "city"},
        {"do": "check", "column": "amount", "min": 0, "on_fail": "drop"},
    ]
)


def put(url, path):
    locate(url).write_bytes(path.read_bytes())
    return url


def keys(url):
    return sorted(storage.files_under(locate(url)))


def zipped(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", frame.write_csv())


WRITERS = {
    "t.csv": pl.DataFrame.write_csv,
    "t.csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)),
    "t.zip": zipped,
    "t.jsonl": pl.DataFrame.write_ndjson,
    "small groups.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=9000),
    "one [group] #1?.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=10**6),
    "t.arrow": pl.DataFrame.write_ipc,
    "t.xlsx": lambda frame, path: frame.head(500).write_excel(path),
    "t.npz": lambda _, path: sparse.save_npz(path, sparse.random_array((90, 9), rng=0).tocsr()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_blocks_that_it_gives_on_a_disk(name, table, bucket, tmp_path):
    WRITERS[name](table.head(100_000), path := tmp_path / name)
    here = aq.partition(path, tmp_path / "t.aq", **SMALL)
    there = aq.partition(put(f"{bucket}/{name}", path), f"{bucket}/t.aq", **SMALL)
    assert_frame_equal(aq.open(there.path).scan().collect(), here.scan().collect())
    assert not [key for key in keys(f"{bucket}/t.aq") if "spill" in key or ".lock" in key]


def test_every_type_survives(bucket, tmp_path):
    every_type().write_parquet(path := tmp_path / "t.parquet")
    read = aq.scan(put(f"{bucket}/t.parquet", path)).collect()
    assert_frame_equal(read, aq.scan(path).collect())


def test_over_a_thousand_objects_are_all_listed(bucket, tmp_path):
    def write(number):
        key = f"{bucket}/many/day={number // 600}/part-{number}.csv"
        locate(key).write_bytes(f"n,word\n{number},a\n".encode())

    list(Executor(8).map(write, range(1100)))
    locate(f"{bucket}/many/_SUCCESS").write_bytes(b"")
    locate(f"{bucket}/many-more/part-0.csv").write_bytes(b"n,word\n-1,a\n")
    rows = aq.partition(f"{bucket}/many/", tmp_path / "t.aq").scan().sort("n").collect()
    assert rows["n"].to_list() == list(range(1100))
    assert rows["day"].to_list() == [0] * 600 + [1] * 500
    assert aq.scan(f"{bucket}/many/*/part-10?.csv").collect()["n"].to_list() == [*range(100, 110)]


def test_a_dataset_of_over_a_thousand_blocks_is_checked_and_replaced_whole(bucket):
    url, frame = f"{bucket}/t.aq", pl.DataFrame({"n": range(1100)})
    run = aq.partition(frame, url, block_rows=1).blocks.manifest.run
    assert aq.open(url).n_blocks == 1100
    locate(f"{url}/{run}/blocks/01099.parquet").unlink()
    with pytest.raises(DatasetError, match="Block 1099 is missing"):
        aq.open(url)
    with pytest.raises(OutputError, match="dataset already"):
        aq.partition(frame, url)
    aq.partition(frame, url, overwrite=True)
    assert not [key for key in keys(url) if run in key]


def test_an_estimate_fetches_only_its_blocks_and_columns(table, bucket, fetched):
    dataset = aq.partition(table, f"{bucket}/t.aq", block_rows=30_000)
    fetched.clear()
    estimate = dataset.estimate("median", "user", fraction=0.2)
    blocks = [(key, size) for key, size in fetched if "/blocks/" in key]
    assert estimate.low <= table["user"].median() <= estimate.high
    assert len({key for key, _ in blocks}) == 2
    assert sum(size for _, size in blocks) < 0.2 * 2 * dataset.blocks.manifest.block_bytes[0]


def test_a_changed_source_is_shuffled_again(bucket):
    for value in (1, 2):
        locate(f"{bucket}/t.csv").write_bytes(f"n\n{value}\n{value}\n".encode())
        assert (
            f'"value": {value}.0'
            in aliquot("estimate", f"{bucket}/t.csv", "mean", "n", "--json").out
        )


@pytest.mark.parametrize("suffix", ["parquet", "csv", "aq"])
def test_cleaning(suffix, table, bucket, tmp_path):
    dataset = aq.partition(table.head(2000), f"{bucket}/t.aq")
    there = aq.clean(dataset, f"{bucket}/out.{suffix}", RULES)
    here = aq.clean(dataset, tmp_path / f"out.{suffix}", RULES)
    for ours, theirs in ((there.path, here.path), (there.dropped_path, here.dropped_path)):
        assert_frame_equal(aq.scan(ours).collect(), aq.scan(theirs).collect())
    assert there.rows_out == table.head(2000).filter(pl.col("amount") >= 0).height
    assert not [key for key in keys(bucket) if "scratch" in key]
    with pytest.raises(OutputError, match="exists"):
        aq.clean(dataset, there.path, RULES)


@pytest.mark.parametrize("how", [{"stratify": "y"}, {"format": "csv"}, {"blocks": True}])
def test_splitting(how, table, bucket, tmp_path):
    dataset = aq.partition(table.head(20_000), f"{bucket}/t.aq", block_rows=2000)
    here = aq.split(dataset, tmp_path / "parts", **how)
    aq.split(dataset, f"{bucket}/parts", sizes={"a": 0.5, "b": 0.5})
    aq.split(dataset, f"{bucket}/parts", overwrite=True, **how)
    there = aq.open_split(f"{bucket}/parts")
    for part in here.sizes:
        assert_frame_equal(there.scan(part).collect(), here.scan(part).collect())
    assert there.report.passed
    tops = {key.partition("/")[0] for key in keys(f"{bucket}/parts")}
    assert tops == {"train", "test", "split.json", ".aliquot-files.json"}
    assert there.repeat(f"{bucket}/again").sizes == here.sizes
    assert set(aq.sparsity(dataset, split=there.path).parts) == {"train", "test"}


def test_a_split_that_lost_a_file_is_refused(bucket):
    split = aq.split(pl.DataFrame({"k": range(50)}), f"{bucket}/out")
    [file] = split.paths["train"].iterdir()
    file.unlink()
    for location in ("out", "out/train", "out/*/*.parquet"):
        with pytest.raises(SourceError, match=f"{file.name} is missing"):
            aq.scan(f"{bucket}/{location}")
    assert split.scan("test").collect().height == 10


def test_nothing_foreign_is_replaced(table, bucket):
    rows = table.head(100)
    locate(f"{bucket}/out/mine.csv").write_bytes(b"n\n1\n")
    for write in (aq.split, aq.partition):
        with pytest.raises(OutputError):
            write(rows, f"{bucket}/out", overwrite=True)
    with pytest.raises(OutputError, match="source itself"):
        aq.clean(f"{bucket}/out/mine.csv", f"{bucket}/out/mine.csv", aq.Rules(), overwrite=True)
    assert keys(bucket) == ["out/mine.csv"]


def test_a_split_cut_short_while_it_is_published_is_no_table(table, bucket, monkeypatch):
    copy = storage.copy

    def failing(pairs):
        copy(pairs)
        raise StorageError("gone")

    with monkeypatch.context() as broken:
        broken.setattr(storage, "copy", failing)
        with pytest.raises(StorageError):
            aq.split(table.head(100), f"{bucket}/parts")
    for url in (
        "parts",
        "parts/train",
        "parts/train/*.parquet",
        "parts/test/part-000000.parquet",
        "*/*/*",
    ):
        with pytest.raises(SourceError, match="unfinished"):
            aq.scan(f"{bucket}/{url}")
    with pytest.raises(aq.AliquotError, match=r"no split\.json"):
        aq.open_split(f"{bucket}/parts")
    assert (
        aq.split(table.head(100), f"{bucket}/parts", overwrite=True).scan("test").collect().height
        == 20
    )


def test_of_two_writers_the_later_one_commits(table, bucket):
    url = f"{bucket}/t.aq"

    def overtake(stage, done):
        if done == 1 and not locate(f"{url}/aliquot.json").exists():
            aq.partition(table.head(10), url)

    with pytest.raises(OutputError, match=r"Another process|exists"):
        aq.partition(table.head(1000), url, progress=overtake)
    assert aq.open(url).scan().collect().height == 10
    assert len({key.partition("/")[0] for key in keys(url)}) == 2


def test_the_commands_take_urls_throughout(table, bucket):
    table.head(3000).write_csv(text := io.BytesIO())
    locate(source := f"{bucket}/t.csv").write_bytes(text.getvalue())
    RULES.save(rules := f"{bucket}/rules.toml")
    for command in (
        ("partition", source, f"{bucket}/t.aq"),
        ("profile", f"{bucket}/t.aq", "--html", f"{bucket}/report.html"),
        ("clean", source, f"{bucket}/clean.parquet", "--rules", rules),
        ("split", f"{bucket}/clean.parquet", f"{bucket}/parts"),
        ("sparse", f"{bucket}/parts/train", f"{bucket}/m.npz"),
        ("train", f"{bucket}/parts/train", "y", f"{bucket}/model.zip", "--model", "logistic"),
        ("predict", f"{bucket}/model.zip", f"{bucket}/parts/test", f"{bucket}/p.csv"),
    ):
        outcome = aliquot(*command)
        assert outcome.code == 0, outcome.err
    sizes = aq.open_split(f"{bucket}/parts").sizes
    assert aq.read_sparse(f"{bucket}/m.npz").matrix.shape[0] == sizes["train"]
    assert aq.scan(f"{bucket}/p.csv").collect().height == sizes["test"]


def test_secrets_reach_no_object_log_or_message(table, bucket, caplog):
    caplog.set_level(logging.INFO)
    table.head(100).write_csv(text := io.BytesIO())
    locate(source := f"{bucket}/t.csv").write_bytes(text.getvalue())
    aq.split(aq.partition(source, f"{bucket}/t.aq"), f"{bucket}/parts")
    seen = [locate(f"{bucket}/{key}").read_bytes().decode("latin-1") for key in keys(bucket)]
    [closed] = servers.free_ports(1)
    for settings, cause in (
        ({"AWS_SECRET_ACCESS_KEY": f"{servers.SECRET}-wrong"}, "refused"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        (
            {"AWS_ENDPOINT_URL": f"http://me:{servers.SECRET}@127.0.0.1:{closed}"},
            "cannot be reached",
        ),
    ):
        with servers.aws_settings(**settings), pytest.raises(StorageError, match=cause) as raised:
            aq.profile(source)
        seen.append(str(raised.getrepr(style="short")))
    assert not [text for text in (*seen, caplog.text) if servers.SECRET in text]


def test_paths_and_patterns_mean_what_they_do_on_a_disk(table, bucket):
    parts = aq.split(table.head(100), f"{bucket}//year=2024/./month=1/")
    assert str(parts.path) == f"{bucket}/year=2024/month=1"
    for pattern in ("year=202?/month=1/test/*.parquet", "**/test/**.parquet"):
        assert aq.scan(f"{bucket}/{pattern}").collect().height == 20


def test_a_block_that_is_cut_short_is_named(table, bucket):
    dataset = aq.partition(table.head(100), f"{bucket}/t.aq")
    (dataset.path / dataset.blocks.manifest.run / "blocks/00000.parquet").write_bytes(b"")
    with pytest.raises(DatasetError, match="Block 0 is damaged"):
        aq.open(dataset.path)


def test_a_cleaning_removes_what_a_killed_one_left_and_spares_a_file_that_came_first(table, bucket):
    locate(f"{bucket}/.out.csv.scratch-0123456789ab/rows").write_bytes(b"left")
    target = locate(f"{bucket}/out.csv")
    with pytest.raises(OutputError, match="exists"):
        aq.clean(table.head(9), target, aq.Rules(), progress=lambda *_: target.write_bytes(b"mine"))
    assert (keys(bucket), target.read_bytes()) == (["out.csv"], b"mine")


def test_what_is_not_there_is_named(bucket):
    with pytest.raises(SourceError, match="No files were found at s3://"):
        aq.scan(f"{bucket}/absent.csv")
    with pytest.raises(SourceError, match=r"No files were found at s3://.*absent\.aq"):
        aq.open(f"{bucket}/absent.aq")
    with pytest.raises(aq.AliquotError, match="no bucket 'absent'"):
        aq.partition(pl.DataFrame({"n": [1]}), "s3://absent/t.aq")


def test_storage_that_goes_away_leaves_no_dataset(table, tmp_path):
    url = f"s3://{servers.BUCKET}/t.aq"
    with servers.s3_server(tmp_path) as server:

        def fail(stage, done):
            if stage == "Writing blocks":
                server.kill()

        with pytest.raises(StorageError, match=r"Cannot use s3://bucket: .*cannot be reached"):
            aq.partition(table, url, memory="50MB", progress=fail)
    with servers.s3_server(tmp_path):
        with pytest.raises(DatasetError, match="unfinished"):
            aq.open(url)
        assert aq.partition(table.head(10), url).n_rows == 10
        assert not [key for key in keys(url) if "spill" in key]
