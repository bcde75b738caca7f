"""Reading tables, shuffling them into datasets, and profiles."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from tests.snapshots.pinning import (
    attributes,
    check_views,
    in_brief,
    is_refused,
    parsed,
    rows,
    signatures,
    summary,
)

import aliquot as aq
from aliquot import demo

each_table = pytest.mark.parametrize("name", ["dirty", "typed", "wide", "odd"])

READING = {
    "decimal commas": ("a;b\n1.234,5;x\n2,25;y\n", {}),
    "offsets": ("t,n\n2024-01-31T10:00:00+02:00,1\n2024-02-01T00:00:00Z,2\n", {}),
    "repeated names": ("a,,a\n1,2,3\n", {}),
    "json lines": ('{"a": 1, "b": {"c": [1]}}\n{"a": "2", "d": true}\n', {}),
    "separator": ("a b\n1   2\n3 4\n", {"separator": "spaces"}),
    "quote": ('a,b\n"x,1\ny",2\n', {"quote": ""}),
    "encoding": ("a,b\nžš,1\n", {"encoding": "cp1250"}),
    "header": ("a,b\n1,2\n", {"header": False}),
    "skip_lines": ("x,y\na,b\n1,2\n", {"skip_lines": 1}),
    "footer": ("a,b\nx,1\ny,2\nz,4\nTotal,7\n", {"footer": False}),
    "decimal": ("a;b\n1,234;x\n", {"decimal": ","}),
    "day_first": ("a,b\n01/02/2024,1\n", {"day_first": True}),
    "date_format": ("a,b\n01/02/24,1\n", {"date_format": "%d/%m/%y"}),
    "missing": ("a,b\n-,NA\n2,x\n", {"missing": ["-"]}),
    "types": ("zip,month\n1234,01\n", {"types": {"zip": "text", "month": "integer"}}),
}


def test_signatures(pin, datasets):
    methods = "rejects block sample scan profile randomness compare_sampling"
    pin.at_least(
        signatures(aq, "scan partition open profile cluster")
        | signatures(datasets["odd"], methods, "Dataset.")
    )


def test_reading_options(pin, write):
    pin(
        {
            case: aq.scan(write(text.encode(options.get("encoding", "utf-8"))), **options).collect()
            for case, (text, options) in READING.items()
        }
    )


def test_kinds_of_input(pin, tables, write):
    frame = pl.read_parquet(tables["typed"]).head(50)
    frame.write_ipc("table.arrow")
    frame.head(20).write_parquet("folder/year=2023/1.parquet", mkdir=True)
    frame.tail(30).drop("fee").write_parquet("folder/year=2024/2.parquet", mkdir=True)
    inputs = {
        "gzip": write(gzip.compress(tables["dirty"].read_bytes()), "dirty.csv.gz"),
        "arrow file": "table.arrow",
        "folder": "folder",
        "pattern": "folder/**/2.parquet",
        "lazy frame": frame.lazy(),
        "arrow table": frame.to_arrow(),
        "pandas": frame.drop("fee").to_pandas().set_index("user"),
    }
    pin({kind: rows(aq.scan(table)) for kind, table in inputs.items()})


def test_demo_tables(pin):
    pin({"weather": rows(aq.scan(demo.weather()).head(500)), "flights": demo.flights().is_file()})


@each_table
def test_dataset(pin, tables, datasets, name):
    ds = aq.open(datasets[name].path)
    assert repr(ds)
    pin(
        attributes(ds, "n_rows n_blocks columns notes")
        | {
            "schema": [str(dtype) for dtype in ds.schema.values()],
            "table": rows(aq.scan(tables[name])),
            "rejects": ds.rejects().drop("file"),
            "block": rows(ds.block(1)),
            "parsed block": rows(ds.block(1, parsed=True)),
            "sample": rows(ds.sample(blocks=2, seed=1)),
            "parsed sample": rows(ds.sample(parsed=True)),
            "scan": rows(ds.scan()),
            "parsed scan": rows(ds.scan(parsed=True).head(700)),
        }
    )


def test_partition_options(pin, tables):
    with pytest.warns(UserWarning, match="."):
        default = aq.partition(tables["dirty"], "table.aq")
    found = {"default": [default.n_blocks, rows(default.scan())]}
    found["existing target"] = is_refused(aq.partition, tables["odd"], "table.aq")
    stages = []
    with aq.cluster("threads"):
        again = aq.partition(
            tables["typed"],
            "table.aq",
            block_rows=5000,
            seed=3,
            memory="256MB",
            overwrite=True,
            progress=lambda stage, done: stages.append(stage),
        )
    pin(found | {"options": [again.n_blocks, rows(again.block(3))], "progress": bool(stages)})


def test_cancelling_leaves_nothing(tables):
    def cancel(stage, done):
        raise aq.Cancelled

    with pytest.raises(aq.Cancelled):
        aq.partition(tables["odd"], "table.aq", progress=cancel)
    assert not Path("table.aq").exists()


def test_an_outdated_dataset(pin, write):
    aq.partition(write("a\n1\n2\n"), "table.aq")
    write("a\n1\n2\n3\n")
    with pytest.warns(UserWarning, match=".") as caught:
        ds = aq.open("table.aq")
    pin({"warning": caught[0].category.__name__} | attributes(ds, "n_rows notes"))


@each_table
def test_profile(pin, tables, datasets, name):
    if name == "typed":
        profile = datasets[name].profile(fraction=0.1, seed=2, confidence=0.9)
    else:
        profile = aq.profile(tables[name])
    document = json.loads(profile.to_json())
    columns = document.pop("columns")
    if name in ("typed", "dirty"):
        details = {f"column {column}": in_brief(stats) for column, stats in columns.items()}
    else:
        details = {"columns": summary(list(columns.values()))}
    pin(
        {"frame": profile.to_frame(), "alerts": len(profile.alerts), "json": in_brief(document)}
        | details
    )


def test_profile_of_a_small_dataset(pin, datasets):
    profile = datasets["dirty"].profile()
    check_views(profile)
    pin({"json": parsed(profile), "quantiles": profile["price"].quantiles})


@pytest.mark.parametrize(("name", "column"), [("dirty", "city"), ("typed", "loss")])
def test_randomness(pin, datasets, name, column):
    randomness = datasets[name].randomness(seed=1)
    comparison = datasets[name].compare_sampling(column)
    check_views(randomness)
    check_views(comparison)
    pin(
        {
            "passed": randomness.passed,
            "randomness": randomness.to_frame(),
            "p_values": comparison.p_values,
            "comparison": comparison.to_frame(),
        }
    )
