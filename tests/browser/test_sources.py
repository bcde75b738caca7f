"""Tables that are not plain files, in the app."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest
from benchmarks.app import served
from benchmarks.web import web_server
from deltalake import write_deltalake

pytestmark = pytest.mark.browser

ROWS = pl.DataFrame({"id": range(400), "shop": ["north", "south"] * 200})


def test_a_query_is_read_again_on_request_and_a_snapshot_by_itself(user, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        ROWS.to_pandas().to_sql("orders", shop, index=False)
        user.opens(f"sqlite:///{tmp_path}/shop.db?query=select * from orders where shop = 'north'")
        user.sees("200 rows")
        shop.executescript("DELETE FROM orders WHERE id >= 100")
    user.look("source-query")
    user.presses("Read again")
    user.sees("50 rows")
    write_deltalake(tmp_path / "delta", ROWS.to_arrow())
    user.opens(str(tmp_path / "delta"))
    user.sees("400 rows")
    write_deltalake(tmp_path / "delta", ROWS.to_arrow(), mode="append")
    user.page.reload()
    user.sees("800 rows")


def test_a_urls_secrets_are_neither_shown_nor_saved(arrive, tmp_path):
    (home := tmp_path / "home").mkdir()
    ROWS.write_parquet(tmp_path / "orders.parquet")
    with web_server(tmp_path) as site, served(home) as address:
        site.authorization, site.query = "Basic bWU6aHVudGVyMg==", "key=hunter2"
        user = arrive(address)
        user.opens(f"{site.url.replace('//', '//me:hunter2@')}/orders.parquet?{site.query}")
        for page in ("Estimate", "Split", "Report", "Home"):
            user.goes_to(page)
            user.look(f"source-url-{page}")
            assert "hunter2" not in user.page.content() + user.page.url
    assert not [p for p in home.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
