"""What the app keeps for a table: its rules and its split."""

from dataclasses import dataclass
from pathlib import Path

import streamlit as st
from pydantic import BaseModel, ValidationError

from aliquot.api.splitting import Split, open_split
from aliquot.api.workspace import Entry
from aliquot.cleaning.rule_file import Rules
from aliquot.errors import AliquotError, StorageError
from aliquot.io.transaction import new_file


def load_rules(entry: Entry) -> Rules:
    return Rules.load(entry.rules_path) if entry.rules_path.exists() else Rules()


def change_rules(entry: Entry, rules: Rules) -> None:
    _history(entry).append(load_rules(entry))
    rules.save(entry.rules_path, overwrite=True)


def can_undo(entry: Entry) -> bool:
    return bool(_history(entry))


def undo(entry: Entry) -> None:
    _history(entry).pop().save(entry.rules_path, overwrite=True)


def _history(entry: Entry) -> list[Rules]:
    history: list[Rules] = st.session_state.setdefault(f"earlier-rules-{entry.key}", [])
    return history


class _Record(BaseModel, frozen=True):
    format_version: int = 1
    folder: str
    basis: str
    """The version of the table that was split."""
    manifest: str
    """Tells this split from a later one in the same folder."""


@dataclass(frozen=True)
class Written:
    split: Split
    basis: str

    @property
    def has_train_part(self) -> bool:
        return {"train", "test"} <= set(self.split.sizes)

    def entry(self, part: str) -> Entry:
        return Entry.of(self.split.paths[part], self.split.manifest.csv_options)


def split_job(basis: str) -> tuple[str, str]:
    """The key of the job that writes the parts of this version of a table."""
    return "write split", basis


def save_split(entry: Entry, split: Split, basis: str) -> None:
    record = _Record(folder=str(split.path), basis=basis, manifest=identity(split))
    with new_file(_path(entry), overwrite=True) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def find_split(entry: Entry) -> Written | None:
    """The table's split, unless its folder has since been removed or written anew."""
    try:
        record = _Record.model_validate_json(_path(entry).read_bytes())
        split = open_split(record.folder)
    except StorageError:
        raise  # The parts may well be there, and a model must not quietly learn from test rows.
    except (OSError, ValidationError, AliquotError):
        return None
    return Written(split, record.basis) if identity(split) == record.manifest else None


def forget_split(entry: Entry) -> None:
    """The parts themselves are the user's, and stay."""
    _path(entry).unlink(missing_ok=True)


def identity(split: Split) -> str:
    return split.manifest.model_dump_json(include={"fingerprint", "recipe", "rows"})


def _path(entry: Entry) -> Path:
    return entry.folder / "parts.json"
