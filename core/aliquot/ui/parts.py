"""The split that was written for a table, whose parts the later pages work on."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from aliquot.api.splitting import Split, open_split
from aliquot.errors import AliquotError, StorageError
from aliquot.output import new_file
from aliquot.workspace import Entry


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


def writing(basis: str) -> tuple[str, str]:
    """The key of the job that writes the parts of this version of a table."""
    return "write split", basis


def keep(entry: Entry, split: Split, basis: str) -> None:
    record = _Record(folder=str(split.path), basis=basis, manifest=identity(split))
    with new_file(_path(entry), overwrite=True) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def find(entry: Entry) -> Written | None:
    """The table's split, unless its folder has since been removed or written anew."""
    try:
        record = _Record.model_validate_json(_path(entry).read_bytes())
        split = open_split(record.folder)
    except StorageError:
        raise  # The parts may well be there, and a model must not quietly learn from test rows.
    except (OSError, ValidationError, AliquotError):
        return None
    return Written(split, record.basis) if identity(split) == record.manifest else None


def forget(entry: Entry) -> None:
    """The parts themselves are the user's, and stay."""
    _path(entry).unlink(missing_ok=True)


def identity(split: Split) -> str:
    return split.manifest.model_dump_json(include={"fingerprint", "recipe", "rows"})


def _path(entry: Entry) -> Path:
    return entry.folder / "parts.json"
