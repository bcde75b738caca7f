"""What never changes about a store, and the JSON file that makes a folder one."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from aliquot.engine.columns import check_storable
from aliquot.engine.options import Options
from aliquot.errors import AliquotError
from aliquot.io.checksums import load_versioned
from aliquot.io.listing import STORE
from aliquot.io.storage import AnyPath

VERSION = 1
MOST_BUCKETS = 1024
RESERVED = "__aliquot_"

BucketCount = Annotated[
    int, Field(ge=1, le=MOST_BUCKETS, description=f"a whole number from 1 to {MOST_BUCKETS:,}")
]


class StoreError(AliquotError):
    """A store, its catalog or one of its versions cannot be used."""


class BatchError(AliquotError):
    """A change does not fit the store. None of it was committed."""


class CompactionWarning(UserWarning):
    """A commit stands, but the compaction that followed it failed."""


class Spec(Options, frozen=True):
    format_version: int = VERSION
    id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    key: tuple[str, ...]
    partition_by: tuple[str, ...]
    buckets: BucketCount
    event_time: str | None = None
    catalog: str | None = None
    """A PostgreSQL URL without its password, a SQLite file, or None for the one in the folder."""

    @property
    def identity(self) -> list[str]:
        """The columns that tell one row from another."""
        return [*self.key, *self.partition_by]

    @property
    def roles(self) -> dict[str, str]:
        """The columns that the store depends on."""
        timed = {} if self.event_time is None else {self.event_time: "event time"}
        return (
            dict.fromkeys(self.key, "key") | dict.fromkeys(self.partition_by, "partition") | timed
        )

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.key:
            raise StoreError("A store needs a key. Name the column that identifies a sample.")
        names = self.identity + ([] if self.event_time is None else [self.event_time])
        check_storable(names)
        for name in names:
            if not name or name.startswith(RESERVED):
                raise StoreError(f"A column cannot be called {name!r}. Choose another name.")
            if names.count(name) > 1:
                raise StoreError(
                    f"Column {name!r} is named twice. The key, the partitions and the event time "
                    "each need columns of their own."
                )
        return self

    def check_like(self, wanted: Self, folder: AnyPath) -> None:
        for name in ("key", "partition_by", "buckets", "event_time", "catalog"):
            if (own := getattr(self, name)) != (other := getattr(wanted, name)):
                raise StoreError(
                    f"The store {folder} has {name}={own!r}, not {other!r}, and that cannot "
                    "change. Open it as it is, or choose another folder."
                )

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        if not (folder / STORE).exists():
            raise StoreError(f"There is no sample store at {folder}. Create one first.")
        return load_versioned(cls, folder / STORE, StoreError, "Restore it from a backup.")
