"""The table that a dataset was made from: whether it is still there, and whether it has changed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aliquot.errors import AliquotError, DatasetError
from aliquot.io.files import change_since, is_same_version
from aliquot.io.sources import open_location
from aliquot.io.table import Address, Table
from aliquot.sampling.manifest import Manifest


def open_address(address: Address) -> Table:
    return open_location(address.location, address.options)


@dataclass
class Source:
    dataset: str
    """As messages name it."""
    manifest: Manifest
    _table: Table | None
    """The source itself, if it is at hand."""
    _opener: Callable[[Address], Table]

    def reopen(self) -> Table:
        """The table that is now where the source was."""
        if (address := self.manifest.origin) is not None:
            return self._opener(address)
        if self._table is None:
            raise DatasetError(
                f"{self.dataset} was not made from anything that can be opened again."
            )
        return self._table

    def find(self) -> Table | None:
        """The same, if there is one."""
        with suppress(AliquotError):
            return self.reopen()
        return None

    def unchanged(self) -> Table | None:
        """The source, if it is still there as it was."""
        if self._table is not None and self.is_same(self._table):
            return self._table
        if (found := self.find()) is None or not self.is_same(found):
            return None
        self._table = found  # Opening its files again would take time.
        return found

    def is_same(self, table: Table) -> bool:
        """One with no fingerprint is trusted only as the very object that was read."""
        if self.manifest.fingerprint is None:
            return table is self._table
        with suppress(AliquotError):
            return is_same_version(table, self.manifest.fingerprint)
        return False

    def change_in(self, table: Table) -> str:
        """In words, for a table that is not the same."""
        if self.manifest.fingerprint is None:
            return "may have changed (there is no way to tell)"
        return change_since(table, self.manifest.fingerprint)
