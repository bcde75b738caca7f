"""The Store page: the ways to get a sample store, and a tab for each look at it."""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TypeVar

import streamlit as st
from pydantic import ValidationError

from aliquot.api import store_demo, workspace
from aliquot.api.sample_store import SampleStore
from aliquot.api.workspace import Entry
from aliquot.app import current, home, jobs, widgets
from aliquot.app.widgets import MOST_ROWS, command, draw, escape, python_call
from aliquot.display import store as display
from aliquot.display.document import Document, Part, Plot, Rows, Text, describe
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, writing
from aliquot.io.listing import is_store
from aliquot.io.storage import Location, locate
from aliquot.io.transaction import new_file
from aliquot.store import version as reports
from aliquot.store.commits import typed_keys
from aliquot.store.spec import MOST_BUCKETS, Spec
from aliquot.store.version import StoreVersion

T = TypeVar("T")

_opened: dict[str, SampleStore] = {}
"""By key. A catalog's password lives here and nowhere else."""

_DEMO_SECONDS = 10


def remember(path: Location) -> str:
    """List a store among the known ones, and give its key."""
    entry = Entry.of(path)
    with new_file(_record(entry.key), overwrite=True) as draft:
        draft.write_text(entry.model_dump_json(), encoding="utf-8")
    return entry.key


def known() -> dict[str, str]:
    """The stores that are still there, by key, latest first. S3 is not asked, as it may be slow."""
    stores, records = {}, workspace.data_folder("stores").glob("*.json")
    for record in sorted(records, key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValidationError):
            location = Entry.model_validate_json(record.read_bytes()).location
            if location.startswith("s3://") or is_store(Path(location)):
                stores[record.stem] = location
    return stores


def demos() -> Path:
    return workspace.data_folder("demo-stores")


def is_demo_store(location: str) -> bool:
    return Path(location).resolve().parent == demos().resolve()


def remove(key: str, location: str) -> None:
    """Take a store off the list. Only a demo, which the app made, is deleted too."""
    jobs.forget(("demo", location))
    _opened.pop(key, None)
    with writing(_record(key)):
        if is_demo_store(location):
            for entry in (table.entry for table in home.recent()):
                if location in (entry.location, entry.location.rpartition("@")[0]):
                    current.delete(entry)
            shutil.rmtree(location)
        _record(key).unlink(missing_ok=True)


def _record(key: str) -> Path:
    return workspace.data_folder("stores") / f"{key}.json"


@dataclass(frozen=True)
class Shown:
    """A store, at the version that the page shows."""

    store: SampleStore
    version: StoreVersion
    wanted: int | str | None

    def result(self, what: object, work: Callable[[StoreVersion], T]) -> T:
        """Something about this version, which is worked out once."""
        return jobs.result((self.version.fingerprint(), what), lambda _: work(self.version))

    def call(self, method: str, *arguments: object, **keywords: object) -> str:
        return python_call(f"store.{method}", *arguments, **keywords, version=self.wanted)

    def reproduce(self, python: str, name: str, *words: str, **options: Any) -> None:
        """Show some code, and the command that reads the same from this version."""
        self._show(python, command("store", name, self.version.name, *words, **options))

    def reproduce_change(self, python: str, name: str, *words: str, **options: Any) -> None:
        self._show(python, command("store", name, str(self.store.path), *words, **options))

    def _show(self, python: str, line: str) -> None:
        opening = python_call("aq.SampleStore.open", str(self.store.path))
        widgets.reproduce(f"import aliquot as aq\n\nstore = {opening}\n{python}", line)


def current_store() -> SampleStore | None:
    """The store that the address names, or else the one that this tab had last."""
    key = widgets.from_address("store")
    if not (path := known().get(key)):
        return None
    widgets.set_address("store", key)
    try:
        return reopen(key, path)
    except AliquotError as error:
        close()
        st.error(escape(error))
        return None


def reopen(key: str, path: str) -> SampleStore:
    # The folder may hold another store by now.
    if key not in _opened or _opened[key].spec != Spec.load(locate(path)):
        _opened[key] = SampleStore.open(path)
    _opened[key].snapshots()  # Fail here, where the tab can let go, if the catalog is out of reach.
    return _opened[key]


def choose(store: SampleStore) -> None:
    key = remember(store.path)
    _opened[key] = store
    widgets.set_address("store", key)
    st.rerun()


def close() -> None:
    widgets.set_address("store", None)


def act(store: SampleStore, work: Callable[[Progress], Part]) -> None:
    """Start a change to the store, whose result is for `outcome` to show."""
    jobs.start(("change", store.path), work)
    st.rerun()


def outcome(store: SampleStore) -> None:
    """The page stops here while a change is under way."""
    place = st.container()  # Always there, so that the tabs below keep their state.
    if jobs.find(key := ("change", store.path)):
        with place:
            if done := jobs.outcome(key):
                jobs.forget(key)
                draw(done)


