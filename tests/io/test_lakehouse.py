"""Delta and Iceberg tables, against what their own libraries read."""

import shutil
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFileContent
from pyiceberg.types import LongType, StringType

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import OutputError, SourceError
from aliquot.io.reader import Reader
from lakehouses import add_delete_file, add_deletion_vector, delta_actions, delta_commit


def orders(start, stop):
    ids = range(start, stop)
    return pa.table(
        {
            "id": ids,
            "shop": [("a b/c%20", "x=y", None)[i % 3] for i in ids],
            "day": [date(2024, 1, 1 + i % 2) for i in ids],
            "at": [datetime(2024, 1, 1, i % 24, tzinfo=UTC) for i in ids],
            "paid": pa.array([Decimal(i) / 4 for i in ids], pa.decimal128(9, 2)),
            "who": [{"name": f"n{i}", "age": i} if i % 5 else None for i in ids],
            "lines": [[{"sku": i, "count": 1}] for i in ids],
            "tags": pa.array(
                [[("k", {"v": i})] for i in ids], pa.map_(pa.string(), pa.struct({"v": pa.int64()}))
            ),
        }
    )


def assert_reads_as(location, truth, size=2**25):
    table = as_table(location, {})
    fragments = list(table.fragments(size))
    frames = [fragment.load().rows.collect() for fragment in fragments]
    assert [fragment.rows for fragment in fragments] == [frame.height for frame in frames]
    expected = pl.DataFrame(truth).sort("id")
    assert_frame_equal(pl.concat(frames).sort("id"), expected)
    assert_frame_equal(aq.scan(location).collect().sort("id"), expected)


def changed_parts(before, location):
    table = as_table(location, {})
    return [part for part, version in table.versions().items() if before.get(part) != version]


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_is_read_at_its_snapshot(tmp_path, mapping):
    folder, settings = tmp_path / "my orders%", {"delta.columnMapping.mode": mapping}
    write_deltalake(folder, orders(0, 30), partition_by=["shop", "day"], configuration=settings)
    DeltaTable(folder).delete("id < 7")
    DeltaTable(folder).update({"paid": "15"}, predicate="id = 8")
    assert_reads_as(folder, DeltaTable(folder).scan())
    assert aq.scan(folder).select("day").collect().height == 23


def test_delta_deletion_vectors_count_in_a_files_version(tmp_path):
    settings = {"delta.enableDeletionVectors": "true"}
    folder = tmp_path / "my orders"
    write_deltalake(folder, orders(0, 300), partition_by="shop", configuration=settings)
    before = as_table(folder, {}).versions()
    added = next(each for each in delta_actions(folder, "add") if "%" in each["path"])
    add_deletion_vector(folder, added, [0, 17, 18, 60])
    truth = pl.DataFrame(DeltaTable(folder).scan())
    assert truth.height == 296
    assert_reads_as(folder, truth, size=2000)
    assert len(changed_parts(before, folder)) == 1


def test_a_delta_commit_changes_only_its_own_parts(tmp_path):
    write_deltalake(tmp_path, orders(0, 5))
    opened = as_table(tmp_path, {})
    more = orders(5, 8).append_column("note", [list("abc")])
    write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    assert Reader(opened).collect().height == 5
    table = as_table(tmp_path, {})
    assert table.fingerprint() != opened.fingerprint()
    new = table.subset(changed_parts(opened.versions(), tmp_path))
    assert_reads_as(tmp_path, DeltaTable(tmp_path).scan())
    old_file = next(iter(opened.versions()))
    shutil.move(old_file, tmp_path / "gone")
    assert Reader(new).collect()["note"].to_list() == list("abc")
    assert Reader(table.subset([])).collect().shape == (0, more.num_columns)
    with pytest.raises(SourceError, match="No such file"):
        aq.scan(tmp_path).collect()


def test_a_renamed_delta_column_changes_every_part(tmp_path):
    write_deltalake(tmp_path, orders(0, 5), configuration={"delta.columnMapping.mode": "name"})
    before, [meta] = as_table(tmp_path, {}).versions(), delta_actions(tmp_path, "metaData")
    schema = meta["schemaString"].replace('"paid"', '"total"').replace('"age"', '"years"')
    delta_commit(tmp_path, {"metaData": meta | {"schemaString": schema}})
    assert_reads_as(tmp_path, DeltaTable(tmp_path).scan())
    assert changed_parts(before, tmp_path) == list(before)


def test_a_delta_table_that_needs_more_of_its_reader_is_refused(tmp_path):
    write_deltalake(tmp_path, orders(0, 2))
    features = {"readerFeatures": ["teleport"], "writerFeatures": ["teleport"]}
    delta_commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(SourceError, match="teleport"):
        aq.scan(tmp_path)


