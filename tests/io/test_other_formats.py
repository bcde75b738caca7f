"""ORC, and the files of Stata, SPSS and SAS."""

import gzip
from datetime import date, datetime

import pandas as pd
import polars as pl
import pyreadstat
import pytest
from pyarrow import orc

import aliquot as aq
from aliquot.errors import SourceError

ROWS = pl.DataFrame(
    {
        "ID": [float(i) for i in range(300)],
        "FRUIT": ["apple", "pear", "plum"] * 100,
        "DAY": [None] * 298 + [date(1959, 12, 31), date(2024, 1, 31)],
        "AT": [datetime(2024, 1, 31, 8, 30, 15), None, datetime(1901, 1, 1)] * 100,
    }
)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dta", {}),
        ("dta", {"version": 8}),
        ("sav", {}),
        ("sav", {"compress": True}),
        ("sav", {"row_compress": True}),
        ("por", {}),
        ("xport", {"file_format_version": 5}),
        ("xport", {}),
    ],
)
def test_statistical_files_are_known_by_their_contents(tmp_path, read, kind, options):
    getattr(pyreadstat, f"write_{kind}")(ROWS, tmp_path / "file", **options)
    content = (tmp_path / "file").read_bytes()
    for stored in (content, gzip.compress(content)):
        assert read(stored, "table", size=10_000)[0].equals(ROWS)


@pytest.mark.parametrize("version", [5, 8])
def test_blank_rows_of_a_transport_file_are_not_its_padding(tmp_path, read, version):
    rows = pl.DataFrame({"A": ["x", "", "", ""] * 100 + ["y"]})
    pyreadstat.write_xport(rows, tmp_path / "file", file_format_version=version)
    assert read((tmp_path / "file").read_bytes(), "table", size=200)[0].equals(rows)
    with pytest.raises(SourceError, match="cut short"):
        read((tmp_path / "file").read_bytes()[:-100], "table")


def test_labels_missing_codes_and_damage(tmp_path, write):
    labels, missing = {"answer": {1: "yes", 9: "refused"}}, {"answer": [9]}
    rows, path = pl.DataFrame({"answer": [1.0, 9.0]}), tmp_path / "t.sav"
    pyreadstat.write_sav(rows, path, variable_value_labels=labels, missing_ranges=missing)
    assert aq.scan(path).collect()["answer"].to_list() == [1, None]
    assert "value labels, and hold the codes: answer" in str(aq.profile(path))
    frame = pd.DataFrame({"n": range(500), "city": "Orléans"})
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, version=114)
    assert aq.scan(path).collect().row(-1) == (499, "Orléans")
    with pytest.raises(SourceError, match=r"cut\.dta"):
        aq.scan(write(path.read_bytes()[:-900], "cut.dta")).collect()


@pytest.mark.parametrize("size", [3000, 2**25])
def test_orc_by_stripes_and_by_parts_of_them(tmp_path, read, size):
    rows = pl.concat([ROWS] * 10).with_columns(pl.col("AT").cast(pl.Datetime("ns")))
    orc.write_table(rows.to_arrow(), tmp_path / "file", stripe_size=1024, batch_size=500)
    assert orc.ORCFile(tmp_path / "file").nstripes > 1
    assert read((tmp_path / "file").read_bytes(), "table", size=size)[0].equals(rows)


def test_text_may_start_like_a_binary_format(read):
    assert read("ORCID,name\n0000-0002,Ada\n")[0].shape == (1, 2)
    assert read("abcdefghDUCK,n\nx,1\n")[0].shape == (1, 2)


@pytest.mark.parametrize(
    "text",
    [
        "<DATE>\t<OPEN>\n2024.01.02\t1.5\n2024.01.03\t1.6\n",
        "Use [kWh],Day\n1,a\n2,b\n",
        'id,body\n1,"a|b\n|---|---|\n|1|2|"\n2,x\n',
        "2024-01-01 10:00:00 | INFO | up\n2024-01-01 10:00:01 | ERROR | down\n",
        'Review text\n"It is a fine lamp, and I would buy it again, too."\n'
        "It is far too small for the room that we have.\n",
    ],
)
def test_tables_that_only_resemble_other_text_are_read(read, text):
    assert read(text)[0].height == 2


def test_statas_weeks_months_quarters_and_half_years(tmp_path):
    days = pd.to_datetime(["2020-12-31", "1959-08-20", None, "1960-01-01"])
    units = {unit: unit for unit in ("tw", "tm", "tq", "th")}
    frame = pd.DataFrame(dict.fromkeys(units, days))
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, convert_dates=units)
    assert aq.scan(path).collect().equals(pl.from_pandas(pd.read_stata(path)).cast(pl.Date))


@pytest.mark.parametrize("version", [5, 8])
def test_a_second_table_in_a_transport_file_never_passes_for_rows(tmp_path, read, version):
    pyreadstat.write_xport(ROWS[:7, :1], path := tmp_path / "one.xpt", file_format_version=version)
    with pytest.raises(SourceError, match="several tables"):
        read(path.read_bytes() + path.read_bytes()[240:], "two.xpt")