def ways_in() -> None:
    with st.container(border=True):
        st.markdown(
            "**A day of ad requests** (synthetic)  \nOne process writes features as requests come "
            "in. Another writes the clicks, hours late and by key alone. Watch them meet."
        )
        if st.button("Run the demo", type="primary"):
            _start_demo()
    creating, opening = st.columns(2, gap="large")
    with creating:
        _create()
    with opening:
        _open()


def _start_demo() -> None:
    folder = demos() / f"requests-{secrets.token_hex(2)}"
    store_demo.create_demo(folder)
    jobs.start(("demo", str(folder)), partial(store_demo.run_demo, folder, _DEMO_SECONDS))
    choose(SampleStore.open(folder))


def running_demo(store: SampleStore) -> jobs.Job[None] | None:
    job = jobs.find(("demo", str(store.path)))
    if job and job.error and not job.is_cancelled:
        st.error(escape(job.error))
    return job if job and job.is_running else None


def _create() -> None:
    st.subheader("Create a store", anchor=False)
    with st.form("create", border=False):
        folder = st.text_input(
            "A new or empty folder", placeholder="~/data/samples, or s3://bucket/samples"
        )
        left, right = st.columns(2)
        key = left.multiselect("Key", [], accept_new_options=True, placeholder="request_id")
        partition_by = right.multiselect(
            "Partition by", [], accept_new_options=True, placeholder="hour (optional)"
        )
        with st.expander("Buckets, event time and catalog"):
            buckets = st.number_input("Hash buckets in each partition", 1, MOST_BUCKETS)
            event_time = st.text_input("The column by which a newer update outranks an older one")
            catalog = st.text_input(
                "A PostgreSQL URL in place of SQLite; on S3 that, or a local .sqlite file",
                type="password",
            )
        if st.form_submit_button("Create"):
            made = SampleStore.create(
                widgets.required_path(folder),
                key=key,
                partition_by=partition_by,
                buckets=buckets,
                event_time=event_time or None,
                catalog=catalog or None,
            )
            choose(made)


def _open() -> None:
    st.subheader("Open a store", anchor=False)
    with st.form("open", border=False):
        folder = st.text_input(
            "The store's folder", placeholder="~/data/samples, or s3://bucket/samples"
        )
        catalog = st.text_input("Its PostgreSQL URL, if that needs a password", type="password")
        if st.form_submit_button("Open"):
            choose(SampleStore.open(widgets.required_path(folder), catalog=catalog or None))
    for key, path in known().items():
        with st.container(horizontal=True, vertical_alignment="center"):
            name, icon = escape(PurePath(path).name), ":material/history:"
            if st.button(name, key=f"store-{key}", help=escape(path), type="tertiary", icon=icon):
                choose(reopen(key, path))
            st.space("stretch")
            is_demo = is_demo_store(path)
            with st.popover("Delete" if is_demo else "Forget", key=f"ask-{key}"):
                st.write(
                    "This deletes the demo store, and the blocks and rules kept for its versions."
                    if is_demo
                    else "This takes the store off the list. Its files stay."
                )
                label = "Delete for good" if is_demo else "Take it off"
                st.button(label, key=f"remove-{key}", on_click=remove, args=(key, path))


def coverage(shown: Shown) -> None:
    if not (names := _value_columns(shown.version)):
        st.info("There are no labels or features yet. Upsert a file.")
        return
    answer = st.container()
    name = st.selectbox(
        "Label, or any column",
        names,
        names.index(reports.likely_label(shown.version, names)),
        width=320,
    )
    with answer:
        shares = shown.result(("coverage", name), lambda v: reports.coverage(v, [name]))
        draw(display.label_coverage(shares, name))
    shown.reproduce(shown.call("coverage", name), "coverage", name)


@st.fragment(run_every=0.7)
def live(store: SampleStore, job: jobs.Job[None]) -> None:
    """The store, while the demo's writers are at work."""
    if not job.is_running:
        st.rerun()
    version = store.at()
    draw(describe(version))
    st.progress(job.done, "Two processes are writing, and this page reads beside them.")
    if "clicked" in version.schema:
        draw(display.label_coverage(reports.coverage(version, ["clicked"]), "clicked"))
    draw(Rows(store.history(limit=5)))
    st.button("Stop the writers", on_click=job.cancel)


def rows(shown: Shown) -> None:
    version, answer = shown.version, st.container()
    left, right = st.columns(2)
    labels = version.partitions.labels if version.spec.partition_by else []
    chosen = left.multiselect("Partitions", labels, placeholder="All") or None
    keys = [right.text_input(f"Look up {escape(name)}") for name in version.spec.key]
    if all(keys):
        typed = typed_keys(keys, version)
        found = shown.result(("get", *keys), lambda v: v.get(typed))
        shown.reproduce(shown.call("get", typed.rows()), "get", *keys)
    else:
        found = shown.result(
            ("rows", str(chosen)), lambda v: v.scan(partitions=chosen).head(MOST_ROWS).collect()
        )
        shown.reproduce(
            shown.call("scan", partitions=chosen) + ".collect()", "rows", partition=chosen
        )
    with answer:
        draw(Rows(found))


