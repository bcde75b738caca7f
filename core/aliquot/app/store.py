"""The Store page: a tab for each look at a sample store, and for each change to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import streamlit as st

from aliquot.api import workspace
from aliquot.api.sample_store import SampleStore
from aliquot.api.workspace import Entry
from aliquot.app import downloads, home, jobs, widgets
from aliquot.app.code import command, python_call, reproduce
from aliquot.app.inputs import required_path, typed_path
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.widgets import MOST_ROWS, draw
from aliquot.display import store as display
from aliquot.display.document import Document, Part, Plot, Rows, Text, describe
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.io.locations import canonical
from aliquot.store import version as reports
from aliquot.store.commits import typed_keys
from aliquot.store.version import StoreVersion

T = TypeVar("T")


@dataclass(frozen=True)
class Shown:
    """A store, at the version that the page shows."""

    store: SampleStore
    version: StoreVersion
    wanted: int | str | None

    @property
    def kept(self) -> Settings:
        return settings(self.store)

    def result(self, what: object, work: Callable[[StoreVersion], T]) -> T:
        """Something about this version, which is worked out once."""
        return jobs.result((self.version.fingerprint(), what), lambda _: work(self.version))

    def headline(self) -> Document:
        """It counts the files, which a compaction changes within one version."""
        files = tuple(run.file.name for run in self.version.state.runs)
        return self.result(("headline", files), describe)

    def call(self, method: str, *arguments: object, **keywords: object) -> str:
        return python_call(f"store.{method}", *arguments, **keywords, version=self.wanted)

    def reproduce(self, python: str, name: str, *words: str, **options: Any) -> None:
        """Show some code, and the command that reads the same from this version."""
        self._show(f"print({python})", command("store", name, self.version.name, *words, **options))

    def reproduce_change(self, python: str, name: str, *words: str, **options: Any) -> None:
        self._show(
            f"print({python})", command("store", name, str(self.store.path), *words, **options)
        )

    def _show(self, python: str, line: str) -> None:
        opening = python_call("aq.SampleStore.open", str(self.store.path))
        reproduce(f"import aliquot as aq\n\nstore = {opening}\n{python}", line)


def settings(store: SampleStore) -> Settings:
    return Settings(Entry.of(store.path), "store")


def act(store: SampleStore, work: Callable[[Progress], Part]) -> None:
    """Start a change to the store, whose result is for `outcome` to show."""
    jobs.start(("change", store.path), work)
    st.rerun()


def outcome(store: SampleStore) -> None:
    """The page stops here while a change is under way."""
    with st.container():  # Always there, so that the tabs below keep their state.
        draw(jobs.outcome(("change", store.path)))


def coverage(shown: Shown) -> None:
    if not (names := _value_columns(shown.version)):
        st.info("There are no labels or features yet. Upsert a file.")
        return
    answer = st.container()
    likely = reports.likely_label(shown.version, names)
    name = shown.kept.selectbox("label", "Label, or any column", names, likely, width=320)
    with answer:
        shares = shown.result(("coverage", name), lambda v: reports.coverage(v, [name]))
        draw(display.label_coverage(shares, name), data=shares)
    shown.reproduce(shown.call("coverage", name), "coverage", name)


@st.fragment(run_every=0.7)
def live(store: SampleStore, job: jobs.Job[None]) -> None:
    """The store, while the demo's writers are at work."""
    if not job.is_running:
        st.rerun()
    version = store.at()
    draw(describe(version))
    st.progress(job.done, "Two processes are writing, and this page reads beside them.")
    with downloads.paused():
        if "clicked" in version.schema:
            draw(display.label_coverage(reports.coverage(version, ["clicked"]), "clicked"))
        draw(Rows(store.history(limit=5)))
    st.button("Stop the writers", on_click=job.cancel)


def rows(shown: Shown) -> None:
    version, answer = shown.version, st.container()
    left, right = st.columns(2)
    labels = version.partitions.labels if version.spec.partition_by else []
    with left:
        chosen = (
            shown.kept.multiselect("partitions", "Partitions", labels, placeholder="All") or None
        )
    with right:
        keys = [shown.kept.text_input(f"key {n}", f"Look up {escape(n)}") for n in version.spec.key]
    if all(keys):
        typed = typed_keys(keys, version)
        with answer:
            draw(Rows(shown.result(("get", *keys), lambda v: v.get(typed))))
        shown.reproduce(shown.call("get", typed.rows()), "get", *keys)
        return
    every = partial(version.scan, partitions=chosen)
    first = shown.result(("rows", str(chosen)), lambda _: every().head(MOST_ROWS).collect())
    with answer:
        widgets.rows(first, every, is_large=version.info().size > downloads.MOST_BYTES)
        if first.height == MOST_ROWS:
            st.caption(f"The first {MOST_ROWS:,} rows. The download has all.")
    shown.reproduce(shown.call("scan", partitions=chosen) + ".collect()", "rows", partition=chosen)


def sql(shown: Shown) -> None:
    query = shown.kept.text_area(
        "sql", "One SELECT over the table data", "select count(*) from data"
    )
    st.button("Run")  # The query runs when its box loses the focus.
    draw(Rows(shown.result(("sql", query), lambda v: v.sql(query))))
    shown.reproduce(shown.call("sql", query), "sql", query)


def upsert(shown: Shown) -> None:
    st.caption(
        "The file needs the key, and any other columns. Those that it lacks are left alone, and "
        "an empty cell overwrites. Without the partition column, rows go where their key is."
    )
    way = st.segmented_control(
        "From",
        ["A path", "An upload"],
        default="A path",
        required=True,
        label_visibility="collapsed",
    )
    location, upload = "", None
    with st.form("upsert", border=False):
        if way == "A path":
            location = st.text_input("A file, a folder or a pattern, here or on S3")
        else:  # Each version has a widget of its own, so a commit empties it.
            label = "CSV, Parquet, Arrow, JSON or a workbook"
            upload = st.file_uploader(label, key=f"upload-{shown.store.version}")
        batch_id = st.text_input("A batch id, which makes a replay harmless (optional)") or None
        skip = st.checkbox("Skip rows whose partition cannot be found")
        if st.form_submit_button("Upsert", type="primary"):
            kept = upload and home.keep_upload(upload.name, upload)
            source = kept.location if kept else required_path(location)

            def work(progress: Progress) -> Document:
                commit = shown.store.upsert(
                    source, batch_id=batch_id, skip_unknown=skip, progress=progress
                )
                return describe(commit)

            act(shown.store, work)
    path = canonical(typed_path(location) or "labels.csv")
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
            spared = _in_use(store)
            if spared and not st.checkbox(
                f"Keep those that are open as tables, as snapshots: {', '.join(map(str, spared))}",
                True,
            ):
                spared = []
            if st.button("Remove their files"):

                def work(_: Progress) -> Document:
                    for number in spared:
                        store.snapshot(f"table-{number}", version=number)
                    return describe(store.vacuum(grace=grace))

                act(store, work)
    draw(Rows(listed))
    shown.reproduce(shown.call("files"), "files")


def _in_use(store: SampleStore) -> list[int]:
    """The earlier versions that are among the app's tables, and that no snapshot keeps."""
    tables = {entry.location for entry in workspace.entries()}
    named = {*store.snapshots().values(), store.version}
    return [n for n in store.versions if f"{store.path}@{n}" in tables and n not in named]


def history(shown: Shown) -> None:
    store = shown.store
    draw(Rows(store.history(limit=MOST_ROWS)), data=store.history)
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
