"""A Dask cluster as the place where tasks run. Dask schedules them, and reruns a lost worker's."""

import atexit
import logging
import math
import pickle
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any, Generic, TypeVar

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker
from polars.exceptions import PanicException

from aliquot.errors import AliquotError, ClusterError, first_line

T = TypeVar("T")

PATIENCE = 60.0
"""How many seconds a cluster may be without workers."""
_CONNECTING, _POLLING = 10, 2
_MUST_MATCH = ("aliquot", "polars", "numpy", "scikit-learn")
"""Another release of these would give other random numbers, hashes or models."""
_LARGE = 2**20

_clients: dict[str, Any] = {}
_connecting = threading.Lock()
_warned: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("warned", default=None)


@dataclass(frozen=True)
class Cluster:
    client: Any

    @classmethod
    def at(cls, scheduler: Any) -> "Cluster":
        """Connect to a scheduler's address, a Dask cluster object, or a client."""
        if isinstance(scheduler, Client):
            return cls(scheduler)
        address = getattr(scheduler, "scheduler_address", scheduler)
        with _connecting:
            if address not in _clients or _clients[address].status != "running":
                _clients[address] = _connect(scheduler)
        return cls(_clients[address])

    def threads(self) -> int:
        """How many tasks can run at once. It waits for a first worker."""
        deadline = time.monotonic() + PATIENCE
        while not (workers := self._ask(self.client.nthreads)):
            if time.monotonic() > deadline:
                raise ClusterError(
                    "The Dask cluster has no workers. Start some with `dask worker`."
                )
            time.sleep(0.2)
        return int(sum(workers.values()))

    def worker_memory(self) -> float:
        """The least that a worker may use, in bytes."""
        self.threads()
        workers = self._ask(partial(self.client.scheduler_info, n_workers=-1))["workers"].values()
        return min((own["memory_limit"] or math.inf for own in workers), default=math.inf)

    def submitter(self, function: Callable[[Any], T]) -> Callable[[Any], "Pending[T]"]:
        """What starts `function` on one item. It is pickled once, and a worker loads it once."""
        shared = _pickled(function)
        if len(shared) > _LARGE:
            # Scattered data would be lost with its workers, while the scheduler keeps a task's.
            shared = self._submit(bytes, shared)
        run = partial(self._submit, _aliquot_task, _releases(), shared)
        return lambda item: Pending(self, run(_pickled(item)))

    def _submit(self, function: Callable[..., bytes], *arguments: object) -> Any:
        # A slice of a frame in this process has no other way to a worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
            return self._ask(partial(self.client.submit, function, *arguments, pure=False))

    def _ask(self, request: Callable[[], Any]) -> Any:
        try:
            return request()
        except Exception as error:
            if isinstance(error, OSError) or self.client.status != "running":
                raise _lost() from None
            raise


@dataclass(frozen=True)
class Pending(Generic[T]):
    cluster: Cluster
    future: Future[Any]

    def cancel(self) -> bool:
        """Dask would forget a running task and leave it writing, so each is waited for."""
        return False

    def done(self) -> bool:
        """It raises if the cluster is lost, as the task would then never end."""
        return bool(self.future.done()) or not self.cluster.threads()  # type: ignore[no-untyped-call]

    def result(self) -> T:
        result: T
        result, warned = pickle.loads(self._wait())
        for text, category in warned:
            warnings.warn(text, category, stacklevel=1)
        return result

    def _wait(self) -> Any:
        while True:
            try:
                return self.future.result(_POLLING)
            except TimeoutError:
                # The task may have failed in another way since the wait ran out.
                error = self.future.status == "error" and self.future.exception()  # type: ignore[no-untyped-call]
                if isinstance(error, TimeoutError):
                    raise
                self.cluster.threads()
            except CancelledError:
                raise _lost() from None
            except KilledWorker:
                raise ClusterError(
                    "One task outlived several Dask workers, most likely for want of memory. "
                    "Lower the option memory, or give each worker thread more."
                ) from None
            except _Panic as panic:
                raise PanicException(*panic.args) from panic
            except ModuleNotFoundError as error:
                raise ClusterError(f"A Dask worker lacks {error.name}. Install it there.") from None
            except AliquotError as error:
                if type(error.__cause__) is FileNotFoundError:
                    raise ClusterError(
                        f"{error} A Dask worker met this. Workers must see the same files under "
                        "the same paths: use s3:// or a shared disk."
                    ) from None
                raise


class _Panic(Exception):
    """A panic of Polars' on its way from a worker. Dask loses what is not an `Exception`."""


def _connect(scheduler: Any) -> Any:
    """Given a cluster object rather than its address, Dask knows not to reconnect once it closes."""
    try:
        client = Client(scheduler, timeout=_CONNECTING, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler ({first_line(error)}). Give the address that "
            "`dask scheduler` prints, such as tcp://10.0.0.5:8786."
        ) from None
    atexit.register(_close, client)
    return client


def _close(client: Any) -> None:
    # If its scheduler went first, the client is trying to reconnect, and logs being interrupted.
    logging.getLogger("distributed.client").disabled = True
    client.close()


def _lost() -> ClusterError:
    return ClusterError("The Dask scheduler, or the work on it, was lost. Nothing was committed.")


def _pickled(value: object) -> bytes:
    """Bytes pass through Dask as they are; it would search anything else for its own objects."""
    return bytes(cloudpickle.dumps(value))


@lru_cache(1)
def _releases() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _MUST_MATCH)


_loaded = lru_cache(2)(pickle.loads)


def _aliquot_task(releases: str, function: bytes, item: bytes) -> bytes:
    if releases != _releases():
        raise ClusterError(f"A Dask worker has {_releases()}. Install {releases} there.")
    if not isinstance(warnings.showwarning, _WarningCollector):
        warnings.showwarning = _WarningCollector(warnings.showwarning)
    warned: list[tuple[str, type[Warning]]] = []
    token = _warned.set(warned)
    try:
        return _pickled((_loaded(function)(pickle.loads(item)), warned))
    except PanicException as panic:
        raise _Panic(*panic.args).with_traceback(panic.__traceback__) from None
    finally:
        _warned.reset(token)


@dataclass(frozen=True)
class _WarningCollector:
    """Keeps a task's warnings for the client. `catch_warnings` cannot: it is not thread-safe."""

    otherwise: Callable[..., None]

    def __call__(
        self, message: Warning | str, category: type[Warning], *where: Any, **more: Any
    ) -> None:
        if (warned := _warned.get()) is None:
            self.otherwise(message, category, *where, **more)
        else:
            warned.append((str(message), category))
