"""The Explore page, but for its brushes, which take a browser."""

import numpy as np
import polars as pl
import pytest
from tests.app.user import choose, click, fill, run, words

from aliquot.api.workspace import remembered
from aliquot.app import rules

ROWS = 2000


@pytest.fixture
def orders(tmp_path):
    rng = np.random.default_rng(0)
    region = np.resize(["north", "south", "north", "**east**"], ROWS)
    frame = pl.DataFrame(
        {
            "day": pl.Series(rng.integers(19_000, 19_200, ROWS)).cast(pl.Date),
            "region": region,
            "amount": rng.lognormal(3, 1, ROWS) * np.where(region == "south", 3, 1),
            "weight": rng.normal(size=ROWS),
            "paid": rng.random(ROWS) < 0.8,
        }
    )
    frame.write_parquet(tmp_path / "orders.parquet")
    return tmp_path / "orders.parquet"


def select(app, where, **state):
    return run(fill(app, "Selection, in SQL", where), **state)


def charts(app):
    return len(app.get("vega_lite_chart"))


def test_a_selection_is_in_the_address_and_comes_apart(visit, orders):
    app = visit("Explore", orders)
    assert (charts(app), "2,000 rows" in words(app)) == (5, True)
    select(app, "region = 'south' and weight > -9")
    assert "500 of 2,000 rows (25%)" in words(app)
    app.button("chip-0").click()
    assert run(app).query_params["where"] in ("weight > -9", ["weight > -9"])
    select(app, "wieght > 1")
    assert "no column 'wieght'" in words(app)
    assert charts(app) == 5


@pytest.mark.parametrize(
    ("x", "y", "said"),
    [
        ("day", "region", "Rows by week of day and region"),
        ("amount", "day", "mean(amount) by week of day"),
        ("amount", "weight", "weight against amount"),
        ("amount", "region", "A box spans"),
        ("paid", "region", "Rows by paid and region"),
    ],
)
def test_two_columns_get_the_chart_for_their_types(visit, orders, x, y, said):
    remembered(orders).change(lambda r: r.with_(settings={"explore": {"x": x, "y": y}}))
    app = visit("Explore", orders, **{"explore-tab": "Two columns"})
    assert (said in words(app), charts(app)) == (True, 1)


def test_its_code_runs_and_its_pins_are_in_the_report(visit, orders, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    app = choose(select(visit("Explore", orders), "region = 'south'"), Measure="Mean")
    exec(app.code[0].value, {})
    assert capsys.readouterr().out.count("where region = 'south'. Exact.") == 5
    app.button("pin-0").click()
    tab = {"explore-tab": "What is different"}
    click(run(run(app), **tab), "Pin to the report", **tab)
    report = words(visit("Report", orders))
    assert "mean(amount) by day where region = 'south'" in report
    assert "differ from the rest in 1 of 4 other columns" in report


def test_a_selection_becomes_a_scope_or_a_rule(visit, orders):
    click(select(visit("Explore", orders), "region = 'south'"), "Profile of these rows")
    assert "500 rows × 5 columns" in words(visit("Profile", orders))
    click(
        select(visit("Explore", orders), "region = 'south' or not paid"), "Add a rule to drop them"
    )
    assert len(rules.load(remembered(orders))) == 1
    kept = pl.read_parquet(orders).filter(pl.col("region") != "south", "paid").height
    assert f"{kept:,} rows" in words(visit("Explore", orders))


def test_a_selection_and_its_clearing_outlast_the_browser_tab(visit, orders):
    select(visit("Explore", orders), "region = 'south'")
    app = visit("Explore", orders)
    assert "500 of 2,000 rows" in words(app)
    select(app, "")
    assert "of 2,000 rows" not in words(visit("Explore", orders))


def test_a_chart_can_be_pinned_again_once_the_source_has_changed(visit, orders):
    tab = {"explore-tab": "Pivot table"}
    click(visit("Explore", orders, **tab), "Pin to the report", **tab)
    pl.read_parquet(orders).head(1000).write_parquet(orders)
    click(visit("Explore", orders, **tab), "Pin to the report", **tab)
    assert "Rows by region" in words(visit("Report", orders))
