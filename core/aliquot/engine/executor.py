"""Running pure functions over many tasks, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from threading import get_ident
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self, TypeAlias, TypeVar

from aliquot.errors import ClusterError, needing_extra

if TYPE_CHECKING:
    from distributed import Client, deploy

    from aliquot.engine.cluster import Cluster


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def _is_scheduler(given: object) -> bool:
    return isinstance(given, str | None) or hasattr(given, "scheduler_info")


Scheduler: TypeAlias = Annotated[
    "str | Client | deploy.cluster.Cluster | None",
    _is_scheduler,
    "a Dask scheduler's address, or a client or a cluster object of Dask's",
]
THREADS = "threads"
_cluster: "ContextVar[Cluster | None]" = ContextVar("cluster", default=None)

Progress = Callable[[str, float], None]
"""Called with what is being done and the share finished. It may raise `Cancelled`."""


def silent(stage: str, done: float) -> None:
    """The progress callback that shows nothing."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Report one step's progress as the stretch from `start` to `end` of a longer job."""
    return lambda stage, done: progress(stage, start + (end - start) * min(done, 1.0))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(rows: int) -> int:
    """For a task on each column. Short ones are mostly Python's work, which threads slow down."""
    return cores() if rows > 50_000 else 0


@contextmanager
def cluster(scheduler: Scheduler) -> Iterator[None]:
    """Run the block's work on a Dask cluster. None changes nothing, and "threads" stays here."""
    if scheduler is None or scheduler == THREADS:
        chosen = _cluster.get() if scheduler is None else None
    else:
        with needing_extra("dask", "A scheduler"):
            from aliquot.engine.cluster import Cluster
        chosen = Cluster.at(scheduler)
    token = _cluster.set(chosen)
    try:
        yield
    finally:
        _cluster.reset(token)


def current_cluster() -> "Cluster | None":
    return _cluster.get()


class _Pending(Protocol[T_co]):
    def result(self) -> T_co: ...
    def cancel(self) -> bool: ...
    def done(self) -> bool: ...


@dataclass(frozen=True)
class Executor:
    """Where tasks run: on `workers` threads of its own or, with 0, on the caller's."""

    workers: int = cores()
    pool: futures.Executor | None = None
    """The user's own, in place of those threads."""
    cluster: "Cluster | None" = None

    @classmethod
    def anywhere(cls, workers: int = cores(), pool: futures.Executor | None = None) -> Self:
        """On the cluster, if any: for tasks that use only shared storage, and return little."""
        return cls(workers, pool, None if pool else current_cluster())

    def call(self, task: Callable[[Progress], T], progress: Progress = silent) -> T:
        """One task: on this very thread, or on a cluster's worker, which reports no progress."""
        return self.cluster.submitter(task)(silent).result() if self.cluster else task(progress)

    def map(
        self,
        function: Callable[[Any], T],
        items: Iterable[Any],
        wait: Callable[[], object] | None = None,
    ) -> Generator[T]:
        """Yield the results in order, taking only as many items as keep the workers busy.

        Once the generator is closed or has raised, no task is running any more. `wait` is called
        over and over while the next result is not ready, and should take a moment.
        """
        if not self.workers:
            yield from map(function, items)
            return
        pending: deque[_Pending[T]] = deque()
        submit: Callable[[Any], _Pending[T]]

        def oldest() -> T:
            while wait and not pending[0].done():
                wait()
            return pending.popleft().result()

        own_threads = set[int]()
        with ExitStack() as stack:
            if self.cluster:
                # Each worker thread has its next task at hand while a result travels.
                submit, ahead = self.cluster.submitter(function), 2 * self.cluster.threads()
            else:
                pool = self.pool or futures.ThreadPoolExecutor(
                    self.workers, initializer=lambda: own_threads.add(get_ident())
                )
                if pool is not self.pool:
                    # The garbage collector may close this generator where a join would deadlock.
                    stack.callback(pool.shutdown, wait=False)
                submit, ahead = (lambda item: pool.submit(function, item)), self.workers
            stack.callback(_abandon, pending, own_threads)
            for item in items:
                pending.append(submit(item))
                if len(pending) > ahead:
                    yield oldest()
            while pending:
                yield oldest()


def _abandon(pending: Iterable[_Pending[Any]], own_threads: set[int]) -> None:
    with suppress(ClusterError):
        started = [task for task in pending if not task.cancel()]
        if get_ident() in own_threads:
            return  # The garbage collector runs inside a task, which must not wait for itself.
        for running in started:
            try:
                running.result()
            except (ClusterError, KeyboardInterrupt):
                raise  # The others would only keep us waiting as long again.
            except BaseException:  # A panic of Polars' is no Exception.
                continue
