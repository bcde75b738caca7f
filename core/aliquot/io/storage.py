"""Where files are: on a disk or on S3. What differs between the two is here and in `transaction`."""

import errno
import io
import os
import posixpath
import re
import reprlib
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeGuard

import platformdirs
import pyarrow as pa

from aliquot.engine.executor import Executor, current_cluster
from aliquot.engine.formatting import format_bytes
from aliquot.errors import LimitError, SourceError, StorageError, needing_extra, writing

if TYPE_CHECKING:
    from aliquot.io.s3 import S3Path
    from aliquot.io.web import WebFile


AnyPath: TypeAlias = "Path | S3Path"
Readable: TypeAlias = "Path | S3Path | WebFile"

REQUESTS = 16
"""How many requests to object storage are worth having under way at once."""
_MOST_DELETED = 1000
_WRITE_BYTES = 2**20


class FileVersion(NamedTuple):
    size: int
    version: int | str
    """It changes when the file does."""
    identity: tuple[int, ...] = ()
    """On a disk, what no program can set back as it can the time of modification."""


def is_location(given: object) -> TypeGuard["Location"]:
    return isinstance(
        given, (str, os.PathLike, getattr(sys.modules.get("aliquot.io.s3"), "S3Path", ()))
    )


Location: TypeAlias = Annotated[
    "str | os.PathLike[str] | S3Path", is_location, "a path or an s3:// URL"
]


def locate(location: Location) -> AnyPath:
    """A user's path or s3:// URL."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else str(location)
    url = re.match(r"([a-z][a-z0-9+][a-z0-9+:]*)://(.*)", text, re.IGNORECASE | re.DOTALL)
    if url is None:
        if re.search(r"[a-z]{2}:/+[^/:@]*:[^/]+@", text, re.IGNORECASE):
            raise SourceError(
                "This looks like a URL with a password. Give it as text that starts with its "
                "scheme and ://, and a list of them as JSON."
            )
        path = Path(os.path.expanduser(text))  # noqa: PTH111  It leaves an unknown ~name alone.
        _check_name(path)
        # Workers have working folders of their own.
        return path.absolute() if current_cluster() else path
    # No message repeats the URL, which may hold a password or a signature.
    if url[1].lower() not in ("s3", "s3a"):
        raise SourceError(
            f"This takes a local path or an s3:// URL, not {url[1]}://. A table may also be read "
            "from https://, postgresql://, sqlite:///, duckdb:/// or iceberg://catalog/name."
        )
    if not re.fullmatch(r"[\w.-]+(/.*)?", url[2], re.DOTALL) or re.search(r"\?[^/]*=", url[2]):
        raise SourceError(
            "Write an S3 location as s3://bucket/key. Credentials and the endpoint belong in "
            "AWS settings such as AWS_PROFILE and AWS_ENDPOINT_URL."
        )
    with needing_extra("s3", "An s3:// URL"):
        from aliquot.io.s3 import S3Path
    # As on a disk, a doubled slash is one. Some servers would fold it and others not.
    return S3Path(posixpath.normpath(url[2]))


def _check_name(path: Path) -> None:
    """The system would refuse these at the first look, each with an error of its own."""
    try:
        path.lstat()
    except (OSError, ValueError) as error:
        if isinstance(error, ValueError) or error.errno == errno.ENAMETOOLONG:
            cause = getattr(error, "strerror", error)
            raise SourceError(f"{reprlib.repr(str(path))} cannot be a path: {cause}.") from None


def is_remote(path: Readable) -> bool:
    return not isinstance(path, Path)


def executor_for(path: Readable, local: int = 0) -> Executor:
    """For tasks that wait on this path's storage. On a disk it has `local` threads."""
    return Executor(REQUESTS if is_remote(path) else local)


def check_disk(needed: int, target: AnyPath) -> None:
    """Refuse to start on what will not fit. S3 has no limit."""
    if not isinstance(target, Path):
        return
    target = target.absolute()
    free = shutil.disk_usage(next(p for p in (target, *target.parents) if p.exists())).free
    if needed > free:
        raise LimitError(
            f"Writing {target} needs about {format_bytes(needed)} of disk, and "
            f"{format_bytes(free)} is free. Free some space or choose another folder."
        )


