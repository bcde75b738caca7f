"""The Document: what a result says about itself, as plain data that holds no markup.

To show a new result everywhere, write one function in the display module of its package:

    @describes
    def describe_verdict(verdict: Verdict) -> Document:
        return Document.of(Text("Passed." if verdict.passed else "Failed."), Rows(verdict.findings))
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal, Self, TypeVar

import polars as pl

from aliquot.display.charts import Chart
from aliquot.display.formatting import Line, cell_lines

F = TypeVar("F", bound=Callable[..., "Document"])
Style = Literal["plain", "caption", "info", "success", "warning"]

_MOST_NOTES = 8


@dataclass(frozen=True)
class Text:
    text: str
    style: Style = "plain"


@dataclass(frozen=True)
class Notes:
    """What to know besides the answer. A command prints them to standard error."""

    notes: list[str]
    style: Style = "info"

    @property
    def first(self) -> list[str]:
        """As many as a page has room for."""
        hidden = len(self.notes) - _MOST_NOTES
        return self.notes[:_MOST_NOTES] + ([f"… and {hidden:,} more."] if hidden > 0 else [])


@dataclass(frozen=True)
class TextTable:
    lines: list[Line]
    left: int = 1
    """How many columns hold words. A terminal sets the others to the right."""
    quoting: str | None = None
    """The heading of the cells that quote values of whichever columns their line names."""
    total: int = 0
    """How many lines there are, if these are only the first."""

    @property
    def caption(self) -> str:
        shown = len(self.lines)
        return f"The first {shown:,} of {self.total:,} rows." if self.total > shown else ""

    def head(self, most: int) -> Self:
        return replace(self, lines=self.lines[:most], total=max(self.total, len(self.lines)))


@dataclass(frozen=True)
class Rows:
    """Cells that keep their types, for a renderer that can sort and scroll them."""

    frame: pl.DataFrame


@dataclass(frozen=True)
class Plot:
    """A chart with its words. A renderer that cannot draw it leaves those out too."""

    chart: Chart | None
    caption: str = ""
    otherwise: str = ""
    """What the app says if there is no chart."""


@dataclass(frozen=True)
class Code:
    code: str
    label: str = ""
    """If given, the code is folded away behind it."""


@dataclass(frozen=True)
class Document:
    parts: "list[Part]"
    title: str = ""
    subtitle: str = ""
    summary: str = ""
    """A sentence that stands for it in a table of contents."""
    quotes: str = ""
    """Text that names the columns whose values it shows, in case they are identifiers."""
    side_by_side: bool = False

    @classmethod
    def of(cls, *parts: "Part | None", **about: Any) -> Self:
        """Of the parts that have something to show."""
        return cls([part for part in parts if part and not _is_empty(part)], **about)

    def walk(self) -> "Iterator[Part]":
        """Itself and every part, however deep, in reading order."""
        yield self
        for part in self.parts:
            yield from part.walk() if isinstance(part, Document) else [part]

    def map(self, change: "Callable[[Part], Part]") -> "Document":
        """With `change` applied to every part, however deep."""
        inner = (part.map(change) if isinstance(part, Document) else part for part in self.parts)
        return replace(self, parts=list(map(change, inner)))

    def cut(self, most: int, widest: int | None = None) -> "Document":
        """With every table as text, of at most so many lines and columns."""

        def cut(part: Part) -> Part:
            if isinstance(part, Rows):
                return TextTable(cell_lines(part.frame[:most, :widest]), total=part.frame.height)
            return part.head(most) if isinstance(part, TextTable) else part

        return self.map(cut)


Part = Text | Notes | TextTable | Rows | Plot | Code | Document


@dataclass(frozen=True)
class Step:
    """Something that was done with a table, for its report."""

    document: Document
    python: str = ""
    identifiers: Sequence[str] = ()
    """The identifier-like columns that it shows of other tables, which the profile lacks."""


def beside(*parts: Part | None) -> Document:
    return Document.of(*parts, side_by_side=True)


def _is_empty(part: Part) -> bool:
    match part:
        case Text("") | Notes([]) | TextTable([]) | Plot(None, _, "") | Document([]):
            return True
    return False


_MODULES = {
    "stats": "profile",
    "sql": "estimate",
    "cleaning": "quality",
    "splitting": "split",
    "comparing": "compare",
    "exploring": "grouping",
}
"""Where a package's results are described, if not in the module of its own name."""
_describers: dict[str, Callable[..., Document]] = {}


def describes(function: F) -> F:
    """Register a function for the class of its first parameter.

    Unlike `singledispatch` it goes by the name, so a module need not import all that it describes:
    some results bring scikit-learn with them, and some lie above this package.
    """
    _describers[next(iter(function.__annotations__.values()))] = function
    return function


def describe(result: Any, **options: Any) -> Document:
    """A result that has no description of its own is shown as its frame."""
    package = type(result).__module__.removeprefix("aliquot.").removeprefix("api.").split(".")[0]
    if package in (*_MODULES, "models", "sparse", "store"):
        import_module(f"aliquot.display.{_MODULES.get(package, package)}")
    for kind in type(result).__mro__:
        if kind.__name__ in _describers:
            return _describers[kind.__name__](result, **options)
    return Document([Rows(result.to_frame())])
