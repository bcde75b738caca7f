"""These tests start SeaweedFS and Dask on loopback. `make test-cluster` runs them."""

import secrets
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from benchmarks import servers


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.cluster)
            # Dask and aiohttp leave their sockets to the garbage collector.
            item.add_marker(pytest.mark.filterwarnings("ignore::ResourceWarning"))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    """The URL of an empty folder."""
    return f"s3://{servers.BUCKET}/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def _dask(s3, tmp_path_factory):
    with servers.dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def dask(_dask):
    """A scheduler with two workers, which know the S3 server."""
    _dask.fill()
    return _dask


@pytest.fixture(scope="session")
def table():
    """About 25 MB, so that the smallest memory budget makes several tasks of each stage."""
    rng, rows = np.random.default_rng(0), 300_000
    x = rng.normal(size=rows)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "x": pl.Series(x).scatter(rng.integers(rows, size=500), None),
            "amount": np.where(rng.random(rows) < 0.001, -999, rng.lognormal(size=rows).round(2)),
            "city": rng.choice(["Oslo", " Lima", 'Say "hi",\nRome', "Kyiv"], rows),
            "user": rng.integers(5000, size=rows),
            "note": [f"note {n:032x}" for n in rng.integers(2**62, size=rows)],
            "y": (x + rng.normal(size=rows) > 0).astype(int),
        }
    )


@pytest.fixture
def fetched(s3, monkeypatch):
    """The key and the size of each answer to this process's requests for objects."""
    from aliquot.io.s3 import _FileSystem

    seen, call = [], _FileSystem._call_s3

    async def recording(self, method, *defaults, **request):
        answer = await call(self, method, *defaults, **request)
        if method == "get_object":
            seen.append((request["Key"], answer["ContentLength"]))
        return answer

    monkeypatch.setattr(_FileSystem, "_call_s3", recording)
    return seen
