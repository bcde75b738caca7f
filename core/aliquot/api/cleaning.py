"""Cleaning any table into a file."""

from typing import Any

from aliquot import workspace
from aliquot.blocks.stored import Blocks
from aliquot.inputs import Table, as_source, scheduler_of
from aliquot.quality.export import Cleaning, check_target, write_source, write_view
from aliquot.quality.rulefile import Rules, as_rules
from aliquot.quality.rules import needs_the_table
from aliquot.quality.view import Cleaned
from aliquot.storage import Location, locate
from aliquot.tasks import Progress, Scheduler, cluster, silent


def clean(
    source: Table,
    target: Location,
    rules: "Rules | Location",
    *,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Any,
) -> Cleaning:
    """Apply rules to every row, and write .parquet, .csv or .tsv in source order, or a .aq dataset.

    The table is shuffled first only if a rule has to learn from it or to find duplicates in it.
    `rules` may be the path of a rule file.
    """
    rules = as_rules(rules)
    with cluster(scheduler_of(source, scheduler)):
        resolved, path = as_source(source, read), locate(target)
        kind = check_target(path, resolved, overwrite=overwrite)
        if isinstance(resolved, Blocks) or kind == ".aq" or any(map(needs_the_table, rules)):
            with workspace.blocks_of(resolved, progress) as blocks:
                view = Cleaned(blocks, rules, progress=progress)
                return write_view(view, path, overwrite=overwrite, progress=progress)
        return write_source(resolved, rules, path, overwrite=overwrite, progress=progress)
