"""What users do to an app besides the expected, and tables of awkward shapes."""

import csv

import numpy as np
import polars as pl
import pytest
from benchmarks.app import served
from playwright.sync_api import expect

from aliquot import demo
from aliquot.app.page import PAGES
from samples import odd_names

pytestmark = pytest.mark.browser

ANSWERS = {
    "Profile": " rows × ",
    "Explore": " row",
    "Estimate": "Exact",
    "Quality": "Fully valid rows",
    "Clean": "None yet",
    "Compare": "Choose a later table",
    "Split": "No leaks",
    "Sparsity": "of the cells are zero",
    "Models": "press Train",
    "Report": "Download the report",
    "Blocks": "random sample of the whole table",
}
MARKUP = "![x](http://example.invalid/x.png) :smile: **b** www.example.invalid <img src=x onerror=alert(1)>"


def tour(user, name, answers):
    for page, words in answers.items():
        user.goes_to(page)
        user.sees(words)
        user.look(f"{name}-{page.lower()}")
        expect(user.page.get_by_test_id("stAlertContentError")).to_have_count(0)


def test_a_link_to_each_page_opens_on_a_server_that_has_restarted(arrive, tmp_path):
    assert set(PAGES) == {"Home", "Store", *ANSWERS}
    with served(tmp_path) as address:
        user = arrive(address)
        user.page.goto("/Sparsity")
        user.sees("No table is open yet")
        user.look("no-table")
        user.presses("Open weather")
        user.sees(ANSWERS["Sparsity"])
        query = user.page.url.partition("?")[2]
    with served(tmp_path) as address:
        user = arrive(address)
        for page, words in reversed(ANSWERS.items()):
            user.page.goto(f"/{page}?{query}")
            user.sees(words if page != "Estimate" else "for each origin")
            user.sees_title(f"{PAGES[page].heading} weather.csv.gz")
            user.look(f"link-{page.lower()}")


def test_long_work_can_be_cancelled_and_survives_a_reload(user, tmp_path):
    first = demo.generate("orders", tmp_path / "0.parquet", rows=4_000_000)
    for number in range(1, 10):
        (tmp_path / f"{number}.parquet").hardlink_to(first)
    user.opens(tmp_path / "*.parquet")
    user.sees("A preview of")
    user.button("Cancel").click()
    user.sees("Nothing was kept")
    user.presses("Try again")
    expect(user.page.get_by_role("progressbar")).to_be_visible()
    user.page.reload()
    user.sees("marked ≈ are estimates")
    user.look("large-profile")

    user.goes_to("Estimate")
    user.sees("95% intervals")
    user.look("large-estimate")
    user.presses("Compute exactly")
    user.sees("Exact.")
    user.clicks("SQL")
    user.types("One SELECT", "select avg(rating) from data where items < 9", "Control+Enter")
    expect(user.page.get_by_test_id("stMetric")).to_contain_text("≈")
    user.types("One SELECT", "select nope from data", "Control+Enter")
    user.sees("There is no column")
    tour(user, "large", {"Quality": "Read ", "Split": "In the sample", "Sparsity": "Read "})

    user.goes_to("Models")
    user.presses("Train")
    user.sees_chart()
    expect(user.button("Stop and keep")).to_be_visible()
    user.page.reload()
    user.button("Stop and keep").click()
    user.sees("Predicting returned")
    user.opens_tab("Learning curve")
    user.sees_chart()
    user.look("large-curve")


def test_two_tabs_keep_their_own_tables(user, write):
    other = type(user)(user.page.context.new_page())
    user.opens(
        write("a,b\n" + "".join(f"{i},{i % 50}\n" for i in range(200)) + "0,-999\n", "one.csv")
    )
    other.opens(write("c\n1\n2\n", "two.csv"))
    user.goes_to("Clean")
    user.presses("Accept")
    user.sees("Rows kept: 201")
    other.goes_to("Quality")
    user.goes_to("Quality")
    other.page.reload()
    other.sees_title("Quality of two.csv")
    user.sees_title("Quality of one.csv, cleaned")


