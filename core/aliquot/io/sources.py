"""Which kind of table a location stands for."""

from aliquot.io import locations
from aliquot.io.databases import database_in, open_database
from aliquot.io.files import FileTable, refuse_file_column
from aliquot.io.lakehouse import open_lakehouse
from aliquot.io.options import ReadOptions
from aliquot.io.storage import locate
from aliquot.io.streams import reading
from aliquot.io.table import Table


def open_location(location: str, options: ReadOptions) -> Table:
    """Files, a lakehouse table, or a database's table or query."""
    url, is_path = locations.DatabaseUrl.parse(location), locations.is_path(location)
    if is_path or locations.is_catalog(location):
        with reading(location):
            if table := open_lakehouse(location, options):
                return table
            url = database_in(locate(location))
    if url is None:
        return FileTable(location, options)
    refuse_file_column(options, str(url))
    return open_database(url, options, locations.canonical(location))
