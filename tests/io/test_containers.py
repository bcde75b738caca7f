"""JSON documents, archives and sheets give their table, and other files are refused by name."""

import gzip
import io
import json
import lzma
import pickle
import tarfile
import uuid
import zipfile
from datetime import date, datetime, time

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import aliquot as aq
from aliquot.errors import LimitError, SourceError
from aliquot.io import jsonlines, streams

FRAME = pd.DataFrame({"id": [1, 2, 3], "kind": ["é]", '"},{', "c\\"], "kg": [1.5, 2.25, 4.0]})
RECORDS = FRAME.to_dict("records")
CSV = FRAME.to_csv(index=False).encode()

AS_JSON = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "UTF-16": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "BOM": json.dumps(RECORDS).encode("utf-8-sig"),
    "packed": gzip.compress(json.dumps(RECORDS).encode()),
    "two arrays": json.dumps(RECORDS[:1]) + "\n" + json.dumps(RECORDS[1:]),
    "indented records": "".join(json.dumps(row, indent=1) + "\n" for row in RECORDS),
    "records end to end": "".join(map(json.dumps, RECORDS)),
    "commas after lines": ",\n".join(map(json.dumps, RECORDS)),
    "wrapped": json.dumps({"page": 1, "result": {"items": RECORDS}}, indent=1),
    "lists": json.dumps(FRAME.to_dict("list")),
    "columns": FRAME.to_json(),
    "index": FRAME.to_json(orient="index", indent=2),
    "split": FRAME.to_json(orient="split"),
    "table": FRAME.to_json(orient="table", index=False),
}


@pytest.mark.parametrize("size", [16, 2**20])
@pytest.mark.parametrize("content", AS_JSON.values(), ids=AS_JSON)
def test_json_in_any_shape(read, content, size):
    frame, reader = read(content, "export", size=size)
    assert frame.to_dicts() == RECORDS
    assert reader.log.rejects.is_empty()


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_pandas_own_index_becomes_a_column(read, orient):
    frame, _ = read(FRAME.set_axis(list("xyz")).to_json(orient=orient), "t.json")
    assert frame.to_dicts() == [{"index": i, **row} for i, row in zip("xyz", RECORDS, strict=True)]


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_an_object_of_text_alone_is_longer_than_it_is_wide(read, orient):
    places = {"city": ["Lyon", "Rome", "Oslo"], "country": ["France", "Italy", "Norway"]}
    frame, _ = read(pd.DataFrame(places, index=list("xyz")).to_json(orient=orient), "t.json")
    assert frame.to_dict(as_series=False) == {"index": list("xyz"), **places}


@given(st.lists(st.text('"\\{}[], \n').map("x{}".format), min_size=1), st.integers(8, 200))
def test_any_text_in_an_array_survives_any_cut(read, cells, size):
    rows = [{"a": cell, "b": [{"c": cell}]} for cell in cells]
    assert read(json.dumps(rows, indent=1), "t.json", size=size)[0].to_dicts() == rows


def test_a_long_array_is_streamed_and_a_long_object_refused(read, monkeypatch):
    monkeypatch.setattr(jsonlines, "LONGEST_RECORD", 1000)
    rows = [{"a": i, "b": "x" * 100} for i in range(5000)]
    assert read(json.dumps(rows), "t.json", size=2**16)[0]["a"].to_list() == list(range(5000))
    with pytest.raises(LimitError, match="one JSON object"):
        read(json.dumps({"rows": rows}), "t.json")


def test_no_item_of_an_array_is_lost(read):
    frame, reader = read('[{"a": 1}, null, {"a": 2}, [3], {"a": 0.12345678901234567890}]', "t.json")
    assert frame["a"].to_list() == ["1", "2", "0.12345678901234567890"]
    assert reader.log.rejects["text"].to_list() == ["null", "[3]"]
    with pytest.raises(SourceError, match="damaged"):
        read('[{"a": 1}, {"a": 2}', "t.json")


def test_a_comment_is_rejected_above_lines_and_named_above_an_array(read):
    frame, reader = read('// today\n{"a": 1}\n{"a": 2}\n', "t.json")
    assert (frame.height, reader.log.rejects["text"].to_list()) == (2, ["// today"])
    with pytest.raises(SourceError, match="starts with '// today"):
        read("// today\n" + json.dumps(RECORDS, indent=1), "t.json")


def test_the_option_sheet_chooses_among_lists(read):
    content = json.dumps({"users": RECORDS, "links": [{"to": 1}]})
    assert "'users', 'links'" in read(content, "t.json")[1].notes[0]
    assert read(content, "t.json", sheet="links")[0].to_dicts() == [{"to": 1}]


