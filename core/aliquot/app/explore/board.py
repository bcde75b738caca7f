"""The page's layout. It is one fragment, so a brush runs nothing else again."""

from collections.abc import Callable
from functools import partial

import polars as pl
import streamlit as st

from aliquot.app import downloads, jobs, widgets
from aliquot.app.explore.linked import Linked
from aliquot.app.explore.selecting import Selecting
from aliquot.app.explore.views import Views
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.errors import AliquotError
from aliquot.exploring.binning import COUNT
from aliquot.exploring.explorer import Explorer
from aliquot.exploring.selection import condition
from aliquot.sql.query import Measure, Query

_STATISTICS = {
    "Mean": ("mean", None),
    "Sum": ("sum", None),
    "Median": ("median", None),
    "90th percentile": ("quantile", 0.9),
    "99th percentile": ("quantile", 0.99),
    "Std. deviation": ("std", None),
    "Minimum": ("min", None),
    "Maximum": ("max", None),
    "Median abs. deviation": ("mad", None),
    "Skewness": ("skew", None),
    "Kurtosis": ("kurtosis", None),
}
_COUNT, _MOST_CHARTS = "Count of rows", 25
_STYLE = """<style>
.st-key-explore [data-stale=true] { opacity: 1 !important; }
[data-testid=stMainBlockContainer] { padding: 3.1rem 2.5rem 2rem; }
.st-key-selected h4 { padding: 0 0 1rem; }
.st-key-selected { min-height: 2.5rem; }
[class*=st-key-chip-] button { border-radius: 1rem; min-height: 0; padding: .1rem .7rem;
    border-color: #6c7ae0; background: #6c7ae022; }
[class*=st-key-card-] button { opacity: .35; }
[class*=st-key-card-]:hover button, [class*=st-key-card-] button:focus { opacity: .9; }
[class*=st-key-card-] [data-testid=stElementToolbar] { display: none; }
.st-key-status { min-height: 1.6rem; }
</style>"""


@st.fragment
def show(table: PageTable) -> None:
    st.html(_STYLE)
    downloads.begin(f"{table.stem()}-explore")
    try:
        with st.container(key="explore", gap="xsmall"):
            _lay_out(table)
    except AliquotError as error:  # The page's own handler is not part of a fragment's run.
        jobs.show(error)


def _lay_out(table: PageTable) -> None:
    explorer = table.result(
        "explorer", lambda progress: Explorer.of(table.dataset.blocks, progress)
    )
    kept, selecting = table.settings("explore"), Selecting.of(table)
    with st.container(horizontal=True, vertical_alignment="center"):
        selecting.sql_box()
        measure = _measure(table, explorer, kept)
        with st.popover("Columns"), st.container(width=460):
            label, more = "Columns to draw", {"max_selections": _MOST_CHARTS}
            names = kept.multiselect("columns", label, explorer.names, explorer.telling, **more)
        selecting.uses()
    summary = st.container(horizontal=True, vertical_alignment="center", key="selected")
    status = st.container(key="status")
    linked = Linked.of(explorer, selecting, names, measure)
    with summary:
        linked.headline()
        selecting.chips()
    with status:
        jobs.show(selecting.error) if selecting.error else linked.status()

    def remove(name: str) -> None:
        kept.set("columns", [own for own in names if own != name])

    views = Views(table, explorer, kept, selecting.where, measure)
    tabs: dict[str, Callable[[], None]] = {
        "Charts": partial(linked.charts, remove),
        "What is different": views.contrast,
        "Two columns": views.pair,
        "Pivot table": views.pivot,
        "Rows": views.rows,
    }
    widgets.tabs("explore-tab", tabs)
    # The first brush would otherwise wait for the SQL libraries to load.
    jobs.start("explore-preload", lambda _: condition("true", pl.Schema()))


def _measure(table: PageTable, explorer: Explorer, kept: Settings) -> Measure:
    numbers = table.schema.of_kind("number", "boolean")
    plain = {"label_visibility": "collapsed", "width": 165}
    offered = [_COUNT, *(_STATISTICS if numbers else ())]
    if (chosen := kept.selectbox("statistic", "Measure", offered, _COUNT, **plain)) == _COUNT:
        return COUNT
    likely = next((name for name in explorer.telling if name in numbers), numbers[0])
    name, (statistic, q) = kept.selectbox("of", "Of", numbers, likely, **plain), _STATISTICS[chosen]
    return Query.of(table.schema.parsed, statistic, [name], q=q).measures[0]
