from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from aliquot.store.keys import buckets_of, hash_keys, rank


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (34, 2017239379),
        ("iceberg", 1210000089),
        (b"\x00\x01\x02\x03", -188683207),
        (date(2017, 11, 16), -653330422),
        (datetime(2017, 11, 16, 22, 31, 8), -2047944441),
    ],
)
def test_the_hash_gives_the_values_in_icebergs_specification(value, expected):
    keys = pl.DataFrame({"k": [value]})
    assert hash_keys(keys).view(np.int32)[0] == expected
    assert buckets_of(keys, 16)[0] == (expected & 0x7FFFFFFF) % 16


@given(st.lists(st.tuples(st.text(), st.integers(-(2**31), 2**31 - 1)), min_size=1))
def test_each_column_of_a_key_seeds_the_next(rows):
    def reference(text, number):
        seed = murmurhash3_32(text.encode(), positive=True)
        return murmurhash3_32(number.to_bytes(8, "little", signed=True), seed, positive=True)

    keys = pl.DataFrame(rows, {"*": pl.String, "n": pl.Int32}, orient="row")
    assert hash_keys(keys).tolist() == [reference(*row) for row in rows]


PARTS = st.lists(st.sampled_from([b"", b"\0", b"a", b"\xff", b"12345678"]), max_size=4)


SAME_LENGTH = st.lists(st.sampled_from([b"\0\0\0", b"ab\0", b"abc"]), min_size=7, max_size=7)


@given(
    st.sampled_from([PARTS, SAME_LENGTH]).flatmap(
        lambda parts: st.lists(
            st.tuples(st.sampled_from([0, 0, 300]), parts.map(b"".join), st.integers(-1, 1)),
            min_size=1,
        )
    ),
)
@settings(max_examples=150)
def test_ranks_agree_with_a_full_comparison(rows):
    frame = pl.DataFrame(rows, {"g": pl.Int64, "a": pl.Binary, "b": pl.Int64}, orient="row")
    for order in ((1,), (1, 2), (2, 1)):
        keys = [(row[0], *(row[i] for i in order)) for row in rows]
        ranks = rank(frame[:, list(order)], frame["g"].to_numpy())
        distinct = sorted(set(keys))
        assert ranks.of_rows.tolist() == [distinct.index(key) for key in keys]
        assert [keys[row] for row in ranks.representatives] == distinct
