"""Which files a path, a pattern or a folder stands for."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import filterfalse, takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from pydantic import BaseModel

from aliquot.engine.executor import Executor
from aliquot.errors import NoFilesError, SourceError, StorageError
from aliquot.io import storage
from aliquot.io.checksums import file_checksum, load_versioned
from aliquot.io.formats import is_hidden, is_table_name, tables_among
from aliquot.io.locations import canonical, is_web
from aliquot.io.schema import CleanedBy
from aliquot.io.storage import AnyPath, FileVersion, Location, Readable
from aliquot.io.transaction import INVENTORY, UNFINISHED, inventory
from aliquot.io.web import WebFile

MANIFEST, LOCK = "aliquot.json", "aliquot.lock"
STORE, SPLIT = "aliquot-store.json", "split.json"

_LAKEHOUSE_KEY = re.compile(r"((?:.*/)?)(?:_delta_log/|metadata/[^/]*\.metadata\.json$)")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    files: dict[Readable, dict[str, str | None]]
    """Each file, with the `key=value` folders that lead to it."""
    skipped: list[str]
    stamps: dict[Readable, FileVersion]
    is_fetched: bool = False
    """Whether the stamps came with the listing, as they do on S3."""


def list_files(locations: Sequence[str]) -> Listing:
    """In the order of the locations. A file that several of them name is listed once."""
    if len(locations) == 1:
        return _list(locations[0])
    is_local = not any("://" in location for location in locations)
    listings = list(Executor(0 if is_local else storage.REQUESTS).map(_list, locations))
    stamps = {file: stamp for listing in listings for file, stamp in listing.stamps.items()}
    unique = {os.path.normpath(str(file.absolute())): file for file in stamps}
    # Keys count from where the locations part, so that a new file changes no other's.
    paths = (PurePath(os.path.normpath(canonical(location))) for location in locations)
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    own = {file: keys for listing in listings for file, keys in listing.files.items()}
    return Listing(
        {f: _keys(PurePath(*PurePath(name).parts[shared:])) | own[f] for name, f in unique.items()},
        [name for listing in listings for name in listing.skipped],
        {file: stamps[file] for file in unique.values()},
    )


def _list(location: str) -> Listing:
    if is_web(location):
        file = WebFile(canonical(location))
        return Listing({file: {}}, [], {file: file.version})
    path = storage.locate(location)
    if path.is_file():
        _check_finished(path.parent)
        return Listing({path: {}}, [], {path: storage.file_version(path)})
    root = _root(path)
    stamps: dict[str, FileVersion] = {}
    if isinstance(path, Path) and isinstance(root, Path):
        names, skipped = _on_disk(path, root, location)
        parents = {name.parent for name in names}
        folders: set[AnyPath] = {root / up for name in parents for up in (name, *name.parents)}
    else:
        _check_finished(root)
        stamps = storage.files_under(root)
        names, skipped = _among_objects(
            stamps, PurePosixPath(str(path)).relative_to(str(root)).parts, root
        )
        marked = (_LAKEHOUSE_KEY.match(key) for key in stamps)
        folders = {root / (key[1].rstrip("/") or ".") for key in marked if key}
    _check_no_lakehouse(root, folders, names)
    if not names:
        check_splits([location], {})
        raise NoFilesError(f"No files were found at {location}.")
    paths: dict[Readable, PurePath] = {
        root / name.as_posix(): name for name in sorted(set(names), key=_natural_order)
    }
    return Listing(
        {file: _keys(name) for file, name in paths.items()},
        skipped,
        {
            file: stamps.get(name.as_posix()) or storage.file_version(file)
            for file, name in paths.items()
        },
        is_fetched=bool(stamps),
    )


def lakehouse_format(folder: AnyPath) -> Literal["Delta", "Iceberg"] | None:
    """Which kind of table a folder holds, if its files count only as a log says."""
    with suppress(StorageError):  # Whoever may not list it could not read the log either.
        if (folder / "_delta_log").is_dir():
            return "Delta"
        if any(name.endswith(".metadata.json") for name in storage.names_in(folder / "metadata")):
            return "Iceberg"
    return None


def _check_no_lakehouse(root: AnyPath, folders: Iterable[AnyPath], names: list[PurePath]) -> None:
    """`folders` are those from the root down that may hold such a table."""
    data = [root / name.as_posix() for name in names if name.suffix == ".parquet"]
    suspects, above = list(folders), root.absolute()
    while "=" in above.name or above.name == "data":
        suspects.append(above := above.parent)
    for folder in suspects if data else ():
        if (kind := lakehouse_format(folder)) and any(storage.is_within(f, folder) for f in data):
            raise SourceError(
                f"{folder} is {'a' if kind == 'Delta' else 'an'} {kind} table, whose files also "
                "hold rows that were deleted. Open that folder by itself, and filter its rows."
            )


def would_list(locations: Sequence[str], listed: Collection[AnyPath]) -> Callable[[AnyPath], bool]:
    """The test of whether a new file would join those `listed` at some locations."""
    tests = [_would_list(location, listed) for location in locations if not is_web(location)]
    return lambda file: any(joins(file) for joins in tests)


def _would_list(location: str, listed: Iterable[AnyPath]) -> Callable[[AnyPath], bool]:
    root = _root(path := storage.locate(location))
    pattern, root = PurePath(str(path)).relative_to(str(root)).parts, root.resolve()
    has_tables = any(is_table_name(file.name) for file in listed)

    def joins(file: AnyPath) -> bool:
        whole = PurePath(str(file.parent.resolve() / file.name))
        if not whole.is_relative_to(str(root)):
            return False
        name = whole.relative_to(str(root))
        if is_hidden(name) or _is_in_dataset(name, root):
            return False
        folders = name.parents if is_table_name(name.name) or not has_tables else ()
        return any(_matches(pattern, each.parts) for each in (name, *folders))

    return joins


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(_matches(pattern[1:], parts[skipped:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatch(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _root(path: AnyPath) -> AnyPath:
    """The folder in which a pattern starts, or else the path itself."""
    while glob.has_magic(str(path)) and not path.is_dir():
        path = path.parent
    return path


def _on_disk(path: Path, root: Path, location: Location) -> tuple[list[PurePath], list[str]]:
    """The files, by their paths from `root`, and the names of those that are passed over."""
    if path.is_dir():
        return tables_among(file.relative_to(root) for file in _walk(path))
    if path.exists():
        raise SourceError(f"{location} is a pipe or a device. Save it to a file first.")
    if path == root:
        raise SourceError(f"{location} does not exist.")
    files: list[PurePath] = []
    found = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    for match in map(root.joinpath, found):
        if is_hidden(name := match.relative_to(root)) or _is_in_dataset(name, root):
            continue
        if match.is_dir():
            files += tables_among(_walk(match))[0]
        else:
            files.append(match)
    return [file.relative_to(root) for file in files], []


def _among_objects(
    keys: Iterable[str], pattern: Sequence[str], root: AnyPath
) -> tuple[list[PurePath], list[str]]:
    """Like `_on_disk`, for one listing of everything under `root`."""
    names = list(map(PurePosixPath, keys))
    apart = {name.parent for name in names if name.name in (MANIFEST, LOCK, STORE)}
    visible = [name for name in names if not is_hidden(name) and apart.isdisjoint(name.parents)]
    found, skipped = tables_among(visible)
    if pattern:
        matched = [name for name in visible if _matches(pattern, name.parts)]
        folders = {folder for name in visible for folder in name.parents[:-1]}
        folders = {folder for folder in folders if _matches(pattern, folder.parts)}
        inside = (name for name in visible if not folders.isdisjoint(name.parents))
        found, skipped = matched + tables_among(inside)[0], []
    for folder in (name.parent for name in names if name.name == UNFINISHED):
        if any(folder in name.parents for name in found):
            raise _unfinished(root / str(folder))
    return found, skipped


def _check_finished(folder: AnyPath) -> None:
    """A split's part is one level below the folder that is marked."""
    for marked in (folder, folder.parent) if storage.is_remote(folder) else ():
        if _holds(marked, UNFINISHED):
            raise _unfinished(marked)


