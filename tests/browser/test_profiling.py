import polars as pl
import pytest
from playwright.sync_api import expect

from aliquot import demo
from samples import odd_names

pytestmark = pytest.mark.browser


def open_path(page, path):
    page.goto("/")
    page.get_by_label("A file, a folder, a pattern").fill(str(path))
    page.get_by_test_id("stFormSubmitButton").get_by_role("button").click()


def test_from_a_cold_link_to_the_profile_and_the_report(page, shoot, tmp_path):
    page.goto("/Profile")
    page.get_by_role("button", name="Open flights").click()
    expect(page.get_by_text("336,776 rows × 19 columns")).to_be_visible()
    shoot("profile")
    for tab in ("Column by column", "Correlations", "Missing values"):
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_role("tabpanel", name=tab).locator("svg.marks").first).to_be_visible()
        shoot(tab.split()[0].lower())
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the report").click()
    download.value.save_as(tmp_path / "report.html")

    page.get_by_role("link", name="Blocks").click()
    expect(page.get_by_text("not like random samples")).to_have_count(1)
    expect(page.locator("svg.marks")).to_have_count(6)
    shoot("blocks")
    page.get_by_role("link", name="Home").click()
    expect(page.get_by_text("Recent tables")).to_be_visible()
    shoot("home")

    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart svg").first).to_be_visible()
    shoot("report")
    page.get_by_role("heading", name="dep_time integer", exact=True).scroll_into_view_if_needed()
    shoot("report-columns")


def test_long_work_survives_a_reload_and_can_be_cancelled(page, shoot, tmp_path):
    open_path(page, demo.generate("orders", tmp_path / "orders.parquet", rows=12_000_000))
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Nothing was kept")).to_be_visible()
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    expect(page.get_by_text("marked ≈ are estimates")).to_be_visible()
    shoot("estimated")
    page.get_by_role("tab", name="Column by column").click()
    shoot("estimated-column")


def test_an_upload_with_markup_stays_text_and_can_be_corrected(page, shoot, tmp_path):
    name = "![x](http://example.invalid/x.png) :smile: **b** www.example.invalid"
    frame = odd_names().with_columns(**{name: pl.lit("01/02/2024")})
    frame.write_csv(path := tmp_path / "_a_ [b].csv")
    page.goto("/")
    page.locator("input[type=file]").set_input_files(path)
    note = page.get_by_test_id("stAlert")
    expect(note).to_contain_text("**b**")
    expect(note.locator("a, img, strong")).to_have_count(0)
    page.get_by_text("How the table was read").click()
    # A list closes when the page moves, so the tables above it must be drawn first.
    expect(page.get_by_test_id("stDataFrame")).to_have_count(3)
    order = page.get_by_label("01/02/2024 is")
    order.scroll_into_view_if_needed()
    page.wait_for_timeout(1000)
    order.click()
    order.fill("1 February")  # Typing opens the list again if it has closed.
    page.get_by_role("option", name="1 February").click()
    shoot("reading")
    page.get_by_role("button", name="Read it again").click()
    expect(note).to_have_count(0)
    expect(page.get_by_text("600 rows")).to_be_visible()
