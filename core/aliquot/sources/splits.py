"""CSV has no room for a checksum, so a split keeps those of its parts in its manifest."""

from pydantic import BaseModel

from aliquot import storage
from aliquot.checksums import file_checksum
from aliquot.errors import SourceError
from aliquot.output import INVENTORY
from aliquot.storage import AnyPath
from aliquot.versioned import load_versioned

SPLIT = "split.json"


class _Checksums(BaseModel, frozen=True):
    format_version: int = 1
    csv_checksums: dict[str, str] = {}


def checksum_of(path: AnyPath) -> str:
    with storage.open_stream(path, storage.stamp(path).size, 2**24) as file:
        return file_checksum(file)


def check_part(path: AnyPath) -> None:
    """Refuse a file that is a split's CSV part, but not as the split wrote it."""
    part, root = path.parent.name, path.parent.parent
    if path.name == f"{part}.csv" and (root / INVENTORY).is_file() and (root / SPLIT).is_file():
        known = load_versioned(_Checksums, root / SPLIT, SourceError, "Split the source again.")
        if part in known.csv_checksums and known.csv_checksums[part] != checksum_of(path):
            raise SourceError(
                f"{path} is damaged, or was edited since the split wrote it. Split the source "
                "again, or move the file out of the split to read it as it is."
            )
