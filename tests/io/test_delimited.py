"""A file as users really save it gives the same table, and every row is accounted for."""

import csv
import gzip
import io
import zipfile
from datetime import date

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot import demo
from aliquot.errors import LimitError, RejectedRowsWarning, SourceError

CLEAN = "city,day,price\nZürich,2024-01-31,1234.5\nKöln,2024-02-01,2.25\nMálaga,2024-02-02,\n"
TABLE = pl.DataFrame(
    {
        "city": ["Zürich", "Köln", "Málaga"],
        "day": [date(2024, 1, 31), date(2024, 2, 1), date(2024, 2, 2)],
        "price": [1234.5, 2.25, None],
    }
)


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",\n", ",NA\n").replace(",", "    "),
    "space after comma": CLEAN.replace(",", ", "),
    "space before some cells": CLEAN.replace(",", ", ").replace(", 2024-01-31", ',"2024-01-31"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "all quoted": "".join(
        f'"{line.replace(",", chr(34) + "," + chr(34))}"\n' for line in CLEAN.split()
    ),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "title": "Prices, by city\n\n" + CLEAN,
    "long title": "Prices, by city, in euros, final\n" + CLEAN,
    "padded title": "Prices,,\nExported:,2024-03-01,\n,,\n" + CLEAN,
    "comment": "# from the shop\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\nK", "\n\n,,\n  \nK") + "\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"a.csv": CLEAN, "README.md": "About", "__MACOSX/._a.csv": "\0"}),
}


@pytest.mark.parametrize("size", [16, 2**20])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_the_same_table(read, content, size):
    frame, reader = read(content, size=size)
    assert_frame_equal(frame, TABLE)
    assert reader.log.rejects.is_empty()


def test_gb18030(read):
    text = "城市,人口\n北京市,21\n上海市,24\n"
    assert read(text.encode("gb18030"))[0].rows() == [("北京市", 21), ("上海市", 24)]


def test_an_encoding_that_shows_late_is_named(read):
    content = ("a,b\n" + "x,1\n" * 200_000 + "é,2\n").encode("cp1252")
    with pytest.raises(SourceError, match="option encoding"):
        read(content)
    assert read(content, encoding="cp1252")[0].row(-1) == ("é", 2)


def test_flights_equal_duckdbs_reading(flights_frame, tmp_path):
    with zipfile.ZipFile(demo.flights()) as archive:
        path = archive.extract("flights.csv", tmp_path)
    theirs = (
        duckdb.read_csv(path, na_values=["NA", ""])
        .pl()
        .with_columns(pl.col(pl.String).fill_null("NA"))
    )
    assert_frame_equal(flights_frame.drop("time_hour"), theirs.drop("time_hour"))
    assert flights_frame["time_hour"].dt.epoch().equals(theirs["time_hour"].dt.epoch())


@pytest.mark.parametrize(
    ("content", "columns", "height"),
    [
        ("a,1.5\nb,2.5\n", ["column_1", "column_2"], 2),
        ("1,,\n2,3,4\n5,6,7\n", ["column_1", "column_2", "column_3"], 3),
        ("red,big\nblue,big\nred,small\n", ["column_1", "column_2"], 3),
        ("country,2019,2020\nPeru,1.5,2.5\n", ["country", "2019", "2020"], 1),
        ("0,1,2\n0.5,1.5,2.5\n", ["0", "1", "2"], 1),
        (",a\n0,1.5\n1,2.5\n", ["column_1", "a"], 2),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', ["column_1", "a", "b"], 2),
        ("a,a,,A,a_2\n1,2,3,4,5\n", ["a", "a_3", "column_3", "A", "a_2"], 1),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_headers(read, content, columns, height):
    frame, _ = read(content)
    assert (frame.columns, frame.height) == (columns, height)


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("x\n" + "a\n" * 500 + "a;b\nc,d\n", ["a"] * 500 + ["a;b", "c,d"]),
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\n1\n\n3\n\n", [1, None, 3]),
        ("full name\nAnn Lee\nBo Wu\n", ["Ann Lee", "Bo Wu"]),
        ("name\nLee, Ann\nWu, Bo\n", ["Lee, Ann", "Wu, Bo"]),
    ],
)
def test_one_column(read, content, cells):
    frame, _ = read(content)
    assert frame.width == 1
    assert frame.to_series().to_list() == cells


