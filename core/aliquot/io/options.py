"""What a user can say about a file when Aliquot understood it wrongly."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Literal, TypedDict

from pydantic import Field, field_validator

from aliquot.engine.options import Columns, Options

TypeName = Literal["text", "integer", "number", "boolean", "date", "datetime"]
_CHARACTER = r"[\x01-\x09\x0b\x0c\x0e-\x7f]"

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
    """`ReadOptions`, as the keywords of a public function. `aq.scan` explains each."""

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
    file_column: str


class ReadOptions(Options, frozen=True):
    """Each option left at None is worked out from the file."""

    separator: str | None = Field(
        default=None,
        pattern=f"^{_CHARACTER}$",
        description=f"one ASCII character, or one of {', '.join(SEPARATOR_NAMES)}",
    )
    quote: str = Field(
        default='"', pattern=f"^{_CHARACTER}?$", description="one ASCII character, or '' for none"
    )
    encoding: str | None = None
    header: bool | None = None
    skip_lines: Annotated[int, Field(ge=0)] | None = None
    footer: bool | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None
    types: dict[str, TypeName] = Field(default_factory=dict)
    file_column: str | None = Field(
        default=None, min_length=1, description="a column's name", exclude_if=lambda v: v is None
    )

    @field_validator("missing", mode="before")
    @classmethod
    def _as_words(cls, missing: object) -> object:
        return (missing,) if isinstance(missing, str) else missing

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
            raise ValueError("an encoding such as utf-8, utf-16 or cp1252") from None
