import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from aliquot.io.checksums import CheckedParquet, add_checksums

FRAME = pl.DataFrame({"x": np.random.default_rng(0).random(30_000)}).with_columns(
    text=pl.col("x").round(2).cast(pl.String), pair=pl.concat_list("x", "x")
)


def written(frame=FRAME):
    frame.write_parquet(file := io.BytesIO(), row_group_size=10_000)
    add_checksums(file)
    return file.getvalue()


@pytest.mark.parametrize("rows", [0, 1, 30_000])
def test_other_readers_see_plain_parquet(rows, write):
    frame = FRAME.head(rows)
    path = write(written(frame), "t.parquet")
    ours = CheckedParquet(pa.OSFile(str(path))).reader().read()
    for read in (pl.read_parquet(path), pq.read_table(path), ours):
        assert_frame_equal(pl.DataFrame(read), frame)
    with duckdb.connect() as connection:
        assert_frame_equal(connection.read_parquet(str(path)).pl(), frame)


def test_only_what_is_read_is_checked():
    data = bytearray(written())
    chunk = pq.read_metadata(pa.BufferReader(data)).row_group(1).column(0)
    data[chunk.data_page_offset + 40_000] ^= 1
    file = CheckedParquet(pa.BufferReader(data))
    file.verify([0, 2])
    file.verify([1], [2])
    assert file.reader().read_row_groups([0, 2]).num_rows == 20_000
    for read in (lambda: file.verify([1]), file.reader().read):
        with pytest.raises(OSError, match="checksum"):
            read()


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("has_them", [True, False])
def test_page_checksums_are_recognised(dictionary, version, has_them):
    options = {"use_dictionary": dictionary, "data_page_version": version}
    pq.write_table(FRAME.to_arrow(), file := io.BytesIO(), write_page_checksum=has_them, **options)
    assert CheckedParquet(pa.BufferReader(file.getvalue())).needs_reader == has_them
    add_checksums(file)
    assert not CheckedParquet(pa.BufferReader(file.getvalue())).needs_reader
