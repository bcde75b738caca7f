"""Applying rules to every row, and writing the result with an account of what they did."""

import json
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from aliquot import limits
from aliquot.blocks.ordering import in_source_order
from aliquot.blocks.packing import to_arrow
from aliquot.blocks.plan import DEFAULT_MEMORY
from aliquot.blocks.shuffle import shuffle
from aliquot.columns import ROW, distinct_names
from aliquot.errors import OutputError, first_line
from aliquot.output import check_absent, check_fits_csv, check_not_source, new_file
from aliquot.quality.cleaner import Cleaner, Outcome
from aliquot.quality.describe import describe, unit
from aliquot.quality.program import Program
from aliquot.quality.rulefile import Rules
from aliquot.quality.view import Cleaned
from aliquot.results import Result, plain
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader, lazy_frame
from aliquot.tasks import Progress, Runner, part_of
from aliquot.units import parse_bytes

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True, repr=False)
class Cleaning(Result):
    """What was written, and what each rule did."""

    path: Path
    dropped_path: Path | None
    """The dropped rows as they were in the source, each with its row number and reason."""
    rows_in: int
    rows_out: int
    rules: Rules
    counts: list[int]
    notes: list[str]

    def __repr__(self) -> str:
        return f"Wrote {self.rows_out:,} of {self.rows_in:,} rows to {self.path}\n{self.to_frame()}"

    def to_frame(self) -> pl.DataFrame:
        rows = [
            (i + 1, describe(rule), self.counts[i], unit(rule)) for i, rule in enumerate(self.rules)
        ]
        schema = {"rule": pl.Int64, "description": pl.String, "count": pl.Int64, "of": pl.String}
        return pl.DataFrame(rows, schema, orient="row")

    def to_json(self) -> str:
        fields = {
            name: getattr(self, name)
            for name in ("path", "dropped_path", "rows_in", "rows_out", "notes")
        }
        return json.dumps(plain({**fields, "rules": self.to_frame()}))


def write_view(view: Cleaned, target: Path, *, overwrite: bool, progress: Progress) -> Cleaning:
    """Write a cleaned dataset. Its original is read if that is unchanged, being in order already."""
    check_target(target, view.paths, overwrite=overwrite)
    original = view.base.original()
    check_not_source(target, original.paths if original else ())
    with ExitStack() as stack:
        source = original or view.base
        if target.suffix.lower() != ".aq":
            source = stack.enter_context(
                in_source_order(source, target.absolute().parent, progress)
            )
        reader = Reader(source)
        if original:
            reader.assume(view.base.layout)
        report = write_rows(
            reader, view.program, target, overwrite=overwrite, progress=progress, view=view
        )
    return replace(report, notes=[*view.manifest.notes, *report.notes])


