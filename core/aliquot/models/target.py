"""The column to predict. Classes are handled as text, and get their own type back on the way out."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from aliquot.columns import Floats, cells, floats
from aliquot.errors import AliquotError
from aliquot.models.settings import Task
from aliquot.sources.vectors import Array
from aliquot.sparse.vocabulary import as_categories, count_categories

MOST_CLASSES = 200
_FEW_VALUES = 20
_BALANCED = 0.4


class Target(BaseModel, frozen=True):
    name: str
    task: Task
    kind: Literal["boolean", "integer", "number", "text"]
    classes: tuple[str, ...] = ()
    positive: str | None = None
    """Of two classes, the one that precision and recall are about."""

    @classmethod
    def fit(cls, name: str, values: pl.Series, task: Task | None) -> Self:
        kind = _kind(name, values)
        is_few = kind != "number" and (kind != "integer" or values.n_unique() <= _FEW_VALUES)
        task = task or ("classification" if is_few else "regression")
        if task == "regression" and kind == "text":
            raise AliquotError(f"{name!r} holds text, which regression cannot predict.")
        if values.n_unique() < 2:
            raise AliquotError(
                f"{name!r} has fewer than two distinct values in the {len(values):,} training rows "
                "read, so there is nothing to learn. Choose another target, or raise member_rows."
            )
        target = cls(name=name, task=task, kind=kind)
        if task == "regression":
            return target
        counts = dict(count_categories(values).rows())
        target = target.including(counts)
        first, *_, last = target.classes
        positive = first if counts[first] < _BALANCED * len(values) else last
        return target.model_copy(update={"positive": positive})

    @property
    def is_classes(self) -> bool:
        return self.task == "classification"

    def including(self, classes: Iterable[str]) -> Self:
        """The same target, with classes that the first rows did not show."""
        union = sorted({*self.classes, *classes})
        if len(union) > MOST_CLASSES:
            raise AliquotError(
                f"{self.name!r} has {len(union):,} classes or more; the limit is {MOST_CLASSES}. "
                "Pool the rare ones, or for numbers choose the task regression."
            )
        if self.kind in ("integer", "number"):
            order = pl.Series(union, dtype=pl.String).cast(pl.Float64, strict=False).arg_sort()
            union = [union[place] for place in order]
        return self.model_copy(update={"classes": tuple(union)})

    def classes_in(self, rows: pl.DataFrame) -> list[str]:
        values = cells(rows, self.name)
        return sorted(as_categories(values.unique())) if self.is_classes else []

    def truth(self, rows: pl.DataFrame, classes: Sequence[str] | None = None) -> Array:
        """The rows' numbers, or their places among the classes."""
        values = cells(rows, self.name)
        if not self.is_classes:
            return floats(values)
        known = pl.Enum(self.classes if classes is None else classes)
        return as_categories(values).cast(known).to_physical().to_numpy().astype(np.intp)

    def spread(self, outputs: Floats, classes: Sequence[str]) -> Floats:
        """Probabilities of some classes as those of all, with zero for the others."""
        if tuple(classes) == self.classes:
            return outputs
        spread = np.zeros((len(outputs), len(self.classes)))
        spread[:, [self.classes.index(name) for name in classes]] = outputs
        return spread

    def predictions(self, outputs: Floats) -> pl.DataFrame:
        if not self.is_classes:
            return pl.DataFrame({"prediction": outputs})
        labels = pl.Series(self.classes)
        if self.kind == "boolean":
            labels = labels == "true"
        elif self.kind != "text":
            whole = labels.cast(pl.Int64, strict=False)
            labels = labels.cast(pl.Float64) if whole.has_nulls() else whole
        chances = {f"probability_{name}": outputs[:, i] for i, name in enumerate(self.classes)}
        return pl.DataFrame({"prediction": labels.gather(outputs.argmax(axis=1)), **chances})


def _kind(name: str, values: pl.Series) -> Literal["boolean", "integer", "number", "text"]:
    dtype = values.dtype
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() or not (floats(values) % 1).any() else "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return "text"
    raise AliquotError(f"{name!r} holds {dtype}. A target holds numbers, text or truth values.")
