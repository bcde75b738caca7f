"""Comparing two tables, and finding the reference of a gate."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from aliquot.api import workspace
from aliquot.api.cache import is_cached
from aliquot.api.inputs import Partitioned, TableLike, Versioned, as_table, is_stored, scheduler_of
from aliquot.cleaning.rule_file import Rules, as_rules
from aliquot.cleaning.view import CleanedBlocks
from aliquot.comparing.comparison import TableComparison, compare_tables
from aliquot.comparing.samples import under_fitting_rules
from aliquot.engine.executor import Progress, Scheduler, cluster, part_of, silent
from aliquot.engine.options import Columns, Seed, as_names, validated
from aliquot.errors import RuleError, SourceError
from aliquot.io.locations import is_path
from aliquot.io.options import ReadKeywords
from aliquot.io.storage import Location
from aliquot.sampling.blocks import Blocks


@validated
def compare(
    before: TableLike,
    after: TableLike,
    *,
    rules: Rules | Location | None = None,
    ignore: Columns | None = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> TableComparison:
    """How a table differs from an earlier one: in schema, rows, gaps, categories and values.

    Both are opened as by `open`. Reading options are as for `scan`, and hold for both.

    Args:
        rules: Rules, or a rule file, to clean both with. They learn from `before` alone.
        ignore: Columns to leave out, such as dates and keys, which are meant to move on.
        seed: Fixes the rows that are drawn from a large table.

    >>> winter, summer = ds.filter("month = 1"), ds.filter("month = 7")
    >>> aq.compare(winter, summer, ignore=["month", "time_hour"]).changed[0]
    'flight'
    """
    with cluster(scheduler_of(after, scheduler_of(before, scheduler))):
        old = _opened(before, read, part_of(progress, 0, 0.4))
        new, misfits = _opened(after, read, part_of(progress, 0.4, 0.8)), list[str]()
        if rules is not None:
            earlier = len(old.rules)
            old = CleanedBlocks.of(old, as_rules(rules), "clean", progress)
            new, misfits = under_fitting_rules(
                new, Rules(old.rules.rules[earlier:]), "clean", progress
            )
        found = compare_tables(old, new, list(as_names(ignore)), seed, part_of(progress, 0.8, 1))
    return replace(found, notes=[*found.notes, *map("After: {}".format, misfits)])


def _opened(table: TableLike, read: Mapping[str, Any], progress: Progress) -> Blocks:
    """Reading options are for whichever of two tables is yet to be read."""
    is_read = isinstance(table, Partitioned | Versioned) or is_stored(table)
    return workspace.open_listed(as_table(table, {} if is_read else read), progress)


def open_reference(
    blocks: Blocks, given: TableLike | None, progress: Progress, named: str | None
) -> Blocks:
    """The table that was `given`, or else the one that a rule file `named`.

    Unless it is a dataset already, it is read and cleaned as the `blocks` were.
    """
    if isinstance(given, Partitioned):
        return given.blocks
    if given is None and named is None:
        raise RuleError("max_drift needs a reference: name its path, or give it as an option.")
    if given is None and not is_path(str(named)):
        # A rule file from elsewhere must not make us call a server, with a password at that.
        raise RuleError("A rule file's reference must be a path. Give any other as an option.")
    origin = blocks.manifest.origin
    read = origin.options.model_dump(exclude_defaults=True) if origin else {}
    try:
        reference = _opened(str(named) if given is None else given, read, progress)
    except SourceError as error:
        raise RuleError(f"The reference cannot be read. {error}") from None
    return under_fitting_rules(reference, Rules(blocks.rules), "clean", progress)[0]


def as_reference(blocks: Blocks) -> str | None:
    """How a rule file names this table: from the working folder if it can, so that it travels."""
    origin = blocks.manifest.origin
    location = str(blocks.folder) if not is_cached(blocks) else origin and origin.location
    if not location or not is_path(location):
        return None
    is_near = Path(location).is_relative_to(Path.cwd())
    return str(Path(location).relative_to(Path.cwd())) if is_near else location
