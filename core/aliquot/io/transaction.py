"""The one way in which output appears: staged, flushed to the disk, then committed.

On a disk a commit is a rename. S3 has none: a file appears at once, and a folder is marked as
unfinished while its files are copied into place. Only what Aliquot wrote is ever deleted.
"""

import ctypes
import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from aliquot.engine.executor import Executor
from aliquot.errors import AliquotError, DatasetError, OutputError, StorageError, writing
from aliquot.io import storage
from aliquot.io.storage import AnyPath

RUN_NAME = "run-[0-9a-f]{12}"
UNFINISHED = "_aliquot-unfinished"
"""While a folder on S3 holds this, its files are no table."""
INVENTORY = ".aliquot-files.json"
_LOCK, _DRAFT, _RUN_MARK = ".aliquot-writer", ".aliquot-draft-", ".aliquot-run"


class Transaction:
    """Stages files and folders, and commits them if its block ends without an error.

    Nothing is replaced until all of them are on the disk and may still take their places.
    """

    def __init__(self, *, overwrite: bool = False) -> None:
        self._overwrite = overwrite
        self._cleanup = ExitStack()
        self._drafts: list[AnyPath] = []
        self._checks: list[Callable[[], object]] = []
        self._commits: list[Callable[[], None]] = []
        self._in_place: list[AnyPath] = []
        self._is_prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0]:
            self._cleanup.__exit__(*failure)
            return
        with self._cleanup:
            for draft in self._drafts:
                _flush(draft)
            for step in (*self._checks, *self._commits):
                step()

    def file(self, target: AnyPath) -> Path:
        """A local path to write to, which becomes `target`."""
        if isinstance(target, Path):
            draft = target.resolve().with_name(f".aliquot-{secrets.token_hex(6)}.part")
        else:
            draft = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "draft")
        self.move(draft, target)
        # What replaces a private file is private from its first byte.
        draft.touch(0o600 if isinstance(target, Path) and target.exists() else 0o666)
        self._cleanup.callback(draft.unlink, missing_ok=True)
        return draft

    def move(self, draft: AnyPath, target: AnyPath, like: "AnyPath | None" = None) -> None:
        """Have a file become `target`. On a disk, both are on the same one.

        A target that replaces none is as private as the file or folder `like` is now.
        """
        self._stage(draft, target, partial(check_absent, target, overwrite=self._overwrite))
        if isinstance(draft, Path) and isinstance(like, Path) and like.exists():
            self._checks.append(partial(_set_permissions, draft, like.stat(), 0o666))
        self._commits.append(partial(_replace_file, draft, target, self._overwrite))

    def folder(self, target: AnyPath) -> AnyPath:
        """An empty folder that becomes `target`, which may hold only what a transaction put there."""
        draft: AnyPath
        if isinstance(target, Path):
            target = target.resolve()
            if target.exists() and target.samefile(os.curdir):
                raise OutputError(f"{target} is the working folder. Name a new folder inside it.")
            draft = _beside(target, "part") / "new"
            self._stage(draft, target, partial(_own_files, target, self._overwrite))
            target.parent.mkdir(parents=True, exist_ok=True)
            self._lock(_beside(target, "lock"), target)
            _roll_back(target)  # What a killed run left.
            self._cleanup.callback(_roll_back, target)
            draft.parent.mkdir(0o700)
            draft.mkdir()
            self._commits.append(partial(_swap_folder, draft, target, self._overwrite))
        else:
            draft = target / f"{_DRAFT}{secrets.token_hex(6)}"
            self._stage(draft, target, partial(_own_files, target, self._overwrite))
            self._lock(target / _LOCK, target)
            abandoned = [name for name in storage.files_under(target) if name.startswith(_DRAFT)]
            self._cleanup.callback(_discard, draft)
            self._commits.append(partial(_copy_folder, draft, target, self._overwrite, abandoned))
        return draft

    def run(self, lock: AnyPath, committed: Callable[[], str | None]) -> AnyPath:
        """A new folder beside `lock`, for files that count once a manifest there names it.

        Stage the manifest too. `committed` gives the run that it names; the others are removed.
        """
        root = lock.parent
        run = root / f"run-{secrets.token_hex(6)}"
        self._stage(run, root, lambda: None)
        if not root.exists():
            root.mkdir(parents=True, exist_ok=True)
            self._cleanup.callback(_remove_if_empty, root)
        self._lock(lock, root)
        # A run that appears from now on belongs to a later writer.
        earlier = [name for name in storage.names_in(root) if is_run(root / name)]
        with suppress(DatasetError):  # Release 0.2.0 did not mark its runs.
            if (current := committed()) and current not in earlier:
                earlier.append(current)
        if isinstance(root, Path):  # On S3, an earlier one may be committing now.
            _remove_runs(root, earlier, committed)
        self._cleanup.callback(_remove_runs, root, earlier, committed, run.name)
        run.mkdir()
        (run / _RUN_MARK).write_bytes(b"")
        for old in (root / name for name in earlier):
            self._commits.append(partial(_copy_permissions, old, run))
        return run

    def in_place(self, file: AnyPath) -> AnyPath:
        """A new file under its final name, to write as `durable`. It counts once a catalog lists it."""
        self._in_place.append(file)
        self._cleanup.callback(self._remove_unless_prepared, file)
        return file

    def prepare(self) -> None:
        """Flush the names of the files in place. They now stay: a commit may stand though it raised."""
        for folder in {file.parent for file in self._in_place}:
            with writing(folder):
                storage.sync(folder)
        self._is_prepared = True

    def roll_back(self) -> None:
        """The catalog is known not to have taken the files in place."""
        self._is_prepared = False

    def _remove_unless_prepared(self, file: AnyPath) -> None:
        if not self._is_prepared:
            with suppress(OSError, StorageError):  # A vacuum removes what is left.
                file.unlink(missing_ok=True)

    def _stage(self, draft: AnyPath, target: AnyPath, check: Callable[[], object]) -> None:
        self._cleanup.enter_context(writing(target))
        check()
        self._checks.append(check)
        self._drafts.append(draft)

    def _lock(self, lock: AnyPath, target: AnyPath) -> None:
        """A disk refuses a second writer. S3 cannot tell a slow one from a dead one: the later wins.

        The file `lock` outlives the transaction only if the process is killed.
        """
        if isinstance(lock, Path):
            self._cleanup.enter_context(_locked(lock, target))
        else:
            self._checks.append(self._cleanup.enter_context(_claimed(lock, target)))


