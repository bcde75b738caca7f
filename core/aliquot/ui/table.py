"""The table that a page works on, with the code that opens it and its results so far."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from aliquot.blocks.stored import Blocks
from aliquot.dataset import Dataset
from aliquot.estimate.profile import Profile, is_small
from aliquot.quality.assessment import Quality
from aliquot.quality.effect import Effect
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import Method
from aliquot.quality.view import Cleaned
from aliquot.sources.layout import Layout
from aliquot.tasks import Progress
from aliquot.ui import jobs, scheduler
from aliquot.ui.parts import Written
from aliquot.ui.text import command, python_call
from aliquot.workspace import Entry, is_cached

T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    entry: Entry
    dataset: Dataset
    rules: Rules | None = None
    """If set, `dataset` is the table cleaned by them."""
    parent: "Table | None" = None
    written: Written | None = None
    """If set, this is the train part of `parent` in that split."""

    @property
    def whole(self) -> "Table":
        return self.parent or self

    @property
    def title(self) -> str:
        if self.parent:
            return f"{self.parent.title}, train part"
        return title_of(self.entry, is_cleaned=bool(self.rules))

    @property
    def layout(self) -> Layout:
        return self.dataset.blocks.layout

    @property
    def is_small(self) -> bool:
        """Whether it is read whole without being asked."""
        outline = self.dataset.blocks.outline()
        return is_small(outline.rows, len(outline.schema), outline.size)

    @cached_property
    def version(self) -> str:
        """Changes whenever results must be computed again."""
        return self.dataset.blocks.fingerprint()

    @property
    def is_ours(self) -> bool:
        """Whether the app made the blocks, or the user did."""
        return is_cached(self.dataset.blocks)

    @property
    def stored(self) -> Blocks:
        """The blocks before cleaning."""
        blocks = self.dataset.blocks
        return blocks.base if isinstance(blocks, Cleaned) else blocks

    @property
    def read(self) -> dict[str, Any]:
        """The reading options that the user set."""
        return self.entry.options.model_dump(exclude_defaults=True)

    @property
    def options(self) -> dict[str, Any]:
        """What any call or command that reads the source is told."""
        return self.read | {"scheduler": scheduler.address()}

    @property
    def python(self) -> str:
        """Code that leaves this table in `ds`."""
        call = python_call("aq.open", self.entry.location, scheduler=scheduler.address())
        if self.is_ours:
            target = "train.aq" if self.parent else "table.aq"
            call = python_call("aq.partition", self.entry.location, target, **self.options)
        cleaning = f"\nds = ds.clean({python_call('aq.Rules.load', str(self.entry.rules_path))})"
        return f"import aliquot as aq\n\nds = {call}{cleaning if self.rules else ''}"

    def command(self, name: str, *words: str, **options: Any) -> str:
        cleaning = {"rules": str(self.entry.rules_path)} if self.rules else {}
        return command(name, self.entry.location, *words, **self.options | cleaning | options)

    def result(self, what: Hashable, work: Callable[[Progress], T]) -> T:
        """Something about this version of the table, which is worked out once."""
        return jobs.result((self.version, what), work)

    def cleaned(self, rules: Rules) -> "Table":
        dataset = self.result(rules.to_toml(), lambda p: self.dataset.clean(rules, progress=p))
        return Table(self.entry, dataset, rules)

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
                scheduler.address(),
            ),
            lambda p: self.dataset.quality(
                checks, outliers=outliers, fraction=1 if self.is_small else fraction, progress=p
            ),
        )

    def effect(self) -> Effect:
        return self.result("effect", lambda _: self.dataset.effect())


def title_of(entry: Entry, *, is_cleaned: bool) -> str:
    return entry.name + ", cleaned" * is_cleaned
