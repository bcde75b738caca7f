"""The columns of blocks in use, kept in memory so that a second question reads no file."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import pyarrow as pa
from cachetools import LRUCache

from aliquot.engine.limits import default_memory

_lock = threading.Lock()


def capacity() -> int:
    """In bytes, for all datasets together."""
    return default_memory() // 2


@cache
def _columns() -> "LRUCache[Hashable, tuple[pa.Field, pa.ChunkedArray, int]]":
    return LRUCache(capacity(), getsizeof=lambda entry: entry[2])


class ColumnCache:
    """One dataset's share. The least recently used columns of any dataset make room."""

    def columns(
        self, file: Hashable, names: Sequence[str], read: Callable[[Sequence[str]], pa.Table]
    ) -> pa.Table:
        """Some columns of a file, of which `read` is asked for those that are not at hand."""
        shared = _columns()
        with _lock:
            found = {name: own for name in names if (own := shared.get((self, file, name)))}
        if unread := [name for name in names if name not in found]:
            table = read(unread)
            for field, values in zip(table.schema, table.columns, strict=True):
                own = found[field.name] = field, values, values.get_total_buffer_size() + 1000
                if own[2] <= shared.maxsize:
                    with _lock:
                        shared[self, file, field.name] = own
        schema = pa.schema([found[name][0] for name in names])
        return pa.Table.from_arrays([found[name][1] for name in names], schema=schema)