def tarred(mode, **members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{mode}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("held", [0, 2**20])
@pytest.mark.parametrize("mode", ["", "gz", "xz", "bz2"])
def test_tar(read, monkeypatch, mode, held):
    monkeypatch.setattr(streams, "_HELD_BYTES", held)
    members = {"./d/._a.csv": b"\0", "./d/README": b"Hello", "./d/a.csv": CSV, "./d/b.csv": CSV}
    frame, reader = read(tarred(mode, **members), "export", size=32)
    assert frame.to_dicts() == RECORDS * 2
    assert "README" in reader.notes[0]


@pytest.mark.parametrize(
    "pack", [lzma.compress, lambda data: tarred("", a=data), lambda data: tarred("gz", a=data)]
)
def test_a_packed_file_is_read_or_called_damaged(read, pack):
    content = pack(b"a,b\n" + b"".join(b"%d,%d\n" % (i, i**3) for i in range(3000)))
    assert read(content)[0]["a"].to_list() == list(range(3000))
    with pytest.raises(SourceError, match="damaged"):
        read(content[: len(content) // 2])


def test_a_tar_never_ends_at_a_damaged_header(read):
    content = tarred("", **{"a.csv": b"n\n1\n", "b.csv": b"n\n2\n"})
    for damaged in (content[:1024], content[:1100], content.replace(b"b.csv", b"c.csv")):
        with pytest.raises(SourceError, match="damaged"):
            read(damaged)


def test_a_tar_has_the_rows_of_its_folder(tmp_path, read):
    (folder := tmp_path / "months").mkdir()
    (folder / "a.csv").write_text("n\n1\n")
    (folder / "b.csv").hardlink_to(folder / "a.csv")
    (folder / "c.csv").symlink_to("a.csv")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.add(folder, "./months")
    assert read(buffer.getvalue())[0]["n"].to_list() == [1, 1, 1]


def test_every_stream_of_an_xz_file_counts(read):
    first, second = lzma.compress(b"n\n1\n"), lzma.compress(b"2\n")
    assert read(first + bytes(4) + second + bytes(8))[0]["n"].to_list() == [1, 2]
    with pytest.raises(SourceError, match="damaged"):
        read(first + second[:20] + b"?" + second[21:])


def ods(*rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    cells = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    return zipped(
        **{
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": f"<manifest:manifest {spaces}/>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{cells}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def test_ods(read):
    def word(text, more=""):
        cell = f'<table:table-cell office:value-type="string" {more}>'
        return f"{cell}<text:p>{text}</text:p></table:table-cell>"

    def value(kind, key, text):
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{text}"/>'

    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    values = [
        value("float", "value", "0.1234567890123"),
        value("date", "date-value", "2024-01-31"),
        value("time", "time-value", "PT08H30M00S"),
    ]
    content = ods(
        [gap, *map(word, ["area", "kg", "day", "opens"])],
        [gap, word("East", 'table:number-rows-spanned="2"'), *values],
        [gap, "<table:covered-table-cell/>", *values],
    )
    row = ("East", 0.1234567890123, date(2024, 1, 31), "08:30:00")
    assert read(content, "t.ods")[0].rows() == [row, row]


def test_a_merged_label_is_given_to_its_rows_but_a_merged_sum_is_not(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("Lists").write_column(0, 0, ["a"])
        sheet = book.add_worksheet()
        sheet.merge_range("C2:E2", "Sales")
        sheet.write_row("C3", ["area", "shop", "budget"])
        sheet.write_column("D4", ["a", "b", "c", "d"])
        for cells, value in {"C4:C6": "East", "E4:E6": 300}.items():
            sheet.merge_range(cells, value)
    rows = [("East", "a", 300), ("East", "b", None), ("East", "c", None), (None, "d", None)]
    assert aq.scan(path).collect().rows() == rows


def test_a_hidden_sheet_is_read_only_on_request_and_1904_has_plain_times(tmp_path):
    options = {"date_1904": True, "default_date_format": "yyyy-mm-dd hh:mm"}
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx", options) as book:
        hidden, shown = book.add_worksheet("Lists"), book.add_worksheet()
        for number, row in enumerate([["day", "opens"], [datetime(2024, 1, 31), time(7, 45)]]):
            hidden.write_row(number, 0, [f"a{number}", f"b{number}"])
            shown.write_row(number, 0, row)
        shown.activate()
        hidden.hide()
    assert aq.scan(path).collect().rows() == [(date(2024, 1, 31), "07:45:00")]
    assert aq.scan(path, sheet="Lists").collect().rows() == [("a1", "b1")]


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather, None])
def test_pandas_periods_and_intervals_are_their_labels(tmp_path, write):
    bands = pd.cut([5, 40, 99], [0, 18, 65])
    frame = pd.DataFrame(
        {
            "quarter": pd.PeriodIndex(["2024Q1", "2023Q4", None], freq="Q"),
            "band": bands.astype("interval") if write else bands,
            "size": pd.IntervalIndex.from_breaks([0, 0.5, 1.5, 2], closed="left"),
        }
    )
    if write:
        frame["band"] = pd.arrays.IntervalArray.from_tuples([(0, 18), (18, 65), (0, 18)])
        write(frame, tmp_path / "t")
    aq.clean(tmp_path / "t" if write else frame, tmp_path / "t.csv", aq.Rules())
    assert aq.scan(tmp_path / "t.csv").collect().rows() == [
        ("2024Q1", "(0, 18]", "[0.0, 0.5)"),
        ("2023Q4", "(18, 65]", "[0.5, 1.5)"),
        (None, "(0, 18]" if write else None, "[1.5, 2.0)"),
    ]


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_uuid_has_its_usual_spelling(tmp_path, shuffled, store_schema):
    key = uuid.UUID(int=2**127 + 12345)
    table = pa.table({"key": pa.array([key.bytes, None, bytes(16)], pa.uuid())})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=store_schema)
    assert shuffled(tmp_path / "t.parquet").estimate("count", where=f"key = '{key}'").value == 1


FOREIGN = [
    ("HTML", "<!DOCTYPE html>\n<html><body><table><tr><td>1,2</td></tr></table>"),
    ("HTML", '\ufeff<TABLE border="1">\n<tr><td>1</td></tr>\n</TABLE>'.encode("utf-16-le")),
    ("HTML", "<h1>Report</h1>\n<table>\n<tr><td>1</td></tr></table>"),
    (
        "XML spreadsheet",
        '<?xml version="1.0"?><W xmlns="urn:schemas-microsoft-com:office:spreadsheet">',
    ),
    ("XML", "<rows>\n<row><a>1</a></row>\n</rows>"),
    ("SQL", "/*!40101 SET NAMES utf8 */;\n-- rows\nINSERT INTO `t` VALUES\n(1,'a'),\n(2,'b');\n"),
    ("SQL", "--\n-- PostgreSQL database dump\n--\n\nSET statement_timeout = 0;\n"),
    ("SQL", "PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\nCREATE TABLE t(a,b);\n"),
    ("SQL", gzip.compress(b"CREATE TABLE t (\n a int,\n b int\n);\n")),
    ("drawn in text", "| a | b |\n| --- | --- |\n| 1 | 2 |\n"),
    ("drawn in text", "+---+---+\n| a | b |\n+---+---+\n| 1 | 2 |\n"),
    ("YAML", "- id: 1\n  kind: a, b\n- id: 2\n  kind: c\n"),
    ("settings", "[server]\nport = 1\n"),
    ("JSON document", json.dumps({"name": "x", "debug": True}, indent=1)),
    ("JSON array without objects", "[[1, 2], [3, 4]]"),
    ("log", "2024-01-31 10:00:00,123 INFO started\n2024-01-31 10:00:01,456 ERROR no disk, sorry\n"),
    (
        "prose",
        "The rain fell all night, and more.\nNobody came to the door at all.\nThen, at last, it was light.\n",
    ),
    ("PDF", "%PDF-1.7\n1 0 obj\n"),
    ("pickle", pickle.dumps(RECORDS)),
    ("Word", zipped(**{"[Content_Types].xml": "", "word/document.xml": ""})),
    ("text document", zipped(mimetype="application/vnd.oasis.opendocument.text")),
    ("packed twice", zipped(**{"a.csv.gz": gzip.compress(CSV)})),
    ("not a table", bytes(range(256)) * 9),
]


@pytest.mark.parametrize(("name", "content"), FOREIGN, ids=[name for name, _ in FOREIGN])
def test_other_files_are_refused_by_name(read, name, content):
    with pytest.raises(SourceError, match=rf"export\.xls\S* is [^.]*{name}"):
        read(content, "export.xls")


@pytest.mark.parametrize(
    "header",
    [
        "set,use",
        "insert into,create table",
        "<id>,<name>",
        "[a],[b]",
        "table;html",
        "ID;Price",
        "start;end",
        "Set name;Set id",
        "use case;n",
    ],
)
def test_a_header_that_only_resembles_them_is_read(read, header):
    separator = ";" if ";" in header else ","
    assert read(f"{header}\n1{separator}2\n")[0].rows() == [(1, 2)]


def test_settings_above_a_table_are_its_preamble(read):
    assert read("[Header]\nmode=1\n[Data]\na,b\n" + "1,2\n" * 4)[0].rows() == [(1, 2)] * 4


def test_a_readme_is_no_part_of_an_archive_s_table(read):
    content = tarred("gz", **{"README.md": b"# Hello", "rows.json": json.dumps(RECORDS).encode()})
    assert read(content)[0].to_dicts() == RECORDS


def test_a_separator_overrules_a_refusal(read):
    with pytest.raises(SourceError, match=r"named as a text document.*option separator"):
        read("a,b\n1,2\n", "notes.md")
    assert read("a,b\n1,2\n", "notes.md", separator=",")[0].rows() == [(1, 2)]


@pytest.mark.parametrize(
    "text",
    [
        '{"schema": {"fields": [{"name": "a"}, {"name": "b"}]}, "data": [{"a": 1, "b": 2}]}',
        '{"columns": [{"name": "a"}, {"name": "b"}], "rows": [[1, 2]]}',
    ],
)
def test_a_list_that_describes_the_columns_is_not_the_table(read, text):
    assert read(text, "t.json")[0].to_dicts() == [{"a": 1, "b": 2}]
