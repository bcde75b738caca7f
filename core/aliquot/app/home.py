"""The home page: opening a demo, a path, an upload, or a table that was opened before."""

import hashlib
import os
import shutil
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import import_module
from io import BytesIO
from pathlib import Path, PureWindowsPath

import streamlit as st

from aliquot import demo
from aliquot.api import workspace
from aliquot.api.workspace import Entry, data_folder, remembered
from aliquot.app import current
from aliquot.app.inputs import typed_path
from aliquot.app.markdown import escape
from aliquot.engine import limits
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import format_bytes
from aliquot.io.storage import cache_folder, cache_home, check_disk, data_home
from aliquot.io.streams import File, reading
from aliquot.io.transaction import new_file

_LIBRARIES = ("pandas", "altair", "duckdb", "scipy.special", "scipy.sparse", "scipy.io")
_LOCATIONS = """
- Files on this machine, on S3 or at `https://`; several as `["a.csv", "b.csv"]`
- The folder of a Delta or Iceberg table, or `iceberg://catalog/namespace.table`
- `postgresql://user:password@host/db?table=trips`. The password is never saved.
- `sqlite:///shop.db?table=trips` or `duckdb:///shop.duckdb?query=select ...`
"""
_SIZES = {"1 million": 10**6, "5 million": 5 * 10**6, "20 million": 2 * 10**7}


@cache
def preload() -> None:
    threading.Thread(target=lambda: list(map(import_module, _LIBRARIES)), daemon=True).start()


def keep_upload(name: str, content: BytesIO) -> Entry:
    """Store an upload under its own name. The same upload again finds its earlier blocks."""
    digest = hashlib.file_digest(content, "sha256").hexdigest()[:16]
    path = (
        workspace.data_folder("uploads")
        / digest
        / (PureWindowsPath(name).name.lstrip(".") or "upload")
    )
    if not path.exists():
        check_disk(content.seek(0, os.SEEK_END), path)
        content.seek(0)
        path.parent.mkdir(exist_ok=True)
        with new_file(path) as draft:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file)
            with reading(name):
                limits.check_unpacked(_unpacked_size(draft), name)
    return Entry.of(path)


def _unpacked_size(path: Path) -> int:
    """Counted no further than the limit."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    size = 0
    with File(path).open() as stream:
        while size <= limits.UNPACKED_BYTES and (data := stream.read(2**24)):
            size += len(data)
    return size


@dataclass(frozen=True)
class Recent:
    entry: Entry
    opened: datetime
    size: int
    """The bytes that deleting it frees."""


def recent() -> list[Recent]:
    """What was opened, latest first. An upload is listed even if it could never be read."""
    entries = list(workspace.entries(lambda error: st.warning(escape(error))))
    known = {entry.location for entry in entries}
    uploads = [
        Entry.of(path) for path in data_folder("uploads").glob("*/[!.]*") if str(path) not in known
    ]
    return sorted(map(_describe, entries + uploads), key=lambda item: item.opened, reverse=True)


def _describe(entry: Entry) -> Recent:
    owned = [entry.folder, entry.cache, *filter(None, [entry.owned_source])]
    used = entry.folder if entry.folder.exists() else Path(entry.location)
    return Recent(entry, datetime.fromtimestamp(used.stat().st_mtime), size_of(*owned))


def size_of(*places: Path) -> int:
    """The bytes of these files, and of all files in these folders."""
    size = 0
    for path in {inner for place in places for inner in (place, *place.rglob("*"))}:
        with suppress(FileNotFoundError):  # A shuffle may be clearing its spill.
            size += path.lstat().st_size * path.is_file()
    return size


def disk_use(recents: list[Recent]) -> None:
    """All that Aliquot keeps, also what belongs to no table in the list."""
    places = sorted({cache_home(), data_home()})
    total = size_of(*workspace.folders())
    others = total - sum(recent.size for recent in recents)
    st.caption(
        f"Aliquot keeps {format_bytes(total)} in {' and '.join(map(escape, places))}."
        + f" Of that, {format_bytes(others)} is demo stores and leftover files." * (others > 0)
    )


def open_table(
    entry: Entry, then: str | None = "Profile", make: Callable[[Progress], object] | None = None
) -> None:
    current.choose(entry, make)
    if then:
        st.switch_page(f"pages/{then}.py", query_params={"table": entry.key})
    st.rerun()


def demos(then: str | None = "Profile") -> None:
    flights, weather, customers, orders = (
        column.container(border=True, height="stretch", vertical_alignment="distribute")
        for column in st.columns([3, 3, 3, 4])
    )
    flights.markdown("**Flights**  \nAll 336,776 flights from New York in 2013, in date order.")
    if flights.button("Open flights", type="primary"):
        open_table(remembered(str(demo.flights())), then)
    weather.markdown("**Weather**  \n26,115 hourly readings, with gaps and a bad sensor.")
    if weather.button("Open weather"):
        open_table(remembered(str(demo.weather())), then)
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
    path = cache_folder("demos") / f"{kind}-{rows}" / f"synthetic-{kind}-{rows}.parquet"

    def make(progress: Progress) -> None:
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            demo.generate(kind, path, rows=rows, progress=progress)

    open_table(remembered(path), then, make)


def own_table() -> None:
    by_path, by_upload = st.columns(2)
    with by_path.form("path", border=False):
        location = st.text_input(
            "A file, a folder, a pattern, a dataset or a URL",
            placeholder="~/trips/*.parquet, s3://bucket/trips or postgresql://host/db?table=trips",
            help=_LOCATIONS,
        )
        if st.form_submit_button("Open") and location.strip():
            entry = remembered(typed_path(location))
            entry.source()
            open_table(entry)
    upload = by_upload.file_uploader(
        "Or upload CSV, Parquet, Arrow, JSON, a workbook or a sparse matrix"
    )
    if upload:
        open_table(remembered(keep_upload(upload.name, upload).location))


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
                    "This deletes the blocks, your rules, results and models **and the uploaded or generated file**."
                    if entry.owned_source
                    else "This deletes its blocks, rules, results and models. Your own files stay."
                )
                st.button(
                    "Delete for good",
                    key=f"delete-{entry.key}",
                    on_click=current.delete,
                    args=(entry,),
                )
