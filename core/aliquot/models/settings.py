"""What a user can say about training. It is checked once, here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from aliquot.columns import check_names
from aliquot.errors import AliquotError
from aliquot.estimate.requests import check_confidence, check_fraction, check_options
from aliquot.sources import vectors
from aliquot.sources.layout import Layout
from aliquot.sparse.selection import default_target

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Settings:
    model: Any = "boosting"
    """boosting, linear, logistic, tree or forest, or any scikit-learn estimator."""
    params: Mapping[str, Any] = field(default_factory=dict)
    task: Task | None = None
    metric: str | None = None
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    member_rows: int | None = None
    batch: int = 2
    """How many members are trained side by side between two decisions to go on."""
    tolerance: float = 0.002
    """The share of the score that is too small a gain to go on for."""
    fraction: float = 1
    seconds: float | None = None
    confidence: float = 0.95
    seed: int = 0

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        check_options(given, cls)
        lists = {n: [given[n]] for n in ("features", "drop") if isinstance(given.get(n), str)}
        return cls(
            **{name: value for name, value in {**given, **lists}.items() if value is not None}
        )

    def __post_init__(self) -> None:
        check_confidence(self.confidence)
        check_fraction(self.fraction)
        if self.task not in (None, *get_args(Task)):
            raise AliquotError(f"task is {self.task!r}; choose classification or regression.")
        for name, least in {"member_rows": 1, "batch": 1, "tolerance": 0, "seconds": 0}.items():
            if (value := getattr(self, name)) is not None and not value >= least:
                raise AliquotError(f"{name} is {value}; it must be {least} or more.")
        if self.group and self.time:
            raise AliquotError(
                "Rows are held out by group or by time, not both. For both, make the parts with "
                "`split` and give the test part as `test`."
            )

    @property
    def key(self) -> str | None:
        """The column that decides which rows are held out."""
        return self.group or self.time

    def feature_names(self, layout: Layout, target: str) -> list[str]:
        named = [target, *(self.features or ()), *self.drop, *filter(None, [self.key])]
        check_names(named, layout.names)
        if target in (*(self.features or ()), self.key):
            raise AliquotError(f"{target!r} is the target, so it cannot be a feature or a key too.")
        if self.time and layout[self.time].kind not in ("time", "number"):
            raise AliquotError(f"Column {self.time!r} holds no dates or numbers to order rows by.")
        if self.group and layout[self.group].kind == "other":
            raise AliquotError(
                f"Column {self.group!r} holds no text, numbers or dates to group by."
            )
        keys = (target, self.group, default_target(layout) and vectors.QUERY)
        chosen = self.features or [name for name in layout.names if name not in keys]
        return [name for name in dict.fromkeys(chosen) if name not in self.drop]
