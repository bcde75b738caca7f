"""The sample store."""

import polars as pl
import pytest
from tests.snapshots.pinning import attributes, is_refused, parsed, rows, signatures

import aliquot as aq


def features(keys, **columns):
    keys = list(keys)
    return pl.DataFrame(
        {"key": [f"k{n}" for n in keys], "hour": [n % 3 for n in keys]}
    ).with_columns(**columns)


def history(store, **options):
    return store.history(**options).drop("time")


def files(store):
    return store.files().drop("file", "bytes", strict=False)


@pytest.fixture
def store():
    """With features, labels routed by key, a snapshot, a backfill and a deletion."""
    store = aq.SampleStore.create("samples", key="key", partition_by="hour", buckets=2)
    store.upsert(
        features(range(12), price=pl.int_range(pl.len(), dtype=pl.Int32)), batch_id="first"
    )
    labels = pl.DataFrame({"key": ["k1", "k2", "k5", "k99"], "clicked": [True, False, None, True]})
    store.upsert(labels, skip_unknown=True)
    store.snapshot("baseline")
    store.upsert([features([1, 4], price=0.5), features([4, 13], tag=pl.lit("new"))])
    store.upsert(features([3], hour=2, price=None))
    store.delete(["k0", "k7"])
    return store


def test_signatures(pin, store):
    methods = (
        "create open upsert delete drop_columns scan get sql coverage repeated_keys files verify at "
        "history snapshot snapshots compact vacuum"
    )
    pin.at_least(signatures(store, methods) | signatures(store.at(), "scan get sql", "version."))


def test_reading(pin, store):
    query = "select hour, count(clicked), sum(price) from data group by 1 order by 1"
    assert repr(store)
    pin(
        {
            "scan": store.scan().collect(),
            "pruned": store.scan(columns=["key", "price"], partitions=[1]).collect(),
            "filtered": rows(store.scan().filter(pl.col("hour") >= 1)),
            "get": store.get(["k3", "k4", "k7"]),
            "get one": store.get("k1", columns=["clicked"], version="baseline"),
            "sql": store.sql(query),
            "sql of a part": store.sql(query, partitions=[2], version=2),
            "coverage": store.coverage(["clicked", "tag"]),
            "repeated_keys": store.repeated_keys(),
            "files": files(store),
            "verify": store.verify(),
            "history": history(store),
            "latest commit": history(store, limit=1),
            "snapshots": store.snapshots(),
            "versions": {n: rows(store.scan(version=n)) for n in store.versions},
        }
    )


def test_a_version_is_a_table(pin, store):
    version = store.at("baseline")
    assert repr(version)
    tables = {"store": store, "version": version, "path": "samples", "number": "samples@1"}
    pin(
        {kind: rows(aq.scan(table)) for kind, table in tables.items()}
        | {
            "scan": rows(version.scan()),
            "get": version.get("k0"),
            "sql": version.sql("select count(*) as n from data"),
            "profile": parsed(aq.profile("samples@baseline")),
            "shuffled": rows(aq.partition(version, "samples.aq", block_rows=4).scan()),
        }
    )


def test_writing(pin, store):
    store.upsert(features([1], price=99.0), batch_id="first")
    store.delete(source=features([3]))
    store.drop_columns(["tag", "clicked"])
    store.upsert(features([2], tag=pl.lit("back")))
    assert is_refused(store.upsert, pl.DataFrame({"key": ["k99"], "price": [1.0]}))
    assert is_refused(store.upsert, features([1], price=pl.lit("text")))
    assert is_refused(aq.SampleStore.create, "samples", key="key")
    again = aq.SampleStore.create(
        "samples", key="key", partition_by="hour", buckets=2, exist_ok=True
    )
    pin({"scan": again.scan().collect(), "history": history(again)})


def test_event_times(pin):
    store = aq.SampleStore.create("samples", key=["key", "hour"], event_time="at")
    store.upsert(features([1, 2, 2], at=pl.Series([5, 7, 6]), price=pl.Series([1, 2, 3])))
    store.upsert(features([1, 2], at=6, price=10, tag=pl.lit("late")))
    store.upsert(features([2], tag=pl.lit("untimed")))
    pin({"scan": store.scan().collect()})


def test_upkeep(pin, store):
    opened, before = aq.SampleStore.open("samples", auto_compact=False), rows(store.scan())
    opened.compact(partitions=[0])
    found = {"partly compacted": files(opened)}
    opened.compact()
    opened.vacuum()
    found["within the grace"] = opened.versions
    opened.vacuum(grace="0")
    assert rows(opened.scan()) == before
    assert is_refused(opened.at, 1)
    found |= {"files": files(opened), "snapshot": rows(opened.scan(version="baseline"))}
    pin(found | attributes(opened, "versions"))


@pytest.mark.parametrize(
    ("name", "key"), [("dirty", "parcel"), ("typed", "at"), ("odd", "two words")]
)
def test_tables(pin, tables, name, key):
    store = aq.SampleStore.create("samples", key=key, buckets=3)
    store.upsert(tables[name])
    pin({"rows": rows(store.scan()), "files": files(store)})
