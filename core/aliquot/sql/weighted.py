"""Statistics of rows that count several times each, which is what a bootstrap resamples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Floats, floats
from aliquot.errors import QueryError
from aliquot.io.schema import TableSchema
from aliquot.sql.query import Expression, Measure, Query, evaluate
from aliquot.stats.delta_method import SMOOTH, monomial

UserStatistic = Callable[
    [pl.DataFrame, Floats], float | Sequence[float] | Floats | Mapping[str, float]
]
"""Takes rows and a weight for each, and gives one number or several."""

OfWeights = Callable[[Floats], dict[str, float]]
Statistic = Callable[[pl.DataFrame], OfWeights]
"""Does once for some rows whatever does not depend on their weights."""

REGRESSION = "regression"


def of_request(
    schema: TableSchema, statistic: str | UserStatistic, columns: Sequence[str], q: float | None
) -> tuple[Statistic | Measure, list[str]]:
    """A statistic by its name or as a function, and the columns that it needs."""
    if not isinstance(statistic, str):
        return of_function(statistic), (schema.select(columns) if columns else schema).names
    query = Query.of(schema.parsed, statistic, columns, q=q)
    return query.measures[0], list(query.columns)


def of_function(function: UserStatistic) -> Statistic:
    def named(rows: pl.DataFrame, weights: Floats) -> dict[str, float]:
        result = function(rows, weights)
        if isinstance(result, Mapping):
            return dict(result)
        values = np.ravel(result).tolist()
        return (
            {"value": values[0]} if len(values) == 1 else {str(i): v for i, v in enumerate(values)}
        )

    return lambda rows: partial(named, rows.drop(ROW))


def of_measure(measure: Measure) -> Statistic:
    if measure.statistic in ("min", "max", "distinct"):
        raise QueryError(f"A bootstrap says nothing true of {measure.statistic}. Use estimate.")

    def prepare(rows: pl.DataFrame) -> OfWeights:
        values = _numbers(measure.arguments, rows, only_count=measure.statistic == "count")
        if measure.statistic == "ratio":
            values = np.nan_to_num(values)
        is_whole = ~np.isnan(values).any(axis=0)
        function = _weighted(measure, values[:, is_whole]) if is_whole.any() else lambda _: np.nan
        return lambda weights: {measure.label: float(function(weights[is_whole]))}

    return prepare


def _numbers(
    expressions: Sequence[Expression], rows: pl.DataFrame, *, only_count: bool = False
) -> Floats:
    form = "case when {} is not null then 1.0 end::double" if only_count else "{}::double"
    select = [f"{form.format(e.sql)} as a{i}" for i, e in enumerate(expressions)]
    table = evaluate([*select, ROW], list(expressions), rows).drop(ROW)
    return np.array([floats(column) for column in table]).reshape(len(select), rows.height)


def _weighted(measure: Measure, values: Floats) -> Callable[[Floats], Any]:
    statistic = measure.statistic
    if statistic == "count":
        return np.sum
    if statistic in SMOOTH:
        smooth = SMOOTH[statistic]
        centres = values.mean(axis=1) * smooth.is_centred
        terms = np.array([monomial(list(values - centres[:, None]), p) for p in smooth.powers])
        return lambda weights: (
            smooth.function(*terms @ weights) + centres[0] * (statistic == "mean")
        )
    levels = [_Levels(*np.unique(column, return_inverse=True)) for column in values]
    if statistic == "spearman":
        return partial(_spearman, levels)
    if statistic == "mad":
        return partial(_mad, levels[0])
    return lambda weights: _quantile(levels[0].values, levels[0].totals(weights), measure.q)


@dataclass(frozen=True)
class _Levels:
    values: Floats
    """The distinct values, rising."""
    of_row: Any

    def totals(self, weights: Floats) -> Floats:
        return np.asarray(np.bincount(self.of_row, weights, len(self.values)), np.float64)


def _quantile(rising: Floats, weights: Floats, q: float) -> float:
    reached = weights.cumsum()
    return (
        float(rising[np.searchsorted(reached, max(q * reached[-1], 1e-300))])
        if reached[-1]
        else np.nan
    )


def _mad(levels: _Levels, weights: Floats) -> float:
    totals = levels.totals(weights)
    distances = np.abs(levels.values - _quantile(levels.values, totals, 0.5))
    order = np.argsort(distances, kind="stable")
    return _quantile(distances[order], totals[order], 0.5)


def _spearman(levels: list[_Levels], weights: Floats) -> float:
    def centred_ranks(column: _Levels) -> Any:
        totals = column.totals(weights)
        return (totals.cumsum() - totals / 2 - totals.sum() / 2)[column.of_row]

    x, y = map(centred_ranks, levels)
    return float(weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2)))


def regression(
    schema: TableSchema, outcome: str, given: Sequence[str]
) -> tuple[Measure, list[str]]:
    """A regression as a measure of its features and then its outcome. Also its columns."""
    if not given:
        raise QueryError("A regression needs at least one feature after its outcome.")
    terms = tuple(Expression.parse(text, schema.parsed) for text in (*given, outcome))
    return Measure(REGRESSION, terms), [name for term in terms for name in term.columns]
