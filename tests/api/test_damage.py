"""A flipped bit in anything stored gives the right rows, or an error that names the file."""

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from flips import check_flips

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.pareto(1, 600), "g": RNG.choice(["a", "b"], 600), "i": range(600)})


@pytest.mark.slow
def test_a_dataset(tmp_path):
    def read():
        dataset = aq.open(tmp_path)
        blocks = dataset.blocks
        stats = blocks.stats.to_frame(), blocks.stats.extremes, blocks.tail_rows, dataset.rejects()
        frames = [dataset.block(0), dataset.block(1), *stats]
        return blocks.manifest, [frame.write_csv() for frame in frames]

    aq.partition(FRAME, tmp_path, block_rows=300)
    assert check_flips(tmp_path, read) > 400


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_split(tmp_path, format):
    def read():
        split = aq.open_split(tmp_path / "out")
        return split.manifest, split.scan("train", "test").collect().rows()

    aq.split(FRAME.head(200), tmp_path / "out", format=format)
    assert check_flips(tmp_path / "out", read) > 400


def test_a_part_that_is_read_by_its_path(tmp_path):
    part = aq.split(FRAME, tmp_path / "out", format="csv").paths["train"] / "train.csv"
    part.write_bytes(part.read_bytes().replace(b",a,", b",c,", 1))
    for location in (part, part.parent, tmp_path / "out" / "*" / "*.csv"):
        with pytest.raises(aq.AliquotError, match=r"train\.csv is damaged"):
            aq.scan(location)


@pytest.mark.slow
def test_cleaned_output(tmp_path):
    rules = aq.Rules([{"do": "check", "column": "x", "max": 2, "on_fail": "drop"}])
    report = aq.clean(FRAME, tmp_path / "out.parquet", rules)
    files = report.path, report.dropped_path
    assert check_flips(tmp_path, lambda: [aq.scan(file).collect().rows() for file in files]) > 400
