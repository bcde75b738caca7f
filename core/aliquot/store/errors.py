"""What can go wrong with a store."""

from aliquot.errors import AliquotError


class StoreError(AliquotError):
    """A store, its catalog or one of its versions cannot be used."""


class BatchError(AliquotError):
    """A change does not fit the store. None of it was committed."""


class CompactionWarning(UserWarning):
    """A commit stands, but the compaction that followed it failed."""
