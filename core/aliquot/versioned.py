"""Reading the JSON file that describes something stored, and that says which format it is in."""

import json
from typing import TypeVar

from pydantic import BaseModel

from aliquot.errors import AliquotError, first_line
from aliquot.storage import AnyPath

M = TypeVar("M", bound=BaseModel)


def load_versioned(model: type[M], path: AnyPath, failure: type[AliquotError], remedy: str) -> M:
    """Load `model`, whose field `format_version` defaults to the version that is read."""
    readable = model.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) != readable:
            raise failure(
                f"{path.parent} has format version {version}, and this release reads version "
                f"{readable}. Upgrade Aliquot."
            )
        return model.model_validate(content)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise failure(f"{path} is damaged ({first_line(error)}). {remedy}") from error
