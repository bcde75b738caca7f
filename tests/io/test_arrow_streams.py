"""Anything with the Arrow stream interface, which may give its rows only once."""

from datetime import timedelta

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import SourceError
from aliquot.io import arrow_streams, spool
from aliquot.io.reader import Reader

ROWS = pl.DataFrame({"id": range(3000), "kind": ["a", "a long kind of row", None] * 1000})


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    for module in (spool, arrow_streams):
        monkeypatch.setattr(module, "PIECE_BYTES", 40_000)


class Once:
    def __init__(self, rows=ROWS):
        self._reader = rows.to_arrow().to_reader(70)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


def test_relations_datasets_scanners_and_readers(tmp_path):
    ROWS.write_parquet(tmp_path / "t.parquet")
    dataset, reader = ds.dataset(tmp_path), ROWS.to_arrow().to_reader(70)
    for source in (duckdb.read_parquet(str(tmp_path / "t.parquet")), dataset, reader, reader):
        assert aq.scan(source).collect().equals(ROWS)
    few = ds.field("id") < 2
    assert aq.scan(dataset.scanner(["id"], filter=few)).collect().rows() == [(0,), (1,)]
    assert aq.scan(dataset.filter(few)).collect().equals(ROWS.head(2))
    assert aq.scan(Once(ROWS.clear())).collect().schema == ROWS.schema
    spans = duckdb.sql("VALUES (INTERVAL '1 month 2 hours'), (NULL)")
    assert aq.scan(spans).collect().rows() == [(timedelta(30, hours=2),), (None,)]
    for column in (ROWS["id"], ROWS.to_arrow()["id"], ROWS.to_pandas()["id"]):
        with pytest.raises(aq.AliquotError, match="must be a table"):
            aq.scan(column)


def test_features_of_several_passes_see_every_row(tmp_path):
    parts = aq.split(Once(), tmp_path / "parts", stratify="kind")
    assert parts.sizes == {"train": 2400, "test": 600}
    both = pl.concat(aq.scan(path) for path in parts.paths.values()).collect()
    assert both.sort("id").equals(ROWS)
    assert aq.profile(Once()).to_frame().equals(aq.profile(ROWS).to_frame())
    assert aq.partition(Once(), tmp_path / "blocks").n_rows == 3000
    sample = aq.partition(Once(), tmp_path / "sample", keep=100)
    assert sample.estimate("count", where="id % 7 = 0", fraction=1).value == 429
    rules = aq.Rules().add(do="fill", column="kind", strategy="mode")
    aq.clean(Once(), tmp_path / "clean.parquet", rules)
    assert pl.read_parquet(tmp_path / "clean.parquet")["kind"].count() == 3000
    assert (aq.to_sparse(Once()).matrix != aq.to_sparse(ROWS).matrix).nnz == 0


def test_a_stream_that_failed_never_passes_for_a_short_one():
    def batches():
        yield from ROWS.to_arrow().to_batches(70)
        raise KeyboardInterrupt

    reader = pa.RecordBatchReader.from_batches(ROWS.to_arrow().schema, batches())
    with pytest.raises((KeyboardInterrupt, SourceError)):
        aq.scan(reader)
    with pytest.raises(SourceError):
        aq.scan(reader)


def test_a_datasets_partitions_are_columns(tmp_path):
    pq.write_to_dataset(ROWS.to_arrow(), tmp_path, ["kind"])
    dataset = ds.dataset(tmp_path, partitioning="hive")
    assert aq.scan(dataset).collect().sort("id").equals(ROWS)


def test_a_dataset_whose_files_change_is_refused(tmp_path):
    ROWS.write_parquet(tmp_path / "t.parquet")
    table = as_table(ds.dataset(tmp_path), {})
    ROWS.head(5).write_parquet(tmp_path / "t.parquet")
    with pytest.raises(SourceError, match="changed while"):
        Reader(table)


def test_a_pinned_query_is_run_once():
    noise = pl.col("id").map_batches(lambda ids: ids * np.random.default_rng().random(), pl.Float64)
    table = as_table(ROWS.lazy().with_columns(noise), {}).pinned()
    assert Reader(table).collect().equals(Reader(table).collect())


def test_batches_that_are_given_twice_do_not_pass_for_none():
    batches = pl.LazyFrame({"n": range(5)}).collect_batches()
    assert [aq.scan(batches).collect().height for _ in range(2)] == [5, 5]
