"""Running pure functions over many pieces of work, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, float], None]
"""Called with what is being done and the share finished. It may raise `Cancelled`."""


def silent(stage: str, done: float) -> None:
    """The progress callback that shows nothing."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Report one step's progress as the stretch from `start` to `end` of a longer job."""
    return lambda stage, done: progress(stage, start + (end - start) * min(done, 1.0))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Runner:
    """Runs tasks on an executor, or on `workers` threads of its own."""

    workers: int = cores()
    executor: Executor | None = None

    def run(self, tasks: Iterable[Callable[[], T]]) -> Generator[T]:
        """Yield the tasks' results in order, taking only as many tasks as keep the workers busy.

        Once the generator is closed or has raised, no task is running any more.
        """
        executor = self.executor or ThreadPoolExecutor(self.workers)
        pending: deque[Future[T]] = deque()
        try:
            for task in tasks:
                pending.append(executor.submit(task))
                if len(pending) > self.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])
            if executor is not self.executor:
                executor.shutdown()
