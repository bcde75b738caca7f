"""The earlier way into the bootstrap and the regression."""

from functools import partial
from typing import Any

from aliquot.sql import regression as linear
from aliquot.sql.bootstrap import UserStatistic as UserStatistic
from aliquot.sql.bootstrap import bootstrap


def of_request(_: Any, statistic: Any, columns: Any, q: Any) -> tuple[Any, None]:
    return partial(bootstrap, statistic=statistic, columns=columns, q=q), None


def regression(_: Any, outcome: Any, features: Any) -> tuple[Any, None]:
    return partial(linear.regression, outcome=outcome, features=features), None
