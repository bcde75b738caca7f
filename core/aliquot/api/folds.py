"""The folds of `aq.split`, as the `cv` of scikit-learn's searches and scores."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from aliquot.api.inputs import as_table
from aliquot.cleaning.rule_file import Frame
from aliquot.engine.columns import Integers
from aliquot.engine.executor import THREADS, cluster
from aliquot.engine.options import Columns, Seed, validated
from aliquot.errors import AliquotError
from aliquot.splitting import config as options
from aliquot.splitting.splitter import assign_parts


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
        self._config = options.SplitConfig.of(
            folds=folds,
            stratify=stratify,
            bins=bins,
            group=group,
            duplicates_together=duplicates_together,
            time=time,
            gap=gap,
            key=key,
            seed=seed,
        )

    def __repr__(self) -> str:
        given = self._config.model_dump(mode="json", exclude_defaults=True)
        return f"Folds({', '.join(f'{n}={given[n]!r}' for n in sorted(given))})"

    @validated
    def split(
        self, X: Frame, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """The positions of the training rows and the test rows of `X`, for each fold.

        `y` counts as a further column. `groups` is refused, as the option `group` names them.

        >>> rows = pl.DataFrame({"user": [1, 1, 2, 2, 3, 3]})
        >>> sorted(test.tolist() for train, test in folds.split(rows))
        [[0, 1], [2, 3], [4, 5]]
        """
        if groups is not None:
            raise AliquotError("Folds takes no groups. Name their column in the option group.")
        config, count = self._config, len(self._config.shares)
        if (name := getattr(y, "name", None)) in config.columns and name not in X.columns:
            if isinstance(X, pl.DataFrame | pl.LazyFrame):
                X = X.with_columns(pl.Series(name, y))
            else:
                X = X.assign(**{str(name): np.asarray(y)})
        with cluster(THREADS):
            labels = assign_parts(as_table(X, {}), config)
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
