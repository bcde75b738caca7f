"""The parts that the app wrote for a table, which the later pages work on."""

import json
from dataclasses import dataclass

from aliquot.api.record import Json, WrittenSplit
from aliquot.api.splitting import Split, open_split
from aliquot.api.workspace import Entry
from aliquot.errors import AliquotError, StorageError


class PartsLost(AliquotError):
    """They were removed, changed or written over."""


@dataclass(frozen=True)
class Written:
    split: Split
    basis: str
    """Of the table that was split."""

    @property
    def has_train_part(self) -> bool:
        return {"train", "test"} <= set(self.split.sizes)

    def entry(self, part: str) -> Entry:
        return Entry.of(self.split.paths[part], self.split.manifest.csv_options)


def job(version: str) -> tuple[str, str]:
    """The key of the job that writes the parts of this version of a table."""
    return "write split", version


def save(entry: Entry, split: Split, basis: str) -> None:
    written = WrittenSplit(folder=str(split.path.absolute()), basis=basis, manifest=identity(split))
    entry.change(lambda record: record.with_(split=written))


def find(entry: Entry) -> Written | None:
    """The table's split, if it has one. Raises `PartsLost` unless every part is as it was written."""
    if (recorded := entry.record.split) is None:
        return None
    try:
        written = Written(open_split(recorded.folder), recorded.basis)
        if not _is_same(json.loads(recorded.manifest), json.loads(identity(written.split))):
            raise AliquotError("Another split has replaced them.")
        for part in (name for name, rows in written.split.sizes.items() if rows):
            written.entry(part).source().fingerprint()
    except StorageError:
        raise  # The parts may well be there, and a model must not quietly learn from test rows.
    except AliquotError as error:
        raise PartsLost(f"The parts in {recorded.folder} are not as written. {error}") from None
    return written


def forget(entry: Entry) -> None:
    """The parts themselves are the user's, and stay."""
    entry.change(lambda record: record.with_(split=None))


def identity(split: Split) -> str:
    return split.manifest.model_dump_json(include={"fingerprint", "recipe", "rows"})


def _is_same(then: Json, now: Json) -> bool:
    """A later release may know more options than the one that wrote the parts."""
    return then | {"recipe": now["recipe"] | then["recipe"]} == now
