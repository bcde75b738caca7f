"""Which files a path, a pattern or a folder stands for."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from urllib.parse import unquote

from aliquot.errors import SourceError

MANIFEST, LOCK = "aliquot.json", "aliquot.lock"
STORE = "aliquot-store.json"

_TABLE = re.compile(
    r"\.(csv|tsv|tab|parquet|pq|arrows?|feather|ipc|jsonl|ndjson|xlsx|zip)(\.(gz|zstd?|bz2))?$",
    re.IGNORECASE,
)
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    files: dict[Path, dict[str, str | None]]
    """Each file, with the `key=value` folders that lead to it."""
    skipped: list[str]


def list_files(location: str | os.PathLike[str]) -> Listing:
    if "://" in str(location):
        raise SourceError("Aliquot reads local files. Download the table and give its path.")
    path = Path(location).expanduser()
    if path.is_file():
        return Listing({path: {}}, [])
    if path.is_dir():
        root, (files, skipped) = path, tables_among(_walk(path))
    elif glob.has_magic(str(path)):
        root = next(folder for folder in path.parents if not glob.has_magic(str(folder)))
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files, skipped = [], []
        for match in matches:
            if match.is_dir():
                files += tables_among(_walk(match))[0]
            elif not is_hidden(match.relative_to(root)) and not _is_in_dataset(match, root):
                files.append(match)
    elif path.exists():
        raise SourceError(f"{location} is a pipe or a device. Save it to a file first.")
    else:
        raise SourceError(f"{location} does not exist.")
    if not files:
        raise SourceError(f"No files were found at {location}.")
    ordered = sorted(set(files), key=_natural_order)
    return Listing({file: _keys(file.relative_to(root)) for file in ordered}, skipped)


def is_dataset(folder: Path) -> bool:
    """Whether a folder holds a dataset, whole or not. It is no part of a table around it."""
    return (folder / MANIFEST).exists() or (folder / LOCK).exists()


def is_store(folder: Path) -> bool:
    """Whether a folder holds a sample store, whose files mean nothing until they are merged."""
    return (folder / STORE).exists()


def tables_among(files: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """The files named like tables, if any are, and the names of the others."""
    files = list(files)
    tables = [file for file in files if _TABLE.search(file.name)]
    return (
        (tables, sorted({file.name for file in set(files) - set(tables)}))
        if tables
        else (files, [])
    )


def is_hidden(relative: PurePath) -> bool:
    """Writers keep their bookkeeping under names such as `_SUCCESS`, `.crc` and `~$lock`."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in relative.parts)


def _walk(root: Path) -> list[Path]:
    if is_dataset(root) or is_store(root):
        return []
    visible = [path for path in root.iterdir() if not is_hidden(PurePath(path.name))]
    return [file for path in visible for file in (_walk(path) if path.is_dir() else [path])]


def _is_in_dataset(file: Path, root: Path) -> bool:
    between = file.relative_to(root).parents[:-1]
    return any(is_dataset(root / folder) or is_store(root / folder) for folder in between)


def _natural_order(path: Path) -> list[tuple[str, int]]:
    """Puts part-2 before part-10."""
    parts = re.findall(r"([^0-9]*)([0-9]*)", str(path))
    return [*((text, int(digits or -1)) for text, digits in parts), (str(path), 0)]


def _keys(relative: Path) -> dict[str, str | None]:
    pairs = [part.split("=", 1) for part in relative.parent.parts if "=" in part]
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}