def write_rows(
    reader: Reader,
    program: Program,
    target: Path,
    *,
    overwrite: bool,
    progress: Progress,
    view: Source | None = None,
) -> Cleaning:
    """Clean a source whose layout is settled. A dataset is written from `view`, its cleaned blocks."""
    kind, dropped_path = check_target(target, reader.source.paths, overwrite=overwrite)
    if kind in _SEPARATORS:
        check_fits_csv(reader.layout.schema)
        check_fits_csv(program.layout.schema)
    limits.check_disk(reader.outline.size // 4, target)
    job, is_dataset = (
        _Job(reader, Cleaner.of(program, list(program.slots), everything=True)),
        kind == ".aq",
    )
    # An earlier run's dropped rows must not seem to be this one's.
    can_drop = dropped_path.exists() or any(op.target is None for op in program.ops)
    with ExitStack() as stack:
        keep_dropped = (
            stack.enter_context(_appender(dropped_path, overwrite)) if can_drop else lambda _: None
        )
        keep_dropped(job.no_dropped_rows())
        batches = stack.enter_context(
            closing(job.run(keep_dropped, part_of(progress, 0, 0.4 if is_dataset else 1)))
        )
        if is_dataset and view:
            for _ in batches:
                pass
            shuffle(
                view,
                target,
                memory=parse_bytes(DEFAULT_MEMORY),
                overwrite=overwrite,
                progress=part_of(progress, 0.4, 1),
            )
        else:
            with new_file(target, overwrite=overwrite) as draft:
                _sink(
                    lazy_frame(program.layout.schema, lambda _: batches),
                    draft,
                    kind,
                    program.layout.metadata(),
                )
    counts = [job.counts[number] for number in range(len(program.rules))]
    return Cleaning(
        target,
        dropped_path if can_drop else None,
        job.rows_in,
        job.rows_out,
        Rules(program.rules),
        counts,
        [f"The dropped rows are in {dropped_path}."] if job.rows_out < job.rows_in else [],
    )


def check_target(target: Path, sources: tuple[Path, ...], *, overwrite: bool) -> tuple[str, Path]:
    kind = target.suffix.lower()
    if kind not in (".parquet", ".aq", *_SEPARATORS):
        raise OutputError(f"End {target} with .parquet, .csv, .tsv or, for a dataset, .aq.")
    dropped = target.with_suffix(".dropped" + (kind if kind in _SEPARATORS else ".parquet"))
    for path in (target, dropped):
        check_not_source(path, sources)
        check_absent(path, overwrite=overwrite)
    return kind, dropped


def _sink(rows: pl.LazyFrame, path: Path, kind: str, metadata: dict[str, str]) -> None:
    try:
        if kind in _SEPARATORS:
            rows.sink_csv(path, separator=_SEPARATORS[kind])
        else:
            rows.sink_parquet(path, metadata=metadata or None)
    except pl.exceptions.PolarsError as error:
        raise OutputError(f"Cannot write a {kind} file: {first_line(error)}.") from error


@contextmanager
def _appender(target: Path, overwrite: bool) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Write frames one after another. The first gives the columns."""
    with (
        new_file(target, overwrite=overwrite) as draft,
        draft.open("wb") as file,
        ExitStack() as stack,
    ):
        writers: list[pq.ParquetWriter] = []

        def append(rows: pl.DataFrame) -> None:
            if separator := _SEPARATORS.get(target.suffix):
                file.write(
                    rows.write_csv(separator=separator, include_header=not file.tell()).encode()
                )
                return
            table = to_arrow(rows)
            if not writers:
                writers.append(stack.enter_context(pq.ParquetWriter(file, table.schema)))
            writers[0].write_table(table)

        yield append


@dataclass
class _Job:
    reader: Reader
    cleaner: Cleaner
    counts: Counter[int] = field(default_factory=Counter)
    rows_in: int = 0
    rows_out: int = 0

    def run(
        self, keep_dropped: Callable[[pl.DataFrame], None], progress: Progress
    ) -> Generator[pl.DataFrame]:
        tasks = (partial(self._clean, rows) for rows in self._numbered(progress))
        for outcome, dropped in Runner().run(tasks):
            self.counts += outcome.counts
            self.rows_out += outcome.rows.height
            if dropped.height:
                keep_dropped(dropped)
            yield outcome.rows.drop(ROW)

    def no_dropped_rows(self) -> pl.DataFrame:
        return self._clean(pl.Schema({**self.reader.layout.schema, ROW: pl.Int64()}).to_frame())[1]

    def _numbered(self, progress: Progress) -> Iterator[pl.DataFrame]:
        for rows in self.reader.stream(progress):
            numbers = pl.int_range(self.rows_in, self.rows_in + rows.height, eager=True).alias(ROW)
            self.rows_in += rows.height
            yield rows if ROW in rows else rows.hstack([numbers])

    def _clean(self, stored: pl.DataFrame) -> tuple[Outcome, pl.DataFrame]:
        outcome, rules = self.cleaner.run(stored, counting=True), self.cleaner.program.rules
        reasons = [
            numbers.to_frame(ROW).with_columns(
                reason=pl.lit(f"rule {rule + 1}: {describe(rules[rule])}")
            )
            for rule, numbers in outcome.dropped
        ]
        why = pl.concat([pl.DataFrame(schema={ROW: pl.Int64, "reason": pl.String}), *reasons]).sort(
            ROW
        )
        rows = stored.filter(stored[ROW].is_in(why[ROW].implode()))
        rows = rows[rows[ROW].arg_sort()].drop(ROW)
        number, reason = distinct_names([*rows.columns, "source_row", "reason"])[-2:]
        return outcome, why.rename({ROW: number, "reason": reason}).hstack(rows)
