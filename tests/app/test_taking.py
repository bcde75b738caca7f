"""Every result can be taken away: as a file, and as code that gives it again."""

import csv
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import polars as pl
import pytest
from tests.app.user import choose, click, fill, grid, run, words

import aliquot as aq
from aliquot import demo
from aliquot.api.workspace import Entry
from aliquot.app import downloads as menus
from aliquot.app import rules
from aliquot.app.settings import Settings
from commands import aliquot

RULES = aq.Rules(
    [
        {"do": "mark_missing", "column": "age", "values": [-999]},
        {"do": "map", "column": "town", "mapping": {"York": "'''\nRULES\n\\"}},
    ]
)


def numbers(text):
    """But for seconds, which differ from run to run."""
    return set(re.findall(r"\d[\d,]*\.?\d*\b", re.sub(r"in [\d.e-]+ s\b", "", text)))


def printed(code, folder):
    """What the code prints, which is the same the second time."""
    folder.mkdir()
    for text in (texts := [io.StringIO(), io.StringIO()]):
        with chdir(folder), redirect_stdout(text):
            exec(code, {})
    assert numbers(texts[0].getvalue()) == numbers(texts[1].getvalue())
    return texts[0].getvalue()


def line(app, start):
    return next(text for text in words(app).splitlines() if re.search(start, text))


