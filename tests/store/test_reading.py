import pickle
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.api import cache, workspace
from aliquot.store import files, merge
from aliquot.store import version as reports
from aliquot.store.merge import Merger


@pytest.fixture
def reads(monkeypatch):
    """The partition, number of rows and columns of each read of a file."""
    log, read = [], files.RunReader.read

    def logged(self, run, schema):
        log.append((run.partition, run.rows, set(schema)))
        return read(self, run, schema)

    monkeypatch.setattr(files.RunReader, "read", logged)
    return log


def scattered(store, rows=6000):
    """Three overlapping commits in random order. Gives what the store should hold."""
    rng = np.random.default_rng(0)
    whole = pl.DataFrame(
        {
            "id": [f"user-{i // 3:05}" for i in range(rows)],
            "n": np.arange(rows) % 3,
            "x": rng.random(rows),
            "y": rng.random(rows),
        }
    )
    for names in (["x"], ["y"], ["x"]):
        store.upsert(whole["id", "n", *names].sample(fraction=1, shuffle=True, seed=len(names)))
    return whole


def test_a_query_reads_only_its_columns_and_partitions(store, reads):
    query = store.scan().filter(pl.col("hour") > 1, pl.col("x") < 4).select("x")
    assert query.collect().rows() == [(3,)]
    assert [(partition, "y" in names) for partition, _, names in reads] == [("[2]", False)]
    either = store.scan().filter((pl.col("hour") > 1) | (pl.col("x") == 1))
    assert either.collect()["id"].to_list() == ["a", "c", "d"]


def test_slices_counts_and_sorts(store):
    rows = store.scan()
    assert rows.head(3).filter(pl.col("hour") == 2).collect()["id"].to_list() == ["c"]
    assert rows.filter(pl.col("hour") == 2).head(1).collect()["id"].to_list() == ["c"]
    assert rows.sort("hour", "x", descending=True).head(1).collect()["id"].to_list() == ["d"]
    assert rows.select(pl.len()).collect().item() == 4
    assert store.scan(columns="hour", partitions=2).collect().rows() == [(2,), (2,)]


def test_partitions_of_several_columns_sort_by_value(create):
    store = create(partition_by=["at", "n"])
    at = pl.Series([datetime(2024, 1, 1, tzinfo=UTC)] * 3).dt.convert_time_zone("Asia/Tokyo")
    store.upsert(
        pl.DataFrame({"id": [1, 2, 3], "at": at.dt.cast_time_unit("ns"), "n": [10, 9, -1]})
    )
    assert store.scan().collect().rows() == [(3, at[0], -1), (2, at[0], 9), (1, at[0], 10)]
    for wanted in ((at[0], 9), "2024-01-01 09:00:00+09:00, 9"):
        assert store.scan(partitions=[wanted]).collect()["id"].to_list() == [2]
    with pytest.raises(aq.AliquotError, match=r"no partition 5. There are: 2024"):
        store.scan(partitions=[5])


@pytest.mark.parametrize("buckets", [1, 4])
def test_a_partition_larger_than_memory_is_merged_in_tasks(create, monkeypatch, buckets):
    store = create(["id", "n"], buckets=buckets)
    whole, at_once = scattered(store), store.scan().collect()
    sizes, original = [], Merger._merge
    monkeypatch.setattr(merge, "TASK_BYTES", 50_000)
    monkeypatch.setattr(
        Merger,
        "_merge",
        lambda *a, **k: sizes.append(sum(run.memory for run in a[1])) or original(*a, **k),
    )
    assert_frame_equal(at_once, whole, check_row_order=False)
    assert_frame_equal(store.scan().collect(), at_once)
    store.compact()
    store.upsert(whole.head(100))
    assert_frame_equal(store.scan().collect(), at_once)
    assert max(sizes) < 60_000


def test_a_look_up_reads_one_row_group_of_one_bucket(create, monkeypatch, reads):
    monkeypatch.setattr(files, "_MOST_ROWS", 100)
    store = create(["id", "n"], buckets=4)
    whole = scattered(store)
    store.compact()
    reads.clear()
    assert_frame_equal(store.get([("user-01000", 1)]), whole[3001])
    assert max(rows for _, rows, _ in reads) <= 300
    assert_frame_equal(store.get(whole[::7]), whole[::7], check_row_order=False)
    assert store.get([("nobody", 2**40)]).is_empty()
    with pytest.raises(aq.AliquotError, match="one value for each of"):
        store.get(["user-01000"])


