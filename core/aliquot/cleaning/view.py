"""A dataset seen through rules. Nothing is rewritten: each block is cleaned as it is read.

`sizes` still counts the rows before cleaning, which is what estimates scale up by. The dirty table's
statistics are handed on only for columns that no rule touched, and only if no row is dropped.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.cleaning.cleaner import Cleaner, Outcome
from aliquot.cleaning.compiler import CompiledRules, Mode
from aliquot.cleaning.fitting import Training, compile_rules, remember
from aliquot.cleaning.provenance import followed_by
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Filter, Rename
from aliquot.cleaning.table import CleanedTable
from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.results import Figure
from aliquot.io.schema import CleanedBy
from aliquot.io.table import Table
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.groups import KnownValues
from aliquot.sampling.packing import to_arrow
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.sql.expression_stats import find
from aliquot.sql.query import Expression


class CleanedBlocks(Blocks):
    """Blocks under `compiled` rules. `of` makes them from rules as users give them."""

    given: Rules
    rules: Rules
    compiled: CompiledRules

    @classmethod
    def of(
        cls,
        blocks: Blocks,
        rules: Rules | None = None,
        mode: Mode = "audit",
        progress: Progress = silent,
    ) -> "CleanedBlocks":
        """Any blocks under the rules that they have, if any, and then under these.

        By default the further `rules` only flag cells.
        """
        given = blocks.given if blocks.is_cleaned else Rules()
        earlier = blocks.compiled or CompiledRules(blocks.schema)
        if rules:
            earlier = compile_rules(blocks.base, earlier.continued(mode), rules, progress=progress)
        return cls(blocks.base, given if rules is None else given + rules, earlier)

    def __init__(self, base: Blocks, given: Rules, compiled: CompiledRules) -> None:
        self._base, self.given, self.compiled = base, given, compiled
        self.rules = Rules(compiled.rules, given.thresholds)
        self.folder, self.name, self.paths = base.folder, base.name, base.paths
        self.manifest, self.sizes, self.run = base.manifest, base.sizes, base.run
        self.schema, self.records = compiled.schema, base.records
        self.table_rows, self.source = base.table_rows, base.source
        self.definition = repr(compiled.rules)
        self.keeps_every_row = compiled.keeps_every_row
        self._cleaners: dict[tuple[tuple[str, ...], bool], Cleaner] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the compiled rules, and has nothing to learn or to search again."""
        return CleanedBlocks, (self.base, self.given, self.compiled)

    @property
    def base(self) -> Blocks:
        return self._base

    @property
    def has_learned(self) -> bool:
        return self.given.rules != self.rules.rules

    def fitted_on(self, training: Training) -> "CleanedBlocks":
        compiled = compile_rules(self.base, CompiledRules(self.base.schema), self.given, training)
        return CleanedBlocks(self.base, self.given, compiled)

    def filtered(self, where: str) -> "CleanedBlocks":
        self.compiled.condition(where)  # A mistake is named here, where no rule gets the blame.
        return self.of(self, Rules().add(do="filter", where=where), "clean")

    def fingerprint(self) -> str:
        # Where all rules clean, it makes no difference in how many steps they were given.
        mode = self.compiled.mode
        cleaning = self.compiled.cleaning * (mode != "clean")
        described = f"{self.base.fingerprint()} {mode} {cleaning} {self.definition}"
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    def is_all(self, drawn: Integers) -> bool:
        """Whether these blocks hold every row of the table."""
        return len(drawn) == len(self) and self.is_complete

    def cleaner(self, names: Sequence[str], *, flags: bool = False) -> Cleaner:
        key = tuple(names), flags
        if key not in self._cleaners:
            self._cleaners[key] = Cleaner.of(self.compiled, names, flags=flags)
        return self._cleaners[key]

    def clean(self, indices: Integers, names: Sequence[str], *, flags: bool = False) -> Outcome:
        """Some blocks cleaned as one batch, with `ROW`."""
        cleaner = self.cleaner(names, flags=flags)
        return cleaner.run(self.base.collect(indices, [*cleaner.inputs, ROW]))

    def address(self) -> None:
        return None

    def original(self) -> None:
        return None

    def cleanings(self) -> list[CleanedBy]:
        return followed_by(self.base, self.compiled)

    def whole(self) -> Table:
        if self.is_complete:
            return self
        return CleanedTable(self.base.whole(), self.compiled, self.schema.names)

    def projected(self, names: Sequence[str]) -> Table | None:
        return None if self.is_complete else self.whole().projected(names)

    def _cleaned(self, indices: Integers, names: Sequence[str]) -> pl.DataFrame:
        return self.clean(indices, names).rows[list(names)]

    def read(self, index: int, names: Sequence[str]) -> pl.DataFrame:
        return self._cleaned(np.array([index]), names or [ROW])

    def read_parsed(self, indices: Integers, names: Sequence[str]) -> pa.Table:
        return to_arrow(self.schema.parse(self._cleaned(indices, names)))

    def collect(self, indices: Integers | Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        runs = self.in_runs(np.array(list(indices), np.int64)) or [np.empty(0, np.int64)]
        executor = Executor() if len(runs) > 1 else Executor(0)
        return pl.concat(executor.map(partial(self._cleaned, names=names), runs))

    def check_files(self) -> None:
        self.base.check_files()

    @property
    def n_rows(self) -> int:
        """Rules that drop rows make this a pass over the columns that they look at."""
        if self.keeps_every_row:
            return self.base.n_rows
        return remember(("rows", self.fingerprint()), lambda: execute(self, _RowCount()))

    @cached_property
    def stats(self) -> BlockStats:
        """Of those columns alone that have `known_stats`."""
        intact = [name for name in self.schema.names if self.known_stats(name)]
        origins = {name: (self.base.stats, self.stored_as(name)) for name in intact}
        return BlockStats.picked(self.schema.select(intact), origins)

    @cached_property
    def distinct(self) -> dict[str, Figure]:
        """Likewise."""
        return {name: own for name in self.schema.names if (own := self.known_distinct(name))}

    def recorded_tails(self) -> dict[str, tuple[pl.DataFrame, Range]]:
        """For changed columns that an estimate has measured: their extreme rows, and the others' range."""
        changed = (name for name in self.schema.of_kind("number") if not self.is_stored(name))
        found = {name: find(self, Expression.parse(name, self.schema.parsed)) for name in changed}
        return {name: (own.tail_rows, own.stats.rest_range) for name, own in found.items() if own}

    def is_stored(self, name: str | None) -> bool:
        return name is not None and self.compiled.slots[name].key not in self.compiled.edited

    def filters_on_base(self, names: Sequence[str]) -> list[str] | None:
        rules, stored = self.compiled.rules, self.base.schema.names
        # Either could make a condition's names mean other columns.
        has_namesakes = len({*map(str.lower, stored)}) < len(stored)
        if has_namesakes or any(isinstance(rule, Rename) for rule in rules):
            return None
        needed = [rules[op.rule] for stage in self.cleaner(names).stages for op in stage]
        filters = [rule.where for rule in needed if isinstance(rule, Filter)]
        return filters if len(filters) == len(needed) else None

    def stored_as(self, name: str) -> str:
        """What a column that `is_stored` is called in the source."""
        return str(self.compiled.lineage(name).origin)

    def known_stats(self, name: str) -> ColumnStats | None:
        is_intact = self.keeps_every_row and self.is_stored(name)
        return self.base.known_stats(self.stored_as(name)) if is_intact else None

    def known_distinct(self, name: str) -> Figure | None:
        return self.base.known_distinct(self.stored_as(name)) if self.known_stats(name) else None

    def known_values(self, name: str) -> KnownValues | None:
        origin = self.stored_as
        if not self.is_stored(name) or (known := self.base.known_values(origin(name))) is None:
            return None
        intact = {own: origin(own) for own in self.schema.of_kind("number") if self.is_stored(own)}
        extents = {own: known.extents[at] for own, at in intact.items() if at in known.extents}
        return replace(known, extents=extents, is_exact=self.keeps_every_row)

    def bounds(self, name: str) -> Range:
        return self._range(name, self.base.bounds, certain=True)

    def rest_range(self, name: str) -> Range:
        return self._range(name, self.base.rest_range, certain=False)

    def _range(self, name: str, before: Callable[[str], Range], *, certain: bool) -> Range:
        if self.schema[name].kind != "number":
            return (0, 1) if self.schema[name].kind == "boolean" else (-math.inf, math.inf)
        return self.compiled.lineage(name).range(before, certain=certain)

    def has_tail(self, names: Iterable[str]) -> bool:
        return self.base.has_tail(
            own for name in names for own in self.compiled.lineage(name).sources
        )

    def clean_tail(self, names: Sequence[str], *, flags: bool = False) -> Outcome:
        cleaner = self.cleaner(names, flags=flags)
        stored = self.base.tail_rows_for(list(cleaner.inputs))
        return cleaner.run(stored if self.has_tail(names) else stored.clear())

    def tail_rows_for(self, names: Sequence[str]) -> pl.DataFrame:
        return self.clean_tail(names).rows[[*names, ROW, BLOCK]]

    @cached_property
    def tail_rows(self) -> pl.DataFrame:
        return self.cleaner(self.schema.names).run(self.base.tail_rows).rows


class _RowCount(Aggregate[int, int]):
    columns = ()

    def partial(self, batch: Batch) -> int:
        return batch.stored().height

    def merge(self, a: int, b: int) -> int:
        return a + b

    def result(self, state: int, sample: Sample) -> int:
        return state
