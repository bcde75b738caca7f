"""A dataset seen through rules. Nothing is rewritten: each block is cleaned as it is read.

`sizes` still counts the rows before cleaning, which is what estimates scale up by. Facts of the
dirty table are handed on only for columns that no rule touched, and only if no row is dropped.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.cleaning.compiler import Cleaner, CompiledRules, Mode, Outcome
from aliquot.cleaning.fitting import Training, compile_rules
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import is_learned
from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.results import Figure
from aliquot.errors import RuleError
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.packing import pack, to_arrow
from aliquot.sampling.sketches import BLOCK, Candidates, Cutoffs, Range, Sketches
from aliquot.sql.ranges import UNKNOWN


class CleanedBlocks(Blocks):
    base: Blocks
    given: Rules

    def __init__(
        self,
        base: Blocks,
        rules: Rules,
        mode: Mode = "clean",
        training: Training | None = None,
        progress: Progress = silent,
    ) -> None:
        if not isinstance(rules, Rules):
            raise RuleError(
                f"Give aq.Rules([...]) or aq.Rules.load(path), not a {type(rules).__name__}."
            )
        cleaning = 0
        if isinstance(base, CleanedBlocks):
            rules, cleaning = base.given + rules, len(base.given) * (mode == "audit")
            base = base.base
        self._adopt(base, rules, compile_rules(base, rules, mode, training, progress, cleaning))

    def _adopt(self, base: Blocks, given: Rules, compiled: CompiledRules) -> None:
        self.base, self.given, self.compiled = base, given, compiled
        self.rules = Rules(compiled.rules, given.thresholds)
        """The rules with what they learned, so that they do the same to any other table."""
        self.folder, self.name, self.paths = base.folder, base.name, base.paths
        self.manifest, self.sizes, self._run = base.manifest, base.sizes, base._run
        self.schema, self.records = compiled.schema, base.records
        self.definition = repr(compiled.rules)
        self.keeps_every_row = all(op.target is not None for op in compiled.ops)
        self._cleaners: dict[tuple[tuple[str, ...], bool], Cleaner] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the compiled rules, and has nothing to learn or to search again."""
        return object.__new__, (CleanedBlocks,), (self.base, self.given, self.compiled)

    def __setstate__(self, state: tuple[Blocks, Rules, CompiledRules]) -> None:
        self._adopt(*state)

    @property
    def has_learned(self) -> bool:
        """Whether some value came from this table's rows, and would leak from a test part."""
        return any(
            is_learned(rule) and rule != fitted
            for rule, fitted in zip(self.given, self.rules, strict=True)
        )

    def fitted_on(self, training: Training) -> "CleanedBlocks":
        return CleanedBlocks(self.base, self.given, self.compiled.mode, training)

    def fingerprint(self) -> str:
        compiled = self.compiled
        described = (
            f"{self.base.fingerprint()} {compiled.mode} {compiled.cleaning} {self.definition}"
        )
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    def cleaner(self, names: Sequence[str], *, flags: bool = False) -> Cleaner:
        key = tuple(names), flags
        if key not in self._cleaners:
            self._cleaners[key] = Cleaner.of(self.compiled, names, flags=flags)
        return self._cleaners[key]

    def clean(
        self, indices: Iterable[int], names: Sequence[str], *, flags: bool = False
    ) -> Outcome:
        """Some blocks cleaned as one batch, with `ROW`."""
        cleaner = self.cleaner(names, flags=flags)
        return cleaner.run(
            self.base.collect(np.array(list(indices), np.int64), [*cleaner.inputs, ROW])
        )

    def address(self) -> None:
        return None

    def original(self) -> None:
        return None

    def _cleaned(self, indices: Integers, names: Sequence[str]) -> pl.DataFrame:
        return self.clean(indices, names).rows[list(names)]

    def read(self, index: int, names: Sequence[str]) -> pl.DataFrame:
        return self.clean([index], names).rows[list(names) or [ROW]]

    def read_parsed(self, indices: Integers, names: Sequence[str]) -> pa.Table:
        return to_arrow(self.schema.parse(self._cleaned(indices, names)))

    def collect(self, indices: Integers | Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        runs = self.in_runs(np.array(list(indices), np.int64)) or [np.empty(0, np.int64)]
        return pl.concat(Executor().map(partial(self._cleaned, names=names), runs))

    def check_files(self) -> None:
        self.base.check_files()

    @cached_property
    def n_rows(self) -> int:
        """Rules that drop rows make this a pass over the columns that they look at."""
        if self.keeps_every_row:
            return self.base.n_rows
        return sum(Executor.anywhere().map(self._count, self.in_runs(self.order(0))))

    def _count(self, indices: Integers) -> int:
        return self.clean(indices, []).rows.height

    @property
    def stats(self) -> BlockStats:
        return self._survey[0]

    @property
    def distinct(self) -> dict[str, Figure]:
        return self._survey[1]

    @cached_property
    def _survey(self) -> tuple[BlockStats, dict[str, Figure]]:
        """The cleaned table's own facts. Those of the columns that rules affect take a pass."""
        intact = {n: self.compiled.origin(n) for n in self.schema.names if self.known_stats(n)}
        changed = self.schema.select(name for name in self.schema.names if name not in intact)
        sketches, parts = Sketches(changed), []
        tasks = ((index, sketches.cutoffs()) for index in range(len(self)) if len(changed))
        for stats, findings in Executor.anywhere().map(self._measure, tasks):
            parts.append(stats)
            sketches.add(findings)
        measured = BlockStats.join(changed, parts)
        origins = {name: (self.base.stats, origin) for name, origin in intact.items()}
        origins |= {name: (measured, name) for name in changed.names}
        distinct = {name: self.base.distinct[origin] for name, origin in intact.items()}
        distinct |= {n: sketch.count(measured[n].count) for n, sketch in sketches.sketches.items()}
        return BlockStats.picked(self.schema, origins), distinct

    def _measure(self, task: tuple[int, Cutoffs]) -> tuple[BlockStats, Candidates]:
        index, cutoffs = task
        rows = self.read(index, cutoffs.schema.names)
        packed = pack(rows)
        return BlockStats.of(cutoffs.schema, packed, [rows.height]), cutoffs.sift(packed)

    def is_stored(self, name: str | None) -> bool:
        return name is not None and self.compiled.slots[name].key not in self.compiled.reshapes

    def known_stats(self, name: str) -> ColumnStats | None:
        is_intact = self.keeps_every_row and self.is_stored(name)
        return self.base.known_stats(self.compiled.origin(name)) if is_intact else None

    def known_distinct(self, name: str) -> Figure | None:
        return (
            self.base.known_distinct(self.compiled.origin(name)) if self.known_stats(name) else None
        )

    def bounds(self, name: str) -> Range:
        return self._reshaped(name, self.base.bounds(self.compiled.origin(name)), certain=True)

    def rest_range(self, name: str) -> Range:
        return self._reshaped(name, self.base.rest_range(self.compiled.origin(name)), certain=False)

    def _reshaped(self, name: str, before: Range, *, certain: bool) -> Range:
        if self.schema[name].kind != "number":
            return (0, 1) if self.schema[name].kind == "boolean" else UNKNOWN
        return self.compiled.reshape(name, before, certain=certain)

    def has_tail(self, names: Iterable[str]) -> bool:
        return self.base.has_tail(map(self.compiled.origin, names))

    def clean_tail(self, names: Sequence[str], *, flags: bool = False) -> Outcome:
        cleaner = self.cleaner(names, flags=flags)
        stored = self.base.tail_rows_for(list(cleaner.inputs))
        return cleaner.run(stored if self.has_tail(names) else stored.clear())

    def tail_rows_for(self, names: Sequence[str]) -> pl.DataFrame:
        return self.clean_tail(names).rows[[*names, ROW, BLOCK]]

    @cached_property
    def tail_rows(self) -> pl.DataFrame:
        return self.cleaner(self.schema.names).run(self.base.tail_rows).rows