PAGES = {
    "Profile": lambda app: grid(app)[["Mean", "Maximum"]].to_string(index=False),
    "Estimate": lambda app: grid(choose(app, Of="age")).to_string(index=False),
    "Quality": lambda app: line(app, "Fully valid rows"),
    "Clean": lambda app: line(app, "cells blanked"),
    "Split": lambda app: line(click(app, "Write the parts"), "At random"),
    "Sparsity": lambda app: line(app, "of the cells are zero"),
    "Models": lambda app: line(click(choose(app, With="tree"), "Train"), "Predicting"),
    "Blocks": lambda app: line(app, "in the whole table"),
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_prints_its_numbers_twice_in_an_empty_folder(visit, loans, tmp_path, page):
    rules.add(Entry.of(loans), RULES)
    if page in ("Profile", "Estimate", "Quality"):
        Settings(Entry.of(loans), "scope").set("where", "id >= 100")
    shown = numbers(PAGES[page](app := visit(page, loans)))
    code = app.code[0].value
    rules.undo(Entry.of(loans))  # The code holds the rules as they were.
    assert shown
    assert shown <= numbers(printed(code, tmp_path / "empty"))


def test_the_code_of_an_estimate_reads_as_far_as_the_page_did(visit, tmp_path):
    orders = demo.generate("orders", tmp_path / "orders.parquet", rows=100_000)
    sample = aq.partition(orders, tmp_path / "orders.aq", keep=47_111)  # It has a tail index.
    app = choose(visit("Estimate", sample.path), Of="amount", Where="items > 1", Stop=0.05)
    for button in ("Continue", "Compute exactly", None):
        shown = grid(app).to_string(index=False) + line(app, r"Read \d|Exact")
        assert numbers(shown) <= numbers(printed(app.code[0].value, tmp_path / str(button)))
        app = button and click(app, button)


def test_a_joined_table_is_kept_and_is_in_the_code(visit, restart, loans, write, tmp_path):
    towns = write("town,people\nLeeds,8\nYork,2\n", "towns.csv")
    app = choose(visit("Estimate", loans), Ask="SQL")
    click(fill(app, "A path", str(towns)), "Add")
    choose(app, **{"One SELECT": "select sum(people) s from data join towns using (town)"})
    restart()
    towns.write_text("town,people\nLeeds,1000\n")
    app, leeds = visit("Estimate", loans), loans.read_text().count("Leeds")
    assert "towns.csv: town, people" in words(app)
    assert grid(app)["s"][0] == f"{leeds},000"
    assert f"{leeds},000" in printed(app.code[0].value, tmp_path / "empty")
    assert f"{leeds},000" in aliquot(*shlex.split(app.code[1].value)[1:]).out
    assert click(app, "Remove").error


@pytest.mark.skipif(sys.platform == "win32", reason="the command is for a POSIX shell")
def test_a_command_holds_its_rules(visit, loans):
    rules.add(Entry.of(loans), RULES)
    app = choose(visit("Estimate", loans), Of="age")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    out = subprocess.check_output(app.code[1].value, shell=True, text=True, env=environment)
    assert numbers(grid(app).to_string(index=False)) <= numbers(out)


def test_every_table_and_chart_has_a_download_that_is_safe_in_a_spreadsheet(
    visit, loans, downloads
):
    for page, state in [
        *((page, {}) for page in ("Estimate", "Quality", "Split", "Sparsity", "Blocks")),
        *(("Profile", {"tab": tab}) for tab in ("Overview", "Rows", "Correlations")),
    ]:
        downloads.clear()
        app = visit(page, loans, **state)
        files = [make() for name, make in downloads.items() if name.endswith(".csv")]
        assert len(files) == len(app.dataframe) + len(app.get("vega_lite_chart")) > 0
        cells = [cell for file in files for row in csv.reader(io.StringIO(file)) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=")]
    picture = next(make for name, make in downloads.items() if name.endswith(".png"))
    assert picture().startswith(b"\x89PNG")


def test_a_download_has_every_row_and_a_large_one_goes_to_a_path(
    visit, loans, downloads, monkeypatch
):
    app = choose(visit("Estimate", loans), Ask="SQL", **{"One SELECT": "from data, range(3) r(n)"})
    assert "The first 1,000 of 1,200 rows" in words(app)
    assert pl.read_parquet(downloads["loans-estimate-1.parquet"]()).height == 1200
    monkeypatch.setattr(menus, "MOST_BYTES", 100)
    assert "Wrote" in words(click(fill(run(app), "Write a", "all.csv"), "Write the rows"))
    assert sorted(pl.read_csv("all.csv")["town"].unique()) == ["'=1+1", "Leeds", "York"]
    assert "exists" in words(click(app, "Write the rows"))
    fill(fill(app, "Write a", "loans.csv"), "Replace what", True)
    assert "the source itself" in words(click(app, "Write the rows"))


def test_predictions_have_a_preview_a_download_and_identifying_columns(visit, loans, downloads):
    tab = {"models-tab": "Save and predict"}
    app = run(click(choose(visit("Models", loans), With="tree"), "Train"), **tab)
    click(fill(app, "Columns that identify", ["id"]), "Predict", **tab)
    assert list(app.dataframe[0].value.columns[:2]) == ["id", "prediction"]
    file = next(make for name, make in reversed(downloads.items()) if name.endswith(".csv"))
    shown = file()
    assert pl.read_csv(shown.encode())["id"].to_list() == list(range(400))
    Path("loans-predictions.parquet").unlink()
    again = shlex.split(app.code[0].value)[1:]
    assert "Wrote" not in words(run(app, **tab))
    assert aliquot(*again).code == 0
    assert pl.read_parquet("loans-predictions.parquet").write_csv() == shown


def test_a_rule_file_is_uploaded(visit, loans):
    app = visit("Clean", loans)
    app.file_uploader[0].upload("mine.toml", b"rubbish").run()
    assert "mine.toml: this is not TOML" in words(app)
    app.file_uploader[0].upload("mine.toml", RULES.to_toml().encode()).run()
    assert rules.load(Entry.of(loans)) == RULES


def test_a_row_of_totals_is_marked_as_such(visit, write):
    app = visit("Profile", write("a,b\nx,1\ny,2\neverything,3\n"), reading=True)
    assert "2 rows" in words(
        click(fill(app, "A last row of totals", True), "Read it again", reading=True)
    )


def test_a_report_leaves_an_identifiers_values_out_of_its_code_and_notes(visit, write, downloads):
    rows = "".join(f"Jiří Dvořák z Plzně {n},{n}\n" for n in range(30))
    source = write(f"name,x\n{rows}".encode("cp1250"))
    secret = {"do": "map", "column": "name", "mapping": {"Hidden": "Unseen"}}
    rules.add(Entry.of(source), aq.Rules([secret, {"do": "clip", "column": "x", "max": 9}]))
    Settings(Entry.of(source), "scope").set("where", "name <> 'Selected'")
    visit("Estimate", source)
    assert "Left out, as it shows values of name." in words(visit("Report", source))
    page = downloads["table-report.html"]()
    assert "max = 9" in page
    assert [
        word for word in ("Hidden&#34;", "Unseen", "Selected&#39;", "Dvořák") if word in page
    ] == []


def test_a_report_leaves_out_the_identifiers_of_a_joined_table(visit, loans, write, downloads):
    people = write("id,who\n" + "".join(f"{n},Secret {n}\n" for n in range(30)), "people.csv")
    app = click(fill(choose(visit("Estimate", loans), Ask="SQL"), "A path", str(people)), "Add")
    choose(
        app, **{"One SELECT": "select who, sum(age) from data join people using (id) group by 1"}
    )
    assert "Left out, as it shows values of who." in words(visit("Report", loans))
    assert "Secret" not in downloads["loans-report.html"]()