def test_a_table_of_one_row(user, write):
    user.opens(write("name,age,paid\nAda,36,true\n"))
    small = {
        "Profile": "1 row × 3",
        "Split": "1 row",
        "Sparsity": "1 row × ",
        "Blocks": "too small",
    }
    tour(user, "one-row", ANSWERS | small)
    user.goes_to("Models")
    user.picks("Predict", "age")
    user.presses("Train")
    user.sees("Training, stopping and testing each need their own")


def test_a_table_of_1500_columns(user, tmp_path):
    cells = np.random.default_rng(0).poisson(0.05, (400, 1500))
    pl.from_numpy(cells).write_parquet(tmp_path / "wide.parquet")
    user.opens(tmp_path / "wide.parquet")
    tour(user, "wide", ANSWERS | {"Profile": "400 rows × 1,500 columns"})

    user.goes_to("Sparsity")
    user.sees_chart()
    user.rest()
    plot = user.page.get_by_test_id("stVegaLiteChart")
    box, mouse = plot.bounding_box(), user.page.mouse
    mouse.move(box["x"] + 200, box["y"] + 100)
    mouse.down()
    mouse.move(box["x"] + 400, box["y"] + 150, steps=5)
    mouse.up()
    expect(user.page.get_by_label("First row")).not_to_have_value("0")
    user.presses("Cells")
    user.sees("Each square is one stored cell")
    user.look("wide-cells")


def test_markup_and_formulas_stay_text(user, tmp_path):
    labels = pl.Series([MARKUP, "</script><script>alert(2)</script>"] * 300)
    frame = odd_names().with_columns(labels.alias(MARKUP), **{"**day**": pl.lit("01/02/2024")})
    frame.write_csv(path := tmp_path / "_a_ [b] <i>.csv")
    user.opens(path)
    user.sees_title("Profile of _a_ [b] <i>.csv")
    expect(user.page.get_by_test_id("stAlert")).to_contain_text("**day**")
    user.clicks("How the table was read, and how to correct it")
    user.picks("01/02/2024 is", "1 February")
    user.presses("Read it again")
    expect(user.page.get_by_test_id("stAlert")).to_have_count(0)
    user.opens_download()
    with user.downloads("CSV, for a spreadsheet", tmp_path / "profile.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith("=")]
    user.page.keyboard.press("Escape")

    tour(
        user, "markup", {page: ANSWERS[page] for page in ("Estimate", "Quality", "Clean", "Split")}
    )
    user.picks("Stratify by", "![x]")
    user.types("Folder for the parts", tmp_path / "*parts* `x`")
    user.presses("Write the parts")
    user.sees("*parts* `x`")
    tour(user, "markup", {"Sparsity": "One-hot encoded", "Models": "press Train"})
    user.presses("Train")
    user.sees("Predicting ![x](http")
    user.opens_tab("Scores and mistakes")
    user.sees_chart()
    user.look("markup-model")
    tour(user, "markup", {"Report": "Predicting ![x](http"})
    user.page.goto(user.downloads("Download the report", tmp_path / "report.html").as_uri())
    user.sees(f"Predicting {MARKUP}")
    user.sees_chart()
    expect(user.page.locator("img, i, b")).to_have_count(0)


def test_a_store_is_created_and_takes_an_upload(user, tmp_path, write):
    user.page.goto("/Store")
    user.types("Key columns", "id", "Tab")
    user.types("A new or empty folder", tmp_path / "_samples_")
    user.sees_title("Sample store _samples_")
    user.clicks("An upload")
    user.rest()
    user.page.locator("input[type=file]").set_input_files(write("id,**y**\n1,1\n2,\n"))
    user.sees("table.csv")
    user.look("store-upsert")
    user.presses("Upsert")
    user.sees("set 1 column of 2 rows")
    user.opens_tab("Label coverage")
    user.sees("50% of the rows have a value in **y**")
