"""How large the members get, and how many there are.

Averaging mends the error that comes from chance, and only more rows mend what a member is too small
to learn. So pairs of members grow fourfold while that helps, and then more of that size are added
while that helps. Where growing would cost too much of what one model of all rows does, that model
is trained instead. Sizes are counted in blocks.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from aliquot.engine.executor import current_cluster
from aliquot.engine.formatting import format_bytes, parse_bytes
from aliquot.engine.limits import machine_memory
from aliquot.models.trainer import Span, Trainer

_FACTOR = 4
_FIRST_SHARE, _FIRST_ROWS = 1 / 200, (25_000, 100_000)
_TRIAL_SHARE = 1 / 4
"""Of the training rows, for all the pairs together."""
_FEWEST_ROWS, _QUICK_ROWS = 100, 100_000
_UNFINISHED, _LARGER_STEP = 0.01, 0.2
_TOLD, _OUT_OF_TIME = "it was told to stop", "the time was spent"


def grow(trainer: Trainer, notes: list[str]) -> str:
    """Train until there is a reason to stop, and return that. `notes` get what limited the score."""
    total, plan, batch = len(trainer.blocks), trainer.plan, trainer.settings.batch
    if trainer.settings.member_rows:
        shares = np.array_split(np.arange(total), max(1, total // plan.blocks_read))
        return _average(trainer, [(int(own[0]), int(own[-1]) + 1) for own in shares], batch)

    memory = _memory(trainer)
    largest = min(total, max(memory / plan.row_bytes, _FEWEST_ROWS) / plan.block_rows)
    sizes = _trial_sizes(trainer, largest)
    for size in sizes:
        pair: list[Span] = [(0, size), (size, 2 * size)]
        if reason := _interruption(trainer, pair):
            return reason
        trainer.replace(pair)
        if size > sizes[0] and not trainer.curve.larger_members_help(trainer.settings.tolerance):
            fitting = max(1, min(batch, int(largest / size)))
            spans = list(pairwise(np.linspace(2 * size, total, int(total / size) - 1)))
            return _average(trainer, spans, fitting, "neither more nor larger members helped")
    if not sizes:
        trainer.try_alone([(0, size) for size in _curve_sizes(largest, plan.block_rows)])

    spans = list(pairwise(np.linspace(0, total, math.ceil(total / largest) + 1)))
    while reason := _interruption(trainer, spans[:1]):
        size = _seconds_left(trainer) / trainer.seconds_a_block
        if reason == _TOLD or size * plan.block_rows < 2 * trainer.curve.steps[-1].rows:
            return reason
        trainer.replace([(0, size)])
    _take_larger_steps(trainer, notes)
    trainer.replace(spans[:1])
    if spans[1:]:
        notes.append(
            f"{format_bytes(memory)} of memory holds only {largest * plan.block_rows:,.0f} rows for a "
            "member, and larger ones may score better. Raise the option memory, or drop features."
        )
    return _average(trainer, spans[1:], 1)


def _memory(trainer: Trainer) -> float:
    if trainer.settings.memory:
        return parse_bytes(trainer.settings.memory)
    cluster = current_cluster()
    return min(machine_memory(), cluster.worker_memory() if cluster else math.inf) / 2


def _trial_sizes(trainer: Trainer, largest: float) -> list[float]:
    """None if the table is too small, or the memory, for two sizes to be compared."""
    total, plan = len(trainer.blocks), trainer.plan
    rows = float(np.clip(_FIRST_SHARE * total * plan.block_rows, *_FIRST_ROWS))
    sizes = [max(rows, plan.least_rows) / plan.block_rows]
    while 2 * sum(sizes) <= _TRIAL_SHARE * total and 2 * sizes[-1] <= largest:
        sizes.append(_FACTOR * sizes[-1])
    return sizes[:-1] if len(sizes) > 2 else []


def _curve_sizes(largest: float, block_rows: float) -> list[float]:
    """The members that a small table trains only for its curve. Each has a fixed cost too."""
    if largest * block_rows > _QUICK_ROWS:
        return [largest / 10]
    first = max(largest / _FACTOR**3, min(_FEWEST_ROWS / block_rows, largest / _FACTOR))
    return [first, math.sqrt(first * largest)]


def _take_larger_steps(trainer: Trainer, notes: list[str]) -> None:
    """If boosting ran out of rounds before it overfitted a small member, it will on a large one."""
    settings, plan = trainer.settings, trainer.plan
    is_default = settings.model == "boosting" and not settings.params and not plan.features.sparse
    if not (is_default and trainer.members) or len(trainer.members[-1].classes) == 1:
        return
    if trainer.last_rounds_gain() > _UNFINISHED:
        trainer.plan = replace(plan, learner=plan.learner.with_params(learning_rate=_LARGER_STEP))
        notes.append(
            "Boosting was still improving in its last rounds, so its learning rate was doubled to "
            f"{_LARGER_STEP}. More rounds may score better still: raise the parameter max_iter."
        )


def _average(
    trainer: Trainer, spans: Sequence[Span], batch: int, level: str = "the score had levelled off"
) -> str:
    """Add members while that helps."""
    for first in range(0, len(spans), batch):
        own = spans[first : first + batch]
        if trainer.members and trainer.curve.has_levelled(trainer.settings.tolerance, batch):
            return level
        if reason := _interruption(trainer, own):
            return reason
        trainer.add(own)
    if len(trainer.blocks) < len(trainer.holdout.training):
        return "the share of rows was spent"
    if trainer.holdout.lacks_rows:
        return "the sample was spent, and its source has changed or is gone"
    return "every training row was used"


def _interruption(trainer: Trainer, spans: Sequence[Span]) -> str | None:
    """Why not to train these members. There is no reason before there is a model."""
    if not trainer.members:
        return None
    if trainer.is_told_to_stop:
        return _TOLD
    return _OUT_OF_TIME if trainer.expected_seconds(spans) > _seconds_left(trainer) else None


def _seconds_left(trainer: Trainer) -> float:
    seconds = trainer.settings.seconds
    return math.inf if seconds is None else seconds - trainer.seconds
