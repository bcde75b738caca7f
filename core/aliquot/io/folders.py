"""The user's cache and data folders, or `ALIQUOT_HOME` for both. Only their owner can open them."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from aliquot.errors import writing


def cache_home() -> Path:
    return _home(platformdirs.user_cache_dir)


def data_home() -> Path:
    return _home(platformdirs.user_data_dir)


def cache_folder(name: str) -> Path:
    """A folder for what can be made again."""
    return private_folder(cache_home() / name)


def private_folder(path: Path) -> Path:
    with writing(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
    return path


def _home(default: Callable[[str], str]) -> Path:
    return Path(os.environ.get("ALIQUOT_HOME") or default("aliquot")).expanduser().absolute()
