"""The folds of `aq.split`, as the `cv` of scikit-learn's searches and scores."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.api.inputs import as_table
from aliquot.engine.columns import Integers
from aliquot.engine.executor import THREADS, cluster
from aliquot.engine.options import Columns, Seed, validated
from aliquot.errors import AliquotError
from aliquot.splitting import config as options
from aliquot.splitting.splitter import assign_parts

Rows = Annotated[
    Any,
    lambda given: hasattr(given, "shape") or isinstance(given, pl.LazyFrame),
    "a frame or an array",
]
_GROUPS = "the groups"


def _with_column(frame: Any, name: str, values: npt.NDArray[Any]) -> Any:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.with_columns(pl.Series(name, values.tolist()))
    return frame.assign(**{name: values})


class Folds:
    """A scikit-learn `cv` that gives a frame's rows the folds which `aq.split` would.

    The options are those of `aq.split`. They name columns of `X`, or `y` by its own name. With
    `time`, each fold but the first is tested in turn, after training on the earlier ones alone.

    >>> folds = aq.Folds(3, group="user")
    >>> folds
    Folds(folds=3, group=['user'])
    """

    @validated
    def __init__(
        self,
        folds: options.Folds = 5,
        *,
        stratify: Columns | None = None,
        bins: options.Bins | None = None,
        group: Columns | None = None,
        duplicates_together: bool = False,
        time: str | None = None,
        gap: timedelta | float | str | None = None,
        key: Columns | None = None,
        seed: Seed = 0,
    ) -> None:
        self._given: dict[str, Any] = {
            "folds": folds,
            "stratify": stratify,
            "bins": bins,
            "group": group,
            "duplicates_together": duplicates_together,
            "time": time,
            "gap": gap,
            "key": key,
            "seed": seed,
        }
        self._config = options.SplitConfig.of(**self._given)

    def __repr__(self) -> str:
        given = self._config.model_dump(mode="json", exclude_defaults=True)
        return f"Folds({', '.join(f'{n}={given[n]!r}' for n in sorted(given))})"

    @validated
    def split(
        self, X: Rows, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """The positions of the training rows and the test rows of `X`, for each fold.

        `X` may be an array too. `y` counts as a further column, called "y" if it has no name.
        `groups` stands for the option `group`.

        >>> rows = pl.DataFrame({"user": [1, 1, 2, 2, 3, 3]})
        >>> sorted(test.tolist() for train, test in folds.split(rows))
        [[0, 1], [2, 3], [4, 5]]
        """
        config, count = self._config, len(self._config.shares)
        if groups is not None:
            if config.group:
                raise AliquotError("Give either groups or the option group, not both.")
            config = options.SplitConfig.of(**self._given | {"group": _GROUPS})
        beside = {str(getattr(y, "name", None) or "y"): y, _GROUPS: groups}
        rows = X
        if not hasattr(X, "columns"):
            if config.duplicates_together:
                raise AliquotError("duplicates_together needs X as a frame.")
            rows = pl.DataFrame({"position": range(X.shape[0])})
        for name, values in beside.items():
            if values is not None and name in config.columns and name not in rows.columns:
                rows = _with_column(rows, name, np.asarray(values))
        with cluster(THREADS):
            labels = assign_parts(as_table(rows, {}), config)
        is_timed = config.time is not None
        for fold in range(is_timed, count):
            is_training = labels < fold if is_timed else labels != fold
            yield np.flatnonzero(is_training), np.flatnonzero(labels == fold)

    @validated
    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """How many pairs `split` gives, whatever `X`, `y` and `groups` are.

        >>> folds.get_n_splits()
        3
        """
        return len(self._config.shares) - (self._config.time is not None)
