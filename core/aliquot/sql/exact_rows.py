"""A SELECT that DuckDB runs over every row, just as it was written, and its result."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, Unpack

import polars as pl

from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.options import validated
from aliquot.engine.results import Result, plain
from aliquot.engine.stopping import Stop
from aliquot.sampling.aggregate import every_row
from aliquot.sampling.blocks import Blocks
from aliquot.sql import exact, sandbox, scan
from aliquot.sql.other_tables import OtherTable
from aliquot.stats import digits


@dataclass(frozen=True, repr=False)
class ExactRows(Result):
    """The result of a query that could not be estimated. Its `notes` say why.

    >>> top = ds.sql("select dest from data order by distance desc limit 1")
    >>> top.exact, top.notes
    (True, ['Ran exactly in DuckDB, because it asks for rows, not for aggregates.'])
    """

    rows: pl.DataFrame
    rows_read: int
    notes: list[str]
    exact: bool = True

    def to_frame(self) -> pl.DataFrame:
        """The query's rows.

        >>> top.to_frame().row(0)
        ('HNL',)
        """
        return self.rows

    def to_json(self) -> str:
        """The rows and the other fields as one line of JSON.

        >>> top.to_json()
        '{"rows": [{"dest": "HNL"}], "rows_read": 336776, ...}'
        """
        return json.dumps(plain(self))

    @validated
    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """The same result, so that any answer to a query can be refined.

        >>> top.refine(rel_error=0.001) is top
        True
        """
        return self


@dataclass(frozen=True)
class Select:
    """A user's query that has been checked."""

    text: str
    columns: Mapping[str, str]
    """Those of the table that it may use, each with its name in SQL."""
    tables: Mapping[str, OtherTable]
    flaws: Sequence[str] = ()
    """Where DuckDB's own aggregates drop digits, so that the result is not exact."""
    remarks: Sequence[str] = ()
    """What else to know of an exact result."""

    @property
    def notes(self) -> list[str]:
        """About how the other tables were read."""
        return [f"{name}: {note}" for name, table in self.tables.items() for note in table.notes]

    def run(
        self, blocks: Blocks, reason: str | None, executor: Executor, progress: Progress
    ) -> ExactRows:
        rows, truncated = blocks.base.where_whole(executor).call(
            partial(self._rows, blocks), progress
        )
        flaws = [*exact.rounding_notes(blocks.schema, self.columns, truncated), *self.flaws]
        ran = f"Ran {'over every row' if flaws else 'exactly'} in DuckDB, because {reason}."
        notes = [ran] * bool(reason) + [*self.notes, *self.remarks, *flaws]
        return ExactRows(rows, blocks.table_rows, notes, not flaws)

    def _rows(self, blocks: Blocks, progress: Progress) -> tuple[pl.DataFrame, set[str]]:
        """The result, and the columns that lost their nanoseconds on the way."""
        schema, truncated = blocks.schema.parsed, set[str]()
        with sandbox.naming_columns(self.known_names(blocks)):
            rows = scan.run(blocks, self.text, self.columns, progress, self.tables)
        read = pl.Schema({name: schema[name] for name in self.columns})
        if risky := digits.may_lose_nanoseconds(read, rows.dtypes):
            deque(digits.watch_nanoseconds(every_row(blocks, risky, progress), risky, truncated), 0)
        return rows, truncated

    def known_names(self, blocks: Blocks) -> list[str]:
        others = (name for table in self.tables.values() for name in table.columns)
        return list(dict.fromkeys([*sandbox.sql_names(blocks.schema.names).values(), *others]))
