"""Test rows that come from a table of their own, such as a part of a split."""

from itertools import repeat

import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import col
from aliquot.errors import AliquotError
from aliquot.models.intake import Intake
from aliquot.quality.view import Cleaned
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.storage import AnyPath

_TEST_BYTES = 5 * 10**8


def read_test(
    source: Source, blocks: Blocks, intake: Intake, names: list[str], seed: int, notes: list[str]
) -> pl.DataFrame:
    """The rows that have a value in the first of `names`: all, or as large a sample as fits."""
    original = blocks.base.original() if isinstance(blocks, Cleaned) else blocks.original()
    if _resolved(source.paths) & _resolved((*blocks.paths, *(original.paths if original else ()))):
        raise AliquotError(
            f"{source.name} is the training table, or shares files with it. Give other test rows."
        )
    reader = Reader(source)
    share = min(1, _TEST_BYTES / max(reader.outline.size, 1))

    def attempt() -> list[pl.DataFrame]:
        passage = intake.bind(reader.layout, source.name, names, "clean")

        def labelled(stored: pl.DataFrame) -> pl.DataFrame:
            drawn = stored if share == 1 else stored.sample(fraction=share, seed=seed)
            return passage(drawn).filter(col(names[0]).is_not_null())

        return [rows for rows in reader.map(repeat(labelled)) if rows.height]

    if not (frames := reader.settle(attempt)):
        raise AliquotError(f"No row of {source.name} has a value of {names[0]!r} to test on.")
    notes += [f"In the test table, {text}" for text in filter(None, [reader.account.rejection()])]
    return pl.concat(frames)


def _resolved(paths: tuple[AnyPath, ...]) -> set[AnyPath]:
    return {path.resolve() for path in paths}
