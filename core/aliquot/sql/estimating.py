"""A plan as one aggregate: all its queries read the same blocks, and stop together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import numpy as np
from propcache.api import cached_property

from aliquot.engine.executor import Progress
from aliquot.engine.results import Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import LimitError, QueryError
from aliquot.sampling.aggregate import Aggregate, Batch, Execution, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import BLOCK
from aliquot.sql import exact, remainder, replicates
from aliquot.sql.answer import Answer, Answering, State
from aliquot.sql.exact_rows import ExactRows
from aliquot.sql.matching import Matched, Matches
from aliquot.sql.plan import Plan
from aliquot.sql.query import BOUNDED, TOTALS, Measure
from aliquot.sql.remainder import Groups, Shown

_BATCH_ROWS, _JOINED_BATCH_ROWS = 250_000, 10**6
"""Each batch costs a DuckDB query, and with joins a scan of the other tables."""
_FEW_GROUPS, _MOST_GROUPS = 300, 10_000
"""Few are replicated at every look, and more only once they are about precise enough."""
_TOO_MANY = "it has too many groups for a sample"

States = tuple[State, ...] | ExactRows | None
"""Each query's state, or the whole SELECT's exact rows. None if there are too many groups."""


@dataclass(frozen=True)
class Outcome:
    """What one look has found."""

    answers: Sequence[Answer]
    """For each query. They have no values before the first look, or if DuckDB ran the whole."""
    groups: Groups | None = None
    ran: ExactRows | None = None
    """What DuckDB gave for the whole SELECT."""
    reason: str | None = None
    """Why no sample will do."""

    @property
    def exact(self) -> bool:
        return bool(
            self.ran is not None or (all(a.exact for a in self.answers) and not self.reason)
        )

    @property
    def has_values(self) -> bool:
        return self.ran is not None or (all(a.bands for a in self.answers) and not self.reason)

    @property
    def rows_read(self) -> int:
        return max(a.rows_read for a in self.answers) if self.ran is None else self.ran.rows_read

    @property
    def unseen_rows(self) -> int:
        return max(answer.unseen_rows for answer in self.answers)

    @property
    def shown(self) -> Shown:
        if isinstance(self._shown, QueryError):
            raise self._shown
        return self._shown

    @property
    def is_shown(self) -> bool:
        """Whether it has rows. The remainder may fail on estimates, as on the root of a negative."""
        return self.has_values and isinstance(self._shown, Shown)

    @cached_property
    def _shown(self) -> Shown | QueryError:
        if self.groups is None:
            return remainder.of_query(self.answers[0])
        if self.ran is not None:
            return remainder.of_exact(self.groups.remainder, self.ran.rows)
        try:
            return self.groups.shown()
        except QueryError as error:
            return error


class Estimating(Aggregate[States, Outcome]):
    def __init__(self, blocks: Blocks, plan: Plan) -> None:
        self.blocks, self.plan = blocks, plan
        self._parts = [Answering(blocks, query) for query in plan.queries]
        self._first = [Execution.start(blocks, part).result for part in self._parts]
        """Before any block is read. One that is exact by then is never sampled."""
        operands = plan.remainder.operands if plan.remainder else ()
        self._operands = [
            [i for own, i in operands if own == number]
            for number, grouping in enumerate(plan.groupings)
            for _ in grouping.queries
        ]
        self.columns = list({name: None for part in self._parts for name in part.columns or ()})
        is_joined = any(query.joins for query in plan.queries)
        self.batch_rows = _JOINED_BATCH_ROWS if is_joined else _BATCH_ROWS

    def initial(self, no_rows: Batch) -> States:
        return tuple(part.initial(no_rows) for part in self._parts)

    def partial(self, batch: Batch) -> States:
        has_tail = any(part.tail_places.height for part in self._parts)
        read = cache(lambda: batch.arrow(None if has_tail else self.columns))

        def state(part: Answering, first: Answer, operands: list[int]) -> State:
            if first.exact:
                return part.initial(batch)
            own = replace(batch, tail_places=part.tail_places, read_arrow=lambda _: read())
            matched = cast(Matched, part.partial(own))
            rows = replace(matched.rows, places=None)
            if operands:
                rows = replicates.in_buckets(matched.rows, read().num_rows, batch.index)
            return replace(matched, rows=rows)

        return self._unless_too_many(map(state, self._parts, self._first, self._operands))

    def fold(self, states: Iterator[States]) -> States:
        found = list(states)
        if None in found:
            return None
        each = zip(self._parts, zip(*cast(list[tuple[State]], found), strict=True), strict=True)
        return self._unless_too_many(part.fold(iter(own)) for part, own in each)

    def _unless_too_many(self, states: Iterator[State]) -> States:
        """A whole SELECT may have any number of groups, as DuckDB can run it."""
        try:
            return tuple(states)
        except LimitError:
            if self.plan.remainder is None:
                raise
            return None

    def result(self, state: States, sample: Sample) -> Outcome:
        plan, rest = self.plan, self.plan.remainder
        if not isinstance(state, tuple):
            unread = [Answer(first.matcher, first.keys, exact=True) for first in self._first]
            if state is None or rest is None:
                return Outcome(unread, reason=_TOO_MANY)
            return Outcome(unread, Groups(plan, rest, unread, ()), ran=state)
        answers, matches = [], list[Matches | None]()
        for part, first, own, operands in zip(
            self._parts, self._first, state, self._operands, strict=True
        ):
            drawn, found = _with_tail_of(part, sample), None
            if not isinstance(own, Matched):
                answer = part.result(own, drawn)
            elif first.exact or not sample.rows:
                answer = first
            else:
                answer = part.answer(found := Matches(part.matcher, own, drawn))
                answer = _with_null_sums(answer, own) if rest and answer.rows_read else answer
            answers.append(answer)
            matches.append(found if operands and answer.rows_read and not answer.exact else None)
        reason = next((answer.reason for answer in answers if answer.reason), None)
        if rest is None or reason or not all(answer.bands for answer in answers):
            return Outcome(answers, reason=reason)
        groups = Groups(plan, rest, answers, matches)
        return Outcome(answers, groups, reason=self._objection(groups))

    def _objection(self, groups: Groups) -> str | None:
        """Why the remainder cannot be trusted with these groups, if it cannot."""
        for answer, operands in zip(groups.answers, self._operands, strict=True):
            if answer.unseen_rows and not groups.largest_unseen:
                return "a group that the sample has missed could change its other rows"
            statistics = {measure.statistic for measure in answer.query.measures}
            is_from_tail = answer.exact and answer.rows_read and not answer.scanned
            if is_from_tail and (
                statistics & {"median", "quantile", "mad"} or not groups.remainder.is_literal
            ):
                return "it matches too few rows for a sample"
            if answer.matches_nothing and not groups.remainder.is_literal:
                return "it matches too few rows for a sample"  # Of no rows, count_if is null.
            for number in operands:
                measure, bands = answer.query.measures[number], answer.bands[number]
                if measure.statistic in BOUNDED and (bands.low < bands.high).any():
                    return f"it computes with {measure.label}, for which a sample gives no interval"
        return _TOO_MANY if groups.count > _MOST_GROUPS else None

    def shortfall(self, result: Outcome, rule: StoppingRule) -> float:
        """The remainder is run only once the measures themselves leave it a chance."""
        if not result.has_values or any(
            a.matches_nothing for a in result.answers if self.plan.remainder
        ):
            return math.inf
        if (groups := result.groups) and result.ran is None:
            rest, first = groups.remainder, result.answers[: len(self.plan.groupings[0].queries)]
            if rest.shows_every_group and rest.plain:
                own = max(rule.shortfall(a.bands[i]) for a in first for i in rest.plain.values())
                if own > 1:
                    return self._beyond_the_sample(first[0], rule) or own
                if not rest.operands:
                    return own
            if groups.count > _FEW_GROUPS:
                pairs = zip(result.answers, self._operands, strict=True)
                answer, numbers = max(pairs, key=lambda pair: bool(pair[1]) * pair[0].keys.height)
                if (best := min(rule.shortfall(_narrowest(answer.bands[i])) for i in numbers)) > 1:
                    return best
        return result.shown.shortfall(rule) if result.is_shown else math.inf

    def _beyond_the_sample(self, answer: Answer, rule: StoppingRule) -> float | None:
        """How many times the rows a join's totals need at least, if the blocks have too few.

        A look at a join is dear, and a total's error is at least one over the root of its rows.
        """
        has_total = any(measure.statistic in TOTALS for measure in answer.query.measures)
        if not (answer.query.joins and has_total and rule.rel_error) or rule.abs_error:
            return None
        times = 1 / rule.rel_error**2 / (answer.group_rows + 1)
        return times if times * answer.rows_read > self.blocks.sizes.sum() else None

    def is_certain(self, result: Outcome) -> bool:
        return result.exact

    def needs_every_row(self, result: Outcome) -> bool:
        return result.reason is not None

    def finish(self, run: Execution[States, Outcome], progress: Progress) -> States:
        """DuckDB runs the text as it was written, unless a cluster can share the work."""
        rest, executor, found = self.plan.remainder, run.executor, run.result
        state: States
        if rest is None or (
            rest.is_literal
            and found.reason is None
            and all(exact.is_shared(part.matcher, executor) for part in self._parts)
        ):
            state = tuple(exact.compute(part.matcher, executor, progress) for part in self._parts)
        else:
            reason = found.reason or (found.groups and found.groups.failure())
            state = rest.select.run(self.blocks, reason or None, executor, progress)
        for part, answer in zip(self._parts, found.answers, strict=True):
            part.record(answer, executor, progress)
        return state


def _with_null_sums(answer: Answer, drawn: Matched) -> Answer:
    """To SQL the sum of no values is null, and so far some groups have shown none."""

    def of(measure: Measure, bands: Intervals) -> Intervals:
        if measure.statistic != "sum" or bands.value.all():
            return bands
        names, is_empty = answer.query.names_of(measure), np.ones(len(bands.value), bool)
        for rows in (drawn.rows, answer.matcher.tail.rows):
            is_empty[rows.having(names).groups] = False
        return replace(bands, value=np.where(is_empty, np.nan, bands.value))

    return replace(answer, bands=list(map(of, answer.query.measures, answer.bands)))


def _with_tail_of(part: Answering, sample: Sample) -> Sample:
    """Each query evaluates the extreme rows of its own columns exactly."""
    drawn = np.isin(part.tail_places[BLOCK].to_numpy(), sample.blocks)
    return replace(sample, tail_rows=len(drawn), tail_rows_drawn=int(drawn.sum()))


@np.errstate(all="ignore")
def _narrowest(bands: Intervals) -> Intervals:
    width = np.nan_to_num((bands.high - bands.low) / np.abs(bands.value), nan=np.inf)
    return Intervals(*(part[np.argsort(width)[:1]] for part in bands.parts))
