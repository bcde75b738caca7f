"""Rules that the data seem to call for, each with its evidence. None is ever applied unasked."""

import difflib
import math
import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from aliquot.cleaning.fitting import find_duplicates, fitting_blocks, later_copies, signatures
from aliquot.cleaning.quality import CellClassifier
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import OutlierBounds
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, Floats, cells, floats
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted, format_number, format_share
from aliquot.engine.results import Result
from aliquot.io.inference import MOSTLY, count_matches
from aliquot.io.schema import TYPED_PLACEHOLDERS, Column
from aliquot.io.spellings import SPELLINGS, convention, named
from aliquot.sampling.blocks import Blocks

Hint = tuple[str, str, list[dict[str, Any]]]
"""A kind, the evidence, and rules that lack only their column."""

_PLACEHOLDERS = (
    *("-", "--", "---", ".", "??", "???", "n.a.", "n/a"),
    *("nil", "null", "nan", "missing", "unknown", "not available"),
)
_UNITS = r"^\s*[$€£¥]\s*|\s*([$€£¥%]|[a-zA-Z°µ/]{1,4})\s*$"
_MULTIPLIERS = ("k", "K", "M", "B", "bn")
_ADVICE: dict[str | None, dict[str, Any]] = {
    ",": {"decimal": ","},
    "day first": {"day_first": True},
    "month first": {"day_first": False},
}
"""What a cast must be told of each convention."""
_MOST_CATEGORIES = 500
_CONSTANT, _MOST_LISTED = "constant column", 5
_GAP = 5
"""How many times as far out as its neighbour a value must lie to be taken for a fault."""


def _quoted(values: Iterable[object], most: int = 3) -> str:
    return ", ".join(repr(str(value)[:40]) for value in list(values)[:most])


def _about_text(column: Column, stored: pl.Series) -> Iterator[Hint]:
    text = stored.cast(pl.String).drop_nulls()
    if column.is_stored_as_text:
        yield from _held_as_text(column, text, len(stored))
        return
    stripped = text.str.strip_chars()
    is_placeholder = stripped.str.to_lowercase().is_in(_PLACEHOLDERS)
    is_placeholder |= stripped.is_in(column.placeholders)
    if column.placeholders and "NA" not in column.placeholders:
        is_placeholder &= stripped != "NA"
    if is_placeholder.any():
        found = _commonest(text.filter(is_placeholder))
        evidence = f"{_quoted(found)} in {_of_cells(int(is_placeholder.sum()), len(stored))}"
        yield "placeholder", evidence, [{"do": "mark_missing", "values": found}]
    text, stripped = text.filter(~is_placeholder), stripped.filter(~is_placeholder)
    if typed := _as_type(stripped):
        yield typed
        return
    if len(spaced := text.filter(text != stripped)):
        evidence = f"{_of_cells(len(spaced), len(stored))}, such as {_quoted(_commonest(spaced))}"
        yield "stray spaces", evidence, [{"do": "trim"}]
    if mapping := _variants(stripped):
        evidence = "; ".join(
            f"{_quoted([old])} for {_quoted([new])}" for old, new in list(mapping.items())[:3]
        )
        more = f", and {len(mapping) - 3} more" if len(mapping) > 3 else ""
        yield "variants", evidence + more, [{"do": "map", "mapping": mapping}]


def _of_cells(count: int, total: int) -> str:
    return f"{format_share(count / total)} of the cells read"


def _commonest(text: pl.Series) -> list[str]:
    return list(_counts(text))[:50]


def _counts(text: pl.Series) -> dict[str, int]:
    counts = text.rename("word").value_counts().sort("count", "word", descending=[True, False])
    return dict(counts.head(_MOST_CATEGORIES + 1).rows())


def _held_as_text(column: Column, text: pl.Series, rows: int) -> Iterator[Hint]:
    misfits = text.filter(column.parse(text).is_null() & ~column.is_missing(text))
    evidence = "a cast makes the column's type its own"
    if len(misfits):
        share, examples = _of_cells(len(misfits), rows), _quoted(_commonest(misfits))
        evidence = f"{share} do not fit, such as {examples}; a cast blanks them"
    yield _kind(column.type_name), evidence, [{"do": "cast", "to": column.type_name}]


def _kind(type_name: str) -> str:
    plural = {"integer": "numbers", "number": "numbers", "boolean": "booleans"}
    return f"{plural.get(type_name, 'dates')} as text"


