"""`--rules` for the commands that pass over every row, and so have no use for blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import open_dataset

if TYPE_CHECKING:
    from aliquot.api.inputs import TableLike


@contextmanager
def cleaned(
    source: "TableLike", rule_file: str | None, read: dict[str, Any]
) -> Iterator[tuple["TableLike", dict[str, Any]]]:
    """A table under the rules, if any, and the options still to read it with.

    It is opened only if a rule learns from it.
    """
    from aliquot.api.inputs import as_table
    from aliquot.cleaning.rules import has_to_learn
    from aliquot.cleaning.table import CleanedTable

    if rule_file is None:
        yield source, read
        return
    rules, table = aq.Rules.load(rule_file), as_table(source, read)
    if table.blocks is None and not any(map(has_to_learn, rules)):
        with terminal.progress_bar() as progress:
            table = CleanedTable.of(table, rules, progress)
        yield table, {}
    else:
        with open_dataset(str(source), read) as dataset:
            yield dataset.clean(rules), {}
