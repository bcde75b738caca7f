"""Where a cleaned column's values come from, and so where they can lie."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from aliquot.cleaning.cells import RangeChange
from aliquot.sampling.sketches import Range
from aliquot.sql.expression import UNKNOWN, Expression, Ranges


@dataclass(frozen=True)
class Lineage:
    """A column starts as one of the source's, as an expression of others, or from nothing known."""

    origin: str | None = None
    """What it is called in the source."""
    expression: Expression | None = None
    inputs: Mapping[str, "Lineage"] = field(default_factory=dict)
    """Of the expression's columns of numbers and booleans, as they were then."""
    changes: tuple[RangeChange, ...] = ()

    def then(self, change: RangeChange) -> Self:
        return replace(self, changes=(*self.changes, change))

    @property
    def sources(self) -> set[str]:
        """The source's columns that its range depends on."""
        own = set() if self.origin is None else {self.origin}
        return own.union(*(other.sources for other in self.inputs.values()))

    def range(self, source: Ranges, *, certain: bool) -> Range:
        """Where its values lie, if the source's lie in these ranges."""

        def of_input(name: str) -> Range:
            return self.inputs.get(name, Lineage()).range(source, certain=certain)

        found = UNKNOWN if self.origin is None else source(self.origin)
        found = self.expression.range(of_input) if self.expression else found
        for change in self.changes:
            found = change(found, certain=certain)
        return found
