"""Test rows that come from a table of their own, such as a part of a split."""

from collections import Counter
from itertools import repeat

import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import col
from aliquot.errors import AliquotError
from aliquot.models.features import Features
from aliquot.models.intake import Intake, unreadable_notes
from aliquot.quality.view import Cleaned
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.storage import AnyPath

_TEST_BYTES = 5 * 10**8


def read_test(
    source: Source,
    blocks: Blocks,
    intake: Intake,
    features: Features,
    names: list[str],
    seed: int,
    notes: list[str],
) -> pl.DataFrame:
    """The rows that have a value in the first of `names`: all, or as large a sample as fits."""
    original = blocks.base.original() if isinstance(blocks, Cleaned) else blocks.original()
    if _resolved(source.paths) & _resolved((*blocks.paths, *(original.paths if original else ()))):
        raise AliquotError(
            f"{source.name} is the training table, or shares files with it. Give other test rows."
        )
    reader = Reader(source)
    share = min(1, _TEST_BYTES / max(reader.outline.size, 1))

    def attempt() -> list[tuple[pl.DataFrame, Counter[str]]]:
        passage = intake.bind(reader.layout, source.name, names, "clean")

        def labelled(stored: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
            drawn = stored if share == 1 else stored.sample(fraction=share, seed=seed)
            rows, unreadable = passage(drawn)
            return rows.filter(col(names[0]).is_not_null()), unreadable

        return list(reader.map(repeat(labelled)))

    batches = reader.settle(attempt)
    if not (frames := [rows for rows, _ in batches if rows.height]):
        raise AliquotError(f"No row of {source.name} has a value of {names[0]!r} to test on.")
    rows, unreadable = pl.concat(frames), sum((found for _, found in batches), Counter[str]())
    found = [
        *filter(None, [reader.account.rejection()]),
        *unreadable_notes(unreadable),
        *features.unknown_notes(features.count_unknown(rows), rows.height),
    ]
    notes += [f"In the test table, {text[0].lower()}{text[1:]}" for text in found]
    return rows


def _resolved(paths: tuple[AnyPath, ...]) -> set[AnyPath]:
    return {path.resolve() for path in paths}