@contextmanager
def new_file(target: AnyPath, *, overwrite: bool = False) -> Iterator[Path]:
    """A transaction of one file."""
    with Transaction(overwrite=overwrite) as transaction:
        yield transaction.file(target)


def create_file(target: AnyPath, content: bytes) -> None:
    """Write a small file unless it exists. Of several writers at once, only one succeeds."""
    if isinstance(target, Path):
        with new_file(target) as draft:
            draft.write_bytes(content)
    else:
        target.fs.pipe_file(target.path, content, mode="create")


def is_run(folder: AnyPath) -> bool:
    """Whether `Transaction.run` made it. A user's `run-202401311200` has such a name too."""
    return bool(re.fullmatch(RUN_NAME, folder.name)) and (folder / _RUN_MARK).is_file()


def inventory(folder: AnyPath, failure: type[AliquotError]) -> list[str]:
    """What a transaction put in a folder, by the paths from it."""
    try:
        return TypeAdapter(list[str]).validate_json((folder / INVENTORY).read_bytes())
    except ValueError as error:
        raise failure(
            f"{folder / INVENTORY} is damaged. Restore it, or write the folder to another path."
        ) from error


def check_absent(target: AnyPath, *, overwrite: bool) -> None:
    if not overwrite and target.exists():
        raise _exists(target)


def _exists(target: AnyPath) -> OutputError:
    return OutputError(f"{target} exists. Choose another path, or ask to overwrite it.")


def check_not_source(target: AnyPath, sources: Iterable[AnyPath]) -> None:
    is_new = isinstance(target, Path) and not target.exists()
    if not is_new and any(storage.is_within(source, target) for source in sources):
        raise OutputError(f"{target} is or holds the source itself. Choose another path.")


def _flush(draft: AnyPath) -> None:
    if isinstance(draft, Path) and draft.is_dir():
        list(Executor(storage.REQUESTS).map(storage.sync, [*draft.rglob("*"), draft, draft.parent]))
    else:
        storage.sync(draft)


def _replace_file(draft: AnyPath, target: AnyPath, overwrite: bool) -> None:
    if not (isinstance(draft, Path) and isinstance(target, Path)):
        storage.copy([(draft, target)])
        return
    target = target.resolve()
    if overwrite:
        _copy_permissions(target, draft)
        draft.replace(target)
    else:
        try:
            target.hardlink_to(draft)  # Unlike a rename, it fails if a file has just appeared.
        except FileExistsError:
            raise _exists(target) from None
        except OSError:  # A file system without hard links.
            draft.replace(target)
    storage.sync(target.parent)


def _copy_permissions(old: AnyPath, new: AnyPath) -> None:
    """Give each path those of the one that it replaces, or else of one like it in its folder."""
    if not (isinstance(old, Path) and isinstance(new, Path) and old.exists()):
        return
    olds = {path.relative_to(old): path for path in (old, *old.rglob("*"))}
    alike = {(name.parent, path.is_dir()): path for name, path in olds.items()}
    for path in (*new.rglob("*"), new):
        name = path.relative_to(new)
        if model := olds.get(name) or alike.get((name.parent, path.is_dir())):
            _set_permissions(path, model.stat())


