"""Each statistic as NumPy and SciPy compute it, since Aliquot's exact answers come from DuckDB."""

import numpy as np
from scipy import stats

OF_ONE = {
    "count": len,
    "sum": np.sum,
    "mean": np.mean,
    "std": lambda x: np.std(x, ddof=1),
    "skew": lambda x: stats.skew(x, bias=False),
    "kurtosis": lambda x: stats.kurtosis(x, bias=False),
    "min": np.min,
    "max": np.max,
    "median": np.median,
    "quantile": lambda x: np.quantile(x, 0.9),
    "mad": stats.median_abs_deviation,
    "distinct": lambda x: len(np.unique(x)),
}


def truth_of(statistic, x, y):
    """Of two Polars series. Only `x` may have nulls."""
    if statistic == "ratio":
        return x.sum() / y.sum()
    x, y = x.drop_nulls().to_numpy(), y.filter(x.is_not_null()).to_numpy()
    if statistic in OF_ONE:
        return OF_ONE[statistic](x)
    return {"pearson": stats.pearsonr, "spearman": stats.spearmanr}[statistic](x, y).statistic