def test_a_delta_tables_files_are_not_read_without_its_log(tmp_path):
    write_deltalake(folder := tmp_path / "lake/t", orders(0, 4), partition_by="day")
    for location in ("lake", "lake/*", "lake/t/**/*.parquet", "lake/t/day=2024-01-01"):
        with pytest.raises(SourceError, match="t is a Delta table"):
            aq.scan(tmp_path / location)
    with pytest.raises(OutputError, match="inside the source"):
        aq.clean(folder, folder / "clean.parquet", aq.Rules())
    files = aq.scan(folder, file_column="file").collect()["file"]
    assert set(files) == set(DeltaTable(folder).file_uris())


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": tmp_path.as_uri()}
    config = {"catalog": {"shop": settings}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", config)
    with SqlCatalog("shop", **settings) as catalog:
        catalog.create_namespace("sales")
        yield catalog


def folder_of(table):
    return table.location().removeprefix("file://")


def test_iceberg_is_read_at_its_snapshot(catalog, tmp_path):
    table = catalog.create_table("sales.orders", orders(0, 2).schema)
    assert aq.scan(folder_of(table)).collect().shape == (0, 8)
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(orders(0, 30))
    earlier = table.metadata_location.removeprefix("file://")
    table.delete("id < 7")
    assert_reads_as(folder_of(table), table.scan().to_arrow())
    assert_reads_as("iceberg://shop/sales.orders", table.scan().to_arrow())
    assert_reads_as(earlier, orders(0, 30))
    with pytest.raises(SourceError, match="is an Iceberg table"):
        aq.scan(f"{folder_of(table)}/data")
    with pytest.raises(SourceError, match="does not exist"):
        aq.scan("iceberg://shop/sales.returns")
    moved = shutil.move(folder_of(table), tmp_path / "moved")
    assert_reads_as(moved, orders(7, 30))


def test_iceberg_columns_are_found_by_number(catalog):
    rows = orders(0, 6).append_column("n", pa.array(range(6), pa.int32()))
    table = catalog.create_table("sales.orders", rows.schema)
    table.append(rows)
    before = as_table(folder_of(table), {}).versions()
    with table.update_schema() as schema:
        schema.add_column("note", StringType())
    assert not changed_parts(before, folder_of(table))
    with table.update_schema() as schema:
        schema.rename_column("day", "ordered").rename_column("who.age", "years")
        schema.rename_column("lines.element.sku", "article").rename_column("tags.value.v", "w")
        schema.delete_column("shop").update_column("n", LongType())
    with table.update_schema() as schema:
        schema.add_column("shop", LongType()).add_column(("who", "age"), StringType())
    assert_reads_as(folder_of(table), table.scan().to_arrow())
    assert changed_parts(before, folder_of(table)) == list(before)


def test_iceberg_adopts_files_by_name(catalog, tmp_path):
    rows = orders(0, 4).append_column("key", pa.array([uuid.UUID(int=7).bytes] * 4, pa.uuid()))
    pq.write_table(rows, tmp_path / "old.parquet")
    table = catalog.create_table("sales.orders", rows.schema)
    table.add_files([str(tmp_path / "old.parquet")])
    table.append(rows.set_column(0, "id", [range(4, 8)]))
    with table.update_schema() as schema:
        schema.rename_column("paid", "total")
    read = aq.scan(folder_of(table)).collect().sort("id")
    assert read["total"].to_list() == 2 * rows["paid"].to_pylist()
    assert read["key"].to_list() == 2 * aq.scan(tmp_path / "old.parquet").collect()["key"].to_list()


def test_iceberg_delete_files_count_in_a_files_version(catalog):
    table = catalog.create_table("sales.orders", orders(0, 2).schema)
    table.append(orders(0, 100))
    [task] = table.scan().plan_files()
    before = as_table(folder_of(table), {}).versions()
    add_delete_file(table, task.file, [0, 50, 51])
    add_delete_file(table, task.file, [51, 99])
    truth = table.scan().to_arrow()
    assert truth.num_rows == 96
    assert_reads_as(folder_of(table), truth, size=2000)
    assert changed_parts(before, folder_of(table)) == list(before)
    add_delete_file(table, task.file, [1], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(SourceError, match="equality deletes"):
        aq.scan(folder_of(table))


def test_two_newest_iceberg_versions_are_not_guessed_between(catalog):
    table = catalog.create_table("sales.orders", orders(0, 2).schema)
    current = table.metadata_location.removeprefix("file://")
    shutil.copy(current, f"{folder_of(table)}/metadata/00000-rival.metadata.json")
    with pytest.raises(SourceError, match="Only its catalog knows"):
        aq.scan(folder_of(table))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_refresh_reads_only_what_a_snapshot_adds(kind, catalog, tmp_path, monkeypatch):
    plain = ["id", "paid"]
    if kind == "delta":
        append = partial(write_deltalake, folder := tmp_path / "t", mode="append")
        delete = lambda test: DeltaTable(folder).delete(test)  # noqa: E731
    else:
        table = catalog.create_table("sales.orders", orders(0, 2).select(plain).schema)
        append, delete, folder = table.append, table.delete, folder_of(table)
    for start in (0, 100, 200):
        append(orders(start, start + 100).select(plain))
    dataset = aq.partition(folder, tmp_path / "blocks", keep=50)
    before = as_table(folder, {}).versions()
    append(orders(300, 400).select(plain))
    delete("id >= 250 AND id < 260")
    read, load = set(), Reader._pass

    def recording(reader, *arguments, **options):
        for fragments, outcome in load(reader, *arguments, **options):
            read.update(fragment.part for fragment in fragments)
            yield fragments, outcome

    monkeypatch.setattr(Reader, "_pass", recording)
    dataset = dataset.refresh()
    assert read == set(changed_parts(before, folder))
    assert len(read) == 2
    odd = dataset.estimate("sum", "id", where="id % 2 = 1", fraction=1)
    assert (dataset.n_rows, odd.value) == (390, sum(range(1, 400, 2)) - sum(range(251, 260, 2)))
