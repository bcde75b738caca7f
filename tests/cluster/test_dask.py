"""A cluster gives what threads give, and the rows do not pass through the client."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module

import polars as pl
import pytest
from benchmarks import servers
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.errors import ClusterError, QueryError
from aliquot.io import storage
from aliquot.io.storage import locate
from commands import aliquot
from manual import ROOT, run_examples, write_trips

engine = import_module("aliquot.engine.cluster")
SMALL = {"memory": "50MB", "seed": 5}
SHUFFLE = {**SMALL, "block_rows": 10_000}
RULES = aq.Rules(
    [
        {"do": "trim", "column": "city"},
        {"do": "mark_missing", "column": "amount", "values": [-999]},
        {"do": "fill", "column": "amount", "strategy": "median"},
        {"do": "check", "where": "x < 3", "on_fail": "drop"},
        {"do": "drop_duplicates", "columns": ["user", "city", "amount"]},
    ]
)


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    table.write_csv(folder / "t.csv")
    with (folder / "t.csv").open("a") as file:
        file.write("late,1,1,Oslo,1,a note,1\ntoo,few\n")
    (folder / "t.csv.gz").write_bytes(gzip.compress((folder / "t.csv").read_bytes(), 1))
    table.write_parquet(folder / "t.parquet", row_group_size=20_000)
    table.write_parquet(folder / "one.parquet", row_group_size=10**6)
    return folder


@pytest.fixture(scope="module")
def dataset(files):
    return aq.partition(files / "t.parquet", files / "t.aq", block_rows=10_000)


@pytest.fixture
def traffic(monkeypatch, fetched):
    """Counts the tasks of a block of code, and the bytes that this process sends and receives."""

    @contextmanager
    def traffic():
        seen = {"tasks": 0, "bytes": 0}
        pickled, wait = engine._pickled, engine.Pending._wait

        def counted(data, tasks):
            seen["tasks"] += tasks
            seen["bytes"] += len(data)
            return data

        fetched.clear()
        with monkeypatch.context() as counting:
            counting.setattr(engine, "_pickled", lambda value: counted(pickled(value), 0))
            counting.setattr(engine.Pending, "_wait", lambda self: counted(wait(self), 1))
            yield seen
        seen["bytes"] += sum(size for _, size in fetched)
        assert seen["tasks"]

    return traffic


def rows(table):
    return aq.scan(table).collect()


@pytest.mark.filterwarnings("ignore::aliquot.errors.RejectedRowsWarning")
@pytest.mark.parametrize("name", ["t.parquet", "one.parquet", "t.csv", "t.csv.gz"])
def test_the_shuffle_between_buckets(name, files, dask, bucket, traffic, tmp_path):
    here = aq.partition(files / name, tmp_path / "t.aq", **SHUFFLE)
    storage.copy([(files / name, source := locate(f"{bucket}/{name}"))])
    with traffic() as seen:
        there = aq.partition(source, f"{bucket}/t.aq", scheduler=dask.address, **SHUFFLE)
    assert_frame_equal(there.scan().collect(), here.scan().collect())
    assert_frame_equal(there.profile().to_frame(), here.profile().to_frame())
    assert_frame_equal(there.rejects().drop("file"), here.rejects().drop("file"))
    assert seen["tasks"] > 10
    # A task's sketches, 131 kB a column whatever its rows, do travel. Its batch is 4 MB.
    assert seen["bytes"] < seen["tasks"] * 1_000_000
    assert not [key for key in storage.files_under(there.path) if "scratch" in key]


@pytest.mark.filterwarnings("ignore::aliquot.errors.RejectedRowsWarning")
@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz"])
def test_one_pass_and_its_refresh_between_buckets(name, files, dask, bucket, fetched, tmp_path):
    (tmp_path / "in").mkdir()
    places = {tmp_path: "threads", locate(bucket): dask.address}

    def add(prefix):
        for place in places:
            (place / "in" / f"{prefix}-{name}").write_bytes((files / name).read_bytes())

    add("a")
    add("b")
    here, there = (
        aq.partition(place / "in", place / "t.aq", keep=20_000, scheduler=scheduler)
        for place, scheduler in places.items()
    )
    assert_frame_equal(there.sample(blocks=9), here.sample(blocks=9))
    add("c")
    fetched.clear()
    here, there = here.refresh(), there.refresh()
    assert there.blocks.manifest.sampling.refreshes == 1
    assert not [key for key, _ in fetched if f"b-{name}" in key]
    assert_frame_equal(there.sample(blocks=9), here.sample(blocks=9))
    assert_frame_equal(there.profile().to_frame(), here.profile().to_frame())


@pytest.mark.parametrize("stage", ["Reading", "Writing blocks"])
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_killed_worker_changes_nothing(stage, place, files, dask, bucket, tmp_path):
    def kill(now, done):
        if now == stage and done > 0:
            dask.workers[0].kill()

    target = tmp_path / "there.aq" if place == "disk" else f"{bucket}/t.aq"
    here = aq.partition(files / "t.parquet", tmp_path / "t.aq", **SMALL)
    there = aq.partition(
        files / "t.parquet", target, scheduler=dask.address, progress=kill, **SMALL
    )
    assert dask.workers[0].wait(5) < 0
    assert_frame_equal(there.scan().collect(), here.scan().collect())
    assert there.blocks.manifest.columns == here.blocks.manifest.columns


@pytest.mark.parametrize("stop", [{"fraction": 0.2}, {"rel_error": 0.05}, {"fraction": 1}])
def test_estimates(stop, dataset, dask, traffic):
    query = "select city, avg(amount), median(amount + 1) from data where amount > 0 group by 1"
    for table in (dataset, dataset.clean(RULES)):
        with traffic():
            there = table.sql(query, scheduler=dask.address, **stop)
        assert_frame_equal(there.to_frame(), table.sql(query, **stop).to_frame())


def test_a_dataset_and_its_results_keep_their_scheduler(dataset, table, dask, traffic):
    remote = aq.open(dataset.path, scheduler=dask.address)
    steps = remote.estimate_steps("mean", "x", by="city", fraction=0.1)
    with traffic():
        *_, estimate = steps
    with traffic():
        assert estimate.refine(fraction=1).exact
    with traffic() as seen:
        top = remote.sql("select note from data order by note limit 1").to_frame()
    assert top.item() == table["note"].min()
    assert seen["bytes"] < 10_000
    with traffic():
        assert remote.clean(RULES).n_rows == dataset.clean(RULES).n_rows
    workers = {worker.pid for worker in dask.workers}
    assert set(remote.map_blocks(lambda _: os.getpid())) == workers
    assert set(remote.map_blocks(lambda _: os.getpid(), scheduler="threads")) == {os.getpid()}
    with pytest.raises(QueryError, match="Conversion"):
        remote.estimate("mean", "case when id > 9 then note::int end", fraction=0.1)


def test_quality(dataset, dask, traffic):
    unseen = RULES.add(do="filter", where="x < 2.5")  # A count of rows is remembered.
    there, here = dataset.clean(unseen, scheduler=dask.address), dataset.clean(unseen)
    with traffic():
        assert there.n_rows == here.n_rows
    assert_frame_equal(there.profile().to_frame(), here.profile().to_frame())
    with traffic() as seen:
        there = dataset.quality(RULES, fraction=0.3, scheduler=dask.address).refine(fraction=1)
    assert_frame_equal(there.to_frame(), dataset.quality(RULES, fraction=1).to_frame())
    assert seen["bytes"] < 10**6


@pytest.mark.parametrize("suffix", ["parquet", "csv", "aq"])
@pytest.mark.parametrize("origin", ["files", "blocks"])
def test_cleaning(suffix, origin, dataset, table, dask, bucket, traffic, tmp_path):
    source = dataset if origin == "files" else aq.partition(table, f"{bucket}/t.aq", **SHUFFLE)
    cleaned = source.clean(RULES, scheduler=dask.address)
    with traffic() as seen:
        there = cleaned.write(f"{bucket}/out.{suffix}")
    here = cleaned.write(tmp_path / f"out.{suffix}", scheduler="threads")
    assert_frame_equal(rows(there.path), rows(here.path))
    assert_frame_equal(rows(there.dropped_path), rows(here.dropped_path))
    assert there.counts == here.counts
    assert seen["bytes"] < table.estimated_size()


def test_duplicates_are_found_across_workers(table, dask, tmp_path):
    twice = pl.concat([table.head(60_000)] * 2).with_columns(pl.col("city").cast(pl.Categorical))
    dataset = aq.partition(twice, tmp_path / "t.aq", scheduler=dask.address)
    assert dataset.clean(aq.Rules([{"do": "drop_duplicates"}])).n_rows == 60_000


@pytest.mark.parametrize(
    "how", [{"stratify": "city", "group": "user"}, {"format": "csv"}, {"time": "x"}]
)
def test_splits(how, files, table, dask, bucket, traffic, tmp_path):
    with traffic() as seen:
        there = aq.split(files / "one.parquet", bucket, scheduler=dask.address, **how, **SMALL)
    here = aq.split(files / "one.parquet", tmp_path / "parts", **how, **SMALL)
    for part in here.sizes:
        assert_frame_equal(there.scan(part).collect(), here.scan(part).collect())
    assert seen["bytes"] < table.estimated_size() / 2
    with traffic():
        assert there.report.checks == here.report.checks


def test_ensembles(dataset, table, dask, traffic):
    settings = {"model": "logistic", "params": {"max_iter": 1}, "member_rows": 20_000}
    with traffic() as seen:
        there = dataset.train("y", scheduler=dask.address, **settings)
    here = dataset.train("y", **settings)
    assert seen["tasks"] == len(there.ensemble.members) == len(here.ensemble.members)
    assert_frame_equal(there.predict(table.head(100)), here.predict(table.head(100)))
    assert [note for note in there.report.notes if "scikit-learn warned" in note]


def test_commands_with_relative_paths(files, table, dask, traffic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.write_csv("t.csv")
    aq.Rules(list(RULES)[:2]).save("rules.toml")
    for command in (
        ("partition", "t.csv", "t.aq"),
        ("estimate", "t.csv", "median", "x"),
        ("quality", "t.aq"),
        ("clean", "t.csv", "clean.csv", "--rules", "rules.toml"),
        ("split", "t.aq", "parts", "--rules", "rules.toml"),
        ("train", "t.aq", "y", "--model", "tree"),
    ):
        with traffic():
            outcome = aliquot(*command, "--json", "--scheduler", dask.address)
        assert outcome.code == 0, outcome.err
        assert json.loads(outcome.out)


def test_stopping_leaves_nothing_behind(files, dask, tmp_path):
    def stop(stage, done):
        if done > 0.6:
            raise aq.Cancelled

    with pytest.raises(aq.Cancelled):
        aq.partition(
            files / "t.parquet", tmp_path / "t.aq", scheduler=dask.address, progress=stop, **SMALL
        )
    assert not list(tmp_path.iterdir())


def test_a_path_that_workers_do_not_see_is_explained(dataset, dask, tmp_path):
    gone = aq.partition(dataset.block(0), tmp_path / "t.aq")
    started = gone.estimate_steps("median", "x", scheduler=dask.address)
    (tmp_path / "t.aq").rename(tmp_path / "moved.aq")
    with pytest.raises(ClusterError, match="same paths"):
        next(started)


@pytest.mark.parametrize("lost", ["scheduler", "workers"])
def test_a_cluster_that_goes_away_is_an_error(lost, s3, files, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "PATIENCE", 1)
    with servers.dask_cluster(tmp_path, workers=1) as dask:

        def kill(stage, done):
            if done > 0:
                (dask.scheduler if lost == "scheduler" else dask.workers[0]).kill()

        with pytest.raises(ClusterError, match=f"(was lost|no {lost})"):
            aq.partition(
                files / "t.parquet",
                tmp_path / "t.aq",
                scheduler=dask.address,
                progress=kill,
                **SMALL,
            )
    assert not (tmp_path / "t.aq").exists()


def test_no_scheduler_at_the_address(dataset, monkeypatch):
    monkeypatch.setattr(engine, "_CONNECTING", 1)
    [closed] = servers.free_ports(1)
    outcome = aliquot("quality", dataset.path, "--scheduler", f"127.0.0.1:{closed}")
    assert outcome.code == 2
    assert "Cannot reach a Dask scheduler" in outcome.err


def test_the_manuals_examples(dask, bucket, tmp_path):
    write_trips(tmp_path)
    storage.copy((tmp_path / name, locate(bucket) / name) for name in storage.files_under(tmp_path))
    page = (ROOT / "docs/cluster.md").read_text()
    run_examples(page.replace("s3://lake", bucket).replace("tcp://10.0.0.5:8786", dask.address))
    assert aq.open_split(f"{bucket}/parts").sizes == {"train": 1600, "test": 400}


def test_a_large_task_outlives_every_worker_that_had_it(dataset, dask):
    table, first = os.urandom(2**21), list(dask.workers)

    def replace_workers(stage, done):
        while first:
            (worker := first.pop()).kill()
            worker.wait()
        dask.fill()

    sizes = dataset.map_blocks(
        lambda rows: rows.height + len(table), scheduler=dask.address, progress=replace_workers
    )
    assert sizes == [10_000 + 2**21] * 30


def test_a_worker_with_another_scikit_learn_is_refused(dataset, s3, tmp_path, monkeypatch):
    (record := tmp_path / "scikit_learn-0.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: scikit-learn\nVersion: 0.1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with (
        servers.dask_cluster(tmp_path, workers=1) as dask,
        pytest.raises(ClusterError, match=r"worker has .*scikit-learn 0\.1"),
    ):
        dataset.train("y", model="tree", scheduler=dask.address)


def test_a_panic_on_a_worker_reaches_the_caller(dataset, dask):
    def panic(_):
        raise pl.exceptions.PanicException("out of bounds")

    with pytest.raises(pl.exceptions.PanicException, match="out of bounds"):
        dataset.map_blocks(panic, scheduler=dask.address)


def test_a_program_that_outlives_its_scheduler_ends_quietly(dataset, tmp_path):
    with servers.dask_cluster(tmp_path, workers=1) as dask:
        script = f"""if True:
            import os, time, aliquot as aq
            aq.open({str(dataset.path)!r}).map_blocks(len, scheduler={dask.address!r})
            os.kill({dask.scheduler.pid}, 9)
            time.sleep(0.5)
        """
        outcome = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not outcome.stderr
