"""Rules that the data seem to call for, each with its evidence. None is ever applied unasked."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aliquot.cleaning.compiler import CompiledRules
from aliquot.cleaning.fitting import (
    find_duplicates,
    fitting_blocks,
    later_copies,
    remember,
    signatures,
)
from aliquot.cleaning.quality import CellClassifier
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import OutlierBounds
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, Floats, cells, floats
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted, format_number, format_share
from aliquot.engine.results import Result
from aliquot.io.inference import MOSTLY, examine
from aliquot.io.schema import TYPED_PLACEHOLDERS, Column
from aliquot.io.spellings import SPELLINGS, convention, named
from aliquot.sampling.blocks import Blocks

Hint = tuple[str, str, list[dict[str, Any]]]
"""A kind, the evidence, and rules that lack only their column."""

_PLACEHOLDERS = [
    "-",
    "--",
    "---",
    ".",
    "??",
    "???",
    "n.a.",
    "n/a",
    "nil",
    "null",
    "nan",
    "missing",
    "unknown",
    "not available",
]
_UNITS = r"^\s*[$€£¥]\s*|\s*([$€£¥%]|[a-zA-Z°µ/]{1,4})\s*$"
_MULTIPLIERS = ("k", "K", "M", "B", "bn")
_MOST_CATEGORIES = 500

_CONSTANT, _MOST_LISTED = "constant column", 5
_GAP = 5
"""How many times as far out as its neighbour a value must lie to be taken for a fault."""


def quoted(values: Iterable[object], most: int = 3) -> str:
    return ", ".join(repr(str(value)[:40]) for value in list(values)[:most])


def text_hints(column: Column, stored: pl.Series) -> Iterator[Hint]:
    text = stored.cast(pl.String).drop_nulls()
    if column.is_held_as_text:
        yield from _held_as_text(column, text, len(stored))
        return
    stripped = text.str.strip_chars()
    is_placeholder = stripped.is_in([*column.placeholders]) | stripped.str.to_lowercase().is_in(
        _PLACEHOLDERS
    )
    if column.placeholders and "NA" not in column.placeholders:
        is_placeholder &= stripped != "NA"
    if is_placeholder.any():
        found = _commonest(text.filter(is_placeholder))
        evidence = f"{quoted(found)} in {format_share(int(is_placeholder.sum()) / len(stored))} of the cells read"
        yield "placeholder", evidence, [{"do": "mark_missing", "values": found}]
    text, stripped = text.filter(~is_placeholder), stripped.filter(~is_placeholder)
    if typed := _as_type(stripped):
        yield typed
        return
    if len(spaced := text.filter(text != stripped)):
        evidence = f"{format_share(len(spaced) / len(stored))} of the cells read, such as {quoted(_commonest(spaced))}"
        yield "stray spaces", evidence, [{"do": "trim"}]
    if mapping := _variants(stripped):
        evidence = "; ".join(
            f"{quoted([old])} for {quoted([new])}" for old, new in list(mapping.items())[:3]
        )
        more = f", and {len(mapping) - 3} more" if len(mapping) > 3 else ""
        yield "variants", evidence + more, [{"do": "map", "mapping": mapping}]


def _commonest(text: pl.Series) -> list[str]:
    return list(_counts(text))[:50]


def _counts(text: pl.Series) -> dict[str, int]:
    counts = text.rename("word").value_counts().sort("count", "word", descending=[True, False])
    return dict(counts.head(_MOST_CATEGORIES + 1).rows())


def _held_as_text(column: Column, text: pl.Series, rows: int) -> Iterator[Hint]:
    misfits = text.filter(column.parse(text).is_null() & ~column.is_missing(text))
    evidence = "a cast makes the column's type its own"
    if len(misfits):
        share = format_share(len(misfits) / rows)
        evidence = f"{share} of the cells read do not fit, such as {quoted(_commonest(misfits))}; a cast blanks them"
    yield _kind(column.type_name), evidence, [{"do": "cast", "to": column.type_name}]


def _kind(type_name: str) -> str:
    return {"integer": "numbers", "number": "numbers", "boolean": "truth values"}.get(
        type_name, "dates"
    ) + " as text"


def _as_type(text: pl.Series) -> Hint | None:
    """Numbers or dates, perhaps all with one unit. Identifiers and unclear dates stay as they are."""
    text = text.head(20_000)
    marks = text.str.extract(f"({_UNITS})").str.strip_chars().drop_nulls()
    attempts: list[tuple[pl.Series, list[dict[str, Any]]]] = [(text, [])]
    # Where only some cells carry it, a mark changes their meaning: 85% beside 0.5.
    unit = marks[0] if marks.n_unique() == 1 and len(marks) >= 0.98 * len(text) else None
    if unit and unit not in _MULTIPLIERS:
        pattern = rf"^\s*{(escaped := pl.escape_regex(unit))}\s*|\s*{escaped}\s*$"
        attempts.append(
            (text.str.replace_all(pattern, ""), [{"do": "replace", "pattern": pattern}])
        )
    for tried, rules in attempts:
        tally, _ = examine(tried, SPELLINGS, TYPED_PLACEHOLDERS)
        most = max(tally.fits.values(), default=0)
        if not most or most < MOSTLY * tally.present or tally.identifier:
            continue
        best, *others = (s for s in SPELLINGS if tally.fits[s.name] == most)
        habit = convention(named(best.name))
        if (
            habit
            and "first" in habit
            and any(convention(other) not in (None, habit) for other in others)
        ):
            return None
        advice = {
            ",": {"decimal": ","},
            "day first": {"day_first": True},
            "month first": {"day_first": False},
        }
        cast = {"do": "cast", "to": best.type_name, **advice.get(habit or "", {})}  # type: ignore[dict-item]
        examples = quoted(text.unique(maintain_order=True))
        evidence = f"{format_share(most / tally.present)} of the cells read fit, such as {examples}"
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
            common = [
                k
                for k, w in usual.items()
                if counts[w] >= 20 * count and _digits(k) == _digits(key)
            ]
            near = [
                k for k in difflib.get_close_matches(key, common, 3, 0.75) if _is_one_slip(key, k)
            ]
            key = near[0] if len(near) == 1 else key
        if usual.setdefault(key, word) != word:
            mapping[word] = usual[key]
    return mapping


def _plain(word: str) -> str:
    """Without case, accents, and the marks between letters. `A+` and `A-` stay apart."""
    if len(word) <= 3 and word not in (word.lower(), word.upper(), word.title()):
        return word  # mW is not MW.
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", word) if not "\u0300" <= c <= "\u036f"
    )
    return re.sub(r"(?<=[^\W\d])[\s._-]+(?=[^\W\d])|\.$", "", letters.casefold())


def _digits(word: str) -> list[str]:
    return re.findall(r"\d+|[^\w\s]", word)


def _is_one_slip(one: str, other: str) -> bool:
    """One letter added or dropped, or two swapped, inside the word. Ireland is not Iceland."""
    start = next(
        (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b),
        min(len(one), len(other)),
    )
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

    def __repr__(self) -> str:
        return (
            "\n".join(f"{s.kind} in {s.column or 'the table'}: {s.evidence}" for s in self)
            or "No suggestions"
        )

    @property
    def rules(self) -> Rules:
        """The rules of all the suggestions, in an order that works."""
        return sum((suggestion.rules for suggestion in self), Rules())

    def to_frame(self) -> pl.DataFrame:
        rows = [(s.kind, s.column, s.evidence) for s in self]
        return pl.DataFrame(
            rows, dict.fromkeys(("kind", "column", "evidence"), pl.String), orient="row"
        )


def suggest(blocks: Blocks, *, duplicates: bool | None, progress: Progress) -> Suggestions:
    """`duplicates` takes a full pass. By default it is done for a table that is read whole anyway."""
    schema, classifier = blocks.schema, CellClassifier.of(blocks, "default")
    drawn = fitting_blocks(blocks, len(schema))
    sample, tail = blocks.collect(drawn, [*schema.names, ROW]), blocks.tail_rows_for(schema.names)
    found, is_whole = [], len(drawn) == len(blocks)
    for position, column in enumerate(schema):
        progress("Looking at the columns", position / len(schema))
        stored = cells(sample, column.name)
        hints = (
            list(text_hints(column, stored))
            if column.kind == "text" or column.is_held_as_text
            else []
        )
        if column.kind == "number":
            hints += _about_numbers(
                column, stored, cells(tail, column.name), classifier.fences[column.name]
            )
        if len(schema) > 1 and (reason := _constancy(blocks, column, stored, is_whole=is_whole)):
            hints = [(_CONSTANT, reason, [{"do": "drop_columns"}])]
        found += [
            Suggestion(
                kind,
                column.name,
                evidence,
                Rules({**rule, "column": column.name} for rule in rules),
            )
            for kind, evidence, rules in hints
        ]
    constant = [str(s.column) for s in found if s.kind == _CONSTANT][: len(schema) - 1]
    found = [s for s in found if s.kind != _CONSTANT or s.column in constant]
    if len(constant) > _MOST_LISTED:
        evidence = f"{len(constant):,} columns hold one value each, such as {quoted(constant)}"
        dropping = Rules([{"do": "drop_columns", "columns": constant}])
        found = [s for s in found if s.kind != _CONSTANT]
        found.append(Suggestion("constant columns", None, evidence, dropping))
    is_searched = is_whole if duplicates is None else duplicates
    if is_searched and len(copies := _duplicates(blocks, sample if is_whole else None, progress)):
        evidence = (
            f"{counted(len(copies), 'row')} equal to an earlier one, such as row {copies[0]:,}"
        )
        found.append(
            Suggestion("duplicate rows", None, evidence, Rules([{"do": "drop_duplicates"}]))
        )
    return Suggestions(found, sample.height, is_searched, blocks)


def _duplicates(blocks: Blocks, whole: pl.DataFrame | None, progress: Progress) -> pl.Series:
    if whole is not None:
        return later_copies([signatures(whole)], whole.height)
    base, compiled = (
        (blocks.base, blocks.compiled)
        if isinstance(blocks, CleanedBlocks)
        else (blocks, CompiledRules(blocks.schema))
    )
    return remember(
        ("duplicates", blocks.fingerprint()), lambda: find_duplicates(base, compiled, [], progress)
    )


def _constancy(blocks: Blocks, column: Column, stored: pl.Series, *, is_whole: bool) -> str | None:
    """Only all rows can show that a column is constant."""
    stats, distinct, parsed = (
        blocks.known_stats(column.name),
        blocks.known_distinct(column.name),
        column.parse(stored),
    )
    if (
        len(stored) < 2
        or parsed.n_unique() > 1
        or (parsed.has_nulls() and not column.is_missing(stored).all())
    ):
        return None
    if not is_whole and not (
        stats and distinct and distinct.value + bool(stats.missing) == 1 and not stats.errors
    ):
        return None
    return "every cell is missing" if parsed.has_nulls() else f"every cell is {quoted([stored[0]])}"


def _about_numbers(
    column: Column, stored: pl.Series, tail: pl.Series, fences: OutlierBounds
) -> Iterator[Hint]:
    values = floats(column.parse(stored))

    def plainly(number: float) -> Any:
        return int(number) if number.is_integer() and abs(number) < 2**53 else number

    if fences.spikes:
        share = np.isin(values, fences.spikes).mean()
        how_often = f"{format_share(share)} of the cells read" if share else "the column's very end"
        evidence = f"{', '.join(map(format_number, fences.spikes))} stands apart from all other values, in {how_often}"
        yield (
            "sentinel",
            evidence,
            [{"do": "mark_missing", "values": list(map(plainly, fences.spikes))}],
        )
    values = np.concatenate([values, floats(column.parse(tail))])
    if not ((values < fences.low) | (values > fences.high)).any():
        return
    values = values[~np.isnan(values) & ~np.isin(values, fences.spikes)]
    ends = {"min": -_limit(-values, -fences.low), "max": _limit(values, fences.high)}
    limits = {
        n: plainly(_rounded_outwards(end, n)) for n, end in ends.items() if math.isfinite(end)
    }
    beyond = values[(values < limits.get("min", -np.inf)) | (values > limits.get("max", np.inf))]
    if len(beyond):
        worst = sorted(set(beyond.tolist()), key=abs, reverse=True)[:3]
        sides = " or ".join(
            f"{'below' if n == 'min' else 'above'} {format_number(v)}" for n, v in limits.items()
        )
        evidence = f"values such as {'; '.join(map(format_number, worst))} lie {sides}"
        yield "outliers", evidence, [{"do": "check", **limits, "on_fail": "blank"}]


def _limit(values: Floats, fence: float) -> float:
    """A bound in the first wide gap beyond the fence. A long tail without one is real values."""
    inside = values[values <= fence]
    if len(inside) in (0, len(values)):
        return math.inf
    centre = float(np.median(inside))
    reach = np.unique([inside.max(), *values[values > fence]]) - centre
    gaps = np.flatnonzero(reach[1:] >= _GAP * reach[:-1])
    return max(fence, centre + 2 * float(reach[gaps[0]])) if len(gaps) else math.inf


def _rounded_outwards(fence: float, side: str) -> float:
    """To four digits, for a rule that people will read."""
    step = 10.0 ** (math.floor(math.log10(abs(fence) or 1)) - 3)
    return float(f"{(math.floor if side == 'min' else math.ceil)(fence / step) * step:.6g}")