def _as_type(text: pl.Series) -> Hint | None:
    """Numbers or dates, perhaps all with one unit. Identifiers and unclear dates stay as they are."""
    text = text.head(20_000)
    marks = text.str.extract(f"({_UNITS})").str.strip_chars().drop_nulls()
    attempts: list[tuple[pl.Series, list[dict[str, Any]]]] = [(text, [])]
    # Where only some cells carry it, a mark changes their meaning: 85% beside 0.5.
    unit = marks[0] if marks.n_unique() == 1 and len(marks) >= 0.98 * len(text) else None
    if unit and unit not in _MULTIPLIERS:
        pattern = rf"^\s*{(escaped := pl.escape_regex(unit))}\s*|\s*{escaped}\s*$"
        bare = text.str.replace_all(pattern, "")
        attempts.append((bare, [{"do": "replace", "pattern": pattern}]))
    for tried, rules in attempts:
        tally, _ = count_matches(tried, SPELLINGS, TYPED_PLACEHOLDERS)
        most = max(tally.fits.values(), default=0)
        if not most or most < MOSTLY * tally.present or tally.identifier:
            continue
        best, *others = (s for s in SPELLINGS if tally.fits[s.name] == most)
        habit = convention(named(best.name))
        if "first" in (habit or "") and {*map(convention, others)} - {None, habit}:
            return None
        cast = {"do": "cast", "to": best.type_name, **_ADVICE.get(habit, {})}
        examples = _quoted(text.unique(maintain_order=True))
        evidence = f"{_of_cells(most, tally.present)} fit, such as {examples}"
        evidence += f", without the {unit!r}" if rules else ""
        return _kind(best.type_name), evidence, [*rules, cast]
    return None


def _variants(text: pl.Series) -> dict[str, str]:
    """Spellings of one category, each with the commonest of them."""
    counts = _counts(text)
    if len(counts) > min(_MOST_CATEGORIES, len(text) / 2):
        return {}
    usual: dict[str, str] = {}
    mapping = {}
    for word, count in counts.items():
        key = _plain(word)
        if key not in usual and len(key) >= 5:
            # A slip of the keyboard is rare beside its word, and changes no digit.
            common = [k for k, w in usual.items() if counts[w] >= 20 * count]
            alike = [k for k in common if _digits(k) == _digits(key)]
            close = difflib.get_close_matches(key, alike, 3, 0.75)
            near = [k for k in close if _is_one_slip(key, k)]
            key = near[0] if len(near) == 1 else key
        if usual.setdefault(key, word) != word:
            mapping[word] = usual[key]
    return mapping


def _plain(word: str) -> str:
    """Without case, accents, and the marks between letters. `A+` and `A-` stay apart."""
    if len(word) <= 3 and word not in (word.lower(), word.upper(), word.title()):
        return word  # mW is not MW.
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word))
    return re.sub(r"(?<=[^\W\d])[\s._-]+(?=[^\W\d])|\.$", "", letters.casefold())


def _digits(word: str) -> list[str]:
    return re.findall(r"\d+|[^\w\s]", word)


def _is_one_slip(one: str, other: str) -> bool:
    """One letter added or dropped, or two swapped, inside the word. Ireland is not Iceland."""
    start = sum(takewhile(bool, map(operator.eq, one, other)))
    a, b = one[start:], other[start:]
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    return start > 0 and bool(a and b) and (is_swap or a[1:] == b or a == b[1:])


@dataclass(frozen=True)
class Suggestion:
    kind: str
    column: str | None
    evidence: str
    rules: Rules


@dataclass(frozen=True, repr=False)
class Suggestions(Result):
    """A sequence of suggestions, each with its `kind`, `column`, `evidence` and `rules`.

    >>> frame = pl.DataFrame({"city": ["Oslo", " Lima", "Pune"]})
    >>> suggestions = aq.partition(frame, "cities.aq").suggestions()
    >>> [rule.do for rule in suggestions.rules]
    ['trim']
    """

    items: list[Suggestion]
    rows_read: int
    has_searched_duplicates: bool
    blocks: Blocks

    def __iter__(self) -> Iterator[Suggestion]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Suggestion:
        return self.items[index]

    @property
    def rules(self) -> Rules:
        """The rules of all the suggestions, in an order that works."""
        return sum((suggestion.rules for suggestion in self), Rules())

    def to_frame(self) -> pl.DataFrame:
        """A row for each suggestion.

        >>> suggestions.to_frame().select("kind", "column").rows()
        [('stray spaces', 'city')]
        """
        rows = [(s.kind, s.column, s.evidence) for s in self]
        return pl.DataFrame(rows, {"kind": str, "column": str, "evidence": str}, orient="row")


def suggest(blocks: Blocks, *, duplicates: bool | None, progress: Progress) -> Suggestions:
    """`duplicates` takes a full pass. By default it is done for a table that is read whole anyway."""
    view, schema = CleanedBlocks.of(blocks), blocks.schema
    bounds, drawn = CellClassifier.of(view, "default").bounds, fitting_blocks(view, len(schema))
    sample, tail = blocks.collect(drawn, [*schema.names, ROW]), blocks.tail_rows_for(schema.names)
    found, is_whole = [], view.is_all(drawn)
    for position, column in enumerate(schema):
        progress("Looking at the columns", position / len(schema))
        name, stored = column.name, cells(sample, column.name)
        is_text = column.kind == "text" or column.is_stored_as_text
        hints = list(_about_text(column, stored)) if is_text else []
        if column.kind == "number":
            hints += _about_numbers(column, stored, cells(tail, name), bounds[name])
        if len(schema) > 1 and (reason := _constancy(blocks, column, stored, is_whole=is_whole)):
            hints = [(_CONSTANT, reason, [{"do": "drop_columns"}])]
        for kind, evidence, rules in hints:
            found.append(
                Suggestion(kind, name, evidence, Rules(r | {"column": name} for r in rules))
            )
    found = _with_constants_joined(found, len(schema))
    if is_searched := (is_whole if duplicates is None else duplicates):
        if is_whole:
            copies = later_copies([signatures(sample)], sample.height)
        else:
            copies = find_duplicates(view.base, view.compiled, [], progress)
        if len(copies):
            evidence = (
                f"{counted(len(copies), 'row')} equal to an earlier one, such as row {copies[0]:,}"
            )
            dropping = Rules().add(do="drop_duplicates")
            found.append(Suggestion("duplicate rows", None, evidence, dropping))
    return Suggestions(found, sample.height, is_searched, blocks)


