"""What a user can say about training, and the column to predict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self, TypedDict, runtime_checkable

import numpy as np
import polars as pl
from pydantic import BaseModel, model_validator

from aliquot.engine.columns import Floats, cells, check_names, floats
from aliquot.engine.formatting import listed
from aliquot.engine.options import (
    Columns,
    Confidence,
    Count,
    NonNegative,
    Options,
    Seed,
    Share,
    Size,
    as_names,
)
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.matrices import Array
from aliquot.io.schema import TableSchema
from aliquot.sparse.vocabulary import as_categories, count_categories, default_target

Task = Literal["classification", "regression"]

MOST_CLASSES = 200
FEW_VALUES = 20
_BALANCED = 0.4
_NO_AND_YES = {("false", "true"), ("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y")}


@runtime_checkable
class Estimator(Protocol):
    """A classifier or a regressor of scikit-learn's kind."""

    def fit(self, *arguments: Any) -> Any: ...


class TrainKeywords(TypedDict, total=False):
    """`Settings`, as the keywords of `Dataset.train`, which explains them."""

    model: str | Estimator
    params: Mapping[str, Any] | None
    task: Task | None
    positive: str | int | bool | None
    metric: str | None
    features: Columns | None
    drop: Columns | None
    group: str | None
    time: str | None
    member_rows: Count | None
    batch: Count | None
    tolerance: NonNegative | None
    fraction: Share | None
    seconds: NonNegative | None
    memory: Size | None
    confidence: Confidence | None
    seed: Seed | None


class Settings(Options, frozen=True):
    model: Any = "boosting"
    params: Mapping[str, Any] = {}
    task: Task | None = None
    positive: str | int | bool | None = None
    metric: str | None = None
    features: Columns = ()
    drop: Columns = ()
    group: str | None = None
    time: str | None = None
    member_rows: Count | None = None
    batch: Count = 2
    """How many members are trained side by side between two decisions to go on."""
    tolerance: NonNegative = 0.002
    """The share of the score that is too small a gain to go on for."""
    fraction: Share = 1
    seconds: NonNegative | None = None
    memory: Size | None = None
    confidence: Confidence = 0.95
    seed: Seed = 0

    @model_validator(mode="after")
    def _holds_out_one_way(self) -> Self:
        if self.group and self.time:
            raise AliquotError(
                "Rows are held out by group or by time, not both. For both, make the parts with "
                "`split` and give the test part as `test`."
            )
        return self

    @property
    def key(self) -> str | None:
        """The column that decides which rows are held out."""
        return self.group or self.time

    def feature_names(self, schema: TableSchema, target: str) -> list[str]:
        features, drop = as_names(self.features), as_names(self.drop)
        check_names([target, *features, *drop, *filter(None, [self.key])], schema.names)
        if target in (*features, self.key):
            raise AliquotError(f"{target!r} is the target, so it cannot be a feature or a key too.")
        if self.time and schema[self.time].kind not in ("time", "number"):
            raise AliquotError(f"Column {self.time!r} holds no dates or numbers to order rows by.")
        if self.group and schema[self.group].kind == "other":
            raise AliquotError(
                f"Column {self.group!r} holds no text, numbers or dates to group by."
            )
        keys = (target, self.group, default_target(schema) and matrices.QUERY)
        chosen = features or [name for name in schema.names if name not in keys]
        return [name for name in dict.fromkeys(chosen) if name not in drop]


class Target(BaseModel, frozen=True):
    name: str
    task: Task
    kind: Literal["boolean", "integer", "number", "text"]
    classes: tuple[str, ...] = ()
    positive: str | None = None
    """Of two classes, the one that precision and recall are about."""
    threshold: float | None = None
    """The probability from which that class is predicted, in place of the likeliest one."""

    @classmethod
    def fit(
        cls, name: str, values: pl.Series, task: Task | None, positive: str | int | None = None
    ) -> Self:
        kind = _kind(name, values)
        is_few = kind != "number" and (kind != "integer" or values.n_unique() <= FEW_VALUES)
        task = task or ("classification" if is_few else "regression")
        if task == "regression" and kind == "text":
            raise AliquotError(f"{name!r} holds text, which regression cannot predict.")
        if values.n_unique() < 2:
            raise AliquotError(
                f"{name!r} has fewer than two distinct values in the {len(values):,} training rows "
                "read, so there is nothing to learn. Choose another target, or raise member_rows."
            )
        target = cls(name=name, task=task, kind=kind)
        counts = dict(count_categories(values).rows()) if target.is_classes else {}
        target = target.including(counts)
        if positive is not None:
            return target._with_positive(positive)
        if not target.is_classes:
            return target
        first, *_, last = target.classes
        is_yes_or_no = (first.lower(), last.lower()) in _NO_AND_YES
        is_first = not is_yes_or_no and counts[first] < _BALANCED * len(values)
        return target.model_copy(update={"positive": first if is_first else last})

    def _with_positive(self, value: str | int) -> Self:
        if len(self.classes) != 2:
            raise AliquotError(f"positive is for two classes, which {self.name!r} does not have.")
        name = str(value).lower() if self.kind == "boolean" else str(value)
        if name not in self.classes:
            raise AliquotError(
                f"positive is {value!r}, and the classes of {self.name!r} are {listed(self.classes)}."
            )
        return self.model_copy(update={"positive": name})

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

    def decide(self, outputs: Floats) -> Array:
        """The place of each row's predicted class."""
        if self.threshold is None:
            return np.asarray(outputs.argmax(axis=1))
        place, votes = self.classes.index(str(self.positive)), outputs.copy()
        votes[:, place] = np.where(outputs[:, place] >= self.threshold, np.inf, -np.inf)
        return np.asarray(votes.argmax(axis=1))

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
        return pl.DataFrame({"prediction": labels.gather(self.decide(outputs)), **chances})


def _kind(name: str, values: pl.Series) -> Literal["boolean", "integer", "number", "text"]:
    dtype = values.dtype
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() or not (floats(values) % 1).any() else "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return "text"
    raise AliquotError(f"{name!r} holds {dtype}. A target holds numbers, text or booleans.")
