import pytest
from playwright.sync_api import expect

import aliquot as aq

pytestmark = pytest.mark.browser


def pick(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.keyboard.type(option)
    page.get_by_role("option", name=option, exact=True).click()
    page.keyboard.press("Escape")


def test_from_a_cold_link_to_parts_on_disk(page, shoot, tmp_path):
    page.goto("/Split")
    page.get_by_role("button", name="Open flights").click()
    expect(page.get_by_text("67,355 rows, 20.00%")).to_be_visible()
    shoot("split")

    pick(page, "Keep the classes even in", "carrier")
    pick(page, "Keep each group in one part", "tailnum")
    expect(page.get_by_text("no shared groups")).to_be_visible()
    for tab in ("Class balance", "Leaks", "Apportioning"):
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_role("tabpanel", name=tab).locator("svg.marks").first).to_be_visible()
        shoot(f"split-{tab.split()[0].lower()}")

    page.get_by_role("tab", name="Drift").click()
    page.get_by_role("combobox", name="Split").click()
    page.get_by_role("option", name="By time").click()
    expect(page.get_by_text("no overlapping time")).to_be_visible()
    page.get_by_label("Folder for the parts").fill(str(tmp_path / "parts"))
    page.get_by_role("button", name="Write the parts").click()
    expect(page.get_by_text("Wrote the parts")).to_be_visible()
    shoot("split-time")
    assert aq.open_split(tmp_path / "parts").manifest.recipe.time == "time_hour"
