"""A dataset's folder while it is written: one writer, and nothing deleted that is not ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aliquot import storage
from aliquot.blocks.manifest import Manifest
from aliquot.errors import OutputError
from aliquot.output import RUN_NAME, Transaction
from aliquot.sources.listing import LOCK, MANIFEST, is_dataset
from aliquot.storage import AnyPath
from aliquot.versioned import dump_versioned


def block_name(index: int) -> str:
    return f"blocks/{index:05}.parquet"


def check_target(target: AnyPath, *, overwrite: bool) -> None:
    if (target / MANIFEST).exists() and not overwrite:
        raise OutputError(f"{target} is a dataset already. Choose another path, or overwrite it.")
    if not is_dataset(target) and (
        target.is_file() or not all(re.fullmatch(RUN_NAME, n) for n in storage.names_in(target))
    ):
        raise OutputError(f"{target} exists and is not a dataset. Choose a new or empty folder.")


@dataclass(frozen=True)
class Run:
    """An empty folder for a dataset's files, and the way to commit them."""

    folder: AnyPath
    transaction: Transaction

    def commit(self, manifest: Manifest) -> None:
        self.transaction.file(self.folder.parent / MANIFEST).write_bytes(dump_versioned(manifest))


@contextmanager
def new_run(target: AnyPath, *, overwrite: bool) -> Iterator[Run]:
    """Until the block has ended, an earlier dataset in `target` stays whole."""

    def committed() -> str | None:
        return Manifest.load(target).run if (target / MANIFEST).exists() else None

    with Transaction(overwrite=overwrite) as transaction:
        folder = transaction.run(target / LOCK, committed)
        check_target(target, overwrite=overwrite)
        (folder / "blocks").mkdir()
        yield Run(folder, transaction)
