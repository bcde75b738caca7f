"""Parquet, Arrow, JSON Lines, workbooks, frames, and several files as one table."""

import gzip
import json
import os
from datetime import date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.engine import limits
from aliquot.errors import LimitError, SourceError
from aliquot.io import columnar
from aliquot.io.columnar import Parquet
from aliquot.io.options import ReadKeywords, ReadOptions
from aliquot.io.streams import File, reading
from samples import every_type, in_source_order, odd_names


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc", "write_ipc_stream"])
@pytest.mark.parametrize(
    "frame", [every_type(), odd_names(), every_type().clear()], ids=["types", "names", "empty"]
)
def test_typed_files_are_carried_through(tmp_path, shuffled, frame, method):
    getattr(frame, method)(tmp_path / "table")
    assert aq.scan(tmp_path / "table").collect().equals(frame)
    restored = in_source_order(shuffled(tmp_path / "table"))
    assert restored.schema == frame.schema
    assert restored.equals(frame)


@pytest.mark.parametrize("group_rows", [50, 5000])
def test_parquet_in_small_batches(read, group_rows):
    frame, buffer = pl.DataFrame({"x": range(10_000)}), pa.BufferOutputStream()
    pq.write_table(frame.to_arrow(), buffer, row_group_size=group_rows)
    assert_frame_equal(read(buffer.getvalue().to_pybytes(), "t.parquet", size=3000)[0], frame)


def test_long_row_groups_that_take_little_room_are_read_in_slices(tmp_path):
    frame = pl.select(x=pl.int_range(25_000) // 700, y=pl.lit("same"))
    pq.write_table(frame.to_arrow(), path := tmp_path / "t.parquet", row_group_size=10_000)
    fragments = list(Parquet(File(path)).fragments(30_000))
    frames = [fragment.load().rows.collect() for fragment in fragments]
    assert [fragment.rows for fragment in fragments] == list(map(len, frames))
    assert max(map(len, frames)) < 2000
    assert_frame_equal(pl.concat(frames), frame)


def test_a_long_row_group_is_decoded_only_in_the_columns_needed(tmp_path):
    frame = pl.DataFrame({"x": range(10_000), "s.t": list("ab") * 5000, "y": range(10_000)})
    pq.write_table(frame.to_arrow(), path := tmp_path / "t.parquet")
    undamaged = Parquet(File(path))
    backwards = [f.load().rows.collect() for f in reversed(list(undamaged.fragments(30_000)))]
    assert len(backwards) > 5
    assert_frame_equal(pl.concat(reversed(backwards)), frame)

    last, data = pq.read_metadata(path).row_group(0).column(2), bytearray(path.read_bytes())
    middle = last.data_page_offset
    data[middle : middle + 20] = b"\xff" * 20
    path.write_bytes(data)
    fragments = list(Parquet(File(path), like=undamaged).fragments(30_000))
    intact = pl.concat(f.load().rows.select("s.t", "x").collect() for f in fragments)
    assert_frame_equal(intact, frame["s.t", "x"])
    for fragment in fragments[:2]:
        with pytest.raises(SourceError, match="damaged"), reading("t"):
            fragment.load().rows.collect()


def test_repeated_names_in_parquet(tmp_path):
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), tmp_path / "t.parquet")
    assert aq.scan(tmp_path / "t.parquet").collect().to_dicts() == [{"a": 1, "a_2": 2}]


def test_scan_pushes_down_columns_filters_and_limits(write):
    table = aq.scan(write("a,b\n" + "".join(f"{i},{i % 2}\n" for i in range(100))))
    assert table.filter(b=1).select("a").head(2).collect()["a"].to_list() == [1, 3]
    assert table.head(4).filter(b=1).collect().height == 2
    assert table.select(pl.len()).collect().item() == 100


def test_json_lines_unite_keys_and_types_over_all_rows(read):
    rows = [
        {"n": i, "day": "2024-01-31", "tags": [], "at": {"x": 1}, "mixed": [1]} for i in range(9000)
    ]
    last = {"n": 0.5, "id": 10**22 + 1, "tags": ["a"], "at": {"y": "s"}, "mixed": "text"}
    frame, reader = read(
        "\n".join(map(json.dumps, [*rows, last])) + "\n{broken\n[1]\n", "t.jsonl", size=2**16
    )
    assert frame.row(0, named=True) == {
        **rows[0],
        "day": date(2024, 1, 31),
        "at": {"x": 1, "y": None},
        "mixed": "[1]",
        "id": None,
    }
    assert frame.row(-1, named=True) == {
        **last,
        "day": None,
        "id": str(10**22 + 1),
        "at": {"x": None, "y": "s"},
    }
    assert reader.log.rejects["line"].to_list() == [9002, 9003]


