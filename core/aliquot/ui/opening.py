"""The ways to open a table: a demo, a path, an upload, or one opened before."""

from collections.abc import Callable

import streamlit as st

from aliquot import demo, workspace
from aliquot.tasks import Progress
from aliquot.ui import current, navigation, uploads, widgets
from aliquot.ui.recents import Recent
from aliquot.ui.text import escape
from aliquot.units import format_bytes
from aliquot.workspace import Entry

_SIZES = {"1 million": 10**6, "5 million": 5 * 10**6, "20 million": 2 * 10**7}


def open_table(
    entry: Entry, then: str | None = "Profile", make: Callable[[Progress], object] | None = None
) -> None:
    current.choose(entry, make)
    if then:
        st.switch_page(navigation.script(then), query_params={"table": entry.key})
    st.rerun()


def _remembered(location: str) -> Entry:
    """A table keeps the corrections that were made to its reading."""
    entry = Entry.of(location)
    return workspace.find(entry.key) or entry


def demos(then: str | None = "Profile") -> None:
    flights, weather, customers, orders = (
        column.container(border=True, height="stretch", vertical_alignment="distribute")
        for column in st.columns([3, 3, 3, 4])
    )
    flights.markdown("**Flights**  \nAll 336,776 flights from New York in 2013, in date order.")
    if flights.button("Open flights", type="primary"):
        open_table(_remembered(str(demo.flights())), then)
    weather.markdown("**Weather**  \n26,115 hourly readings, with gaps and a bad sensor.")
    if weather.button("Open weather"):
        open_table(_remembered(str(demo.weather())), then)
    customers.markdown("**Customers** (synthetic)  \n76,020 rows of 370 columns, mostly zeros.")
    if customers.button("Open customers"):
        _generate("customers", demo.CUSTOMERS, then)
    orders.markdown("**Orders** (synthetic)  \nA generated shop, as large as you like.")
    with orders.container(horizontal=True):
        is_clicked = st.button("Generate")
        rows = _SIZES[
            st.selectbox("Rows", _SIZES, label_visibility="collapsed", format_func="{} rows".format)
        ]
    if is_clicked:
        _generate("orders", rows, then)


def _generate(kind: str, rows: int, then: str | None) -> None:
    path = workspace.folder("demos") / f"{kind}-{rows}" / f"synthetic-{kind}-{rows}.parquet"

    def make(progress: Progress) -> None:
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            demo.generate(kind, path, rows=rows, progress=progress)

    open_table(Entry.of(path), then, make)


def own_table() -> None:
    by_path, by_upload = st.columns(2)
    with by_path.form("path", border=False):
        location = st.text_input(
            "A file, a folder, a pattern or a dataset, on this machine or on S3",
            placeholder="~/data/trips/*.parquet, or s3://bucket/trips",
        )
        if st.form_submit_button("Open") and location.strip():
            entry = _remembered(widgets.typed_path(location))
            entry.source()
            open_table(entry)
    upload = by_upload.file_uploader(
        "Or upload CSV, Parquet, Arrow, JSON Lines, a workbook or a sparse matrix"
    )
    if upload:
        open_table(_remembered(uploads.keep(upload.name, upload).location))


def recent_tables(recents: list[Recent]) -> None:
    for recent in recents:
        entry = recent.entry
        name, size, actions = st.columns([5, 2, 2], vertical_alignment="center")
        where = "uploaded or generated" if entry.owned_source else escape(entry.location)
        name.markdown(f"**{escape(entry.name)}**  \n:small[:gray[{where}]]")
        size.caption(f"{format_bytes(recent.size)} · {recent.opened:%d %b %H:%M}")
        with actions.container(horizontal=True):
            if st.button("Open", key=f"open-{entry.key}"):
                open_table(entry)
            with st.popover("Delete", key=f"ask-{entry.key}"):
                st.write(
                    "This deletes the blocks, your rules, the report's results **and the uploaded or generated file**."
                    if entry.owned_source
                    else "This deletes its blocks, its rules and the report's results. Your own files stay."
                )
                st.button(
                    "Delete for good",
                    key=f"delete-{entry.key}",
                    on_click=current.delete,
                    args=(entry,),
                )
