"""A first look reads a little from all over a table, and claims no more than that."""

import gzip

import numpy as np
import polars as pl
import pytest

from aliquot.api.inputs import as_table
from aliquot.display import text
from aliquot.display.document import Plot
from aliquot.display.preview import describe_preview
from aliquot.stats import preview as previews

ROWS = 40_000
TABLE = pl.DataFrame({"n": np.arange(ROWS), "word": np.resize(["ash", "elm", "oak"], ROWS)})


@pytest.fixture(autouse=True)
def _little(monkeypatch):
    monkeypatch.setattr(previews, "BYTES", 40_000)


def look(path):
    return previews.preview(as_table(path, {}))


def many_files(path):
    path.mkdir()
    for number, part in enumerate(TABLE.iter_slices(200)):
        part.write_parquet(path / f"{number:03}.parquet")


WRITERS = {
    "t.csv": TABLE.write_csv,
    "t.jsonl": TABLE.write_ndjson,
    "t.parquet": lambda path: TABLE.write_parquet(path, row_group_size=1000),
    "folder": many_files,
}


@pytest.mark.parametrize("name", WRITERS)
def test_rows_come_whole_from_all_over_the_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found = look(tmp_path / name)
    assert found.places == previews.PLACES
    assert found.rows.equals(TABLE[found.rows["n"]])
    assert found.rows.height < ROWS / 5
    assert (found.rows["n"] * 8 // ROWS).n_unique() == 8
    assert found.table_rows == pytest.approx(ROWS, rel=0.1)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_what_has_only_one_way_in_gives_its_first_rows_and_says_so(tmp_path, name):
    if name == "t.parquet":
        TABLE.write_parquet(tmp_path / name, row_group_size=ROWS)
    else:
        (tmp_path / name).write_bytes(gzip.compress(TABLE.write_csv().encode()))
    found = look(tmp_path / name)
    assert 0 < found.rows.height < ROWS / 5
    assert found.rows.equals(TABLE.head(found.rows.height))
    assert "A preview of the first" in text.render(describe_preview(found).cut(5))


def test_files_that_are_not_looked_at_are_not_opened(tmp_path):
    many_files(tmp_path / "folder")
    (tmp_path / "folder" / "001.parquet").write_bytes(b"damaged")
    assert look(tmp_path / "folder").places == previews.PLACES


def test_a_place_inside_a_quoted_cell_does_not_spoil_the_types(tmp_path):
    TABLE.with_columns(note=pl.lit("one\ntwo, three\nfour")).write_csv(tmp_path / "t.csv")
    found = look(tmp_path / "t.csv")
    assert found.schema["n"].kind == "number"
    assert set(found.rows["note"]) == {"one\ntwo, three\nfour"}


def test_its_charts_have_no_intervals(tmp_path):
    TABLE.write_csv(tmp_path / "t.csv")
    document = describe_preview(look(tmp_path / "t.csv"))
    charts = [part.chart.built() for part in document.walk() if isinstance(part, Plot)]
    assert len(charts) == 2
    assert {row["low"] for chart in charts for row in chart.rows} == {None}
    assert sum(row["value"] for row in charts[1].rows) == pytest.approx(1)


def test_a_header_alone_has_a_preview(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n")
    assert look(tmp_path / "t.csv").rows.shape == (0, 2)
