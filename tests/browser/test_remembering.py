"""What a browser shows is what the record holds, and what it downloads is what it shows."""

import polars as pl
import pytest
from benchmarks.app import served
from playwright.sync_api import expect

from aliquot import demo

pytestmark = pytest.mark.browser


def test_the_work_is_there_after_a_restart(arrive, tmp_path):
    with served(tmp_path) as address:
        user = arrive(address)
        user.opens(demo.weather())
        user.goes_to("Estimate")
        user.picks("Of", "temp * 2")
        user.sees("mean(temp * 2) for each origin")
        user.clicks("SQL")
        user.types("One SELECT", "select origin, max(temp) hottest from data group by 1", "Tab")
        user.sees("for each origin. Exact")
        user.goes_to("Clean")
        user.presses("Accept all")
        user.presses("Edit")
        user.look("kept-rule-form")
        user.page.keyboard.press("Escape")
        user.goes_to("Split")
        user.picks("Split", "By time")
        user.types("Gap before each cut", "7d")
        user.goes_to("Models")
        user.picks("Predict", "temp")
        user.picks("With", "Decision tree")
        user.presses("More")
        user.types("Seed", 7)
        user.look("kept-more")
        user.page.keyboard.press("Escape")
        user.presses("Train")
        user.sees("Predicting temp")
        query = user.page.url.partition("?")[2]

    with served(tmp_path) as address:
        user = arrive(address)
        user.page.goto(f"/Models?{query}")
        user.sees("Predicting temp")
        user.sees_chart()
        user.look("kept-model")
        user.opens_tab("Save and predict")
        user.picks("Columns that identify a row", "time_hour")
        user.presses("Predict")
        user.sees("Wrote 26,115 predictions")
        user.opens_download()
        user.look("kept-predictions")
        rows = pl.read_csv(user.downloads("CSV, for a spreadsheet", tmp_path / "p.csv"))
        assert (rows.columns, rows.height) == (["time_hour", "prediction"], 26115)
        user.page.keyboard.press("Escape")

        user.goes_to("Split")
        expect(user.page.get_by_label("Gap before each cut")).to_have_value("7d")
        user.goes_to("Estimate")
        user.sees("for each origin. Exact")
        user.presses("Earlier questions")
        user.look("kept-questions")
        user.presses("mean(temp * 2)")
        user.sees("mean(temp * 2) for each origin.")
        expect(user.page.get_by_role("combobox", name="Of")).to_have_value("temp * 2")


def test_typed_columns_need_no_enter(user, tmp_path):
    user.page.goto("/Store")
    user.rest()
    for label, text in {
        "A new or": tmp_path / "s",
        "Key columns": "id",
        "Partition by": "hour",
    }.items():
        user.page.get_by_label(label).fill(str(text))
    user.presses("Create")
    user.sees("Key: id; partitioned by hour")


def test_rows_show_every_digit(user, write):
    user.opens(write("whole,short,long\n209458,24.6,0.123456789012\n"))
    user.opens_tab("Rows")
    user.look("digits")
    cells = user.page.get_by_role("tabpanel", name="Rows").locator("td")
    expect(cells).to_have_text(["209458", "24.6", "0.123456789012"])
