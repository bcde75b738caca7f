"""Any table seen through rules, in its own order. It needs no blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from propcache.api import cached_property

from aliquot.cleaning.cleaner import Cleaner
from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.fitting import compile_rules
from aliquot.cleaning.provenance import followed_by
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import DropDuplicates
from aliquot.engine.columns import ROW
from aliquot.engine.executor import Executor, Progress
from aliquot.io import views
from aliquot.io.reader import Reader
from aliquot.io.schema import CleanedBy
from aliquot.io.storage import AnyPath
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table


@dataclass(eq=False)
class CleanedTable(Table):
    """It reads only those columns of `source` that the rules need for its own `names`."""

    source: Table
    """Its types are settled, and are those that the rules were compiled for."""
    compiled: CompiledRules
    names: Sequence[str]
    """With `ROW` among them, each row has the number that it had before any was dropped."""
    notes: Sequence[str] = ()
    """From the pass that settled the types."""

    def __post_init__(self) -> None:
        self.name, self.paths = self.source.name, self.source.paths
        self.is_shuffled = self.source.is_shuffled
        self._keeps_numbers = self.is_shuffled or ROW in self.names

    @classmethod
    def of(cls, table: Table, rules: Rules, progress: Progress) -> "CleanedTable":
        """For rules that have nothing to learn. Text is read once now, to settle its types."""
        if any(isinstance(rule, DropDuplicates) for rule in rules):
            table = (
                table.pinned()
            )  # Duplicates are found in one pass, and dropped by number in another.
        reader = Reader(table)
        reader.infer_schema(progress, Executor.anywhere())
        source = views.settled(table, reader.schema, reader.log.rows or reader.info.rows)
        notes = (*reader.info.notes, *reader.type_notes)
        source = views.view(source, info=replace(source.info(), notes=notes))
        compiled = compile_rules(source, CompiledRules(reader.schema), rules, progress=progress)
        return cls(source, compiled, compiled.schema.names, reader.notes)

    def projected(self, names: Sequence[str]) -> Table:
        return replace(self, names=names)

    def fingerprint(self) -> str | None:
        own = self.source.fingerprint()
        return own and f"{own} {self.compiled.rules!r}"

    def cleanings(self) -> list[CleanedBy]:
        return followed_by(self.source, self.compiled)

    def would_read(self, file: AnyPath) -> bool:
        return self.source.would_read(file)

    def info(self) -> SourceInfo:
        own = self.source.info()
        schema = self.compiled.schema.select(name for name in self.names if name != ROW)
        declared = {column.name: column for column in schema}
        return SourceInfo(schema.stored, own.rows, own.size, declared=declared, notes=own.notes)

    def fragments(self, size: int) -> Iterator[Fragment]:
        clean = partial(_clean, self._cleaner, self._keeps_numbers)
        for fragment in self._reader.typed_fragments(size):
            rows = fragment.rows if self.compiled.keeps_every_row else None
            yield replace(views.changing(fragment, clean), rows=rows, part="")

    @cached_property
    def _cleaner(self) -> Cleaner:
        return Cleaner.of(self.compiled, self.names)

    @cached_property
    def _reader(self) -> Reader:
        names = [*self._cleaner.columns, *[ROW] * self._keeps_numbers]
        return Reader(views.only(self.source, names))


def _clean(cleaner: Cleaner, keeps_numbers: bool, cells: RawBatch) -> RawBatch:
    rows = cleaner.run(cells.rows.collect()).rows
    # With no other column, only the reserved one says how many rows there are.
    unwanted = [ROW] * (not keeps_numbers) + [views.PART] * bool(cleaner.outputs)
    return replace(cells, rows=rows.drop(unwanted).lazy())
