"""Drawing Documents in Streamlit, and the controls that pages share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from aliquot.app import downloads
from aliquot.app.downloads import Data
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.display.charts import ESTIMATE, Chart
from aliquot.display.document import Code, Document, Notes, Part, Plot, Rows, Style, Text, TextTable
from aliquot.engine.columns import EXACT_FLOATS
from aliquot.engine.results import plain

_AMOUNTS = {"A quick look": None, "10% of rows": 0.1, "Every row": 1.0}
_ROW_HEIGHT, _VISIBLE_ROWS = 35, 20
_MOST_COLUMNS, _LONGEST_CELL, _MOST_STYLED_CELLS = 200, 500, 20_000
MOST_ROWS = 1000

_FIGURE = re.compile(
    r"(?:≈ |at least |at most |[<>])?([-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?)"
    r"(?:%| ([KMGT]?)B| s)?(?: to .*| \(.*\))?"
)
"""A number as `display` writes it: marked, with a unit, or at the start of an interval."""


def draw(*parts: Part | None, data: Data | None = None) -> None:
    """Each table and chart has a download: of `data` if that is given, else of what it shows."""
    for part in parts:
        match part:
            case Text(text, style) if text:
                _writer(style)(escape(text))
            case Notes(notes, style) if notes:
                bullet = "- " * (len(notes) > 1)
                _writer(style)("\n".join(bullet + escape(note) for note in part.first))
            case TextTable(lines) if lines:
                text_table(lines, data)
                draw(Text(part.caption, "caption"))
            case Rows(frame):
                rows(frame, data)
            case Plot(None, _, otherwise):
                draw(Text(otherwise, "caption"))
            case Plot(Chart() as chart, caption):
                draw(Text(caption, "caption"))
                with st.container(gap=None):
                    st.vega_lite_chart(spec=chart.spec(), width="stretch")
                    downloads.offer(partial(_drawn, chart) if data is None else data, chart=chart)
            case Code(code, label):
                (st.expander(escape(label)) if label else st).code(code, None, wrap_lines=True)
            case Document():
                _document(part, data)


def _writer(style: Style) -> Callable[[str], object]:
    return st.markdown if style == "plain" else getattr(st, style)


def _document(document: Document, data: Data | None) -> None:
    if document.title:
        subtitle = document.subtitle and f" :gray[{escape(document.subtitle)}]"
        st.subheader(escape(document.title) + subtitle, anchor=False)
    if not (document.side_by_side and document.parts):
        draw(*document.parts, data=data)
        return
    for place, part in zip(
        st.columns(len(document.parts), gap="large"), document.parts, strict=True
    ):
        with place:
            draw(part, data=data)


def _drawn(chart: Chart) -> pl.DataFrame:
    frame = pl.DataFrame(plain(chart.rows), infer_schema_length=None, strict=False)
    return frame.drop("colour", strict=False)


def text_table(lines: Sequence[Mapping[str, Any]], data: Data | None = None, **more: Any) -> None:
    """A table of text, in which estimates look different from exact numbers and both sort by size."""
    texts = pl.DataFrame(lines, infer_schema_length=None)
    height = _ROW_HEIGHT * (min(len(lines), _VISIBLE_ROWS) + 1) + 3
    shown = _styled(texts) if math.prod(texts.shape) <= _MOST_STYLED_CELLS else texts
    with st.container(gap=None):
        st.dataframe(shown, hide_index=True, height=height, placeholder="", **more)
        downloads.offer(texts if data is None else data)


def _styled(texts: pl.DataFrame) -> Any:
    """The grid sorts by a cell's value, and shows whatever text its style gives that value."""
    values = texts.to_pandas()
    colours = values.map(lambda cell: f"color: {ESTIMATE}" * (str(cell)[:1] == "≈"))
    formats = {}
    for name in texts.select(pl.selectors.string()).columns:
        if sizes := _sizes(values[name].fillna("").unique()):
            values[name] = values[name].map(sizes).astype(float)
            formats[name] = {size: text for text, size in sizes.items()}.get
    return values.style.apply(lambda _: colours, axis=None).format(formats, na_rep="")


def _sizes(texts: Iterable[str]) -> dict[str, float]:
    """A number of its own for each text, if they are all numbers."""
    sizes: dict[float, str] = {}
    for text in filter(None, texts):
        if not (found := _FIGURE.fullmatch(text)):
            return {}
        size = float(found[1].replace(",", "")) * 1000 ** " KMGT".index(found[2] or " ")
        if abs(size) >= EXACT_FLOATS:
            return {}
        while size in sizes:  # Such as 5 and ≈ 5.
            size = math.nextafter(size, math.inf)
        sizes[size] = text
    return {text: size for size, text in sizes.items()}


def rows(frame: pl.DataFrame, data: Data | None = None, *, is_large: bool = False) -> None:
    """As many of a frame's cells as a browser shows quickly, with every digit."""
    shown = pl.DataFrame(list(map(_for_a_browser, frame[:MOST_ROWS, :_MOST_COLUMNS])))
    formats = {
        name: st.column_config.NumberColumn(format=_in_full(dtype))
        for name, dtype in shown.schema.items()
        if dtype.is_numeric()
    }
    with st.container(gap=None):
        st.dataframe(shown, hide_index=True, column_config=formats)
        downloads.offer(frame if data is None else data, is_large=is_large)
    if frame.height > shown.height:
        st.caption(f"The first {shown.height:,} of {frame.height:,} rows. The download has all.")
    if frame.width > shown.width:
        st.caption(f"The first {shown.width} of {frame.width:,} columns. The download has all.")


def _in_full(dtype: pl.DataType) -> str:
    """The grid's own format stops at four decimals."""
    return "%.7g" if dtype == pl.Float32 else "%.15g" if dtype.is_float() else "%.16g"


def _for_a_browser(cells: pl.Series) -> pl.Series:
    """Its numbers are floats, so those with more digits become text."""
    name, cells = cells.name, cells.alias("")
    if cells.dtype == pl.String:
        cells = cells.str.head(_LONGEST_CELL)
    elif cells.dtype.is_numeric():
        digits = cells.to_physical().cast(pl.Float64)
        if (digits.is_finite() & (digits.abs() >= EXACT_FLOATS)).any():
            cells = cells.cast(pl.String)
        elif cells.dtype in (pl.Int128, pl.UInt128):
            cells = cells.cast(pl.Int64)
    return cells.alias(name)


def amount(settings: Settings) -> float | None:
    """How much of a large table to read, as its `fraction`."""
    look: dict[str, Any] = {"label_visibility": "collapsed", "width": 160}
    return _AMOUNTS[settings.selectbox("amount", "Read", _AMOUNTS, "A quick look", **look)]


def tabs(
    key: str, views: Mapping[str, Callable[..., None]], *given: object, first: str | None = None
) -> None:
    """Only the open tab is worked out, by a call of its function with the `given` arguments."""
    places = st.tabs(list(views), default=first, key=key, on_change="rerun")
    for place, show in zip(places, views.values(), strict=True):
        if place.open:
            with place:
                show(*given)


def from_address(name: str) -> str:
    """The key that the page's address gives for `name`, or else the one that this tab had last."""
    return st.query_params.get(name) or st.session_state.get(name) or ""


def set_address(name: str, key: str | None) -> None:
    if key is None:
        st.session_state.pop(name, None)
        st.query_params.pop(name, None)
        return
    st.session_state[name] = key
    if st.query_params.get(name) != key:
        st.query_params[name] = key