def test_keys_come_in_any_form(store):
    frame = pl.DataFrame({"id": ["c", "a"], "x": 0})
    for keys in (("a", "c"), frame["id"], frame, frame.lazy(), frame.to_pandas()):
        assert store.get(keys)["x"].to_list() == [1, 3]
    with pytest.raises(aq.AliquotError, match="Give the keys to delete"):
        store.delete()
    with pytest.raises(aq.AliquotError, match=r"keys is {.*it must be one key"):
        store.delete({"a": ["b"]})


def test_sql_sees_the_merged_table_and_nothing_else(store):
    query = "select hour, sum(x)::int, count(y) from data group by all order by 1"
    assert store.sql(query).rows() == [(1, 3, 1), (2, 7, 1)]
    assert store.sql(query, partitions=[2]).rows() == [(2, 7, 1)]
    assert store.sql("select count(*) from data", version=0).item() == 0
    with pytest.raises(aq.AliquotError, match="sees only the table"):
        store.sql(f"from read_parquet('{store.path}/data/*')")


@pytest.mark.parametrize(
    ("query", "hours"),
    [
        ("select id from data where hour = 2 and x > 0", [2]),
        ("select id from data d where d.HOUR + 1 between 0 and 2", [1]),
        ("select count(*) from (from data where hour in (7, 8))", []),
        ("select id from data where hour = 1 or x = 4", [1, 2]),
        ("select id from data where hour = 1 union all select id from data where hour > 1", [1, 2]),
        ("select id from data where hour = 1 and x < (select avg(x) from data) - 1", [1, 2]),
        ("select b.id from data a join data b on a.x + 2 = b.x where a.hour = 1", [1, 2]),
        ("select id from (select id, x as hour from data) data where hour = 3", [1, 2]),
        ("with data as (select 3 as hour) select * from data where hour = 3", None),
        ("select k from data t(k, x, hour) where hour = 3", [1, 2]),
        ("select x + 1 as hour from data where hour = 2", [2]),
        ("select id from data where hour + random() < 5", [1, 2]),
        ("select id from data where hour < year(now())", [1, 2]),
        ("select id from data where hour = 2 using sample 4 rows", [1, 2]),
    ],
)
def test_sql_reads_only_the_partitions_that_its_where_admits(store, reads, query, hours):
    whole = store.scan().collect()
    reads.clear()
    with duckdb.connect() as plain:
        expected = plain.register("data", whole.to_arrow()).sql(query).fetchall()
    assert sorted(store.sql(query).rows()) == sorted(expected)
    if hours is not None:
        assert {partition for partition, _, _ in reads} == {f"[{hour}]" for hour in hours}


def test_sql_prunes_by_times(create, reads):
    store = create(partition_by="At")
    store.upsert(
        pl.DataFrame({"id": [1, 2], "At": [datetime(2024, 1, d, tzinfo=UTC) for d in (1, 2)]})
    )
    for condition in ("\"at\" >= date '2024-01-01' + interval 1 day", 'day("At") = 2'):
        assert store.sql(f"select id from data where {condition}").rows() == [(2,)]
    assert len(reads) == 2


def test_a_scan_stays_at_its_version(store):
    rows = store.scan()
    store.delete(["a", "b"])
    assert (rows.collect().height, store.at().n_rows) == (4, 2)


def test_reports(store, monkeypatch):
    store.upsert(pl.DataFrame({"id": ["a", "e", "b"], "hour": 3, "z": [float("nan"), 1, 1]}))
    assert store.coverage(["y", "z"])["present"].to_list() == [1, 0, 1, 0, 0, 2]
    assert store.files()["kind"].to_list() == ["upsert", "update", "upsert", "update", "upsert"]
    assert store.history(limit=2)["columns"].to_list() == [["z"], ["y"]]
    monkeypatch.setattr(reports, "_KEYS_AT_ONCE", 2)
    assert store.repeated_keys()["id"].to_list() == ["a", "b"]