def test_an_unknown_separator_is_named(read):
    with pytest.raises(SourceError, match=r"one column.*'\^'.*option separator"):
        read("a^b\n1^2\n3^4\n")
    assert read("a^b\n1^2\n3^4\n", separator="^")[0].rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize("size", [16, 2**20])
def test_rejects_are_kept_with_their_lines(read, size):
    lines = [
        "Title",
        "a,b,c",
        '1,"two\nlines",3',
        "4,5",
        "6,7,8,9",
        *["1,x,2"] * 5,
        '1,"open,2',
        "3,y,4",
        "2 rows",
    ]
    frame, reader = read("\n".join(lines), size=size)
    assert frame.height == 7
    assert reader.log.rejects.select("line", "text").rows() == [
        (5, "4,5"),
        (6, "6,7,8,9"),
        (12, '1,"open,2'),
        (14, "2 rows"),
    ]


@pytest.mark.parametrize("footer", ["Total,,1236.75", "Source: the shop,,"])
def test_a_padded_footer_is_rejected_unless_asked_for(read, footer):
    frame, reader = read(CLEAN + footer)
    assert_frame_equal(frame, TABLE)
    assert reader.log.rejects["text"].to_list() == [footer]
    assert read(CLEAN + footer, footer=False)[0].height == 4


def test_the_library_warns_of_rejects_and_a_dataset_keeps_them(write, tmp_path):
    path = write("a,b\n1,2\n3,4\n5,6,7\n")
    with pytest.warns(RejectedRowsWarning, match="line 4"):
        aq.scan(path)
    with pytest.warns(RejectedRowsWarning):
        assert aq.partition(path, tmp_path / "out").rejects()["text"].to_list() == ["5,6,7"]


CELLS = st.text('ab,"\n\r ', max_size=5).map("x{}".format) | st.sampled_from(
    ['"', ",", "\n,", '","']
)


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(8, 200),
    st.booleans(),
)
def test_any_quoting_survives_any_cut(read, rows, newline, size, is_zipped):
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerows([("a", "b", "c"), *rows])
    content = text.getvalue().replace("c\r\n", "c" + newline, 1).encode()
    options = {"separator": ",", "header": True, "skip_lines": 0, "footer": False}
    frame, _ = read(gzip.compress(content) if is_zipped else content, size=size, **options)
    assert frame.rows() == rows


@given(
    st.lists(st.tuples(*[st.text('a"', max_size=3).map("5{}z".format)] * 2), min_size=1),
    st.integers(8, 200),
)
def test_quotes_inside_plain_cells_are_text(read, rows, size):
    frame, _ = read("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows), size=size, header=True)
    assert frame.rows() == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: ",".join(f"c{i}" for i in range(20_001)) + "\n", "20,001 columns"),
        (lambda: "a,b\n1,2\n3," + "x" * (2**24 + 1) + "\n", "16 MiB"),
        (lambda: "a,b\n" + "1,2\n" * 10**5 + "3," + "x" * (2**24 + 1) + "\n", "16 MiB"),
    ],
)
def test_limits(read, content, message):
    with pytest.raises(LimitError, match=message):
        read(content())


def test_a_scale_over_readings_is_a_header_but_a_round_first_row_is_not(read):
    readings = "a,0.5,0.25\nb,0.75,1.5\nc,2.5,0.5\n"
    assert read("sample,400,410\n" + readings)[0].columns == ["sample", "400", "410"]
    assert read("z,1,2\nd,3,0.5\n" + readings)[0].height == 5
