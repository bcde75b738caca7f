"""How running readers and writers tell a vacuum which files they need.

A lease is a locked file, so it ends with its process however that dies. It covers the files whose
names start with its id, and those in the list beside it.
"""

import secrets
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

LEASES = "leases"


class Lease:
    """Held until it is released, or until nothing refers to it."""

    def __init__(self, store: Path, files: Iterable[str] = ()) -> None:
        self.id = secrets.token_hex(12)
        path = store / LEASES / f"{self.id}.lock"
        lock = FileLock(path, thread_local=False)
        lock.acquire()
        self.release = weakref.finalize(self, _end, path, lock)
        if listed := "\n".join(files):
            path.with_suffix(".txt").write_text(listed)


def _end(path: Path, lock: FileLock) -> None:
    with suppress(OSError):  # Windows cannot remove a file that is open. A vacuum will.
        path.with_suffix(".txt").unlink(missing_ok=True)
        path.unlink()
    lock.release()


def leased(store: Path) -> set[str]:
    """The ids of the live leases, and the files that they list. Dead ones are removed."""
    held = set()
    for path in (store / LEASES).glob("*.lock"):
        probe = FileLock(path, blocking=False)
        try:
            probe.acquire()
        except (Timeout, PermissionError):
            held.add(path.stem)
            with suppress(FileNotFoundError):
                held.update(path.with_suffix(".txt").read_text().split())
        else:
            _end(path, probe)
    return held
