"""A dataset's folder while it is written: one writer, and nothing deleted that is not ours."""

import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from aliquot import storage
from aliquot.blocks.manifest import RUN_NAME, Manifest
from aliquot.errors import DatasetError, OutputError, StorageError, writing
from aliquot.output import only_writer
from aliquot.sources.listing import LOCK, MANIFEST, is_dataset
from aliquot.storage import AnyPath


def block_name(index: int) -> str:
    return f"blocks/{index:05}.parquet"


def check_target(target: AnyPath, *, overwrite: bool) -> None:
    if (target / MANIFEST).exists() and not overwrite:
        raise OutputError(f"{target} is a dataset already. Choose another path, or overwrite it.")
    if not is_dataset(target) and (
        target.is_file() or set(storage.names_in(target)) - set(_runs(target))
    ):
        raise OutputError(f"{target} exists and is not a dataset. Choose a new or empty folder.")


@dataclass(frozen=True)
class Run:
    """An empty folder for a dataset's files, and the way to commit them."""

    folder: AnyPath
    confirm: Callable[[], None]

    def commit(self, manifest: Manifest) -> None:
        self.confirm()
        manifest.save(self.folder.parent)


@contextmanager
def new_run(target: AnyPath, *, overwrite: bool) -> Iterator[Run]:
    """Until the run is committed, an earlier dataset in `target` stays whole.

    Runs that no manifest names, such as one that was killed, are removed.
    """
    with writing(target):
        is_new = not target.exists()
        target.mkdir(parents=True, exist_ok=True)
        folder = target / f"run-{secrets.token_hex(6)}"
        try:
            with only_writer(target / LOCK, target) as confirm:
                check_target(target, overwrite=overwrite)
                # A run that appears from now on belongs to a later writer.
                earlier = _runs(target)
                if not storage.is_remote(target):  # On S3, an earlier one may be committing now.
                    _sweep(target, earlier)
                try:
                    (folder / "blocks").mkdir(parents=True)
                    yield Run(folder, confirm)
                finally:
                    with suppress(StorageError):
                        _sweep(target, earlier, folder.name)
        finally:
            if is_new:
                with suppress(OSError):  # It is not empty if the run was committed.
                    target.rmdir()


def _runs(target: AnyPath) -> list[str]:
    return [name for name in storage.names_in(target) if re.fullmatch(RUN_NAME, name)]


def _sweep(target: AnyPath, earlier: Collection[str], *own: str) -> None:
    try:
        kept = Manifest.load(target).run if (target / MANIFEST).exists() else None
    except DatasetError:
        # A damaged manifest may yet be restored, and with it the run that it names.
        kept, earlier = None, ()
    for name in {*earlier, *own} - {kept}:
        storage.remove_tree(target / str(name))
