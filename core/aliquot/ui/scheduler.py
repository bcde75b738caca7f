"""The Dask scheduler that the app's work runs on.

It belongs to the server, so a reload keeps it. No link can set it: Dask unpickles what a
scheduler sends.
"""

import os
from collections.abc import Callable

import streamlit as st

from aliquot.errors import AliquotError, ClusterError
from aliquot.tasks import cluster
from aliquot.ui.text import escape

_chosen: dict[str, str] = {}


def address() -> str | None:
    """None means this machine's threads. An address that may hold a secret is never used."""
    given = _given()
    return None if _may_hold_a_secret(given) else given or None


def setting(on_change: Callable[[], None]) -> None:
    label = "Dask cluster: on" if address() else "Dask cluster: off"
    with st.sidebar.popover(label, icon=":material/lan:", type="tertiary"), st.container(width=400):
        with st.form("scheduler", border=False):
            typed = st.text_input(
                "A Dask scheduler's address", address() or "", placeholder="tcp://10.0.0.5:8786"
            )
            st.caption(
                "Leave it empty to work on this machine. Workers must see your tables and the "
                "app's workspace under the same paths."
            )
            is_clicked = st.form_submit_button("Use it", type="primary")
        try:
            if is_clicked:
                _connect(typed.strip())
                on_change()
                st.rerun()
        except AliquotError as error:
            st.error(escape(error))
    if _may_hold_a_secret(_given()):
        st.sidebar.warning("ALIQUOT_SCHEDULER is not a plain address, so it is not used.")


def _given() -> str:
    return _chosen.get("address", os.environ.get("ALIQUOT_SCHEDULER", ""))


def _may_hold_a_secret(text: str) -> bool:
    return "@" in text or "?" in text


def _connect(text: str) -> None:
    if _may_hold_a_secret(text):
        raise ClusterError(
            "Give only the protocol, the host and the port. Credentials belong in Dask's settings."
        )
    with st.spinner("Connecting…"), cluster(text or None):
        _chosen["address"] = text
