import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_from_the_demo_to_a_profile(page, shoot):
    page.goto("/Store")
    expect(page.get_by_test_id("stFormSubmitButton").filter(has_text="Open")).to_be_visible()
    shoot("store-empty")
    page.get_by_role("button", name="Run the demo").click()
    expect(page.get_by_text("Two processes are writing")).to_be_visible()
    expect(page.get_by_text("of the rows have clicked")).to_be_visible()
    expect(page.get_by_role("tab", name="Files")).to_be_visible()
    expect(page.get_by_text("Two processes are writing")).to_have_count(0)
    expect(page.get_by_text("48,000 rows × 7 columns")).to_be_visible()
    expect(page.locator("svg.marks")).to_have_count(1)
    shoot("store-coverage")
    page.get_by_role("tab", name="Rows").click()
    expect(page.get_by_text("Look up request_id")).to_be_visible()
    shoot("store-rows")
    page.get_by_role("tab", name="Files").click()
    expect(page.get_by_text("A read merges up to")).to_be_visible()
    shoot("store-files")
    page.get_by_role("button", name="Compact").click()
    expect(page.get_by_text("A read merges up to 1 file ")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Profile this version").click()
    expect(page.get_by_role("tab", name="Correlations")).to_be_visible()


def test_creating_a_store_and_uploading_into_it(page, shoot, tmp_path, write):
    page.goto("/Store")
    page.get_by_label("A new or empty folder").fill(str(tmp_path / "_samples_"))
    page.get_by_role("combobox", name="Key").fill("id")
    page.get_by_role("option", name="id").click()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Create").click()
    page.locator("input[type=file]").set_input_files(write("id,**y**\n1,1\n2,\n"))
    expect(page.get_by_text("table.csv")).to_be_visible()
    shoot("store-upsert")
    page.get_by_role("button", name="Upsert").click()
    expect(page.get_by_text("set 1 column of 2 rows")).to_be_visible()
    page.get_by_role("tab", name="Label coverage").click()
    expect(page.get_by_text("50% of the rows have **y**")).to_be_visible()
