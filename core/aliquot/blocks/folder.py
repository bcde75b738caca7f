"""A dataset's folder while it is written: one writer, and nothing deleted that is not ours."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.blocks.manifest import RUN_NAME, Manifest
from aliquot.errors import DatasetError, OutputError, writing
from aliquot.output import only_writer
from aliquot.sources.listing import LOCK, MANIFEST, is_dataset


def block_path(run: Path, index: int) -> Path:
    return run / "blocks" / f"{index:05}.parquet"


def check_target(target: Path, *, overwrite: bool) -> None:
    if (target / MANIFEST).exists() and not overwrite:
        raise OutputError(f"{target} is a dataset already. Choose another path, or overwrite it.")
    if target.exists() and not is_dataset(target) and (target.is_file() or any(target.iterdir())):
        raise OutputError(f"{target} exists and is not a dataset. Choose a new or empty folder.")


@contextmanager
def new_run(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder for a dataset's files. Saving a manifest that names it commits them.

    Until then an earlier dataset in `target` stays whole. Runs that no manifest names, such as
    one that was killed, are removed before and after.
    """
    with writing(target):
        is_new = not target.exists()
        target.mkdir(parents=True, exist_ok=True)
        run = target / f"run-{secrets.token_hex(6)}"
        try:
            with only_writer(target / LOCK, target):
                check_target(target, overwrite=overwrite)
                _sweep(target)
                try:
                    (run / "blocks").mkdir(parents=True)
                    yield run
                finally:
                    _sweep(target, run)
        finally:
            if is_new:
                with suppress(OSError):  # It is not empty if the run was committed.
                    target.rmdir()


def _sweep(target: Path, own: Path | None = None) -> None:
    runs = [path for path in target.iterdir() if re.fullmatch(RUN_NAME, path.name)]
    try:
        kept = Manifest.load(target).run if (target / MANIFEST).exists() else None
    except DatasetError:
        # A damaged manifest may yet be restored, and with it the run that it names.
        kept, runs = None, [run for run in runs if run == own]
    for run in runs:
        if run.name != kept:
            shutil.rmtree(run)
