"""Which table a browser tab is looking at, and getting it ready."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import streamlit as st

from aliquot import workspace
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
from aliquot.ui.text import command, escape, python_call
from aliquot.units import format_bytes
from aliquot.workspace import Entry

T = TypeVar("T")

ASK_ABOVE = 5 * 10**9
_chosen: dict[str, Entry] = {}
"""By key, so that a reload finds a table whose blocks are still being written."""
_makers: dict[str, Callable[[Progress], object]] = {}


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
        return title(self.entry, is_cleaned=bool(self.rules))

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
        return self.dataset.path.parent == self.entry.folder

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


def title(entry: Entry, *, is_cleaned: bool) -> str:
    return entry.name + ", cleaned" * is_cleaned


def current() -> Entry | None:
    """The table that the address names, or else the one that this tab had last."""
    key = st.query_params.get("table") or st.session_state.get("table") or ""
    entry = _chosen.get(key) or workspace.find(key)
    if entry:
        st.session_state["table"] = key
        if st.query_params.get("table") != key:
            st.query_params["table"] = key
    return entry


def choose(entry: Entry, make: Callable[[Progress], object] | None = None) -> None:
    """Make a table this tab's. `make` first writes its source, if that does not exist yet."""
    job = jobs.find(_job_key(entry))
    if job and (not job.is_running or _chosen.get(entry.key) != entry):
        jobs.forget(_job_key(entry))
    _chosen[entry.key] = entry
    if make:
        _makers[entry.key] = make
    st.session_state["table"] = st.query_params["table"] = entry.key


def delete(entry: Entry) -> None:
    jobs.forget(_job_key(entry))
    _chosen.pop(entry.key, None)
    entry.delete()
    if st.session_state.get("table") == entry.key:
        del st.session_state["table"]
        st.query_params.pop("table", None)


def ready(entry: Entry) -> Table:
    """The table as blocks. The page stops here, with a progress bar, while they are written."""
    key = _job_key(entry)
    if make := _makers.get(entry.key):
        jobs.result(("make", entry.key), make)
        _makers.pop(entry.key, None)
        jobs.forget(("make", entry.key))
    job = jobs.find(key)
    if job and not job.is_running and not job.error and not _is_fresh(entry, job.result):
        jobs.forget(key)
    if not jobs.find(key):
        _confirm_size(entry)
    return Table(entry, Dataset(jobs.result(key, entry.open)))


def _job_key(entry: Entry) -> tuple[str, str]:
    return "open", str(entry.folder)


def _is_fresh(entry: Entry, blocks: Blocks) -> bool:
    now = entry.current_blocks()
    return now is not None and now.fingerprint() == blocks.fingerprint()


def _confirm_size(entry: Entry) -> None:
    needed, agreed = entry.disk_needed(), st.session_state.setdefault("agreed", set())
    if needed > ASK_ABOVE and entry.key not in agreed:
        st.warning(
            f"Opening this table writes up to {format_bytes(needed)} to "
            f"{escape(workspace.folder('tables'))}. At least half is freed again at the end, and "
            "you can delete the rest from the home page."
        )
        st.button("Go ahead", type="primary", on_click=partial(agreed.add, entry.key))
        st.stop()
