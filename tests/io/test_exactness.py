"""Values and names arrive as they were written, or the table is refused."""

import bz2
import io
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.errors import RejectedRowsWarning, SourceError
from aliquot.io.checksums import add_checksums

MOMENT = datetime(2024, 1, 31, 12, tzinfo=UTC)
ODD = 2**53 + 1


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file


@pytest.mark.parametrize("level", range(1, 10))
def test_every_level_of_bz2(write, level):
    assert aq.scan(write(bz2.compress(b"a,b\n1,2\n", level))).collect().rows() == [(1, 2)]


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+05:00", "+0545"])
def test_fixed_offsets_keep_their_instants(write, shuffled, zone, capfd):
    time = pa.timestamp("us", zone)
    columns = {
        "plain": pa.array([MOMENT], time),
        "coded": pa.array([MOMENT], time).dictionary_encode(),
        "list": pa.array([[{"at": MOMENT}]], pa.list_(pa.struct({"at": time}))),
        "array": pa.array([[MOMENT]], pa.list_(time, 1)),
    }
    table, expected = pa.table(columns), [(MOMENT, MOMENT, [{"at": MOMENT}], [MOMENT])]
    with pa.ipc.new_stream(stream := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    files = write(parquet(table).getvalue(), "t.parquet"), write(stream.getvalue(), "t.arrow")
    for source in (table, *files, shuffled(files[0])):
        assert aq.scan(source).collect().rows() == expected
    assert "panic" not in capfd.readouterr().err


def test_fixed_offsets_in_pandas_and_in_maps():
    local = MOMENT.astimezone(timezone(timedelta(hours=5, minutes=30)))
    assert aq.scan(pd.DataFrame({"t": [local]})).collect().item() == MOMENT
    entries = pa.array([[("k", MOMENT)]], pa.map_(pa.string(), pa.timestamp("us", "+05:30")))
    assert "2024, 1, 31, 12, 0" in repr(aq.scan(pa.table({"m": entries})).collect().rows())


@pytest.mark.parametrize("rows", [[{"a\0b": 1, "c": 2}], [{"a": [{"x\0y": 1}], "c": 2}]])
def test_a_nul_in_a_name_is_refused(write, tmp_path, rows):
    table = pa.Table.from_pylist(rows * 20)
    sources = [table, pl.DataFrame(rows * 20), pd.DataFrame(rows * 20)]
    sources += [write(parquet(table).getvalue(), "t.pq"), write(json.dumps(rows[0]), "t.jsonl")]
    sources += [write("a\0b,c\n" + "1,2\n" * 20)]
    store = aq.SampleStore.create(tmp_path / "store", key="c")
    features = [aq.partition, aq.split, lambda source, _: aq.profile(source)]
    features += [lambda source, _: store.upsert(source), lambda source, _: aq.to_sparse(source)]
    features += [lambda source, out: aq.clean(source, out.with_suffix(".parquet"), aq.Rules())]
    with pytest.raises(SourceError, match="NUL"):
        aq.split(iter([pl.DataFrame(rows)]), tmp_path / "out", coin=True)
    for source in sources:
        for feature in features:
            with pytest.raises(SourceError, match="NUL"):
                feature(source, tmp_path / "out")


LONG = ["0.123456789012345678", "1234567890123456.78", "-3.14159265358979323846", "9" * 45]


@pytest.mark.parametrize("number", [*LONG, "18446744073709551615", "1e400"])
@pytest.mark.parametrize("broken", ["", "{broken\n"])
@pytest.mark.filterwarnings("ignore", category=RejectedRowsWarning)
def test_json_keeps_every_digit(write, shuffled, number, broken):
    line = f'{{"a": {number}, "b": {{"x": [{number}], "y": 0.1}}, "s": "is: {number},"}}\n'
    [row] = aq.scan(shuffled(write(line + broken, "t.jsonl"))).collect().to_dicts()
    assert row["b"] == {"x": [number], "y": 0.1}
    assert row["s"] == f"is: {number},"
    assert row["a"] == number


def test_json_keeps_integers_among_floats_and_ordinary_numbers(write):
    row = {"id": 2**62 + 1, "x": 0.1 + 0.2, "ids": [2**62 + 1], "xs": [1e300], "mixed": [ODD, 0.5]}
    found = aq.scan(write(json.dumps(row), "t.jsonl")).collect().to_dicts()
    assert found == [row | {"mixed": [str(ODD), "0.5"]}]


def test_nested_integers_are_not_rounded_to_suit_another_file(write):
    write('{"a": {"x": [0.5]}}', "in/1.jsonl")
    with pytest.raises(SourceError, match="would round"):
        aq.scan(write(f'{{"a": {{"x": [{ODD}]}}}}', "in/2.jsonl").parent).collect()


def test_svmlight_rounds_no_integer(write):
    rows = aq.scan(write(f"{ODD} 1:{2**60}\n", "t.svm")).collect()
    assert rows["label"].item() == ODD
    assert rows["features"].item()["values"] == [2**60]
    for text in (f"1 1:{ODD}\n", f"0.5 1:1\n{ODD} 1:1\n"):
        with pytest.raises(SourceError, match=str(ODD)):
            aq.read_sparse(write(text, "t.svm"))


def test_svmlight_whose_last_label_is_a_fraction(write):
    rows = aq.scan(write("1 1:2 3:4\n" * 10_000 + "1.5 1:2\n", "t.svm")).collect()
    assert rows["label"].sum() == 10_001.5


@pytest.mark.parametrize("size", [2**25, 20_000], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", ["parquet's", "ours"])
def test_checksums_are_checked(read, kind, size):
    frame = pl.DataFrame({"x": np.random.default_rng(0).random(20_000), "k": range(20_000)})
    options = {"write_page_checksum": kind != "ours", "use_dictionary": False}
    file = parquet(frame.to_arrow(), row_group_size=5000, **options)
    if kind == "ours":
        add_checksums(file)
    data = bytearray(file.getvalue())
    assert_frame_equal(read(bytes(data), "t.parquet", size)[0], frame)
    data[len(data) // 2 + 5000] ^= 16
    with pytest.raises(SourceError, match=r"t\.parquet.*(checksum|CRC)"):
        read(bytes(data), "t.parquet", size)


def test_int96_keeps_its_nanoseconds(write):
    times = pa.array([-(10**15), None, 10**18 + 7], pa.timestamp("ns"))
    table = pa.table({"t": times, "inside": pa.ListArray.from_arrays([0, 1, 1, 3], times)})
    file = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_frame_equal(aq.scan(write(file.getvalue(), "t.pq")).collect(), pl.DataFrame(table))


def test_a_far_year_is_not_bent_to_suit_another_files_nanoseconds(write):
    for unit, value in (("ns", 7), ("us", 253_402_214_400 * 10**6)):
        table = pa.table({"t": pa.array([value], pa.timestamp(unit))})
        path = write(parquet(table).getvalue(), f"in/{unit}.parquet")
    with pytest.raises(SourceError):
        aq.scan(path.parent).collect()


def parsed(reader, rows):
    return reader.schema.parse(rows)["x"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1234567890123456.78", "0.01"],
        [str(2**60 + 1), str(2**60 + 2), "0.5"],
        ["0.123456789012345678", "-1e3", "5.", "+.25", "120", "1.50e-20"],
        ["0.125"] + ["1"] * 60_000 + ["1234567890123456.78"],
        ["1234567890123456.78"] + ["1"] * 60_000 + ["0.125"],
    ],
    ids=["cents", "integers", "odd", "long last", "long first"],
)
def test_long_numbers_are_parsed_as_decimals(read, cells):
    text = "x,k\n" + "".join(f"{cell},abcdef\n" for cell in cells)
    rows, reader = read(text, size=2**18)
    assert rows["x"].to_list() == cells
    assert parsed(reader, rows).to_list() == list(map(Decimal, cells))
    assert not reader.schema["x"].is_rounded


def test_long_numbers_with_decimal_commas(read):
    rows, reader = read("x;k\n1.234.567.890.123.456,78;a\n0,5;b\n1.000;c\nNA;d\n")
    assert parsed(reader, rows).to_list() == [Decimal("1234567890123456.78"), 0.5, 1000, None]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1970-01-01 00:00:00.00000000{}", {}),
        ("1970-01-01T01:00:00.00000000{}+01:00", {}),
        ("01|01|1970 00:00:00.00000000{}", {"date_format": "%d|%m|%Y %H:%M:%S.%f"}),
    ],
)
def test_nanoseconds_are_parsed(read, cell, options):
    rows, reader = read("x,k\n" + "".join(f"{cell.format(n)},a\n" for n in (1, 2, 3)), **options)
    assert parsed(reader, rows).to_physical().to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    "cells",
    [
        ["1234567890123456.78", "1e-30"],
        ["0.123456789012345678", "1e300"],
        ["2024-01-01 00:00:00.000000001", "9999-12-31 00:00:00"],
        ["2024-01-01 00:00:00.0000000001", "2024-01-02 00:00:00"],
    ],
)
def test_a_column_that_no_type_holds_says_so(read, cells):
    rows, reader = read("x,k\n" + "".join(f"{cell},a\n" for cell in cells))
    assert reader.schema["x"].is_rounded
    assert parsed(reader, rows).count() == 2


def test_long_values_keep_their_digits_through_a_dataset_and_its_parquet(write, shuffled, tmp_path):
    time = "2024-01-01 00:00:00.00000000"
    dataset = shuffled(write(f"x,t\n1234567890123456.78,{time}1\n0.01,{time}2\n"))
    aq.clean(dataset, tmp_path / "out.parquet", aq.Rules())
    for table in (dataset, shuffled(tmp_path / "out.parquet")):
        assert table.estimate("sum", "x").value == Decimal("1234567890123456.79")
        assert table.estimate("distinct", "t").value == 2


def test_files_that_declare_other_digits_are_not_rounded_to_one_of_them(write, shuffled, tmp_path):
    (tmp_path / "both").mkdir()
    for name, cell in (("a", "0.125"), ("b", "0.5")):
        source = write(f"x,k\n1234567890123456.78,a\n{cell},b\n")
        aq.clean(source, tmp_path / "both" / f"{name}.parquet", aq.Rules())
    dataset = shuffled(tmp_path / "both")
    assert dataset.estimate("min", "x").value == 0.125
    assert dataset.blocks.schema["x"].is_rounded