def sql(shown: Shown) -> None:
    with st.form("sql", border=False):
        query = st.text_area("One SELECT over the table data", "select count(*) from data")
        st.form_submit_button("Run")
    draw(Rows(shown.result(("sql", query), lambda v: v.sql(query).head(MOST_ROWS))))
    shown.reproduce(shown.call("sql", query), "sql", query)


def upsert(shown: Shown) -> None:
    st.caption(
        "The file needs the key, and any other columns. Those that it lacks are left alone, and "
        "an empty cell overwrites. Without the partition column, rows go where their key is."
    )
    with st.form("upsert", border=False):
        left, right = st.columns(2)
        location = left.text_input("A file, a folder or a pattern, here or on S3")
        batch_id = left.text_input("A batch id, which makes a replay harmless (optional)") or None
        skip = left.checkbox("Skip rows whose partition cannot be found")
        upload = right.file_uploader("Or upload CSV, Parquet, Arrow, JSON Lines or a workbook")
        if st.form_submit_button("Upsert", type="primary"):
            kept = upload and home.keep_upload(upload.name, upload)
            source = kept.location if kept else widgets.required_path(location)

            def work(progress: Progress) -> Document:
                commit = shown.store.upsert(
                    source, batch_id=batch_id, skip_unknown=skip, progress=progress
                )
                return describe(commit)

            act(shown.store, work)
    path = str(locate(widgets.typed_path(location) or "labels.csv"))
    options = {"batch_id": batch_id, "skip_unknown": skip or None}
    shown.reproduce_change(python_call("store.upsert", path, **options), "upsert", path, **options)


def schema(shown: Shown) -> None:
    draw(Rows(reports.columns(shown.version)))
    with st.popover("Drop columns"):
        names = st.multiselect("Earlier versions keep them", _value_columns(shown.store.at()))
        if st.button("Drop", disabled=not names):
            act(shown.store, lambda _: describe(shown.store.drop_columns(names)))
    shown.reproduce(shown.call("at") + ".schema", "show")


def files(shown: Shown) -> None:
    store, listed = shown.store, reports.files(shown.version)
    if listed.height:
        most = max(listed.group_by("partition", "bucket").len()["len"])
        st.write(f"A read merges up to **{counted(most, 'file')}** in a partition and bucket.")
        draw(Plot(display.files(listed)))
    with st.container(horizontal=True):
        if st.button("Compact", type="primary", disabled=listed.is_empty()):
            act(store, lambda progress: describe(store.compact(progress=progress)))
        with st.popover("Vacuum"):
            st.write("This gives up older versions for good, except named snapshots.")
            grace = st.text_input("Keep the versions of the last", "7d")
            if st.button("Remove their files"):
                act(store, lambda _: describe(store.vacuum(grace=grace)))
    draw(Rows(listed))
    shown.reproduce(shown.call("files"), "files")


def history(shown: Shown) -> None:
    store = shown.store
    draw(Rows(store.history(limit=MOST_ROWS)))
    st.caption("A named snapshot outlasts every vacuum, and keeps an experiment repeatable.")
    with (
        st.form("snapshot", border=False),
        st.container(horizontal=True, vertical_alignment="bottom"),
    ):
        name = st.text_input(
            f"A name for version {shown.version.version}", placeholder="baseline", width=320
        )
        if st.form_submit_button("Take a snapshot"):
            number = shown.version.version
            act(
                store,
                lambda _: Text(
                    f"Read it as {store.snapshot(name, version=number).name}", "success"
                ),
            )
    if named := store.snapshots():
        draw(Rows(reports.snapshots(named)))
    shown.reproduce_change("store.history()", "history")


def repeated_keys(shown: Shown) -> None:
    repeated = shown.result("repeated keys", reports.repeated_keys)
    if repeated.is_empty():
        st.success("No key occurs in more than one partition.")
    else:
        st.warning(
            f"{counted(repeated.height, 'key')} in several partitions. Each occurrence is a row of "
            "its own, so an update of one has to name its partition."
        )
        draw(Rows(repeated))
    shown.reproduce(shown.call("repeated_keys"), "repeated-keys")


def _value_columns(version: StoreVersion) -> list[str]:
    return [name for name in version.schema if name not in version.spec.roles]


TABS: dict[str, Callable[[Shown], None]] = {
    "Label coverage": coverage,
    "Rows": rows,
    "SQL": sql,
    "Upsert": upsert,
    "Schema": schema,
    "Files": files,
    "History": history,
    "Repeated keys": repeated_keys,
}
