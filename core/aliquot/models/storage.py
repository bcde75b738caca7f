"""A model's file: a zip archive of JSON and of estimators in skops' format. It holds no pickle."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import sklearn
from pydantic import BaseModel

from aliquot.errors import SourceError, first_line
from aliquot.models.ensemble import Ensemble
from aliquot.models.features import Features
from aliquot.models.intake import Intake
from aliquot.models.learners import Member
from aliquot.models.report import Report
from aliquot.models.target import Target
from aliquot.output import new_file
from aliquot.sources.streams import File, reading
from aliquot.sources.vectors import Array
from aliquot.storage import AnyPath

FORMAT_VERSION = 1
_DESCRIPTION, _MEMBERS = "model.json", "members.skops"
_TRUSTED = (
    "functools.partial",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
)
"""What the named models hold beyond the types that skops trusts by itself."""


class _Description(BaseModel, ser_json_inf_nan="constants"):
    format_version: Literal[1] = 1
    scikit_learn: str
    intake: Intake
    features: Features
    target: Target
    member_classes: list[list[str]]
    report: Report


def save(
    path: AnyPath, intake: Intake, ensemble: Ensemble, report: Report, overwrite: bool
) -> None:
    import skops.io

    description = _Description(
        scikit_learn=sklearn.__version__,
        intake=intake,
        features=ensemble.features,
        target=ensemble.target,
        member_classes=[member.classes for member in ensemble.members],
        report=report,
    )
    with (
        new_file(path, overwrite=overwrite) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DESCRIPTION, description.model_dump_json())
        archive.writestr(
            _MEMBERS, skops.io.dumps([member.estimator for member in ensemble.members])
        )


def load(path: AnyPath, trust: Sequence[str]) -> tuple[Intake, Ensemble, Report]:
    import skops.io

    try:
        with reading(str(path)), File(path).archive() as archive:
            found = json.loads(archive.read(_DESCRIPTION))
            _check_versions(path, found["format_version"], found["scikit_learn"])
            description, stored = _Description.model_validate(found), archive.read(_MEMBERS)
            needed = skops.io.get_untrusted_types(data=stored)
            if unknown := sorted(set(needed) - {*_TRUSTED, *trust}):
                raise SourceError(
                    f"{path} holds types that could run code when loaded: {', '.join(unknown)}. "
                    "If you trust them, and whoever made the file, name each in the option trust."
                )
            estimators = skops.io.loads(stored, trusted=needed)
        _check_trees(estimators, description.features.offsets[-1], set())
        members = [
            Member(*pair) for pair in zip(estimators, description.member_classes, strict=True)
        ]
    except (KeyError, ValueError, TypeError) as error:
        raise SourceError(f"{path} is not a whole Aliquot model: {first_line(error)}.") from error
    ensemble = Ensemble(description.features, description.target, members)
    return description.intake, ensemble, description.report


def _check_versions(path: AnyPath, version: int, release: str) -> None:
    if version != FORMAT_VERSION:
        raise SourceError(
            f"{path} has format version {version}, and this Aliquot reads {FORMAT_VERSION}. "
            "Upgrade Aliquot."
        )
    if str(release).split(".")[:2] != sklearn.__version__.split(".")[:2]:
        raise SourceError(
            f"{path} needs scikit-learn {release}, and {sklearn.__version__} is installed. "
            "Install that release, or train the model again."
        )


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