def _set_permissions(path: Path, model: os.stat_result, bits: int = 0o7777) -> None:
    with suppress(OSError, AttributeError):  # Not every user or system can set a group.
        os.chown(path, -1, model.st_gid)
    path.chmod(model.st_mode & bits)


def _own_files(folder: AnyPath, overwrite: bool) -> list[str]:
    """What a folder holds, if it may be replaced."""
    if isinstance(folder, Path):
        held = _paths_under(folder)
    else:
        held = [n for n in storage.files_under(folder) if not n.startswith((_LOCK, _DRAFT))]
    is_file = folder.is_file()
    if (held or is_file) and not overwrite:
        raise _exists(folder)
    written = inventory(folder, OutputError) if INVENTORY in held else []
    foreign = sorted(set(held) - {INVENTORY, UNFINISHED, *written})
    if foreign or is_file:
        path = folder / foreign[0] if foreign else folder
        raise OutputError(f"Aliquot did not write {path}, so it will not replace {folder}.")
    return [name for name in held if name not in (INVENTORY, UNFINISHED)]


def _paths_under(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _swap_folder(draft: Path, target: Path, overwrite: bool) -> None:
    (draft / INVENTORY).write_text(json.dumps(_paths_under(draft)))
    storage.sync(draft / INVENTORY)
    storage.sync(draft)
    _copy_permissions(target, draft)
    if not _own_files(target, overwrite) and not (target / INVENTORY).exists():
        _remove_if_empty(target)
        draft.rename(target)
    elif not _exchange(draft, target):
        target.rename(draft.with_name("old"))
        draft.rename(target)
    storage.sync(target.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, if the system can. Python has no call for it."""
    names = os.fsencode(first), os.fsencode(second)
    swap, here = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD.
    with suppress(AttributeError):
        if sys.platform == "linux":
            return not ctypes.CDLL(None).renameat2(here, names[0], here, names[1], swap)
        if sys.platform == "darwin":
            return not ctypes.CDLL(None).renamex_np(*names, swap)
    return False


def recover(target: AnyPath) -> None:
    """Bring back a folder whose writer was killed between two renames, where it needed two."""
    if isinstance(target, Path) and (_beside(target := target.resolve(), "part") / "old").exists():
        with suppress(OutputError, OSError), _locked(_beside(target, "lock"), target):
            _roll_back(target)


def _roll_back(target: Path) -> None:
    staging = _beside(target, "part")
    if (staging / "old").exists() and not target.exists():
        (staging / "old").rename(target)
    for folder in filter(Path.is_dir, staging.rglob("*")):
        with suppress(OSError):  # The output may have been made read-only.
            folder.chmod(0o700)
    shutil.rmtree(staging, ignore_errors=True)


def _beside(target: Path, ending: str) -> Path:
    return target.with_name(f".{target.name}.aliquot-{ending}")


def _copy_folder(draft: AnyPath, target: AnyPath, overwrite: bool, abandoned: list[str]) -> None:
    old, new = _own_files(target, overwrite), list(storage.files_under(draft))
    if not new:
        raise StorageError(f"The storage does not list what was written to {draft}.")
    # If this is cut short, the next run must know both sets of files as ours.
    (target / INVENTORY).write_bytes(json.dumps(old + new).encode())
    (target / UNFINISHED).write_bytes(b"")
    storage.remove(target, sorted(old, key=_depth) + abandoned)
    # A manifest lies above the files that it names.
    for _, names in groupby(sorted(new, key=_depth, reverse=True), _depth):
        storage.copy((draft / name, target / name) for name in names)
    (target / INVENTORY).write_bytes(json.dumps(new).encode())
    (target / UNFINISHED).unlink()


def _depth(name: str) -> int:
    return name.count("/")


def _remove_runs(
    root: AnyPath, earlier: list[str], committed: Callable[[], str | None], *own: str
) -> None:
    try:
        unused = {*earlier, *own} - {committed()}
    except StorageError:
        return
    except AliquotError:  # A damaged manifest may yet be restored, and with it its run.
        unused = {*own}
    for name in unused:
        _discard(root / name)


def _discard(folder: AnyPath) -> None:
    with suppress(StorageError):  # The next writer removes what is left.
        storage.remove_tree(folder)


def _remove_if_empty(folder: AnyPath) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(lock: Path, target: AnyPath) -> Iterator[None]:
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


@contextmanager
def _claimed(lock: AnyPath, target: AnyPath) -> Iterator[Callable[[], None]]:
    """Yields the check that no later writer has claimed the target."""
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
