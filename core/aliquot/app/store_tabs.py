"""The tabs of the sample store's page."""

from collections.abc import Callable

import streamlit as st

from aliquot.api.sample_store import SampleStore
from aliquot.app import home, jobs, widgets
from aliquot.app import store as stores
from aliquot.app.store import Shown
from aliquot.app.widgets import MOST_ROWS, draw, escape, python_call
from aliquot.display import store as display
from aliquot.display.document import (
    Document,
    Plot,
    Rows,
    Text,
    describe,
)
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.io.storage import locate
from aliquot.store import reports
from aliquot.store.commits import typed_keys
from aliquot.store.version import StoreVersion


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

            stores.act(shown.store, work)
    path = str(locate(widgets.typed_path(location) or "labels.csv"))
    options = {"batch_id": batch_id, "skip_unknown": skip or None}
    shown.reproduce_change(python_call("store.upsert", path, **options), "upsert", path, **options)


def schema(shown: Shown) -> None:
    draw(Rows(reports.columns(shown.version)))
    with st.popover("Drop columns"):
        names = st.multiselect("Earlier versions keep them", _value_columns(shown.store.at()))
        if st.button("Drop", disabled=not names):
            stores.act(shown.store, lambda _: describe(shown.store.drop_columns(names)))
    shown.reproduce(shown.call("at") + ".schema", "show")


def files(shown: Shown) -> None:
    store, listed = shown.store, reports.files(shown.version)
    if listed.height:
        most = max(listed.group_by("partition", "bucket").len()["len"])
        st.write(f"A read merges up to **{counted(most, 'file')}** in a partition and bucket.")
        draw(Plot(display.files(listed)))
    with st.container(horizontal=True):
        if st.button("Compact", type="primary", disabled=listed.is_empty()):
            stores.act(store, lambda progress: describe(store.compact(progress=progress)))
        with st.popover("Vacuum"):
            st.write("This gives up older versions for good, except named snapshots.")
            grace = st.text_input("Keep the versions of the last", "7d")
            if st.button("Remove their files"):
                stores.act(store, lambda _: describe(store.vacuum(grace=grace)))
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
            stores.act(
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
