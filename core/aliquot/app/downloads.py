"""Taking a table or a chart away: as a download, or to a path if it is too large for one.

Streamlit's own download is off, as a spreadsheet would run a cell such as `=1+1` in it.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import polars as pl
import streamlit as st

from aliquot.app import inputs, jobs
from aliquot.app.markdown import escape
from aliquot.display.charts import Chart
from aliquot.io.storage import locate
from aliquot.io.table import Table
from aliquot.io.writers import spreadsheet_csv, write_table

Frame = pl.DataFrame | pl.LazyFrame
Data = Frame | Callable[[], Frame]
"""A function is called only when the user asks for its rows."""

MOST_BYTES = 10**8
"""The server holds a download in its memory."""
_PICTURE_WIDTH = 720


@dataclass
class _Page:
    stem: str = "table"
    """What its files are named after."""
    count: int = 0
    is_paused: bool = False
    source: Table | None = None


def _page() -> _Page:
    page: _Page = st.session_state.setdefault("downloads", _Page())
    return page


def begin(stem: str) -> None:
    """Start on a page, or on a fragment that is all of one."""
    st.session_state["downloads"] = _Page(stem, source=_page().source)


def protect(source: Table) -> None:
    """No file from this page may replace the table, or become part of it."""
    _page().source = source


@contextmanager
def paused() -> Iterator[None]:
    """For what is about to be replaced, such as a preview or an answer that is still narrowing."""
    (page := _page()).is_paused = True
    try:
        yield
    finally:
        page.is_paused = False


def offer(
    data: Data, name: str = "", *, chart: Chart | None = None, is_large: bool = False
) -> None:
    """A small menu with the rows as CSV and Parquet, and the `chart` as a picture."""
    if (page := _page()).is_paused:
        return
    page.count += 1
    stem = f"{page.stem}-{name or page.count}"
    key = f"download-{page.count}"
    is_large |= isinstance(data, pl.DataFrame) and data.estimated_size() > MOST_BYTES

    def rows() -> pl.LazyFrame:
        return (data() if callable(data) else data).lazy()

    files: dict[str, tuple[str, Callable[[], bytes | str]]] = {
        "csv": ("CSV, for a spreadsheet", lambda: spreadsheet_csv(rows().collect())),
        "parquet": ("Parquet, with its types", lambda: _parquet(rows().collect())),
    }
    if chart:
        files["png"] = "The picture", partial(_picture, chart)
    with st.container(horizontal_alignment="right", key=key):
        with st.popover("Download", icon=":material/download:", type="tertiary", size="small"):
            if is_large:
                _ask_for_path(rows, page.source, stem, key)
            for suffix, (label, make) in {} if is_large else files.items():
                name = f"{stem}.{suffix}"
                button = {"key": f"{key}-{suffix}", "type": "tertiary", "on_click": "ignore"}
                st.download_button(label, make, name, **button)  # type: ignore[arg-type]
        if is_large and (path := jobs.outcome(("export", stem))):
            st.success(f"Wrote {escape(path)}.")


def _ask_for_path(
    rows: Callable[[], pl.LazyFrame], source: Table | None, stem: str, key: str
) -> None:
    with st.form(f"{key}-form", border=False, width=420):
        st.caption("This is too large for a download.")
        label = "Write a .parquet or .csv to"
        path, overwrite = inputs.destination(label, f"{stem}.parquet", None, f"{key}-path")
        if st.form_submit_button("Write the rows", type="primary"):

            def write(_: object) -> str:
                target = locate(path).absolute()
                if source is not None:
                    source.check_apart(target)
                write_table(rows(), target, overwrite=overwrite)
                return str(target)

            jobs.restart(("export", stem), write)


def _parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def _picture(chart: Chart) -> bytes:
    import vl_convert

    spec = {"width": _PICTURE_WIDTH} | chart.spec()
    return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
