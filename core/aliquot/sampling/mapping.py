"""Running a user's serial function on many blocks at once."""

from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial
from typing import TypeVar

import polars as pl

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Executor, Progress, cores
from aliquot.sampling.blocks import Blocks

T = TypeVar("T")


def map_blocks(
    blocks: Blocks,
    function: Callable[[pl.DataFrame], T],
    drawn: Integers,
    names: Sequence[str],
    *,
    parsed: bool,
    executor: futures.Executor | None,
    progress: Progress,
) -> list[T]:
    apply = partial(_apply, blocks, function, names, parsed)
    results = []
    for result in Executor.anywhere(executor=executor).map(apply, drawn.tolist()):
        results.append(result)
        progress("Running", len(results) / len(drawn))
    return results


def process_pool() -> futures.Executor:
    """Unlike the standard library's, it takes lambdas and functions from a notebook."""
    from loky import get_reusable_executor

    executor: futures.Executor = get_reusable_executor(cores())
    return executor


def _apply(
    blocks: Blocks,
    function: Callable[[pl.DataFrame], T],
    names: Sequence[str],
    parsed: bool,
    index: int,
) -> T:
    stored = blocks.read(index, names)
    try:
        return function(blocks.schema.parse(stored) if parsed else stored)
    except (Exception, pl.exceptions.PanicException) as error:
        error.add_note(f"This happened on block {index}.")
        raise
