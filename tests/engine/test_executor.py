"""Tasks never wait for each other."""

from threading import Barrier, Event
from types import SimpleNamespace

import pyarrow as pa

from aliquot.engine.executor import Executor
from aliquot.sampling.packed_batch import Stack

PATIENCE = 30


def test_two_batches_are_parsed_at_once():
    both_inside = Barrier(2, timeout=PATIENCE)
    column = SimpleNamespace(parse=lambda cells: both_inside.wait())
    stacks = [Stack([0], column, pa.array([1])) for _ in range(2)]
    assert set(Executor(2).map(lambda stack: stack.parsed, stacks)) == {0, 1}


def test_a_task_may_close_its_own_results_as_the_garbage_collector_would():
    first_taken, closed = Event(), Event()

    def task(number):
        if number == 1:
            first_taken.wait(PATIENCE)
            results.close()
            closed.set()

    results = Executor(2).map(task, range(3))
    next(results)
    first_taken.set()
    assert closed.wait(PATIENCE)
