"""The app on a real Dask cluster, with its table and its outputs on a real S3 server."""

import numpy as np
import polars as pl
import pytest
from benchmarks import servers
from benchmarks.app import served
from playwright.sync_api import expect

import aliquot as aq
from aliquot.io.storage import locate

# Dask and aiohttp leave their sockets to the garbage collector.
pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore::ResourceWarning")]


def tasks_done(address):
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_from_a_bucket_to_a_model_on_a_cluster(arrive, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp, f"s3://{servers.BUCKET}"
    x = np.random.default_rng(0).normal(size=5000)
    rows = pl.DataFrame({"x": np.where(x > 2, -999, x), "y": x > 0})
    with (
        servers.s3_server(folder("s3")),
        servers.dask_cluster(folder("dask"), workers=1) as dask,
        served(folder("served"), ALIQUOT_SCHEDULER=dask.address) as address,
    ):
        locate(f"{bucket}/t.csv").write_bytes(rows.write_csv().encode())
        user = arrive(address)
        user.opens(f"{bucket}/t.csv")
        user.sees("5,000 rows × 2 columns")
        user.clicks("Do this in Python or on the command line")
        user.sees(f"scheduler='{dask.address}'")
        user.sees(f"--scheduler={dask.address}")
        user.look("cluster-profile")

        user.goes_to("Clean")
        user.presses("Accept")
        user.types("Write a .parquet", f"{bucket}/clean.parquet")
        user.sees(f"Wrote 5,000 of 5,000 rows to {bucket}/clean.parquet")
        user.goes_on("Split")
        user.types("Folder for the parts", f"{bucket}/parts")
        user.presses("Write the parts")
        user.sees(f"Wrote the parts to {bucket}/parts")
        user.goes_on("Sparsity")
        user.opens_tab("Write a file")
        user.types("Write an .npz", f"{bucket}/m.npz")
        user.sees(f"Wrote {bucket}/m.npz")
        assert aq.read_sparse(f"{bucket}/m.npz").matrix.shape == (4000, 2)

        user.goes_on("Models")
        before = tasks_done(dask.address)
        user.presses("Train")
        user.sees("on 1,000 test rows of the test table")
        assert tasks_done(dask.address) > before
        user.look("cluster-model")
        assert servers.SECRET not in user.page.content()

        catalog = folder("catalog") / "samples.sqlite"
        aq.SampleStore.create(f"{bucket}/samples", key="id", catalog=catalog)
        user.goes_to("Sample store")
        user.types("The store's folder", f"{bucket}/samples")
        locate(f"{bucket}/new.csv").write_bytes(b"id,y\n1,0\n2,1\n")
        user.types("A file, a folder or a pattern, here", f"{bucket}/new.csv")
        user.sees("set 1 column of 2 rows")
        user.presses("Profile this version")
        user.sees("2 rows × 2 columns. Every row")

        user.opens(f"{bucket}/t.csv")
        user.goes_to("Models")
        user.rest()
        dask.scheduler.kill()
        user.presses("Train")
        user.sees("To change the scheduler")
        user.look("cluster-lost")
        user.presses("Dask cluster: on")
        user.types("A Dask scheduler's address", "")
        expect(user.button("Dask cluster: off")).to_be_visible()
        user.sees("on 1,000 test rows of the test table")
