"""What databases, Spark, Excel and pandas export keeps its values."""

from datetime import date, datetime, time

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import aliquot as aq
from aliquot.engine.columns import ROW


def test_sparks_timestamps_reach_the_year_9999(tmp_path):
    moments = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 31, 1, 2, 3, 456789)]
    path = tmp_path / "t.parquet"
    pq.write_table(
        pa.table({"t": moments}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert aq.scan(path).collect()["t"].to_list() == moments


def test_an_interval_column_is_carried_as_bytes(tmp_path):
    duckdb.sql("select 7 n, interval 1 day i").write_parquet(str(tmp_path / "t.parquet"))
    assert aq.scan(tmp_path / "t.parquet").collect().rows() == [(7, b"\0\0\0\0\1" + bytes(7))]


@pytest.mark.parametrize("dtype", ["date", "timestamp"])
def test_a_date_beyond_the_calendar_is_an_error(tmp_path, read, dtype):
    days = "['infinity', '-infinity', '12000-01-01', '9999-12-31', '2024-01-31', null]"
    duckdb.sql(f"select unnest({days})::{dtype} d").write_parquet(str(tmp_path / "t.parquet"))
    stored, reader = read((tmp_path / "t.parquet").read_bytes(), "copy.parquet")
    assert reader.schema["d"].is_missing(stored["d"]).sum() == 1
    assert reader.schema.parse(stored)["d"].drop_nulls().dt.year().to_list() == [9999, 2024]


def test_a_workbook_keeps_failed_formulas_and_times_of_day(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "hh:mm"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["at", "rate"], [time(10, 30), 5], [time(0, 0)]], start=2):
            sheet.write_row(number, 1, row)
        sheet.write_formula(4, 2, "=1/0", None, "#DIV/0!")
    rows = aq.scan(tmp_path / "t.xlsx").collect().rows()
    assert rows == [("10:30:00", "5"), ("00:00:00", "#DIV/0!")]


def test_pandas_periods_and_times_among_dates():
    months = pd.period_range("2024-01", periods=2, freq="M")
    frame = pd.DataFrame({"month": months, "at": [date(2024, 1, 1), datetime(2024, 1, 1, 5)]})
    assert aq.scan(frame).collect().row(1) == ("2024-02", datetime(2024, 1, 1, 5))


@pytest.mark.parametrize("content", [f"{ROW},a\n5,1\n", f'{{"{ROW}": 5, "a": 1}}\n'])
def test_a_text_column_with_the_reserved_name_is_kept(read, content):
    assert read(content)[0].to_dicts() == [{f"{ROW}_2": 5, "a": 1}]


@pytest.mark.parametrize("cell", ['"Hi" she "said"', r"a \"b\" c"])
def test_quotes_amid_a_cell_are_never_dropped(read, cell):
    assert read(f'a\tb\n1\t{cell}\n2\t"x"\n')[0].rows() == [(1, cell), (2, "x")]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("# made by Ann, in May\na,b\n1,2\n3,4\n", ["a", "b"]),
        ("Staff,,\nAs of May,HR,\nname,city,team\nAnn,Oslo,red\n", ["name", "city", "team"]),
        ("land,1/22/2020,1/23/2020\nPeru,1,2\nChile,3,4\n", ["land", "1/22/2020", "1/23/2020"]),
        ("a,b,c\n1,2,3,\n4,5,6,remark\n7,8,9,\n", ["a", "b", "c"]),
    ],
)
def test_the_header_is_found(read, content, columns):
    assert read(content)[0].columns == columns


@pytest.mark.parametrize("date_format", ["%Q", "%", "dd/mm/yyyy", "%H:%M", "%F %H", "%F %Z"])
def test_an_unusable_date_format_is_named(read, date_format):
    with pytest.raises(aq.AliquotError, match="date_format is"):
        read("a,b\n1,2\n", date_format=date_format)


@pytest.mark.parametrize(
    ("cell", "date_format", "value"),
    [
        ("31/01/24 10:00:00.25", "%d/%m/%y %H:%M:%S.%f", datetime(2024, 1, 31, 10, 0, 0, 250000)),
        ("2024-02", "%Y-%m", date(2024, 2, 1)),
        ("86400", "%s", datetime(1970, 1, 2)),
        ("31/01/24 10:00", "%d/%m/%y", "31/01/24 10:00"),
    ],
)
def test_a_date_format_loses_nothing(read, cell, date_format, value):
    assert read(f"a,b\n1,{cell}\n", date_format=date_format)[0]["b"].to_list() == [value]


def test_an_encoding_must_be_one_for_text(read):
    with pytest.raises(aq.AliquotError, match=r"encoding is .*must be an encoding"):
        read("a,b\n1,2\n", encoding="hex")
