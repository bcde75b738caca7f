"""A result that describes itself once reaches the terminal, a notebook, a page and the app."""

from __future__ import annotations

import html
import pickle
import subprocess
import sys
from dataclasses import dataclass

import polars as pl
import pytest
from streamlit.testing.v1 import AppTest

from aliquot.display.charts import EXACT, bars
from aliquot.display.document import (
    Document,
    Notes,
    Plot,
    Rows,
    Text,
    TextTable,
    describe,
    describes,
)
from aliquot.engine.results import Result

MARKUP = "<b>*x*</b> [red]"


@dataclass(frozen=True, repr=False)
class Undescribed(Result):
    count: int

    def to_frame(self):
        return pl.DataFrame({"n": range(1000, 1000 + self.count)})


class Harvest(Undescribed):
    pass


@describes
def describe_harvest(harvest: Harvest) -> Document:
    return Document.of(
        Text(f"Picked {MARKUP}."),
        Notes(["Some were bruised."]),
        TextTable([{"Fruit": "pears", "Weight": "≈ 12"}]),
        Plot(bars([("plums", 3, "three", EXACT)]), "By tree."),
        Rows(harvest.to_frame()),
    )


def test_as_text():
    assert repr(Harvest(1)).splitlines() == [
        f"Picked {MARKUP}.",
        "Note: Some were bruised.",
        "",
        "Fruit  Weight",
        "─────────────",
        "pears    ≈ 12",
        "",
        "n",
        "────",
        "1000",
    ]


def test_as_html():
    view, page = Harvest(1)._repr_html_(), Harvest(1).to_html()
    for shown in (html.escape(MARKUP), "Some were bruised.", "<td>pears</td>", "<td>1000</td>"):
        assert shown in view
        assert shown in page
    assert "<script" not in view
    assert "plums" in page
    assert "By tree." in page


def test_in_the_app():
    def script(document):
        from aliquot.app.widgets import draw

        draw(document)

    app = AppTest.from_function(script, args=(describe(Harvest(1)),), default_timeout=60).run()
    assert app.markdown[0].value.startswith(r"Picked \<b\>\*x\*")
    assert "bruised" in app.info[0].value
    assert [frame.value.iloc[0, 0] for frame in app.dataframe] == ["pears", 1000]
    assert len(app.get("vega_lite_chart")) == 1


def test_a_result_without_a_description_shows_its_first_rows():
    assert repr(Undescribed(500)).endswith("1019\n\nThe first 20 of 500 rows.")


@pytest.mark.slow
def test_text_needs_no_altair(flights):
    script = f"""
import sys, aliquot as aq
ds = aq.open({str(flights.path)!r})
print(ds.estimate("mean", "distance", by="origin", fraction=0.02), ds.quality(fraction=0.02))
sys.exit("altair" in sys.modules)"""
    assert b"JFK" in subprocess.check_output([sys.executable, "-X", "utf8", "-c", script])


def test_a_result_that_is_unpickled_in_a_new_process_can_be_shown(flights):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    result = pickle.dumps(flights.randomness())
    assert b"chi-square" in subprocess.check_output([sys.executable, "-c", script], input=result)
