"""Charts on a cluster's workers, and a first look at a table on S3."""

import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.io.storage import locate
from aliquot.stats.preview import REMOTE_PLACES, preview


@pytest.mark.parametrize("where", ["x > 0", "id % 50000 = 1"])
def test_workers_give_the_same_charts(table, dask, tmp_path, where):
    table.write_parquet(tmp_path / "t.parquet")
    dataset = aq.partition(tmp_path / "t.parquet", tmp_path / "t.aq", keep=50_000)
    for ask in (
        lambda **how: dataset.histogram("amount", by="city", where=where, **how),
        lambda **how: dataset.pivot("mean", "x", rows="city", columns="y", where=where, **how),
        lambda **how: dataset.contrast(where, **how),
        lambda **how: aq.compare(dataset, dataset.filter(where), **how),
        lambda **how: dataset.filter(where).gate(dataset.expectations(**how), **how),
    ):
        assert_frame_equal(ask(scheduler=dask.address).to_frame(), ask().to_frame())


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_preview_fetches_a_part_of_an_object(table, bucket, fetched, tmp_path, kind):
    path, rows = tmp_path / "t", table.sample(fraction=5, with_replacement=True, seed=0)
    getattr(rows, f"write_{kind}")(path, **({"row_group_size": 90_000} if kind != "csv" else {}))
    locate(url := f"{bucket}/t.{kind}").write_bytes(path.read_bytes())
    assert preview(as_table(url, {})).places == REMOTE_PLACES
    assert sum(size for _, size in fetched) < path.stat().st_size / 3