def is_same(first: AnyPath, second: AnyPath) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return first.samefile(second)
    return str(first) == str(second)


def is_within(path: AnyPath, folder: AnyPath) -> bool:
    """Whether a path is the folder or lies inside it."""
    if isinstance(path, Path) and isinstance(folder, Path):
        return path.resolve().is_relative_to(folder.resolve())
    return f"{path}/".startswith(f"{folder}/")


def file_version(path: Readable) -> FileVersion:
    if isinstance(path, Path):
        stat = path.stat()
        return FileVersion(stat.st_size, stat.st_mtime_ns, (stat.st_ino, stat.st_ctime_ns))
    return path.version


def names_in(folder: AnyPath) -> list[str]:
    return [path.name for path in folder.iterdir()] if folder.is_dir() else []


def files_under(folder: AnyPath) -> dict[str, FileVersion]:
    """Every file at any depth, by its path from the folder. On S3 a request lists a thousand."""
    if isinstance(folder, Path):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): file_version(path) for path in files}
    prefix = f"{folder.path}/"
    return {
        key.removeprefix(prefix): FileVersion(details["size"], details["ETag"])
        for key, details in folder.fs.find(prefix, detail=True).items()
        if key.startswith(prefix) and not key.endswith("/") and details["type"] == "file"
    }


def sizes_before(folder: AnyPath, ending: str, cutoff: float) -> dict[str, int]:
    """The sizes of a folder's files. On a disk, those modified after `cutoff` are left out."""
    if not isinstance(folder, Path):
        return {n: found.size for n, found in files_under(folder).items() if n.endswith(ending)}
    sizes = {}
    for path in folder.glob(f"*{ending}"):
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_mtime <= cutoff:
                sizes[path.name] = status.st_size
    return sizes


def open_input(path: Readable, size: int | None = None) -> pa.NativeFile:
    """A file that fetches only the ranges asked of it. Its `size`, if known, saves a request."""
    if isinstance(path, Path):
        return pa.OSFile(str(path))
    return pa.PythonFile(path.reader(file_version(path).size if size is None else size), "r")


def open_stream(path: Readable, size: int, ahead: int) -> IO[bytes]:
    """A file of `size` bytes to read in order. S3 is asked for `ahead` bytes at a time."""
    if isinstance(path, Path):
        return path.open("rb")
    return io.BufferedReader(path.reader(size), ahead)


def read_range(path: Readable, start: int, end: int) -> bytes:
    """Bytes that the file is known to have."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)
    return path.read_range(start, end)


def read_ranges(path: AnyPath, ranges: Sequence[tuple[int, int]]) -> pa.Buffer:
    """Several ranges of a file, one after the other."""
    if not isinstance(path, Path):
        return pa.py_buffer(b"".join(read_range(path, *span) for span in ranges))
    # Arrow's allocator reuses its memory, where Python's would fault in new pages each time.
    joined = pa.allocate_buffer(sum(end - start for start, end in ranges))
    rest = memoryview(joined)
    with path.open("rb") as file:
        for start, end in ranges:
            file.seek(start)
            if file.readinto(rest[: end - start]) < end - start:
                raise OSError(f"{path} is cut short")
            rest = rest[end - start :]
    return joined


@contextmanager
def open_output(path: AnyPath) -> Iterator[pa.NativeFile]:
    """A new file that fits in memory. On S3 it appears whole, if the block ends without an error."""
    if isinstance(path, Path):
        with pa.output_stream(path, compression=None, buffer_size=2**20) as file:
            yield file
    else:
        yield (file := pa.BufferOutputStream())
        path.write_bytes(file.getvalue().to_pybytes())


@contextmanager
def open_for_update(path: AnyPath, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """Like `open_output`, for a writer that reads back what it wrote.

    A `durable` file needs an unused name, and outlasts a power cut once the block has ended.
    """
    if isinstance(path, Path):
        with _EagerFile(path, "x+b") if durable else path.open("w+b", _WRITE_BYTES) as file:
            yield file
        if durable:
            sync(path)
    else:
        yield (held := _HeldFile())
        path.write_bytes(held.getvalue())


class _HeldFile(io.BytesIO):
    def close(self) -> None:
        """A library that closes it must not discard what is still to be sent."""


class _EagerFile(io.FileIO):
    """Sends data on to the disk while more is being encoded, which leaves `sync` little to do."""

    _written = _sent = 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            rest = rest[super().write(rest) :]
        self._written += len(data)
        if self._written - self._sent >= _WRITE_BYTES and hasattr(os, "posix_fadvise"):
            # On pages that are still dirty, this starts their writing and evicts nothing.
            length = self._written - self._sent
            os.posix_fadvise(self.fileno(), self._sent, length, os.POSIX_FADV_DONTNEED)
            self._sent = self._written
        return len(data)


def sync(path: AnyPath) -> None:
    """Wait until a file, or a folder's list of names, would outlast a power cut."""
    if not isinstance(path, Path) or (os.name == "nt" and path.is_dir()):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
            import fcntl

            with suppress(OSError):  # Network file systems lack it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def copy(pairs: Iterable[tuple[AnyPath, AnyPath]]) -> None:
    """Give each first file a second name, sharing its bytes where the storage can."""
    list(Executor(REQUESTS).map(lambda pair: _copy(*pair), pairs))


