import polars as pl
import pytest

import aliquot as aq
from aliquot.splitting import keys


@pytest.fixture
def split(tmp_path_factory):
    """Split into a new folder. Gives the result, and the parts as Polars alone reads them."""

    def split(source, **options):
        result = aq.split(source, tmp_path_factory.mktemp("split"), **options)
        folders = {path.name: path for path in result.path.iterdir() if path.is_dir()}
        if result.manifest.csv_options or options.get("blocks"):
            return result, folders
        return result, {name: pl.read_parquet(path) for name, path in folders.items()}

    return split


@pytest.fixture
def short_partitions(monkeypatch):
    """Small tables get several partitions."""
    monkeypatch.setattr(keys, "PARTITION_ROWS", 16)
