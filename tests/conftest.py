import os
import sys
import warnings

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import aliquot as aq
from aliquot import demo
from aliquot.api.inputs import as_table
from aliquot.errors import RejectedRowsWarning
from aliquot.io.reader import Reader

settings.register_profile(
    "quick",
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_itemcollected(item):
    if item.path.parent.name in ("app", "snapshots"):
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has a workspace of its own."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ALIQUOT_HOME", str(path))
    return path


@pytest.fixture(autouse=True)
def main_module(monkeypatch):
    """Streamlit leaves its last script as `__main__`, which a spawned process would run again."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture(scope="session")
def flights(tmp_path_factory):
    return aq.partition(demo.flights(), tmp_path_factory.mktemp("flights") / "flights.aq")


@pytest.fixture(scope="session")
def flights_frame():
    return aq.scan(demo.flights()).collect()


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """Read text as a file, in batches of `size` bytes. Gives the frame and the reader."""

    def read(content, name="table.csv", size=2**25, **options):
        reader = Reader(as_table(write(content, name), options))
        keep = iter(lambda: lambda rows: rows, None)
        frames = reader.until_schema_holds(lambda: list(reader.map(keep, size=size)))
        return pl.concat([reader.schema.stored.to_frame(), *frames]), reader

    return read


@pytest.fixture
def shuffled(tmp_path_factory):
    def shuffled(source, **options):
        with warnings.catch_warnings(action="ignore", category=RejectedRowsWarning):
            return aq.partition(source, tmp_path_factory.mktemp("dataset"), **options)

    return shuffled
