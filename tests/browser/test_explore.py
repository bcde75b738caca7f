"""Brushing and clicking the linked charts, with the mouse."""

from urllib.parse import parse_qs, urlsplit

import duckdb
import pytest
from playwright.sync_api import expect

import aliquot as aq
from aliquot import demo

pytestmark = pytest.mark.browser

ROWS = 300_000


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    source = demo.generate("orders", folder / "orders.parquet", rows=ROWS)
    return source, aq.partition(source, folder / "orders.aq", keep=60_000).path


def chart(user, name):
    user.rest()
    cards = user.page.locator("[class*=st-key-card-]")
    return cards.filter(has=user.page.get_by_text(name, exact=True)).locator(".marks")


def point(user, name, across, down):
    chart(user, name).scroll_into_view_if_needed()
    box = chart(user, name).bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(user, name, start, end):
    ends, mouse = [point(user, name, across, 0.4) for across in (start, end)], user.page.mouse
    mouse.move(*ends[0])
    mouse.down()
    mouse.move(*ends[1], steps=3)
    mouse.up()


def where(user, chips):
    expect(user.page.locator("[class*=st-key-chip-]")).to_have_count(chips)
    user.rest()
    return parse_qs(urlsplit(user.page.url).query).get("where", [""])[0]


def bars(user, name):
    return (
        chart(user, name)
        .locator(".mark-rect path")
        .evaluate_all("all => all.map(e => e.outerHTML)")
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_chart_follows_the_mouse(arrive, orders, scheme):
    source, dataset = orders
    user = arrive(scheme=scheme)
    user.opens(dataset)
    user.goes_on("Explore")
    user.sees(f"{ROWS:,} rows")
    user.look(f"explore-{scheme}")

    before = bars(user, "channel")
    drag(user, "ordered_at", 0.7, 0.95)
    assert where(user, 1).startswith('"ordered_at" >= \'2025-09')
    assert bars(user, "channel") != before
    user.page.mouse.click(*point(user, "region", 0.6, 0.1))
    assert where(user, 2).endswith("\"region\" = 'North'")
    user.page.mouse.click(*point(user, "region", 0.6, 0.25))
    user.sees("region IN (North, South)")
    drag(user, "amount", 0.55, 0.9)
    selected = where(user, 3)
    user.look(f"explore-brushed-{scheme}")

    truth = duckdb.sql(f"select count(*) from '{source}' where {selected}").pl().item()
    shown = user.page.locator(".st-key-selected h4").inner_text().split()[1]
    assert int(shown.replace(",", "")) == pytest.approx(truth, rel=0.06)

    # Charts that are drawn anew have no brush, and that must not undo the selection.
    user.picks("Measure", "Mean")
    for tab in ("What is different", "Two columns", "Pivot table", "Rows", "Charts"):
        user.opens_tab(tab)
        user.look(f"explore-{tab}-{scheme}")
    user.page.reload()
    assert where(user, 3) == selected
    user.picks("Measure", "Count of rows")
    user.page.locator(".st-key-chip-0 button").first.click()
    assert "ordered_at" not in where(user, 2)
    user.presses("Clear")
    assert where(user, 0) == ""


def test_a_click_picks_a_bar_and_a_few_rows_are_exact(user, orders):
    user.opens(orders[1])
    user.goes_on("Explore")
    user.page.mouse.click(*point(user, "rating", 0.93, 0.4))
    assert where(user, 1) == '"rating" IS NULL'
    user.types("Selection, in SQL", "order_id % 50000 = 7")
    user.sees(f"6 of {ROWS:,} rows")
    user.sees("Exact.")
    user.look("explore-few")


def test_the_first_of_many_labels_is_level_with_its_bar(user, write):
    user.opens(write("kind\n" + "\n".join("abcdefghijkl" * 20)))
    user.goes_on("Explore")
    user.sees_chart()
    labels = chart(user, "kind").locator(".role-axis text").all()
    first, second, third = (label.bounding_box()["y"] for label in labels[:3])
    assert second - first == pytest.approx(third - second, abs=1.5)
