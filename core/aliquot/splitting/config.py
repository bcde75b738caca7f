"""What a user asks of a split, and the JSON file that records it with the outcome."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from fractions import Fraction
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from aliquot.cleaning.provenance import AppliedRules
from aliquot.engine.options import Options
from aliquot.errors import AliquotError
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.listing import SPLIT
from aliquot.io.options import ReadOptions
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import recover

Format = Literal["parquet", "csv"]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: (names,) if isinstance(names, str) else names)
]

LEFT_OUT = "left_out"
"""The folder for rows that a split by time puts in no part."""
MOST_PARTS = 1000

Bins = Annotated[int, Field(ge=2, le=100, description="a whole number from 2 to 100")]
Folds = Annotated[
    int, Field(ge=2, le=MOST_PARTS, description=f"a whole number from 2 to {MOST_PARTS:,}")
]
Minimum = Annotated[int, Field(ge=0, lt=2**31, description="a whole number that is not negative")]
_SIZES = "each part's share, like {'train': 0.8, 'test': 0.2}"
Sizes = Annotated[Mapping[str, float], lambda given: isinstance(given, Mapping), _SIZES]

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NEEDS = {"bins": "stratify", "min_per_class": "stratify", "gap": "time"}
_ALONE = ("time", "blocks", "key", "coin")
_KINDS = (*_ALONE, "stratify", "group", "duplicates_together")


class Roles(Options, frozen=True):
    """The columns that a split balances, keeps together or orders by, and a report checks."""

    stratify: Names = ()
    bins: Bins | None = None
    group: Names = ()
    time: str | None = None

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        for option, needed in _NEEDS.items():
            if getattr(self, option, None) and getattr(self, needed) in (None, ()):
                raise AliquotError(f"The option {option} applies to {needed}, which was not given.")
        return self

    @property
    def columns(self) -> list[str]:
        time = () if self.time is None else (self.time,)
        return list(dict.fromkeys((*self.stratify, *self.group, *time)))


class SplitConfig(Roles, frozen=True):
    sizes: dict[str, float] = Field(default={}, description=_SIZES)
    folds: Folds | None = None
    min_per_class: Minimum = 0
    duplicates_together: bool = False
    gap: Annotated[
        float | str | None,
        BeforeValidator(lambda g: f"{g.total_seconds():f}s" if isinstance(g, timedelta) else g),
    ] = None
    blocks: bool = False
    key: Names = ()
    coin: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    format: Format | None = None

    @model_validator(mode="before")
    @classmethod
    def _spell_out_sizes(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A manifest must not depend on what the default is."""
        return given if "folds" in given else {"sizes": {"train": 0.8, "test": 0.2}, **given}

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = self._kinds
        if len(kinds) > 1 and kinds[0] in _ALONE:
            raise AliquotError(
                f"{kinds[0]} alone decides each row's part, so {kinds[1]} cannot be used with it."
            )
        if self.min_per_class and self.keeps_together:
            raise AliquotError("min_per_class cannot be promised while rows move in groups.")
        if self.blocks and self.format == "csv":
            raise AliquotError("A split by blocks gives datasets. For CSV, split the rows instead.")
        return self

    @model_validator(mode="after")
    def _has_sizes(self) -> Self:
        if self.sizes and self.folds:
            raise AliquotError("Give sizes or folds, not both.")
        if not self.folds:
            _check_names(list(self.sizes))
            _check_shares(self.sizes)
        if self.gap is not None:
            gap_length(self.gap)
        return self

    @property
    def _kinds(self) -> list[str]:
        return [kind for kind in _KINDS if getattr(self, kind) not in (None, (), False)]

    def for_stream(self) -> Self:
        """Without a key, a stream is split by random assignment."""
        if others := [kind for kind in self._kinds if kind not in ("key", "coin")]:
            raise AliquotError(
                f"{others[0]} needs the whole table, and a stream passes only once. Save it to a "
                "file first, or keep groups together with the option key."
            )
        return self.model_copy(update={"coin": not self.key})

    @property
    def keeps_together(self) -> bool:
        return bool(self.group) or self.duplicates_together

    @property
    def shares(self) -> dict[str, Fraction]:
        """Each part's share of the rows, as it was meant: 0.1 is a tenth. They add up to 1."""
        if self.folds:
            return {f"fold-{n}": Fraction(1, self.folds) for n in range(1, self.folds + 1)}
        meant = {name: Fraction(str(size)) for name, size in self.sizes.items()}
        total = sum(meant.values())
        return {name: share / total for name, share in meant.items()}

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that ask for this split again."""
        return self.model_dump(exclude_defaults=True)


def gap_length(gap: float | str) -> tuple[Fraction, bool]:
    """A gap's length, and whether that is in seconds or in its column's own numbers."""
    match = re.fullmatch(rf"(\d+\.?\d*(?:e[-+]\d\d)?) ?({'|'.join(_SECONDS)})?", str(gap).strip())
    if not match:
        raise AliquotError(
            f"The gap is {gap!r}. Write it like 30s, 15min, 12h, 7d or 2w, or as a number above 0."
        )
    return Fraction(match[1]) * _SECONDS.get(match[2], 1), bool(match[2])


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MOST_PARTS:
        raise AliquotError(
            f"A split has 2 to {MOST_PARTS:,} parts, and sizes names {len(names):,}. "
            "Give sizes such as train=0.8 and test=0.2."
        )
    taken = {LEFT_OUT}
    for name in names:
        if not re.fullmatch(r"[^\W_][\w-]{0,59}", name):
            raise AliquotError(
                f"{name!r} cannot name a part's folder. Use up to 60 letters, digits, - and _, "
                "and start with a letter or a digit."
            )
        if name.casefold() in taken:
            raise AliquotError(f"The name {name!r} is taken. Give that part another one.")
        taken.add(name.casefold())


def _check_shares(sizes: dict[str, float]) -> None:
    for name, size in sizes.items():
        if not 0 < size < 1:
            raise AliquotError(
                f"The size of {name!r} is {size:g}; it must be a share between 0 and 1, "
                "such as 0.2."
            )
    if not math.isclose(total := math.fsum(sizes.values()), 1, abs_tol=1e-9):
        given = " + ".join(f"{size:.10g}" for size in sizes.values())
        raise AliquotError(f"The sizes must add up to 1, and {given} is {total:.10g}.")


def _releases() -> dict[str, str]:
    return {name: version(name) for name in ("aliquot", "numpy", "scipy")}


class SplitManifest(BaseModel, frozen=True):
    """`split.json`. Its keys are part of the format."""

    format_version: int = 1
    releases: dict[str, str] = Field(default_factory=_releases)
    source: str | None = None
    """The absolute path or pattern, if the table has one."""
    fingerprint: str | None = None
    read_options: ReadOptions = ReadOptions()
    recipe: SplitConfig
    """The options that were given."""
    cleaned_by: list[AppliedRules] = []
    """What made raw rows into those of the parts. A model that learns from them carries it."""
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
