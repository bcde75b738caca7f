"""Fitting members side by side, and following their average on the validation rows."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import Self

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning

from aliquot.engine.columns import Floats
from aliquot.engine.executor import Executor, Progress, cores, threads_for
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, first_line
from aliquot.io.matrices import Array
from aliquot.models.features import Matrix
from aliquot.models.holdout import Holdout
from aliquot.models.learners import Member, Tick, sharing_cores
from aliquot.models.meter import Meter
from aliquot.models.metrics import METRICS, Curve, Step
from aliquot.models.plan import Plan
from aliquot.models.settings import Settings, Target

_LATE_ROWS = 10_000

Watch = Callable[[Curve], object]
"""Called with the curve after each member. If it returns True, training ends with that batch."""
Span = tuple[float, float]
"""A stretch of the training blocks. A block's rows are in random order, so it may begin in one."""


@dataclass(frozen=True)
class Share:
    """A member's rows, for any worker to load."""

    loaders: list[Callable[[], pl.DataFrame]]
    span: Span
    """Counted from its own first block."""
    key: tuple[int, ...]
    """Tells it from the other members of its size."""

    @classmethod
    def of(cls, holdout: Holdout, blocks: Sequence[int], start: float, stop: float) -> Self:
        first = math.floor(start)
        own, into = blocks[first : math.ceil(stop)], round(1000 * (start - first))
        key = (own[0], into) if into else (own[0],)
        return cls(holdout.loaders(own), (start - first, stop - first), key)

    def load(self, threads: int) -> pl.DataFrame:
        frames: list[pl.DataFrame] = list(Executor(threads).map(call, self.loaders))
        ends = np.cumsum([0, *map(len, frames)])
        start, stop = np.interp(self.span, range(len(ends)), ends).round().astype(int)
        return pl.concat(frames)[start:stop]


@dataclass(frozen=True)
class Fitted:
    member: Member
    rows: int
    outputs: Floats
    """What it says of the validation rows."""


def fit_members(
    plan: Plan,
    shares: Sequence[Share],
    seed: int,
    executor: Executor,
    meter: Meter,
    validation: "Matrix | None" = None,
) -> Iterator[Fitted]:
    """One for each share that has rows."""
    ticks = [_no_tick if executor.cluster else meter.ticker(i) for i in range(len(shares))]
    fit = partial(_fit, plan, validation, seed, executor.workers)
    meter.progress(meter.stage, 0)
    with sharing_cores(executor.workers, "blas"):
        yield from filter(None, executor.map(fit, zip(shares, ticks, strict=True), meter.wait))


def _no_tick(done: float) -> None:
    """A worker of a cluster has no way to report."""


