"""The JSON that describes something stored. It says which format it is in, and has a checksum."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from aliquot.errors import AliquotError, first_line
from aliquot.storage import AnyPath

M = TypeVar("M", bound=BaseModel)


def dump_versioned(model: BaseModel) -> bytes:
    content = json.loads(model.model_dump_json())
    signed = {**content, "checksum": _checksum(content)}
    return json.dumps(signed, indent=1, ensure_ascii=False).encode()


def load_versioned(model: type[M], path: AnyPath, failure: type[AliquotError], remedy: str) -> M:
    """Load `model`, whose field `format_version` defaults to the version that is read."""
    readable = model.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) != readable:
            raise failure(
                f"{path} has format version {version}, and this release reads version "
                f"{readable}. Upgrade Aliquot."
            )
        # Release 0.2.0 wrote none.
        if content.pop("checksum", None) not in (None, _checksum(content)):
            raise ValueError("it fails its checksum")
        return model.model_validate(content)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise failure(f"{path} is damaged ({first_line(error)}). {remedy}") from error


def _checksum(content: dict[str, Any]) -> str:
    """Of the values and not their spacing, which Git or an editor may change."""
    return xxh3_64_hexdigest(json.dumps(content).encode())
