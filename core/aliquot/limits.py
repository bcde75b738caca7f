"""The limits that the manual states. Input beyond one is refused before the work starts."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from aliquot.errors import LimitError
from aliquot.units import format_bytes

COLUMNS = 20_000
CELL_BYTES = 16 * 2**20
JSON_DEPTH = 64
GROUPS = 100_000
UNPACKED_BYTES = 2 * 10**9
REJECTED_BYTES = 256 * 10**6


def check_columns(count: int, source: str) -> None:
    if count > COLUMNS:
        raise LimitError(f"{source} has {count:,} columns; the limit is {COLUMNS:,}.")


def check_groups(count: int) -> None:
    if count > GROUPS:
        raise LimitError(
            f"The result has over {GROUPS:,} groups, the limit. Filter, or group by less."
        )


def check_unpacked(size: int, source: str) -> None:
    if size > UNPACKED_BYTES:
        raise LimitError(
            f"{source} unpacks to more than {format_bytes(UNPACKED_BYTES)}, the limit for "
            "workbooks and uploads. Save it as CSV or Parquet and open it by its path."
        )


def check_memory(needed: int, what: str, advice: str = "Use fewer rows or columns.") -> None:
    with suppress(AttributeError):  # Windows has no sysconf, and refuses what it cannot commit.
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if needed > memory:
            raise LimitError(
                f"{what} needs {format_bytes(needed)} of memory or more, and this machine has "
                f"{format_bytes(memory)}. {advice}"
            )


def check_disk(needed: int, target: object) -> None:
    if not isinstance(target, Path):
        return
    target = target.absolute()
    free = shutil.disk_usage(next(p for p in (target, *target.parents) if p.exists())).free
    if needed > free:
        raise LimitError(
            f"Writing {target} needs about {format_bytes(needed)} of disk, and "
            f"{format_bytes(free)} is free. Free some space or choose another folder."
        )
