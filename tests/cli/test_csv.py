"""Results leave as CSV and as pandas frames, from the commands and from the library."""

import io
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import aliquot as aq
from commands import aliquot


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"g": ["=1+1", "b"] * 50, "x": range(100), "y": [0, 1] * 50}).write_csv("t.csv")
    return "t.csv"


@pytest.mark.parametrize(
    ("words", "column", "rows"),
    [
        ("profile t.csv", "column", 3),
        ("estimate t.csv mean x --by g", "value", 2),
        ("quality t.csv", "missing", 3),
        ("bootstrap t.csv mean x", "value", 1),
        ("split t.csv parts", "rows", 2),
        ("sparse t.csv", "zeros", 2),
        ("partition t.csv t.aq", "n_rows", 1),
        ("train t.csv y --model tree --metric f1", "baseline", 6),
    ],
)
def test_a_command_prints_csv(source, words, column, rows):
    done = aliquot(*words.split(), "--csv")
    assert (done.code, pl.read_csv(io.StringIO(done.out))[column].count()) == (0, rows)


def test_csv_is_one_table_that_no_spreadsheet_runs(source):
    out = aliquot("sql", source, "from data order by x limit 2", "--csv").out
    assert out == "g,x,y\n'=1+1,0,0\nb,1,1\n"
    steps = aliquot("estimate", source, "median", "x", "--steps", "--csv").out
    assert pl.read_csv(io.StringIO(steps))["value"][-1] == 49.5
    assert aliquot("profile", source, "--csv", "--json").code == 2

    aq.SampleStore.create("s", key="x").upsert(source)
    assert aliquot("store", "get", "s", "0", "--csv").out == "x,g,y\n0,'=1+1,0\n"


def test_a_result_has_a_length_a_pandas_frame_and_a_csv_file(source):
    cells = {"=a": [2**60 + 1, None], "l": [["=x"], None], "d": [timedelta(1), None]}
    frame = pl.DataFrame(cells | {"c": pl.Series(["@b", "-1"], dtype=pl.Categorical)})
    dataset = aq.open(frame)
    result = dataset.sql("from data order by 1")
    assert len(result) == 2
    assert result.to_pandas()["=a"][0] == 2**60 + 1
    result.write_csv("out.csv")
    text = Path("out.csv").read_text()
    assert text == f'\'=a,l,d,c\n{2**60 + 1},"[""=x""]",P1D,\'@b\n,,,-1\n'
    with pytest.raises(aq.AliquotError, match="exists"):
        result.write_csv("out.csv")
    assert dataset.sql("from data limit 0")


def test_head_gives_so_many_rows_whatever_the_blocks_and_the_rules(flights):
    assert flights.head(5000).height == 5000
    assert flights.head(0).schema == flights.schema
    assert flights.filter("dest = 'LEX'").head()["dest"].to_list() == ["LEX"]
