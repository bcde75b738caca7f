"""Output appears whole or not at all: it is written beside its target, then renamed."""

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import polars.selectors as cs
from filelock import FileLock, Timeout

from aliquot.errors import OutputError, writing

_INVENTORY = ".aliquot-files.json"


def check_absent(target: Path, *, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise OutputError(f"{target} exists. Choose another path, or ask to overwrite it.")


def check_not_source(target: Path, sources: Iterable[Path]) -> None:
    if any(source.resolve().is_relative_to(target.resolve()) for source in sources):
        raise OutputError(f"{target} is or holds the source itself. Choose another path.")


def check_fits_csv(schema: pl.Schema) -> None:
    for name, dtype in schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise OutputError(f"Column {name!r} is {dtype}, which CSV cannot hold. Use Parquet.")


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


@contextmanager
def new_folder(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which becomes `target` if the block ends without an error.

    A folder is replaced only while it holds nothing but what this function put there.
    """
    is_taken = target.exists() and (target.is_file() or any(target.iterdir()))
    if is_taken:
        check_absent(target, overwrite=overwrite)
        _check_ours(target)
    target = target.resolve()
    draft, old = (target.with_name(f".{target.name}.{end}") for end in ("part", "old"))
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with only_writer(target.with_name(f".{target.name}.lock"), target):
            shutil.rmtree(draft, ignore_errors=True)  # What a killed run left.
            draft.mkdir()
            try:
                yield draft
                written = [path.relative_to(draft).as_posix() for path in draft.rglob("*")]
                (draft / _INVENTORY).write_text(json.dumps(written))
                if target.exists():
                    shutil.rmtree(old, ignore_errors=True)
                    target.rename(old)
                draft.rename(target)
                shutil.rmtree(old, ignore_errors=True)
            finally:
                shutil.rmtree(draft, ignore_errors=True)


def _check_ours(folder: Path) -> None:
    inventory = folder / _INVENTORY
    written = {_INVENTORY, *json.loads(inventory.read_text())} if inventory.exists() else set()
    paths = [folder] if folder.is_file() else folder.rglob("*")
    if foreign := next((p for p in paths if p.relative_to(folder).as_posix() not in written), None):
        raise OutputError(f"Aliquot did not write {foreign}, so it will not replace {folder}.")


@contextmanager
def only_writer(lock: Path, target: Path) -> Iterator[None]:
    """Refuse a second writer. The file `lock` outlives the block only if the process is killed."""
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout:
        raise OutputError(f"Another process is writing {target}.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove a file that is open.
                lock.unlink()
