"""Finding the features that give the target away."""

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats
from aliquot.io.matrices import Array
from aliquot.models.features import Features, Number, Sparse
from aliquot.models.settings import Target

_LEAK_SCORE = 0.95
_LEAK_ROWS, _FEWEST_ROWS, _MOST_BINS = 4000, 40, 64


def find_leaks(rows: pl.DataFrame, features: Features, target: Target) -> list[str]:
    """The features from which alone a lookup table predicts the target almost without fault."""
    truth = target.truth(rows)
    sample = _sample(truth, target)
    if len(sample) < _FEWEST_ROWS:
        return []
    rows, truth = rows[sample], truth[sample]
    if not target.is_classes:
        truth = pl.Series(truth).rank().to_numpy()  # A few huge values must not decide.
    leaks = []
    for part in features.parts:
        if isinstance(part, Sparse):
            leaks += _leaking_indices(part, rows, truth, target)
            continue
        values = part.raw(rows)
        bins = _bins(values) if isinstance(part, Number) else np.nan_to_num(values + 1).astype(int)
        if (_recall if target.is_classes else _explained)(bins, truth) >= _LEAK_SCORE:
            leaks.append(part.column)
    return list(dict.fromkeys(leaks))


def _sample(truth: Array, target: Target) -> Array:
    """Rows of every class alike, so that a rare one has its say. They are in random order."""
    if not target.is_classes:
        return np.arange(min(len(truth), _LEAK_ROWS))
    each = max(_LEAK_ROWS // len(target.classes), _FEWEST_ROWS)
    return np.concatenate([np.flatnonzero(truth == c)[:each] for c in range(len(target.classes))])


def _bins(values: Floats) -> Array:
    """Equally full bins, with one of its own for each common value and for NaN."""
    ordered = np.sort(values)
    edges = np.unique(ordered[:: max(len(values) // _MOST_BINS, 10)])
    is_edge = np.isin(values, ordered[:-5][ordered[:-5] == ordered[5:]])
    return np.where(np.isnan(values), 0, 2 * np.searchsorted(edges, values, "right") + 2 - is_edge)


def _recall(bins: Array, truth: Array) -> float:
    """The balanced accuracy on the odd rows of a table made from the even ones."""
    table = np.zeros((bins.max() + 1, truth.max() + 1))
    np.add.at(table, (bins[::2], truth[::2]), 1)
    guesses = (table / np.maximum(table.sum(axis=0), 1)).argmax(axis=1)[bins[1::2]]
    sizes = np.bincount(truth[1::2])
    is_fair = sizes >= 5
    recalls = np.bincount(truth[1::2], guesses == truth[1::2])[is_fair] / sizes[is_fair]
    return float(recalls.mean()) if len(recalls) > 1 else 0


def _explained(bins: Array, truth: Floats) -> float:
    """R² on the odd rows of the even rows' means."""
    centred, size = truth - truth.mean(), bins.max() + 1
    counts = np.maximum(np.bincount(bins[::2], minlength=size), 1)
    guesses = (np.bincount(bins[::2], centred[::2], size) / counts)[bins[1::2]]
    total = (centred[1::2] ** 2).sum()
    return float(1 - ((centred[1::2] - guesses) ** 2).sum() / total) if total else 0


def _leaking_indices(part: Sparse, rows: pl.DataFrame, truth: Array, target: Target) -> list[str]:
    """Sparse rows have too many indices for a table each, so their correlations are taken."""
    at, indices, values, _ = part.entries(rows)
    used, places = np.unique(indices % part.encoding.width, return_inverse=True)
    answer = truth if target.is_classes else target.truth(rows)
    centred = answer - answer.mean()
    spread = np.bincount(places, values**2) - np.bincount(places, values) ** 2 / len(answer)
    shared = np.bincount(places, values * centred[at]) ** 2
    is_leak = (shared > _LEAK_SCORE * spread * (centred**2).sum()) & (spread > 1e-9)
    return [part.encoding.name(offset) for offset in used[is_leak].tolist()]
