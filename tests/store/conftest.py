"""With ALIQUOT_TEST_CATALOG set to a PostgreSQL URL, every store here keeps its catalog there."""

import os

import polars as pl
import pytest
import sqlalchemy as sa

import aliquot as aq


@pytest.fixture(scope="session", autouse=True)
def catalog():
    """Stores that are opened by their path alone find the password in the environment."""
    url = os.environ.get("ALIQUOT_TEST_CATALOG")
    with pytest.MonkeyPatch.context() as patch:
        if url and (password := sa.make_url(url).password):
            patch.setenv("PGPASSWORD", password)
        yield url


@pytest.fixture
def create(tmp_path_factory, catalog):
    def create(key="id", **settings):
        folder = tmp_path_factory.mktemp("store") / "samples"
        return aq.SampleStore.create(folder, key=key, catalog=catalog, **settings)

    return create


@pytest.fixture
def store(create):
    """Four samples in two hours, two of them labelled."""
    store = create(partition_by="hour")
    store.upsert(pl.DataFrame({"id": list("abcd"), "hour": [1, 1, 2, 2], "x": [1, 2, 3, 4]}))
    store.upsert(pl.DataFrame({"id": ["a", "c"], "y": [True, False]}))
    return store
