"""Loading the libraries that later pages need while the user reads the first one."""

import threading
from functools import cache
from importlib import import_module

_LIBRARIES = ("pandas", "altair", "duckdb", "scipy.special", "scipy.sparse", "scipy.io")


@cache
def start() -> None:
    threading.Thread(target=lambda: list(map(import_module, _LIBRARIES)), daemon=True).start()
