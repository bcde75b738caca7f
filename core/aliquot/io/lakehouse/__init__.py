"""Delta Lake and Iceberg: Parquet files, and a log that says which of their rows count."""

from aliquot.errors import needing_extra
from aliquot.io.lakehouse.snapshot import SnapshotTable
from aliquot.io.listing import lakehouse_format
from aliquot.io.locations import canonical, is_catalog
from aliquot.io.options import ReadOptions
from aliquot.io.storage import locate
from aliquot.io.table import Address, Table


def open_lakehouse(location: str, options: ReadOptions) -> Table | None:
    """The current snapshot, if there is such a table at a location."""
    is_iceberg = is_catalog(location) or location.endswith(".metadata.json")
    kind = "Iceberg" if is_iceberg else lakehouse_format(locate(location))
    if kind is None:
        return None
    with needing_extra(kind.lower(), f"The {kind} table {location}"):
        if kind == "Delta":
            from aliquot.io.lakehouse.delta import read_snapshot
        else:
            from aliquot.io.lakehouse.iceberg import read_snapshot
    address = Address(location=canonical(location), options=options)
    return SnapshotTable(location, address, read_snapshot(address.location))
