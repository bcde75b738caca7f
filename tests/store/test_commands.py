import json

import polars as pl
import pytest

from commands import aliquot


def run(*arguments):
    outcome = aliquot("store", *arguments)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out) if "--json" in arguments else outcome.out


def test_from_files_to_a_snapshot(tmp_path, write, catalog):
    path, where = tmp_path / "s", [f"--catalog={catalog}"] if catalog else []
    run("create", path, "--key=id", "--partition-by=day", "--buckets=2", *where)
    features = write("id,day,x\n1,2024-01-01,0.5\n2,2024-01-02,1.5\n", "features.csv")
    labels = write("id;y\n2;1\n3;0\n", "labels.csv")
    assert run("upsert", path, features, "--batch-id=f") == "Version 1: set 1 column of 2 rows.\n"
    assert "already" in run("upsert", path, features, "--batch-id=f")
    refused = aliquot("store", "upsert", path, labels)
    assert (refused.code, "does not have 1 key (3)" in refused.err) == (2, True)
    assert run("upsert", path, labels, "--skip-unknown", "--json")["skipped"] == 1
    assert run("snapshot", path, "v1") == f"{path}@v1\n"
    assert run("delete", path, 1) == "Version 3: deleted 1 row.\n"
    assert run("delete", path, "--from", labels, "--json")["rows"] == 1
    assert "dropped 1 column" in run("drop-columns", path, "x")
    assert "Compacted 2 partitions" in run("compact", path)
    assert "from 5 on" in run("vacuum", path, "--grace=0")

    old = f"{path}@v1"
    assert run("get", old, 2, "--json") == [{"id": 2, "day": "2024-01-02", "x": 1.5, "y": 1}]
    assert run("rows", old, "--partition=2024-01-01", "--column=x", "--json") == [{"x": 0.5}]
    assert run("sql", old, "select sum(x) as s from data", "--json") == [{"s": 2}]
    assert [row["coverage"] for row in run("coverage", old, "y", "--json")] == [0, 1]
    assert (run("show", old, "--json")["n_rows"], run("show", path, "--json")["n_rows"]) == (2, 0)
    assert run("verify", old) == "Found no damage in 2 files.\n"
    assert len(run("files", old, "--json")) == 3
    assert run("repeated-keys", old, "--json") == []
    assert "create" in run("history", path)
    assert json.loads(aliquot("profile", old, "--json").out)["n_rows"] == 2
    run("rows", old, "--output", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").height == 2
    assert run("snapshots", path, "--json") == [{"name": "v1", "version": 2}]
    run("snapshot", path, "v1", "--drop")
    assert aliquot("store", "show", old).code == 2


@pytest.mark.slow
def test_the_demo_runs_two_writers(tmp_path):
    assert "48,000 rows × 7 columns in 24 partitions" in run("demo", tmp_path, "--seconds=0")
    shares = [row["coverage"] for row in run("coverage", tmp_path, "clicked", "--json")]
    assert shares[0] > 0.85 > 0.3 > shares[-1] > 0
    assert "is a store already" in aliquot("store", "demo", tmp_path).err
