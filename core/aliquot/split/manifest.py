"""The JSON file that says how a split was made, so that it can be made again."""

from importlib.metadata import version
from typing import Self

from pydantic import BaseModel, Field, model_validator

from aliquot.errors import AliquotError
from aliquot.output import recover
from aliquot.sources.options import ReadOptions
from aliquot.sources.splits import SPLIT
from aliquot.split.recipe import Recipe
from aliquot.storage import AnyPath
from aliquot.versioned import dump_versioned, load_versioned


def _releases() -> dict[str, str]:
    return {name: version(name) for name in ("aliquot", "numpy", "scipy")}


class SplitManifest(BaseModel, frozen=True):
    format_version: int = 1
    releases: dict[str, str] = Field(default_factory=_releases)
    source: str | None = None
    """The absolute path or pattern, if the table has one."""
    fingerprint: str | None = None
    read_options: ReadOptions = ReadOptions()
    recipe: Recipe
    csv_options: ReadOptions | None = None
    """How to read the parts, if they are CSV."""
    csv_checksums: dict[str, str] = {}
    rows: dict[str, int]
    left_out: int = 0
    notes: list[str] = []
    partitions: list[list[int]] = []
    """The rows that each run of source rows gave to each part."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if list(self.rows) != list(self.recipe.shares):
            raise ValueError("rows and recipe name different parts")
        return self

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        recover(folder)
        if not (folder / SPLIT).is_file():
            raise AliquotError(f"{folder} has no {SPLIT}. Give a folder that a split wrote.")
        return load_versioned(cls, folder / SPLIT, AliquotError, "Split the source again.")

    def save(self, folder: AnyPath) -> None:
        (folder / SPLIT).write_bytes(dump_versioned(self))
