"""Output appears whole or not at all.

On a disk it is written beside its target and renamed. S3 has no rename: a file appears at once,
and a folder is marked as unfinished while its files are copied into place, its manifest last.
"""

import json
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

import polars as pl
import polars.selectors as cs
from filelock import FileLock, Timeout

from aliquot import storage
from aliquot.errors import OutputError, StorageError, writing
from aliquot.storage import AnyPath

UNFINISHED = "_aliquot-unfinished"
"""While a folder on S3 holds this, its files are no table."""
_INVENTORY = ".aliquot-files.json"
_LOCK, _DRAFT = ".aliquot-writer", ".aliquot-draft-"


def check_absent(target: AnyPath, *, overwrite: bool) -> None:
    if not overwrite and target.exists():
        raise _exists(target)


def _exists(target: AnyPath) -> OutputError:
    return OutputError(f"{target} exists. Choose another path, or ask to overwrite it.")


def check_not_source(target: AnyPath, sources: Iterable[AnyPath]) -> None:
    if any(storage.is_within(source, target) for source in sources):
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
def new_file(target: AnyPath, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a local path to write to, which becomes `target` if the block ends without an error."""
    check_absent(target, overwrite=overwrite)
    with writing(target), ExitStack() as stack:
        if isinstance(target, Path):
            draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
            stack.callback(draft.unlink, missing_ok=True)
        else:
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory()), "draft")
        yield draft
        publish(draft, target, overwrite=overwrite)


def publish(draft: AnyPath, target: AnyPath, *, overwrite: bool) -> None:
    """Make a finished file appear under its name. On a disk, the draft is on the same one."""
    check_absent(target, overwrite=overwrite)
    if isinstance(draft, Path) and isinstance(target, Path):
        draft.replace(target)
    else:
        storage.copy([(draft, target)])


def new_folder(target: AnyPath, *, overwrite: bool = False) -> AbstractContextManager[AnyPath]:
    """Yield an empty folder, which becomes `target` if the block ends without an error.

    A folder is replaced only while it holds nothing but what this function put there.
    """
    if isinstance(target, Path):
        return _renamed_folder(target, overwrite)
    return _copied_folder(target, overwrite)


@contextmanager
def _renamed_folder(target: Path, overwrite: bool) -> Iterator[Path]:
    held = [path.relative_to(target).as_posix() for path in target.rglob("*")]
    _check_replaceable(target, held, overwrite)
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


@contextmanager
def _copied_folder(target: AnyPath, overwrite: bool) -> Iterator[AnyPath]:
    def replaceable() -> list[str]:
        held = [n for n in storage.files_under(target) if not n.startswith((_LOCK, _DRAFT))]
        _check_replaceable(target, held, overwrite)
        return [name for name in held if name not in (_INVENTORY, UNFINISHED)]

    replaceable()
    draft = target / f"{_DRAFT}{secrets.token_hex(6)}"
    with writing(target), only_writer(target / _LOCK, target) as confirm:
        abandoned = [name for name in storage.files_under(target) if name.startswith(_DRAFT)]
        try:
            yield draft
            old, new = replaceable(), list(storage.files_under(draft))
            confirm()
            if not new:
                raise StorageError(f"The storage does not list what was written to {draft}.")
            # If this is cut short, the next run must know both sets of files as ours.
            (target / _INVENTORY).write_bytes(json.dumps(old + new).encode())
            (target / UNFINISHED).write_bytes(b"")
            storage.remove(target, sorted(old, key=_depth) + abandoned)
            # A manifest lies above the files that it names.
            for _, names in groupby(sorted(new, key=_depth, reverse=True), _depth):
                storage.copy((draft / name, target / name) for name in names)
            (target / _INVENTORY).write_bytes(json.dumps(new).encode())
            (target / UNFINISHED).unlink()
        finally:
            with suppress(StorageError):
                storage.remove_tree(draft)


def _depth(name: str) -> int:
    return name.count("/")


def _check_replaceable(folder: AnyPath, held: Collection[str], overwrite: bool) -> None:
    is_file = folder.is_file()
    if (held or is_file) and not overwrite:
        raise _exists(folder)
    written = json.loads((folder / _INVENTORY).read_bytes()) if _INVENTORY in held else []
    foreign = sorted(set(held) - {_INVENTORY, UNFINISHED, *written})
    if foreign or is_file:
        path = folder / foreign[0] if foreign else folder
        raise OutputError(f"Aliquot did not write {path}, so it will not replace {folder}.")


@contextmanager
def only_writer(lock: AnyPath, target: AnyPath) -> Iterator[Callable[[], None]]:
    """Let one writer commit. It calls what is yielded just before it does.

    A disk refuses the second writer. S3 cannot tell a slow writer from a dead one, so there the
    later one wins. The file `lock` outlives the block only if the process is killed.
    """
    with _locked(lock, target) if isinstance(lock, Path) else _claimed(lock, target) as confirm:
        yield confirm


@contextmanager
def _locked(lock: Path, target: AnyPath) -> Iterator[Callable[[], None]]:
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout:
        raise OutputError(f"Another process is writing {target}.") from None
    with held:
        try:
            yield lambda: None
        finally:
            with suppress(OSError):  # Windows cannot remove a file that is open.
                lock.unlink()


@contextmanager
def _claimed(lock: AnyPath, target: AnyPath) -> Iterator[Callable[[], None]]:
    token = secrets.token_bytes(16)

    def confirm() -> None:
        with suppress(FileNotFoundError):
            if lock.read_bytes() == token:
                return
        raise OutputError(f"Another process has started to write {target}, so this one stops.")

    lock.write_bytes(token)
    try:
        yield confirm
    finally:
        with suppress(OutputError, StorageError):
            confirm()
            lock.unlink()
