import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_a_question_then_sql(page, shoot):
    page.goto("/Estimate")
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_text("95% intervals")).to_be_visible()
    page.get_by_role("button", name="Continue").click()
    shoot("estimate")
    page.get_by_role("button", name="Compute exactly").click()
    expect(page.get_by_text("Exact.")).to_be_visible()
    shoot("estimate-exact")
    for tab in ("Block by block", "Why blocks?"):
        page.get_by_role("tab", name=tab).click()
        chart = page.get_by_role("tabpanel", name=tab).locator("svg.marks")
        chart.scroll_into_view_if_needed()
        shoot(f"estimate-{tab[:3].lower()}")

    page.get_by_role("tab", name="Values").click()
    page.get_by_text("SQL", exact=True).click()
    box = page.get_by_label("One SELECT")
    box.fill("select avg(rating) from data where items < 9")
    box.press("Control+Enter")
    expect(page.get_by_test_id("stMetric")).to_contain_text("≈")
    shoot("estimate-sql")
    box.fill("select nope from data")
    box.press("Control+Enter")
    expect(page.get_by_text("There is no column")).to_be_visible()
