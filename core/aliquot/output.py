"""Output appears whole or not at all: it is written beside its target, then renamed."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import polars.selectors as cs

from aliquot.errors import OutputError, writing


def check_absent(target: Path, *, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise OutputError(f"{target} exists. Choose another path, or ask to overwrite it.")


def check_not_source(target: Path, sources: Iterable[Path]) -> None:
    if any(source.resolve().is_relative_to(target.resolve()) for source in sources):
        raise OutputError(f"{target} is or holds the source itself. Choose another path.")


def spreadsheet_csv(frame: pl.DataFrame) -> str:
    """A small result as CSV in which a spreadsheet takes no text for a formula."""
    formula = r"^\s*[=+@\t\r]|^\s*-[0-9.]*[^0-9.]"
    guarded = frame.with_columns(cs.string().str.replace(f"({formula})", "'$1"))
    return guarded.rename(lambda name: re.sub(f"({formula})", r"'\1", name)).write_csv()


@contextmanager
def new_file(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes `target` if the block ends without an error."""
    check_absent(target, overwrite=overwrite)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    with writing(target):
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
