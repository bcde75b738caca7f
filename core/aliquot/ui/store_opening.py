"""The ways to get a sample store: the demo, a new one, or one that exists."""

import secrets
from functools import partial
from pathlib import PurePath

import streamlit as st

from aliquot.api.sample_store import SampleStore
from aliquot.store import demo
from aliquot.store.spec import MOST_BUCKETS
from aliquot.ui import jobs, store_list, stores, widgets
from aliquot.ui.text import escape

_DEMO_SECONDS = 10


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
    folder = store_list.demos() / f"requests-{secrets.token_hex(2)}"
    demo.create_demo(folder)
    jobs.start(("demo", str(folder)), partial(demo.run_demo, folder, _DEMO_SECONDS))
    stores.choose(SampleStore.open(folder))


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
            stores.choose(made)


def _open() -> None:
    st.subheader("Open a store", anchor=False)
    with st.form("open", border=False):
        folder = st.text_input(
            "The store's folder", placeholder="~/data/samples, or s3://bucket/samples"
        )
        catalog = st.text_input("Its PostgreSQL URL, if that needs a password", type="password")
        if st.form_submit_button("Open"):
            stores.choose(SampleStore.open(widgets.required_path(folder), catalog=catalog or None))
    for key, path in store_list.known().items():
        with st.container(horizontal=True, vertical_alignment="center"):
            name, icon = escape(PurePath(path).name), ":material/history:"
            if st.button(name, key=f"store-{key}", help=escape(path), type="tertiary", icon=icon):
                stores.choose(stores.reopen(key, path))
            st.space("stretch")
            is_demo = store_list.is_demo(path)
            with st.popover("Delete" if is_demo else "Forget", key=f"ask-{key}"):
                st.write(
                    "This deletes the demo store, and the blocks and rules kept for its versions."
                    if is_demo
                    else "This takes the store off the list. Its files stay."
                )
                label = "Delete for good" if is_demo else "Take it off"
                st.button(label, key=f"remove-{key}", on_click=_remove, args=(key, path))


def _remove(key: str, location: str) -> None:
    jobs.forget(("demo", location))
    stores.release(key)
    store_list.remove(key, location)