def _unfinished(folder: AnyPath) -> SourceError:
    return SourceError(f"{folder} is unfinished. Wait for its writer, or write it again.")


def is_dataset(folder: AnyPath) -> bool:
    """Whether a folder holds a dataset, whole or not. It is no part of a table around it."""
    return _holds(folder, MANIFEST) or _holds(folder, LOCK)


def is_store(folder: AnyPath) -> bool:
    """Whether a folder holds a sample store, whose files mean nothing until they are merged."""
    return _holds(folder, STORE)


def _holds(folder: AnyPath, marker: str) -> bool:
    """Without the right to list a bucket, S3 denies access to a key that is not there."""
    path = folder / marker
    return path.exists() if isinstance(path, Path) else path.is_visible()


def _walk(root: Path) -> list[Path]:
    if is_dataset(root) or is_store(root):
        return []
    visible = [path for path in root.iterdir() if not is_hidden(PurePath(path.name))]
    return [file for path in visible for file in (_walk(path) if path.is_dir() else [path])]


def _is_in_dataset(name: PurePath, root: AnyPath) -> bool:
    between = (root / folder.as_posix() for folder in name.parents[:-1])
    return any(is_dataset(folder) or is_store(folder) for folder in between)


def _natural_order(path: PurePath) -> list[tuple[str, int]]:
    """Puts part-2 before part-10."""
    parts = re.findall(r"([^0-9]*)([0-9]*)", str(path))
    return [*((text, int(digits or -1)) for text, digits in parts), (str(path), 0)]