def test_a_store_its_path_and_its_snapshots_are_sources(store, create):
    snapshot = store.snapshot("v1.0")
    store.delete("a")
    for source in (store, store.path, pickle.loads(pickle.dumps(store))):
        assert aq.profile(source).n_rows == 3
    for source in (snapshot, f"{store.path}@v1.0", f"{store.path}@2"):
        assert_frame_equal(aq.scan(source).collect(), snapshot.scan().collect())
    copy = create()
    assert copy.upsert(store).rows == 3
    with pytest.raises(aq.AliquotError, match=r"no snapshot 'v2'. The snapshots are: 'v1.0'"):
        aq.scan(f"{store.path}@v2")
    for around in (store.path.parent, store.path.parent / "**" / "*.parquet"):
        with pytest.raises(aq.AliquotError, match="No files"):
            aq.scan(around)


def test_a_snapshot_shuffles_the_same_after_compaction(create, shuffled):
    store = create(["id", "n"], buckets=3)
    scattered(store)
    store.upsert(pl.DataFrame({"id": ["zz"], "n": [0], "rare": ["value"]}))
    before = shuffled(store.snapshot("s"), block_rows=500)
    fragments = [fragment.size for fragment in store.at("s").fragments(10**5)]
    store.compact()
    store.vacuum(grace="0")
    assert [fragment.size for fragment in store.at("s").fragments(10**5)] == fragments
    assert_frame_equal(shuffled(store.at("s"), block_rows=500).block(3), before.block(3))


@pytest.mark.parametrize("size", [700, 30_000, 10**7])
def test_fragments_travel_without_their_rows_or_the_catalog(create, monkeypatch, size):
    store = create("id", partition_by="n", buckets=3)
    whole = scattered(store, 900)
    store.compact(partitions=[0, 1])
    store.delete(whole["id", "n"].filter(pl.col("n") > 0)[::4])
    store.upsert(whole["id", "n"].filter(n=2)[:9].with_columns(z=pl.lit("a rare value")))
    monkeypatch.setattr(merge, "TASK_BYTES", 20_000)
    version = store.at()
    sent = [
        pickle.dumps(fragment) for fragment in pickle.loads(pickle.dumps(version)).fragments(size)
    ]
    assert not any(b"user-0" in fragment or b"sqlalchemy" in fragment for fragment in sent)
    rows = pl.concat(pickle.loads(fragment).load().rows for fragment in sent).collect()
    assert_frame_equal(rows, version.scan().collect())
    assert version.info().rows == version.n_rows == rows.height


def test_the_workspace_keeps_a_stores_blocks_until_it_changes(store):
    old = store.at()
    with workspace.blocks_of(old, lambda *_: None):
        assert cache.current(store.at()) is not None
    store.delete("a")
    assert cache.current(store.at()) is None
    with workspace.blocks_of(old, lambda *_: None) as blocks:
        assert blocks.n_rows == 4


@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_a_lost_file_is_named(store, state):
    path = next((store.path / "data").glob("*.upsert.parquet"))
    path.unlink() if state == "missing" else path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(aq.AliquotError, match=f"{state}.*{path.name}"):
        store.scan().collect()


def test_a_flipped_bit_is_found_and_never_compacted_into_a_base(create):
    store = create()
    store.upsert(pl.DataFrame({"id": range(20_000), "x": np.arange(20_000) / 7}))
    assert store.verify() == 1
    (path,) = (store.path / "data").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    for check in (store.verify, store.compact):
        with pytest.raises(aq.AliquotError, match=f"damaged .*checksum.*{path.name}"):
            check()


def test_sqlalchemy_loads_only_with_a_store(write):
    path = write("a,b\n1,2\n")
    code = f"import sys, aliquot, aliquot.cli; aliquot.profile({str(path)!r})"
    subprocess.run([sys.executable, "-c", f"{code}; exit('sqlalchemy' in sys.modules)"], check=True)


def test_decimals_of_every_width_come_back_exactly(create):
    store, digits = create("k"), (9, 18, 38)
    extremes = {f"d{n}": [Decimal("9" * (n - 2) + ".99"), None, Decimal("-0.01")] for n in digits}
    rows = pl.DataFrame(extremes, {f"d{n}": pl.Decimal(n, 2) for n in digits})
    rows = rows.with_columns(nested=pl.struct("d9", "d18"))
    for count in (3, 9000):  # PyArrow reads the short file, and Polars the long one.
        batch = rows[np.arange(count) % 3].with_row_index("k").cast({"k": pl.Int64})
        store.upsert(batch)
        assert store.scan().collect().equals(batch)
        assert store.schema == batch.schema
