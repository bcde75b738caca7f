"""Rules as a step of a scikit-learn Pipeline."""

from typing import Any, Self

import numpy as np
import numpy.typing as npt
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from aliquot.cleaning import frames
from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.rule_file import Frame, Rules
from aliquot.cleaning.rules import for_cells, is_learned
from aliquot.engine.columns import check_names, col
from aliquot.engine.options import validated
from aliquot.io.schema import TableSchema


class RulesTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cleans the cells of a frame, with values that `fit` learns afresh. `rules_` holds them.

    A Pipeline cannot drop rows, so the rules that would are left out.
    """

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def fit(self, X: Frame, y: object = None) -> Self:
        rows, self.schema_ = _as_polars(X)
        unfitted = (
            rule.model_copy(update={"fitted": {}}) if is_learned(rule) else rule
            for rule in for_cells(self.rules)
        )
        self.rules_ = Rules(frames.compile_for(rows, self.schema_, Rules(unfitted)).rules)
        self.feature_names_in_ = np.array(self.schema_.names, object)
        self.n_features_in_ = len(self.schema_)
        return self

    def transform(self, X: Frame) -> Any:
        check_is_fitted(self)
        rows, found = _as_polars(X)
        check_names(self.schema_.names, found.names)
        columns, known = [], {column.name: column for column in self.schema_}
        for own in found:
            trained = known.get(own.name, own)
            if own.dtype != trained.dtype and _has_no_value(rows, own.name):
                rows, own = rows.with_columns(pl.lit(None, trained.dtype).alias(own.name)), trained
            # What counts as missing in text was decided on the training rows too.
            columns.append(trained if own.dtype == trained.dtype else own)
        compiled = CompiledRules.of(TableSchema(tuple(columns)), self.rules_)
        compiled.slots = {name: compiled.slots[name] for name in self.get_feature_names_out()}
        return frames.cleaned(X, rows, compiled)

    def get_feature_names_out(self, input_features: object = None) -> npt.NDArray[np.object_]:
        check_is_fitted(self)
        return np.array(CompiledRules.of(self.schema_, self.rules_).schema.names, object)


@validated
def _as_polars(X: Frame) -> tuple[frames.Rows, TableSchema]:
    return frames.as_polars(X)


def _has_no_value(rows: frames.Rows, name: str) -> bool:
    """Such a column has no type of its own."""
    return bool(rows.lazy().select(col(name).is_null().all()).collect().item())