def _keys(relative: PurePath) -> dict[str, str | None]:
    pairs = [part.split("=", 1) for part in relative.parent.parts if "=" in part]
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}


class _SplitManifest(BaseModel, frozen=True):
    format_version: int = 1
    cleaned_by: CleanedBy = []
    csv_checksums: dict[str, str] = {}
    rows: dict[str, int] = {}


def checksum_of(path: AnyPath) -> str:
    with storage.open_stream(path, storage.file_version(path).size, 2**24) as file:
        return file_checksum(file)


def check_splits(locations: Sequence[str], stamps: dict[AnyPath, FileVersion]) -> None:
    """Refuse a listing that holds a split's parts, but not as the split wrote them."""
    sizes = {path.resolve(): stamp.size for path, stamp in stamps.items()}
    roots = {file.parent.parent for file in sizes if _is_named_like_a_part(file)}
    for location in () if sizes else filterfalse(is_web, locations):
        root = _root(storage.locate(location)).resolve()
        roots |= {root, root.parent}
    for root in roots:
        if _holds(root, INVENTORY) and _holds(root, SPLIT):
            _check_split(root, sizes, would_list(locations, sizes))


def splits_holding(files: Sequence[AnyPath]) -> list[AnyPath]:
    """The folders of the splits whose parts these files are. None unless all of them are."""
    resolved = [file.resolve() for file in files]
    roots = list(dict.fromkeys(file.parent.parent for file in resolved))
    are_parts = all(map(_is_named_like_a_part, resolved))
    return roots if are_parts and all(_holds(root, SPLIT) for root in roots) else []


def split_cleanings(files: Sequence[AnyPath]) -> list[CleanedBy]:
    """The rules that each of those splits records."""
    return [
        load_versioned(_SplitManifest, root / SPLIT, SourceError, "Split again.").cleaned_by
        for root in splits_holding(files)
    ]


def _is_named_like_a_part(file: AnyPath) -> bool:
    is_parquet = re.fullmatch(r"part-[0-9]{6,}\.parquet", file.name)
    return bool(is_parquet) or file.name == f"{file.parent.name}.csv"


def _check_split(
    root: AnyPath, sizes: dict[AnyPath, int], is_wanted: Callable[[AnyPath], bool]
) -> None:
    manifest = load_versioned(_SplitManifest, root / SPLIT, SourceError, "Split the source again.")
    written = {root / name for name in inventory(root, SourceError) if name.count("/") == 1}
    written = set(filter(_is_named_like_a_part, written))

    def fault(file: AnyPath) -> str | None:
        part = file.parent.name
        if file not in written:
            return "was added to the split"
        if file not in sizes:
            return "is missing" if is_wanted(file) and not file.exists() else None
        if not sizes[file] and (file.suffix != ".csv" or manifest.rows.get(part)):
            return "is empty"
        if part in manifest.csv_checksums and manifest.csv_checksums[part] != checksum_of(file):
            return "is damaged, or was edited since the split wrote it"
        return None

    parts = {file.parent for file in written.intersection(sizes)}
    files = sorted(written.union(file for file in sizes if file.parent in parts), key=str)
    for file, found in zip(files, storage.executor_for(root).map(fault, files), strict=True):
        if found:
            raise SourceError(
                f"{file} {found}. Split the source again, or move the part out of the split to "
                "read it as it is."
            )
