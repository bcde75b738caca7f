"""The table that a page works on, with the code that opens it and its results so far."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from propcache.api import cached_property

from aliquot.api import record
from aliquot.api.cache import is_cached
from aliquot.api.dataset import Dataset
from aliquot.api.workspace import Entry
from aliquot.app import jobs
from aliquot.app.code import command, python_call, python_rules
from aliquot.app.parts import Written
from aliquot.app.settings import Settings
from aliquot.cleaning.effect import Effect
from aliquot.cleaning.quality import Quality
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Method
from aliquot.engine.executor import Progress
from aliquot.io.schema import TableSchema
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks
from aliquot.stats.profile import Profile, is_small

T = TypeVar("T")


@dataclass(frozen=True)
class PageTable:
    entry: Entry
    dataset: Dataset
    rules: Rules | None = None
    """If set, `dataset` is the table cleaned by them."""
    parent: "PageTable | None" = None
    written: Written | None = None
    """If set, this is the train part of `parent` in that split."""
    where: str | None = None
    """If set, `dataset` is only the rows that pass this condition."""
    is_gone: bool = False
    """Whether the source is out of reach, so that the blocks are all there is."""

    @property
    def whole(self) -> "PageTable":
        return self.parent or self

    @property
    def title(self) -> str:
        if self.parent:
            return f"{self.parent.title}, train part"
        return title_of(self.entry, is_cleaned=bool(self.rules)) + ", selection" * bool(self.where)

    @property
    def schema(self) -> TableSchema:
        return self.dataset.blocks.schema

    @property
    def is_small(self) -> bool:
        """Whether it is read whole without being asked."""
        blocks = self.stored
        return blocks.is_complete and is_small(blocks.table_rows, len(self.schema), self.size)

    @property
    def size(self) -> int:
        """About how many bytes its rows take in memory."""
        return self.stored.table_rows * self.stored.manifest.row_bytes

    @property
    def in_order(self) -> Table:
        """The source before cleaning, if it is there: blocks lose the order and spelling of cells."""
        return (
            self.stored
            if (source := self.stored.original()) is None or not self.is_ours
            else source
        )

    @property
    def location(self) -> str:
        """What code and commands open."""
        return str(self.stored.folder) if self.is_gone else self.entry.location

    @cached_property
    def version(self) -> str:
        """Changes whenever results must be computed again."""
        return self.dataset.blocks.fingerprint()

    @cached_property
    def basis(self) -> str:
        """Changes with the source and the rules, but not when the same table gets new blocks."""
        source = self.stored.manifest.fingerprint if self.is_ours else None
        return record.basis(source or self.stored.fingerprint(), self.rules)

    def is_basis(self, stored: str) -> bool:
        """Whether a stored result came from this table. Fingerprints of 0.2.0 are shorter."""
        return self.basis.startswith(stored)

    @property
    def is_ours(self) -> bool:
        """Whether the app made the blocks, or the user did."""
        return is_cached(self.dataset.blocks)

    @property
    def stored(self) -> Blocks:
        """The blocks before cleaning."""
        return self.dataset.blocks.base

    @property
    def uncleaned(self) -> "PageTable":
        return replace(self, dataset=Dataset(self.stored), rules=None, where=None)

    @property
    def read(self) -> dict[str, Any]:
        """The reading options that the user set."""
        return {} if self.is_gone else self.entry.read

    @property
    def options(self) -> dict[str, Any]:
        """What any call or command that reads the source is told."""
        return self.read | {"scheduler": jobs.address()}

    @property
    def python(self) -> str:
        """Code that leaves this table in `ds`."""
        call = python_call("aq.open", self.location, **self.options)
        lines = ["import aliquot as aq", "", f"ds = {call}"]
        lines += [python_rules(self.rules), "ds = ds.clean(rules)"] if self.rules else []
        lines += [f"ds = {python_call('ds.filter', self.where)}"] if self.where else []
        return "\n".join(lines)

    def command(self, name: str, *words: str, **options: Any) -> str:
        rules = self.rules
        if self.where:
            rules = (rules or Rules()).add(do="filter", where=self.where)
        return command(name, self.location, *words, **self.options | {"rules": rules} | options)

    def settings(self, page: str) -> Settings:
        return Settings(self.whole.entry, page)

    @property
    def scope(self) -> str | None:
        """The SQL condition for the rows that Profile, Quality and Estimate work on."""
        where: str | None = self.settings("scope").get("where")
        return where

    def set_scope(self, where: str | None) -> None:
        self.settings("scope").set("where", where)

    def filtered(self, where: str) -> "PageTable":
        dataset = self.result(("filter", where), lambda _: self.dataset.filter(where))
        return replace(self, dataset=dataset, where=where)

    def result(self, what: Hashable, work: Callable[[Progress], T]) -> T:
        """Something about this version of the table, which is worked out once."""
        return jobs.result((self.version, what), work)

    def cleaned(self, rules: Rules) -> "PageTable":
        dataset = self.result(rules.to_toml(), lambda p: self.dataset.clean(rules, progress=p))
        return replace(self, dataset=dataset, rules=rules)

    def profile(self, fraction: float | None = None) -> Profile:
        return self.result(
            ("profile", fraction), lambda p: self.dataset.profile(fraction=fraction, progress=p)
        )

    def quality(
        self,
        checks: Rules | None = None,
        outliers: Method = "default",
        fraction: float | None = None,
    ) -> Quality:
        return self.result(
            (
                "quality",
                checks.to_toml() if checks else None,
                outliers,
                fraction,
                jobs.address(),
            ),
            lambda p: self.dataset.quality(
                checks, outliers=outliers, fraction=1 if self.is_small else fraction, progress=p
            ),
        )

    def effect(self) -> Effect:
        return self.result("effect", lambda _: self.dataset.effect())

    def with_values(self, names: list[str], least: int, most: float) -> list[str]:
        """The columns with this many distinct values. One that a rule renamed is let through."""
        distinct = self.stored.distinct
        return [n for n in names if n not in distinct or least <= distinct[n].value <= most]

    def likely_measure(self) -> str | None:
        """A number to show first: amounts and delays are skewed, keys and years are not."""
        varied = self._among_stored(
            self.with_values(self.schema.of_kind("number"), 21, float("inf"))
        )
        skewed = (name for name in varied if abs(self.stored.stats[name].moments.skew) > 1)
        return next(skewed, next(iter(varied), None))

    def likely_group(self) -> str | None:
        """The text column with the fewest values, if it has a few, and not nearly always one."""
        few = self._among_stored(self.with_values(self.schema.of_kind("text"), 2, 12))

        def rank(name: str) -> tuple[bool, float]:
            groups = self.stored.groups.get(name)
            is_lopsided = groups is not None and groups.counts.max() > 0.95 * groups.counts.sum()
            return is_lopsided, self.stored.distinct[name].value

        return min(few, key=rank, default=None)

    def stem(self) -> str:
        return stem_of(self.whole.entry)

    def output_name(self, word: str, suffix: str = "") -> str:
        """A name in the server's folder that is not taken."""
        name, number = f"{self.stem()}-{word}{suffix}", 1
        while Path(name).exists():
            number += 1
            name = f"{self.stem()}-{word}-{number}{suffix}"
        return name

    def _among_stored(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self.stored.schema]


def title_of(entry: Entry, *, is_cleaned: bool) -> str:
    return entry.name + ", cleaned" * is_cleaned


def stem_of(entry: Entry) -> str:
    """The table's name, fit to begin a file's."""
    return re.sub(r"[^\w-]+", "-", entry.name.partition(".")[0])[:50].strip("-") or "table"
