"""A model's file: a zip archive of JSON and arrays. It holds no pickle, and names no module.

Only an estimator of the user's own is kept in skops' format, which ties it to its library.
"""

import io
import json
import lzma
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, Literal

import numpy as np
import sklearn
from pydantic import BaseModel

from aliquot.errors import SourceError, first_line
from aliquot.io.matrices import Array
from aliquot.io.storage import AnyPath
from aliquot.io.streams import File, reading
from aliquot.io.transaction import new_file
from aliquot.models.features import Features
from aliquot.models.learners import Ensemble, Member
from aliquot.models.metrics import Report
from aliquot.models.predictors import Linear, Predictor, Trees, read_inert, to_predictor
from aliquot.models.preprocessing import Preprocessor
from aliquot.models.settings import Target
from aliquot.models.thresholds import Probabilities

FORMAT_VERSION = 3
_DESCRIPTION, _ESTIMATORS = "model.json", "members.skops"
_KINDS: dict[str, type[Predictor]] = {"linear": Linear, "trees": Trees}
_TRUSTED = (
    "functools.partial",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
)
"""What common estimators hold beyond the types that skops trusts by itself."""


class _Description(BaseModel, ser_json_inf_nan="constants"):
    """The archive's JSON entry. Its keys are part of the format."""

    format_version: Literal[1, 2, 3]
    scikit_learn: str
    intake: Preprocessor
    features: Features
    target: Target
    member_classes: list[list[str]]
    member_kinds: list[str] = []
    """Empty if the members are in skops' format."""
    report: Report
    probabilities: Probabilities | None = None


def save(
    path: AnyPath,
    preprocessor: Preprocessor,
    ensemble: Ensemble,
    report: Report,
    probabilities: Probabilities | None,
    overwrite: bool,
) -> None:
    estimators = [member.estimator for member in ensemble.members]
    description = _Description(
        format_version=3,
        scikit_learn=sklearn.__version__,
        intake=preprocessor,
        features=ensemble.features,
        target=ensemble.target,
        member_classes=[member.classes for member in ensemble.members],
        member_kinds=[name for e in estimators for name, kind in _KINDS.items() if type(e) is kind],
        report=report,
        probabilities=probabilities,
    )
    with (
        new_file(path, overwrite=overwrite) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DESCRIPTION, description.model_dump_json())
        if description.member_kinds:
            for index, predictor in enumerate(estimators):
                _write_predictor(archive, index, predictor)
        else:
            import skops.io

            archive.writestr(_ESTIMATORS, skops.io.dumps(estimators))


def load(
    path: AnyPath, trust: Sequence[str]
) -> tuple[Preprocessor, Ensemble, Report, Probabilities | None]:
    """Each entry is read to its end, where the archive's CRC-32 of it is checked."""
    try:
        with reading(str(path)), File(path).archive() as archive:
            found = json.loads(archive.read(_DESCRIPTION))
            if (version := found["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise SourceError(
                    f"{path} has format version {version}, and this Aliquot reads versions 1 to "
                    f"{FORMAT_VERSION}. Upgrade Aliquot."
                )
            description = _Description.model_validate(found)
            estimators = [
                _read_predictor(archive, index, _KINDS[kind])
                for index, kind in enumerate(description.member_kinds)
            ] or _read_estimators(path, archive.read(_ESTIMATORS), description, trust)
        members = [
            Member(*pair) for pair in zip(estimators, description.member_classes, strict=True)
        ]
        for member in members:
            if isinstance(member.estimator, Predictor):
                member.estimator.check(description.features.offsets[-1], len(member.classes) or 1)
    # zipfile raises the last two when a damaged flag claims encryption or another compression.
    except (LookupError, ValueError, TypeError, RuntimeError, lzma.LZMAError) as error:
        raise SourceError(f"{path} is not a whole Aliquot model: {first_line(error)}.") from error
    ensemble = Ensemble(description.features, description.target, members)
    return description.intake, ensemble, description.report, description.probabilities


def _write_predictor(archive: zipfile.ZipFile, index: int, predictor: Predictor) -> None:
    for field in fields(predictor):
        with archive.open(f"members/{index}/{field.name}.npy", "w", force_zip64=True) as entry:
            np.save(entry, getattr(predictor, field.name), allow_pickle=False)


def _read_predictor(archive: zipfile.ZipFile, index: int, kind: type[Predictor]) -> Predictor:
    entries = (archive.read(f"members/{index}/{field.name}.npy") for field in fields(kind))
    arrays = (np.load(io.BytesIO(entry), allow_pickle=False) for entry in entries)
    return kind(*(array if array.ndim else array.item() for array in arrays))


def _read_estimators(
    path: AnyPath, stored: bytes, description: _Description, trust: Sequence[str]
) -> list[Any]:
    if description.format_version == 1:
        predictors = [to_predictor(inert, description.features) for inert in read_inert(stored)]
        if all(predictors):
            return predictors
    release = description.scikit_learn
    if release.split(".")[:2] != sklearn.__version__.split(".")[:2]:
        raise SourceError(
            f"{path} holds {description.report.estimator}, which needs scikit-learn {release}, and "
            f"{sklearn.__version__} is installed. Install that release, or train the model again."
        )
    import skops.io

    needed = skops.io.get_untrusted_types(data=stored)
    if unknown := sorted(set(needed) - {*_TRUSTED, *trust}):
        raise SourceError(
            f"{path} holds types that could run code when loaded: {', '.join(unknown)}. "
            "If you trust them, and whoever made the file, name each in the option trust."
        )
    estimators: list[Any] = skops.io.loads(stored, trusted=needed)
    _check_trees(estimators, description.features.offsets[-1], set())
    return estimators


def _check_trees(value: Any, width: int, seen: set[int]) -> None:
    """scikit-learn follows a tree's indices unchecked, so a bad one would crash the process."""
    if id(value) in seen:
        return
    seen.add(id(value))
    width = getattr(value, "__dict__", {}).get("n_features_in_", width)
    kind = type(value).__name__
    if kind == "Tree":
        is_split = value.children_left != -1
        _check_nodes(is_split, value.children_left, value.children_right, value.feature, width)
    elif kind == "TreePredictor":
        nodes = value.nodes
        is_split = nodes["is_leaf"] == 0
        _check_nodes(is_split, nodes["left"], nodes["right"], nodes["feature_idx"], width)
        sets = nodes["bitset_idx"][is_split & (nodes["is_categorical"] != 0)]
        if (sets >= len(value.raw_left_cat_bitsets)).any():
            raise ValueError("a tree names a set of categories that it lacks")
    for child in _children(value):
        _check_trees(child, width, seen)


def _check_nodes(is_split: Array, left: Array, right: Array, feature: Array, width: int) -> None:
    places = np.flatnonzero(is_split)
    leads_on = all(((places < to[places]) & (to[places] < len(to))).all() for to in (left, right))
    if not (len(left) and leads_on and ((feature[places] >= 0) & (feature[places] < width)).all()):
        raise ValueError("a tree points outside itself")


def _children(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield from value.flat if value.dtype == object else ()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, dict):
        yield from value.values()
    elif not callable(value):
        yield from getattr(value, "__dict__", {}).values()
