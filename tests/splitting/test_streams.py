import io
import struct
from decimal import Decimal
from itertools import count, islice

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import aliquot as aq
from aliquot.splitting.keys import hash_rows

ALL = 2**64 - 1


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & ALL
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & ALL
    x = (x ^ x >> 27) * 0x94D049BB133111EB & ALL
    return x ^ x >> 31


def word(cell):
    """As the manual defines it."""
    if isinstance(cell, int):
        return cell & ALL
    data = cell.encode()
    words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
    return mix(len(data) + sum(mix(own ^ mix(place)) for place, own in enumerate(words)))


def test_the_reference_is_splitmix64():
    assert mix(0) == 0xE220A8397B1DCDAF


@given(
    st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.text().map("{}x".format)), min_size=1),
    st.integers(0, 2**63 - 1),
)
def test_the_hash_is_the_documented_one(rows, seed):
    frame = pl.DataFrame([(0, "skipped"), *rows], ["n", "text"], orient="row")[1:]
    expected = [mix(mix(mix(seed) ^ word(n)) ^ word(text)) for n, text in rows]
    assert hash_rows(frame, seed).tolist() == expected


def test_a_whole_number_is_one_key_in_any_type():
    same = [-40, -40.0, "-40", Decimal("-40.00")]
    different = ["-040", "-40.0", -40.5, -4]
    hashes = [hash_rows(pl.DataFrame({"k": [key]}), 0)[0] for key in same + different]
    assert (len(set(hashes[:4])), len(set(hashes))) == (1, 5)


def test_a_key_keeps_its_part_as_data_grow_and_in_any_form(split, write):
    frame = pl.DataFrame({"id": range(3000)}).with_columns(user=pl.col("id") % 700)
    expected = {n for n in range(3000) if mix(mix(4) ^ n % 700) >= 0.8 * 2**64}
    text = frame.write_csv()
    for source in (
        frame,
        write(text + "3000,guest\n"),
        io.BytesIO(text.encode()),
        frame.iter_slices(7),
        frame.to_arrow().to_reader(1000),
        [frame[:9].to_pandas(), frame[9:].to_pandas()],
    ):
        result, _ = split(source, key="user", seed=4)
        assert set(result.scan("test").collect()["id"]) - {3000} == expected


def test_a_key_of_dates_or_fractions_is_hashed_as_text_in_csv_and_by_value_elsewhere(split, write):
    days = pl.Series(range(500)).cast(pl.Date)
    frame = pl.DataFrame({"id": range(500), "day": days, "x": [n + 0.5 for n in range(500)]})
    values = {
        "day": [n * 86_400 * 10**9 for n in range(500)],
        "x": [int.from_bytes(struct.pack("<d", x), "little") for x in frame["x"]],
    }
    for key, bits in values.items():
        for source, cells in [(frame, bits), (write(frame.write_csv()), frame[key].cast(str))]:
            expected = [n for n, c in enumerate(cells) if mix(mix(0) ^ word(c)) >= 0.8 * 2**64]
            assert split(source, key=key)[1]["test"]["id"].to_list() == expected


@pytest.mark.parametrize("options", [{"coin": True}, {"key": "none"}], ids=str)
def test_random_assignment_is_fair_whatever_the_batches(split, options):
    frame = pl.DataFrame({"id": range(60_000), "none": ""})
    whole = split(frame, **options)[1]["test"]
    assert split(frame.iter_slices(999), **options)[1]["test"].equals(whole)
    assert binomtest(whole.height, 60_000, 0.2).pvalue > 0.01


def test_an_endless_stream_yields_as_it_goes():
    endless = (pl.DataFrame({"id": range(n, n + 100)}) for n in count(0, 100))
    for index, parts in enumerate(islice(aq.split_batches(endless, key="id", folds=3), 5)):
        assert sorted(pl.concat(parts.values())["id"]) == list(
            range(100 * index, 100 * index + 100)
        )


def test_a_long_pipe_keeps_its_text_and_accounts_for_every_line(split):
    lines = [f'{n:07},1.50,"two\nlines"' for n in range(150_000)]
    result, folders = split(io.BytesIO("\n".join(["id,x,s", *lines, "1,2,3,4", ""]).encode()))
    parts = [
        pl.read_csv(path / f"{name}.csv", infer_schema=False) for name, path in folders.items()
    ]
    assert sorted(pl.concat(parts).rows()) == [(line[:7], "1.50", "two\nlines") for line in lines]
    assert "line 300,002" in result.notes[0]


@pytest.mark.parametrize("text", ["a,b\n1,2\n", "1,2\n"])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_part_may_stay_empty(split, text, form):
    result, _ = split(io.BytesIO(text.encode()), format=form)
    assert sorted(result.report.sizes.values()) == [0, 1]


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        ([], {}, "no rows"),
        (io.BytesIO(b""), {}, "no rows"),
        (io.BytesIO(b'{"a": 1}\n'), {}, "plain CSV"),
        (io.BytesIO(b"a,b\n1,2\n"), {"key": "c"}, "no column 'c'"),
        ([pl.DataFrame({"a": [1]})], {"stratify": "a"}, "passes only once"),
        ([pl.DataFrame({"a": [1]}), pl.DataFrame({"b": [1]})], {}, "'a' is in some batches only"),
        (iter(["a.csv", "b.csv"]), {}, "must be a frame"),
    ],
)
def test_a_bad_stream_leaves_nothing(tmp_path, stream, options, message):
    with pytest.raises(aq.AliquotError, match=message):
        aq.split(stream, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
