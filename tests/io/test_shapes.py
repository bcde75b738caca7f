"""Very wide tables and very large cells."""

import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.io import delimited, inference
from samples import in_source_order

ROWS = 120


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    kinds = [
        lambda: pl.Series(rng.normal(size=ROWS)),
        lambda: pl.Series(rng.normal(size=ROWS)).scatter([0, 1, 2, 77], None),
        lambda: pl.Series(rng.integers(0, 10 ** rng.integers(1, 12), ROWS)).scatter(5, None),
        lambda: pl.Series(np.arange(ROWS) ** 5 // 10**6),
        lambda: pl.Series(rng.random(ROWS) < 0.5),
        lambda: pl.Series(
            [date(2024, 1, 1) + timedelta(int(n)) for n in rng.integers(9, size=ROWS)]
        ),
        lambda: pl.Series(rng.choice(["red", "blue"], ROWS)),
    ]
    return pl.DataFrame({f"c.{i}": kinds[i % len(kinds)]() for i in range(560)})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["write_csv", "write_parquet"])
def test_a_wide_table_keeps_its_cells_and_statistics(wide, tmp_path, shuffled, method, monkeypatch):
    monkeypatch.setattr("aliquot.engine.limits.Budget.batch_bytes", lambda *_: 200_000)
    getattr(wide, method)(tmp_path / "t")
    dataset = shuffled(tmp_path / "t")
    assert_frame_equal(in_source_order(dataset), wide, check_exact=True)
    for values in wide:
        stats = dataset.blocks.stats[values.name]
        assert (stats.count, stats.min, stats.max) == (values.count(), values.min(), values.max())
        assert dataset.blocks.distinct[values.name].value == values.drop_nulls().n_unique()
        if values.dtype.is_numeric():
            assert stats.moments.std == pytest.approx(values.std())
            assert stats.moments.skew == pytest.approx(values.skew(bias=False), abs=1e-9)


def test_odd_cells_are_typed_alike_in_wide_and_narrow_tables(read, monkeypatch):
    odd = ["007", "NA", " 3", "1.234", "1,5", "12kg", "", "9" * 20, "0.5", "2024-01-31", "1e3"]
    columns = [[usual] * 11 + [cell] for usual in ("1", "0.25", "1.234", "NA") for cell in odd]
    for chosen in (columns, [column for column in columns if column[-1] not in ("007", "9" * 20)]):
        rows = [[f"c{i}" for i in range(len(chosen))], *zip(*chosen, strict=True)]
        text, found = "\r\n".join(map(";".join, rows)), []
        for many in (1000, 1):
            monkeypatch.setattr(inference, "MANY_COLUMNS", many)
            monkeypatch.setattr(delimited, "MANY_COLUMNS", many)
            frame, reader = read(text, header=True)
            found.append((frame.rows(), reader.schema, reader.notes))
        assert found[0] == found[1]


def test_long_texts_that_start_alike_are_not_taken_for_a_constant(shuffled):
    frame = pl.DataFrame({"t": ["word " * 1000 + end for end in "ab"]})
    stats = (dataset := shuffled(frame)).blocks.stats["t"]
    assert stats.min != stats.max
    assert stats.max.startswith("word " * 200 + "…")
    assert in_source_order(dataset).equals(frame)


PEAKS = """
import sys, aliquot as aq
for path in sys.argv[1:]:
    aq.partition(path, path + ".aq", memory="128MB")
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_cells_stay_near_the_budget(write):
    paths = write("a\n1\n", "tiny.csv"), write("k,t\n" + ("1," + "word " * 10**6 + "\n") * 20)
    peaks = subprocess.check_output([sys.executable, "-c", PEAKS, *paths], text=True)
    tiny, large = map(int, peaks.split())
    assert large - tiny < 3 * 128_000
    assert aq.open(f"{paths[1]}.aq").n_rows == 20
