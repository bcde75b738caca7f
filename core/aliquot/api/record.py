"""The one stored record of a table: all that its user said and made, which nothing could make again.

Readers need no lock, as the file is replaced whole. Writers change it under one, so that two tabs,
or a page and a command, never undo each other's work.
"""

import hashlib
import json
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import BaseModel

from aliquot.cleaning.rule_file import Rules
from aliquot.errors import AliquotError, writing
from aliquot.io.options import ReadOptions
from aliquot.io.transaction import new_file

FILE, VERSION = "record.json", 1

Json = dict[str, Any]


class RecordError(AliquotError):
    """A table's record is damaged, or from a later release. It is never written over."""


class WrittenSplit(BaseModel, frozen=True):
    folder: str
    basis: str
    """Of the table that was split."""
    manifest: str
    """Tells this split from a later one in the same folder."""


class KeptModel(BaseModel, frozen=True):
    """What is known of a model beyond its file, which lacks the held-out rows."""

    label: str
    time: datetime
    basis: str | None = None
    """Of the table that it learnt from. None if it was loaded from a file."""
    python: str = ""
    command: str = ""
    rules: str = ""
    """As a rule file, those that cleaned its rows before it saw them, unless it carries them."""
    threshold: float | None = None
    ranking: list[tuple[str, float | None]] | None = None
    mistakes: Json | None = None
    """A Document of its scores and errors on the test rows."""


class Record(BaseModel, frozen=True):
    format_version: int = VERSION
    location: str
    options: ReadOptions = ReadOptions()
    rules: str = ""
    """The text of a rule file."""
    earlier_rules: list[str] = []
    settings: dict[str, Json] = {}
    """For each page, what the user chose on it: questions, selections and options."""
    split: WrittenSplit | None = None
    results: dict[str, Json] = {}
    """What goes into the report, oldest first. Each says the version of its own format."""
    models: dict[str, KeptModel] = {}
    """By the name of each one's file in the folder `models`, oldest first."""

    def with_(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def basis(source: str, rules: Rules | None) -> str:
    """What a result depends on: the fingerprint of its source, and the rules that cleaned it."""
    return f"{hashlib.sha256((rules or Rules()).to_toml().encode()).hexdigest()[:16]} {source}"


def load(folder: Path) -> Record | None:
    """The record in a table's folder, if it has one."""
    try:
        return _parsed((folder / FILE).read_bytes()) if (folder / FILE).exists() else None
    except (OSError, ValueError) as error:
        reason = error if isinstance(error, _Later | OSError) else "it is damaged"
        raise RecordError(
            f"Cannot read the record in {folder}: {reason}. To start afresh, move that folder away."
        ) from None


def change(folder: Path, edit: Callable[[Record], Record], blank: Record) -> None:
    """Store what `edit` makes of the record as it is now, or of `blank` if there is none yet."""
    with writing(folder):
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "record.lock"):
            stored = load(folder)
            if (edited := edit(stored or blank)) != stored:
                with new_file(folder / FILE, overwrite=True) as draft:
                    draft.write_text(edited.model_dump_json(), encoding="utf-8")


class _Later(ValueError):
    pass


@lru_cache(8)
def _parsed(content: bytes) -> Record:
    """Every widget asks for the record, so it is parsed once."""
    match fields := json.loads(content):
        case {"format_version": int(version)} if version > VERSION:
            raise _Later(f"its version is {version}, so upgrade Aliquot")
    return Record.model_validate(fields)