def _copy(source: AnyPath, target: AnyPath) -> None:
    if isinstance(source, Path):
        if not isinstance(target, Path):
            target.fs.put_file(str(source), target.path)
            return
        try:
            target.hardlink_to(source)
        except OSError:  # Another disk, or one without hard links.
            shutil.copyfile(source, target)
    elif isinstance(target, Path):
        source.fs.get_file(source.path, str(target))
    else:
        source.fs.cp_file(source.path, target.path)


def remove(folder: AnyPath, names: Sequence[str]) -> None:
    """Delete files, given by their paths from the folder. Those that are gone already are no error."""
    if isinstance(folder, Path):
        # Freeing a large file's pages takes long enough to share out.
        list(Executor().map(lambda name: (folder / name).unlink(missing_ok=True), names))
        return
    bucket, prefix, _ = folder.fs.split_path(folder.path)
    keys = ({"Key": f"{prefix}/{name}".lstrip("/")} for name in names)
    while some := list(islice(keys, _MOST_DELETED)):
        request = {"Objects": some, "Quiet": True}
        answer = folder.fs.call_s3("delete_objects", Bucket=bucket, Delete=request)
        if refused := answer.get("Errors"):
            raise StorageError(f"Cannot delete in {folder}: {refused[0].get('Code')}.")


def remove_tree(folder: AnyPath) -> None:
    remove(folder, list(files_under(folder)))
    if isinstance(folder, Path) and folder.exists():
        shutil.rmtree(folder)


@contextmanager
def scratch(parent: AnyPath, purpose: str = "") -> Iterator[AnyPath]:
    """A hidden folder that lasts as long as the block. It ends any other with its `purpose`."""
    stem = f".{purpose}.scratch-"
    folder = parent / f"{stem}{secrets.token_hex(6)}"
    with writing(parent / purpose if purpose else parent):
        for name in names_in(parent) if purpose else ():
            if re.fullmatch(f"{re.escape(stem)}[0-9a-f]{{12}}", name):
                remove_tree(parent / name)
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            with suppress(OSError, StorageError):
                remove_tree(folder)


def local_scratch(near: AnyPath) -> tempfile.TemporaryDirectory[str]:
    """Room for this process's own working files: in a folder on a disk, else the system's."""
    return tempfile.TemporaryDirectory(
        prefix=".scratch-", dir=near if isinstance(near, Path) else None
    )


def cache_home() -> Path:
    return _home(platformdirs.user_cache_dir)


def data_home() -> Path:
    return _home(platformdirs.user_data_dir)


def cache_folder(name: str) -> Path:
    """A folder for what can be made again."""
    return private_folder(cache_home() / name)


def private_folder(path: Path) -> Path:
    with writing(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
    return path


def _home(default: Callable[[str], str]) -> Path:
    return Path(os.environ.get("ALIQUOT_HOME") or default("aliquot")).expanduser().absolute()
