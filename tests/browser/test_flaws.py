"""A flaw on the Quality page is mended with one click."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_a_flaw_is_shown_with_its_rows_and_mended(user, tmp_path):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "city": rng.choice(["Paris", "PARIS", "Lima", "Lima "], 2000, p=[0.5, 0.1, 0.35, 0.05]),
            "load": [f"{n}{'kg' * (n % 7 == 0)}" for n in rng.integers(1, 99, 2000).tolist()],
            "fare": np.where(np.arange(2000) % 500, rng.lognormal(2, 0.5, 2000), -4.5).round(2),
        }
    )
    rows.write_csv(path := tmp_path / "parcels.csv")
    user.opens(path)
    user.goes_to("Quality")
    user.sees("Numbers with units")
    user.button("Examples").first.click()
    expect(user.page.get_by_test_id("stPopoverBody").get_by_test_id("stDataFrame")).to_be_visible()
    user.look("flaws")
    user.page.keyboard.press("Escape")
    user.button("Mend").first.click()
    user.rest()
    user.look("flaws-mended")
    expect(user.page.get_by_text("Stray spaces")).to_have_count(0)
