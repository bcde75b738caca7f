"""What a user can say about a file when Aliquot understood it wrongly."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from aliquot.engine.options import Columns
from aliquot.errors import AliquotError

TypeName = Literal["text", "integer", "number", "boolean", "date", "datetime"]
Character = Annotated[str, Field(pattern=r"^[\x01-\x09\x0b\x0c\x0e-\x7f]$")]

NO_SEPARATOR = "\x1f"
SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "pipe": "|",
    "spaces": " ",
    "none": NO_SEPARATOR,
}


class ReadKeywords(TypedDict, total=False):
    """`ReadOptions`, as the keywords of a public function."""

    separator: str
    quote: str
    encoding: str
    header: bool
    skip_lines: int
    footer: bool
    sheet: str
    decimal: Literal[".", ","]
    day_first: bool
    date_format: str
    missing: Columns
    types: Mapping[str, TypeName]


class ReadOptions(BaseModel):
    """Each option left at None is worked out from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    separator: Character | None = None
    quote: Character | Literal[""] = '"'
    encoding: str | None = None
    header: bool | None = None
    skip_lines: Annotated[int, Field(ge=0)] | None = None
    footer: bool | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None
    types: dict[str, TypeName] = {}

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            advice = problem["msg"]
            if problem["type"] == "extra_forbidden":
                advice = f"the options are {', '.join(cls.model_fields)}"
            elif problem["type"] == "string_pattern_mismatch":
                advice = "give one ASCII character"
            raise AliquotError(
                f"Cannot use {problem['loc'][0]}={problem['input']!r}: {advice}."
            ) from None

    @field_validator("separator", mode="before")
    @classmethod
    def _by_name(cls, separator: str | None) -> str | None:
        return separator and {**SEPARATOR_NAMES, r"\t": "\t"}.get(separator, separator)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")  # Codecs such as hex are not for text.
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("name an encoding such as utf-8, utf-16 or cp1252") from None