def _fit(
    plan: Plan, validation: "Matrix | None", seed: int, workers: int, task: tuple[Share, Tick]
) -> Fitted | None:
    (share, tick), threads = task, max(1, cores() // workers)
    if (rows := share.load(threads)).is_empty():
        return None
    own_seed = int(np.random.default_rng((seed, *share.key)).integers(2**31))
    with sharing_cores(workers if threads_for(rows.height) else cores(), "openmp"):
        member = plan.learner.fit(rows, plan.features, plan.target, own_seed, tick, threads)
        outputs = np.empty(0) if validation is None else member.outputs(validation)
    return Fitted(member, rows.height, outputs)


def _blocks_a_core(spans: Sequence[Span]) -> float:
    return sum(stop - start for start, stop in spans) / min(cores(), len(spans))


@dataclass
class Trainer:
    plan: Plan
    holdout: Holdout
    budget: int
    """How many of the training blocks may be used."""
    validation: pl.DataFrame
    settings: Settings
    start: float
    watch: Watch | None
    progress: Progress
    members: list[Member] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """scikit-learn's about those members. Each would repeat them, and the app would show none."""
    is_told_to_stop: bool = False
    seconds_a_block: float = math.inf
    """For one core, in the latest batch."""

    def __post_init__(self) -> None:
        self.blocks = self.holdout.training[: self.budget]
        self.curve = Curve(self.plan.metric.name)
        self._matrix = self.plan.features.transform(self.validation)
        self._target = self.plan.target.including(self.plan.target.classes_in(self.validation))
        self._truth = self._target.truth(self.validation)
        self._total = np.empty(0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    @property
    def validated(self) -> tuple[Target, Array, Floats]:
        """The validation rows' classes and truth, and what the members together say of them."""
        return self._target, self._truth, self._total / len(self.members)

    def add(self, spans: Sequence[Span]) -> None:
        """Average in a member for each span."""
        for fitted in self._fit(spans):
            self._take(fitted)

    def replace(self, spans: Sequence[Span]) -> None:
        """Start afresh, with a member for each span."""
        self.members, self.warnings = [], []
        self.add(spans)

    def try_alone(self, spans: Sequence[Span]) -> None:
        """A point on the curve for each span, unless the estimator cannot do with so few rows."""
        try:
            for fitted in self._fit(spans):
                self.members = []
                self._take(fitted)
        except AliquotError as error:
            if not isinstance(error.__cause__, ValueError):
                raise

    def last_rounds_gain(self) -> float:
        """The share of what the latest member has learnt that came in the last fifth of its boosting.

        It goes by the loss, as a score such as average precision moves too much by chance.
        """
        member, target, rows = self.members[-1], self._target, max(_LATE_ROWS, self.plan.least_rows)
        truth = self._truth[:rows]
        loss = partial(METRICS["log_loss" if target.is_classes else "rmse"].value, target, truth)
        constant = np.repeat(self.plan.constant[None], len(truth), axis=0)
        first = loss(target.spread(constant, self.plan.target.classes))
        stages = member.late_stages(self._matrix[:rows])
        early, last = (loss(target.spread(outputs, member.classes)) for outputs in stages)
        return (early - last) / (first - last) if last < first else 0

    def expected_seconds(self, spans: Sequence[Span]) -> float:
        return self.seconds_a_block * _blocks_a_core(spans)

    def _fit(self, spans: Sequence[Span]) -> Iterator[Fitted]:
        began, blocks = self.seconds, sum(stop - start for start, stop in spans)
        shares = [Share.of(self.holdout, self.blocks, *span) for span in spans]
        stage = f"Training {counted(len(spans), 'member')}"
        stage += f" on about {float(f'{blocks * self.plan.block_rows:.2g}'):,.0f} rows"
        meter = Meter(self.progress, stage, self.expected_seconds(spans))
        executor = Executor.anywhere(min(cores(), len(spans)))
        with warnings.catch_warnings(
            record=True, action="always", category=ConvergenceWarning
        ) as seen:
            seed = self.settings.seed
            yield from fit_members(self.plan, shares, seed, executor, meter, self._matrix)
        texts = (first_line(warning.message).rstrip(":") for warning in seen or ())  # type: ignore[arg-type]
        notes = [*self.warnings, *(f"scikit-learn warned: {text}." for text in texts)]
        self.warnings = list(dict.fromkeys(notes))
        self.seconds_a_block = (self.seconds - began) / _blocks_a_core(spans)

    def _take(self, fitted: Fitted) -> None:
        member, steps, earlier = fitted.member, self.curve.steps, self._target
        if (wider := earlier.including(member.classes)) != earlier:
            self._target, self._truth = wider, wider.truth(self.validation)
        outputs, rows = wider.spread(fitted.outputs, member.classes), fitted.rows
        if self.members:
            self._total = wider.spread(self._total, earlier.classes) + outputs
            rows += steps[-1].rows
        else:
            self._total = outputs
        self.members.append(member)
        score = partial(self.plan.metric.value, wider, self._truth)
        alone = score(outputs)
        together = score(self._total / len(self.members)) if self.members[1:] else alone
        step = Step(len(self.members), rows, self.seconds, together, alone)
        self.curve = Curve(self.curve.metric, (*steps, step))
        self.is_told_to_stop |= bool(self.watch and self.watch(self.curve) is True)
