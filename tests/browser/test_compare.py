"""A month is compared with the one before, and held to a gate."""

import pytest

import aliquot as aq
from months import bad_month, month

pytestmark = pytest.mark.browser


def test_a_bad_month_is_shown_and_fails_the_gate(user, tmp_path):
    month(3).write_csv(march := tmp_path / "march.csv")
    bad_month().write_csv(april := tmp_path / "april.csv")
    user.opens(march)
    user.goes_to("Compare")
    user.look("compare-empty")
    user.page.locator("input[type=file]").set_input_files(april)
    user.sees("8 of 9 columns changed: zone")
    user.sees_chart()
    user.look("compare")
    user.presses("Pin to the report")
    user.sees("Unpin")
    for tab in ("Every column", "Categories", "Gate"):
        user.opens_tab(tab)
        user.look(f"compare-{tab.split()[0].lower()}")
    user.sees("riders: the column is absent.")
    gate = user.downloads("Download the rule file", tmp_path / "gate.toml")
    assert aq.open(month(5)).gate(gate).passed
    user.goes_to("Report")
    user.sees("Comparison with april.csv")


def test_the_demo_compares_two_months(arrive):
    user = arrive(scheme="dark")
    user.page.goto("/Compare")
    user.presses("Open weather")
    user.presses("two months of flights")
    user.sees("columns changed")
    user.look("compare-demo")
