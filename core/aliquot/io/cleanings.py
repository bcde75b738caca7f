"""The rules that cleaned a Parquet file, kept in the user's data folder under the file's key.

The file is what gets shared, and rules may name the very values and columns that they remove.
"""

import re
import secrets

from pydantic import BaseModel

from aliquot.errors import SourceError
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.schema import CleanedBy
from aliquot.io.storage import data_home, private_folder
from aliquot.io.transaction import create_file

_FOLDER = "cleanings"


class _Record(BaseModel):
    format_version: int = 1
    cleaned_by: CleanedBy


def record(cleaned_by: CleanedBy) -> str | None:
    """Gives the key, which is random so that it tells nothing of the rules."""
    if not cleaned_by:
        return None
    path = private_folder(data_home() / _FOLDER) / f"{secrets.token_hex(16)}.json"
    create_file(path, dump_versioned(_Record(cleaned_by=cleaned_by)))
    return path.stem


def recorded(key: str | None) -> CleanedBy:
    """Nothing for a file that someone else cleaned."""
    path = data_home() / _FOLDER / f"{key}.json"
    if not re.fullmatch("[0-9a-f]{32}", str(key)) or not path.exists():
        return []
    return load_versioned(_Record, path, SourceError, "Clean the file again.").cleaned_by
