import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_from_quality_to_rules_and_back(page, shoot):
    page.goto("/Quality")
    page.get_by_role("button", name="Open weather").click()
    expect(page.get_by_text("Fully valid rows")).to_be_visible()
    shoot("quality")
    page.get_by_role("link", name="Clean it").click()
    page.get_by_role("button", name="Accept", exact=True).first.click()
    expect(page.get_by_text("Before and after")).to_be_visible()
    page.get_by_role("button", name="Add a rule").click()
    page.get_by_label("Columns", exact=True).click()
    page.get_by_role("option", name="wind_dir").click()
    page.get_by_label("Values", exact=True).fill("0")
    shoot("clean-form")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("mark missing wind_dir")).to_be_visible()
    page.keyboard.press("Escape")
    shoot("clean")
    page.get_by_role("link", name="Profile").click()
    expect(page.get_by_role("heading", name="cleaned")).to_be_visible()
