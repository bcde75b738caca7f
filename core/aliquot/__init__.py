"""Shuffle a big table once into random blocks, then explore it in moments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aliquot.errors import AliquotError, Cancelled

if TYPE_CHECKING:
    from aliquot.api import open, partition, profile, scan
    from aliquot.dataset import Dataset
    from aliquot.estimate.profile import Profile
    from aliquot.results import Figure

__all__ = [
    "AliquotError",
    "Cancelled",
    "Dataset",
    "Figure",
    "Profile",
    "open",
    "partition",
    "profile",
    "scan",
]

# Loaded on first use, so that `aliquot --help` does not wait for Polars.
_HOMES = {"Dataset": "dataset", "Figure": "results", "Profile": "estimate.profile"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'aliquot' has no attribute {name!r}")
    return getattr(import_module(f"aliquot.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
