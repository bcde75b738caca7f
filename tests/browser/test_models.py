import pytest
from playwright.sync_api import expect

import aliquot as aq

pytestmark = pytest.mark.browser


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def test_from_a_wide_table_to_single_cells_and_timings(page, shoot):
    page.goto("/Sparsity")
    expect(page.get_by_role("button", name="Open customers")).to_be_visible()
    shoot("sparsity-empty")
    page.get_by_role("button", name="Open customers").click()
    expect(page.get_by_text("Sparse pays")).to_be_visible()
    plot = page.get_by_test_id("stVegaLiteChart")
    expect(plot.locator(".marks")).to_be_visible()
    shoot("spy")

    box = plot.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 150, steps=5)
    page.mouse.up()
    expect(page.get_by_label("First row")).not_to_have_value("0")
    page.get_by_role("button", name="Cells").click()
    expect(page.get_by_text("Each square is one stored cell")).to_be_visible()
    shoot("spy-cells")
    page.get_by_text("Fullest columns first").click()
    expect(page.get_by_text("Darker bins")).to_be_visible()
    plot.hover(position={"x": 150, "y": 100})
    expect(page.locator("#vg-tooltip-element")).to_contain_text("…")
    shoot("spy-sorted")

    for name in ("Columns and rows", "Memory"):
        expect(open_tab(page, name).locator("svg.marks").first).to_be_visible()
        shoot(f"sparsity-{name.split()[0].lower()}")
    expect(open_tab(page, "How CSR works")).to_contain_text("Row 1 lies from")
    shoot("csr")
    open_tab(page, "Training time").get_by_label("Budget in seconds").fill("3")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Time the training").click()
    expect(page.get_by_text("Measured on this machine")).to_be_visible()
    shoot("timings")


def test_a_model_is_watched_examined_and_downloaded(page, shoot, tmp_path):
    page.goto("/Models")
    page.get_by_role("button", name="Generate").click()
    page.get_by_test_id("stPopoverButton").click()
    page.get_by_label("Rows for a member").fill("20000")
    page.keyboard.press("Enter")
    shoot("models-form")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Train").click()
    expect(page.locator("svg.marks")).to_be_visible()
    page.get_by_role("button", name="Stop and keep").click()
    expect(page.get_by_text("Predicting returned")).to_be_visible()
    page.get_by_text("Compare with one model").click()
    expect(page.get_by_text("training rows scores")).to_be_visible()
    shoot("models")
    for name in ("Features", "Mistakes"):
        expect(open_tab(page, name).locator("svg.marks")).to_be_visible()
        shoot(f"models-{name.lower()}")
    with page.expect_download() as download:
        open_tab(page, "Save and predict").get_by_role("button", name="Download the model").click()
    assert aq.load_model(download.value.path()).target == "returned"