def _with_constants_joined(found: list[Suggestion], width: int) -> list[Suggestion]:
    """Many constant columns make one suggestion. One column is always left."""
    constant = [str(s.column) for s in found if s.kind == _CONSTANT][: width - 1]
    if len(constant) <= _MOST_LISTED:
        return [s for s in found if s.kind != _CONSTANT or s.column in constant]
    evidence = f"{len(constant):,} columns hold one value each, such as {_quoted(constant)}"
    dropping = Rules().add(do="drop_columns", columns=constant)
    others = [s for s in found if s.kind != _CONSTANT]
    return [*others, Suggestion("constant columns", None, evidence, dropping)]


def _constancy(blocks: Blocks, column: Column, stored: pl.Series, *, is_whole: bool) -> str | None:
    """Only all rows can show that a column is constant."""
    parsed = column.parse(stored)
    if len(stored) < 2 or parsed.n_unique() > 1:
        return None
    if parsed.has_nulls() and not column.is_missing(stored).all():
        return None
    stats, distinct = blocks.known_stats(column.name), blocks.known_distinct(column.name)
    if not is_whole and not (
        stats and distinct and distinct.value + bool(stats.missing) == 1 and not stats.errors
    ):
        return None
    return (
        "every cell is missing" if parsed.has_nulls() else f"every cell is {_quoted([stored[0]])}"
    )


def _about_numbers(
    column: Column, stored: pl.Series, tail: pl.Series, bounds: OutlierBounds
) -> Iterator[Hint]:
    parsed = column.parse(stored)
    values = floats(parsed)
    if bounds.spikes:
        is_sentinel = np.isin(values, bounds.spikes)
        count, shown = int(is_sentinel.sum()), ", ".join(map(format_number, bounds.spikes))
        how_often = _of_cells(count, len(values)) if count else "the column's very end"
        sentinels = list(map(_plainly, bounds.spikes))
        if not parsed.dtype.is_float() and max(map(abs, sentinels)) >= 10**15:
            # Rules compare exactly, and a float has lost such a number's last digits.
            exact = parsed.filter(is_sentinel).unique().sort()
            sentinels = [s for s in sentinels if abs(s) < 10**15]
            sentinels += [n if isinstance(n, int) else f"{n:f}" for n in exact if abs(n) >= 10**15]
        evidence = f"{shown} stands apart from all other values, in {how_often}"
        yield "sentinel", evidence, [{"do": "mark_missing", "values": sentinels}]
    values = np.concatenate([values, floats(column.parse(tail))])
    if not ((values < bounds.low) | (values > bounds.high)).any():
        return
    values = values[~np.isnan(values) & ~np.isin(values, bounds.spikes)]
    ends = {"min": -_limit(-values, -bounds.low), "max": _limit(values, bounds.high)}
    limits = {
        n: _plainly(_rounded_outwards(end, n)) for n, end in ends.items() if math.isfinite(end)
    }
    beyond = values[(values < limits.get("min", -np.inf)) | (values > limits.get("max", np.inf))]
    if len(beyond):
        worst = sorted(set(beyond.tolist()), key=abs, reverse=True)[:3]
        sides = " or ".join(
            f"{'below' if n == 'min' else 'above'} {format_number(v)}" for n, v in limits.items()
        )
        evidence = f"values such as {'; '.join(map(format_number, worst))} lie {sides}"
        yield "outliers", evidence, [{"do": "check", **limits, "on_fail": "blank"}]


def _plainly(number: float) -> Any:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _limit(values: Floats, bound: float) -> float:
    """A limit in the first wide gap beyond the outlier bound. A long tail without one is real values."""
    inside = values[values <= bound]
    if len(inside) in (0, len(values)):
        return math.inf
    centre = float(np.median(inside))
    reach = np.unique([inside.max(), *values[values > bound]]) - centre
    gaps = np.flatnonzero(reach[1:] >= _GAP * reach[:-1])
    return max(bound, centre + 2 * float(reach[gaps[0]])) if len(gaps) else math.inf


def _rounded_outwards(bound: float, side: str) -> float:
    """To four digits, for a rule that people will read."""
    step = 10.0 ** (math.floor(math.log10(abs(bound) or 1)) - 3)
    return float(f"{(math.floor if side == 'min' else math.ceil)(bound / step) * step:.6g}")