def test_json_limits(read):
    assert read('{"a":' * 20 + '"' + "[" * 99 + '"' + "}" * 20, "t.jsonl")[0].height == 1
    with pytest.raises(LimitError, match="nested 65 deep"):
        read('{"a":' * 65 + "1" + "}" * 65, "t.jsonl")
    for start, end in [("", ""), ("[", "]")]:
        with pytest.raises(LimitError, match="nested 5,000 deep"):
            read(start + '{"a":' * 5000 + "1" + "}" * 5000 + end, "t.json")


@pytest.fixture
def workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet("About").write(0, 0, "Made for a test")
        sheet = book.add_worksheet("Data")
        rows = [
            ["Sales"],
            [],
            ["code", "day", "rate"],
            ["007", datetime(2024, 1, 31), 0.1234567890123],
            ["010", datetime(2024, 2, 1), 1e-12],
            ["Total", None, 0.12],
        ]
        for number, row in enumerate(rows):
            sheet.write_row(number, 1, row)
    return tmp_path / "book.xlsx"


def test_a_workbook_keeps_every_digit(workbook, shuffled):
    dataset = shuffled(workbook)
    assert in_source_order(dataset).to_dict(as_series=False) == {
        "code": ["007", "010"],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
        "rate": [0.1234567890123, 1e-12],
    }
    assert dataset.rejects()["line"].to_list() == [6]
    with pytest.raises(SourceError, match="'About', 'Data'"):
        aq.scan(workbook, sheet="data")


