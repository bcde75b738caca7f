"""Long work runs on a thread of the server's, so it outlives a rerun, a page change or a reload."""

import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable
from typing import Any, Generic, TypeVar

import streamlit as st

from aliquot.app.markdown import escape
from aliquot.engine.executor import Progress, cluster
from aliquot.errors import AliquotError, Cancelled, ClusterError, QueryError, RuleError

T = TypeVar("T")

_PATIENCE = 0.3
"""Work that ends within this many seconds shows no progress bar."""
_STANDING_BY = 3
"""For this many seconds more the page waits in place, which spares it a second run."""
_KEPT = 50
_jobs: dict[Hashable, "Job[Any]"] = {}
_lock = threading.Lock()
_chosen: dict[str, str] = {}
"""The scheduler that the user chose, for every tab."""


class Job(Generic[T]):
    result: T

    def __init__(self, key: Hashable, work: Callable[[Progress], T], latest: Any = None) -> None:
        self.key = key
        self.stage, self.done = "Starting", 0.0
        self.error: AliquotError | None = None
        self.is_cancelled = False
        self.latest = latest
        """For work that comes in steps, the last one so far."""
        self._thread = threading.Thread(target=self._run, args=[work, address()], daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self, seconds: float | None = _PATIENCE) -> None:
        self._thread.join(seconds)

    def cancel(self) -> None:
        self.is_cancelled = True

    def _run(self, work: Callable[[Progress], T], address: str | None) -> None:
        try:
            with cluster(address):
                self.result = work(self._report)
                if isinstance(self.result, Generator):
                    for step in self.result:
                        self.latest = step
        except AliquotError as error:
            self.error = error
        except BaseException as error:  # A panic of Polars' is no Exception.
            logging.getLogger(__name__).exception("A job failed")
            self.error = AliquotError(f"Aliquot failed unexpectedly: {error!r}.")

    def _report(self, stage: str, done: float) -> None:
        if self.is_cancelled:
            raise Cancelled("Stopped. Nothing was kept.")
        self.stage, self.done = stage, min(done, 1.0)


def start(key: Hashable, work: Callable[[Progress], T], latest: Any = None) -> Job[T]:
    """The job with this key, started now unless some tab has started it already.

    Work that is a generator is run to its end, and each thing it yields becomes `latest`.
    """
    with _lock:
        job = _jobs.pop(key, None) or Job(key, work, latest)
        _jobs[key] = job
        for old in [k for k, j in _jobs.items() if not j.is_running][:-_KEPT]:
            del _jobs[old]
        return job


def restart(key: Hashable, work: Callable[[Progress], T], latest: Any = None) -> Job[T]:
    forget(key)
    return start(key, work, latest)


def find(key: Hashable) -> Job[Any] | None:
    return _jobs.get(key)


def forget(key: Hashable) -> None:
    """Stop a job if it is running, and let `start` begin it afresh."""
    with _lock:
        job = _jobs.pop(key, None)
    if job:
        job.cancel()
        job.wait(None)


def _forget_failures() -> None:
    with _lock:
        for key in [key for key, job in _jobs.items() if job.error]:
            del _jobs[key]


def watch(job: Job[Any], meanwhile: Callable[[], None] | None = None) -> None:
    """Return if the job has ended. Else show its progress and `meanwhile`, and stop the page."""
    bar = st.empty()  # Always there, so that what follows keeps its place from run to run.
    job.wait()
    deadline = time.monotonic() + (0 if meanwhile else _STANDING_BY)
    while job.is_running and time.monotonic() < deadline:
        bar.progress(job.done, _status(job))
        job.wait(0.2)
    bar.empty()
    if job.is_running:
        place = st.container()
        if meanwhile:  # First, as `st.stop` would drop a click on Cancel that came during it.
            bar.progress(job.done, _status(job))
            meanwhile()
            bar.empty()
        with place:
            _progress(job)
        st.stop()


def awaited(job: Job[T]) -> T:
    """The job's result. The page stops here until there is one."""
    watch(job)
    if job.error:
        if not isinstance(job.error, RuleError | QueryError):
            st.button("Try again", on_click=forget, args=(job.key,))
        raise job.error
    return job.result


def result(key: Hashable, work: Callable[[Progress], T]) -> T:
    """The result of some work, which is done once."""
    return awaited(start(key, work))


def outcome(key: Hashable) -> Any:
    """The result of work that a button started, or None.

    It is given, or its failure shown, only once: what it says may not be true for long.
    """
    if (job := find(key)) is None:
        return None
    watch(job)
    forget(key)
    if job.error:
        show(job.error)
        return None
    return job.result


def show(error: AliquotError) -> None:
    (st.info if isinstance(error, Cancelled) else st.error)(escape(error))
    if isinstance(error, ClusterError):
        st.caption("To change the scheduler, or to do without, press Dask cluster in the sidebar.")


def _status(job: Job[Any]) -> str:
    return "Stopping…" if job.is_cancelled else f"{escape(job.stage)}… {job.done:.0%}"


@st.fragment(run_every=0.5)
def _progress(job: Job[Any]) -> None:
    if not job.is_running:
        st.rerun()
    st.progress(job.done, _status(job))
    st.button("Cancel", on_click=job.cancel, disabled=job.is_cancelled)


def address() -> str | None:
    """The Dask scheduler that jobs run on.

    None means this machine's threads. An address that may hold a secret is never used.
    """
    given = _given()
    return None if _may_hold_a_secret(given) else given or None


def scheduler_setting() -> None:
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
                _forget_failures()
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
