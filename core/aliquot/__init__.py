"""Shuffle a big table once into random blocks, then explore it in moments."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from aliquot.errors import AliquotError as AliquotError
from aliquot.errors import Cancelled as Cancelled

if TYPE_CHECKING:
    from aliquot.api.cleaning import clean as clean
    from aliquot.api.models import load_model as load_model
    from aliquot.api.sample_store import SampleStore as SampleStore
    from aliquot.api.sparse import read_sparse as read_sparse
    from aliquot.api.sparse import sparsity as sparsity
    from aliquot.api.sparse import to_sparse as to_sparse
    from aliquot.api.splitting import Split as Split
    from aliquot.api.splitting import check_split as check_split
    from aliquot.api.splitting import open_split as open_split
    from aliquot.api.splitting import split as split
    from aliquot.api.splitting import split_batches as split_batches
    from aliquot.api.tables import open as open
    from aliquot.api.tables import partition as partition
    from aliquot.api.tables import profile as profile
    from aliquot.api.tables import scan as scan
    from aliquot.dataset import Dataset as Dataset
    from aliquot.estimate.bootstrap import Bootstrap as Bootstrap
    from aliquot.estimate.profile import Profile as Profile
    from aliquot.estimate.result import Estimate as Estimate
    from aliquot.quality.assessment import Quality as Quality
    from aliquot.quality.rulefile import Rules as Rules
    from aliquot.results import Figure as Figure
    from aliquot.split.report import SplitReport as SplitReport
    from aliquot.tasks import cluster as cluster

# Each name is loaded on first use, so that `aliquot --help` does not wait for Polars.
_NAMES = {
    "api.cleaning": ("clean",),
    "api.splitting": ("Split", "check_split", "open_split", "split", "split_batches"),
    "api.sample_store": ("SampleStore",),
    "api.models": ("load_model",),
    "api.sparse": ("to_sparse", "read_sparse", "sparsity"),
    "api.tables": ("open", "partition", "profile", "scan"),
    "dataset": ("Dataset",),
    "errors": ("AliquotError", "Cancelled"),
    "estimate.bootstrap": ("Bootstrap",),
    "estimate.profile": ("Profile",),
    "estimate.result": ("Estimate",),
    "quality.assessment": ("Quality",),
    "quality.rulefile": ("Rules",),
    "results": ("Figure",),
    "split.report": ("SplitReport",),
    "tasks": ("cluster",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aliquot' has no attribute {name!r}")
    return getattr(import_module(f"aliquot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)


class _Package(ModuleType):
    """Importing the module `split` or `cluster` must not bind it over the function of its name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