def test_a_huge_workbook_is_refused(workbook, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(LimitError, match="unpacks"):
        aq.scan(workbook)


def test_frames():
    frame = pd.DataFrame(
        {"x": [1, "12kg", 3], 7: [0.5, None, 1]}, pd.Index(list("abc"), name="key")
    )
    assert aq.scan(frame).collect().rows() == [
        ("a", "1", 0.5),
        ("b", "12kg", None),
        ("c", "3", 1.0),
    ]
    assert aq.scan(pl.LazyFrame({"x": ["1"]})).collect().rows() == [("1",)]
    assert aq.scan(pa.table({"x": [1]})).collect().rows() == [(1,)]
    with pytest.raises(aq.AliquotError, match="it must be a table"):
        aq.scan([1, 2])


def test_files_unite_by_name_and_folder_keys_become_columns(tmp_path):
    parts = {
        "year=2023/city=New%20York/part-2.parquet": pl.DataFrame(
            {"a": pl.Series([1], dtype=pl.Int8)}
        ),
        "year=2023/city=New%20York/part-10.parquet": pl.DataFrame({"b": ["x"], "A": [2**40]}),
        "year=2024/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet": pl.DataFrame({"a": [3]}),
    }
    for name, frame in parts.items():
        frame.write_parquet(tmp_path / name, mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    aq.partition(tmp_path / "year=2024", tmp_path / "inside.aq")
    expected = [(1, 2023, "New York", None), (2**40, 2023, "New York", "x"), (3, 2024, None, None)]
    assert aq.scan(tmp_path).collect().rows() == expected
    assert aq.scan(tmp_path / "**/*.parquet").collect().rows() == expected


def test_csv_files_unite_on_all_their_cells(write, tmp_path):
    write("a,b\n1,x\n", "1.csv"), write("b;a;c\ny;2.5;007\n", "2.csv")
    assert aq.scan(tmp_path / "*.csv").collect().rows() == [(1.0, "x", None), (2.5, "y", "007")]


def test_different_categories_unite_as_text(tmp_path):
    for word in "ab":
        pl.Series("k", [word], pl.Enum([word])).to_frame().write_parquet(tmp_path / f"{word}.pq")
    assert aq.scan(tmp_path).collect()["k"].to_list() == ["a", "b"]


def test_uniting_never_rounds(tmp_path):
    pl.DataFrame({"a": [2**53 + 1]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"a": [0.5]}).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(SourceError, match="would round"):
        aq.scan(tmp_path)


def test_a_damaged_or_missing_file_is_named_and_leaves_no_output(write, tmp_path):
    pl.DataFrame({"x": range(1000)}).write_parquet(tmp_path / "whole.parquet")
    text = "a,b\n" + "".join(f"{i},{os.urandom(8).hex()}\n" for i in range(60_000))
    broken = [
        write((tmp_path / "whole.parquet").read_bytes()[:-20], "cut.parquet"),
        write(gzip.compress(text.encode())[:-2000], "cut.csv.gz"),
        write(b"\x89PNG\r\n" + bytes(range(256)) * 9, "picture.csv"),
        write("", "empty.csv"),
        tmp_path / "absent.csv",
    ]
    for path in broken:
        with pytest.raises(SourceError, match=path.name):
            aq.partition(path, tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_a_wrong_option_lists_the_right_ones(write):
    with pytest.raises(aq.AliquotError, match=r"Choose from .*separator"):
        aq.scan(write("a\n1\n"), sep=";")
    with pytest.raises(aq.AliquotError, match="no column 'b'"):
        aq.scan(write("a\n1\n"), types={"b": "text"})


def test_a_duration_over_a_day_is_no_date_in_1900(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["worked", "born"])
        for column, style in enumerate(("[h]:mm:ss", "yyyy-mm-dd")):
            sheet.write_column(
                1, column, [1.25 + 400 * column, 470], book.add_format({"num_format": style})
            )
    rows = aq.scan(path).collect()
    assert rows["worked"].to_list() == ["30:00:00", "11280:00:00"]
    assert rows["born"].dt.year().to_list() == [1901, 1901]


def test_the_reading_options_are_the_same_as_keywords_and_as_stored():
    assert list(ReadKeywords.__annotations__) == list(ReadOptions.model_fields)
    assert all(f"{name}: " in aq.scan.__doc__ for name in ReadOptions.model_fields)


def test_files_alike_are_not_sampled_and_others_keep_their_own_types(tmp_path, monkeypatch):
    sizes = [pl.Enum(["s", "m"])] * 3 + [pl.String, pl.Enum(["m", "s"])]
    for number, dtype in enumerate(sizes):
        pl.DataFrame({"size": ["s"]}, {"size": dtype}).write_parquet(tmp_path / f"{number}.parquet")
    sampled, sample = [], columnar._Layout.of
    monkeypatch.setattr(
        columnar._Layout,
        "of",
        lambda file, *rest: sampled.append(file.path.stem) or sample(file, *rest),
    )
    assert aq.scan(tmp_path).collect()["size"].to_list() == ["s"] * 5
    assert sampled == ["0", "3", "4"]


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("terms.csv", "term,n\nx^2,1\nx,2\n", [("x^2", 1), ("x", 2)]),
        ("export.json.csv", "a,b\n1,2\n", [(1, 2)]),
        ("cut.jsonl", '{"a":"ok"}\n{"a":"cut \\ud83d"}\nbad\n', [("ok",), ("cut ?",)]),
    ],
)
def test_files_that_look_like_something_else(read, name, text, rows):
    assert read(text, name)[0].rows() == rows


def test_decimal_commas_in_text_do_not_make_thousands_of_stored_numbers(read):
    lines = '{"lat":48.137,"price":"1,5"}\n{"lat":52.521,"price":"2,75"}\n'
    frame, reader = read(lines, "t.jsonl")
    assert frame.rows() == [("48.137", 1.5), ("52.521", 2.75)]
    assert "option decimal" in reader.notes[0]


@pytest.mark.parametrize("kind", ["jsonl", "broken.jsonl", "xlsx"])
def test_the_option_decimal_applies_to_text_alone(read, tmp_path, kind):
    rows = [("kg", "price"), (1.234, "1,5"), (12.125, "1.234"), (2, 3.125)]
    content = "".join(f"{json.dumps(dict(zip(rows[0], row, strict=True)))}\n" for row in rows[1:])
    if kind == "xlsx":
        with xlsxwriter.Workbook(path := tmp_path / "made.xlsx") as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        content = path.read_bytes()
    frame, _ = read(content + "{\n" if "broken" in kind else content, f"t.{kind}", decimal=",")
    assert frame.rows() == [(1.234, 1.5), (12.125, 1234), (2, 3.125)]


def test_the_option_decimal_leaves_nested_numbers_alone(read):
    frame, _ = read('{"a":[1.5,2.5],"b":{"c":0.5,"d":"]"},"e":1.125}\n', "t.jsonl", decimal=",")
    assert frame.rows() == [([1.5, 2.5], {"c": 0.5, "d": "]"}, 1.125)]
