"""What a column of text seems to call for: placeholders, a type, stray spaces and variants."""

import difflib
import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import polars as pl

from aliquot.engine.formatting import format_share
from aliquot.io import amounts
from aliquot.io.inference import MOSTLY, count_matches
from aliquot.io.schema import TYPED_PLACEHOLDERS, Column
from aliquot.io.spellings import SPELLINGS, convention, named

Hint = tuple[str, str, list[dict[str, Any]]]
"""A kind, the evidence, and rules that lack only their column."""

_PLACEHOLDERS = (
    *("-", "--", "---", ".", "??", "???", "n.a.", "n/a"),
    *("nil", "null", "nan", "missing", "unknown", "not available"),
)
_UNITS = r"^\s*[$€£¥]\s*|\s*([$€£¥%]|[a-zA-Z°µ/]{1,4})\s*$"
_FORMULA = '^="(.*)"$'
"""How exports keep Excel from dropping leading zeros."""
MULTIPLIERS = ("k", "K", "M", "B", "bn")
_ADVICE: dict[str | None, dict[str, Any]] = {
    ",": {"decimal": ","},
    "day first": {"day_first": True},
    "month first": {"day_first": False},
}
"""What a cast must be told of each convention."""
_MOST_CATEGORIES, _MOST_WORDS = 500, 20_000


def quoted(values: Iterable[object], most: int = 3) -> str:
    return ", ".join(repr(str(value)[:40]) for value in list(values)[:most])


def about_text(column: Column, stored: pl.Series) -> Iterator[Hint]:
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
        evidence = f"{quoted(found)} in {of_cells(int(is_placeholder.sum()), len(stored))}"
        yield "placeholder", evidence, [{"do": "mark_missing", "values": found}]
    text, stripped = text.filter(~is_placeholder), stripped.filter(~is_placeholder)
    if len(wrapped := text.filter(text.str.contains(_FORMULA))):
        evidence = f"{of_cells(len(wrapped), len(stored))}, such as {quoted(_commonest(wrapped))}"
        yield "formulas", evidence, [{"do": "replace", "pattern": _FORMULA, "replacement": "$1"}]
        return
    if typed := as_type(stripped):
        yield typed
        return
    if len(spaced := text.filter(text != stripped)):
        evidence = f"{of_cells(len(spaced), len(stored))}, such as {quoted(_commonest(spaced))}"
        yield "stray spaces", evidence, [{"do": "trim"}]
    if mapping := variants(stripped):
        evidence = "; ".join(
            f"{quoted([old])} for {quoted([new])}" for old, new in list(mapping.items())[:3]
        )
        more = f", and {len(mapping) - 3} more" if len(mapping) > 3 else ""
        yield "variants", evidence + more, [{"do": "map", "mapping": mapping}]


def of_cells(count: int, total: int) -> str:
    return f"{format_share(count / total)} of the cells read"


def _commonest(text: pl.Series) -> list[str]:
    return list(_counts(text, 50))


def _counts(text: pl.Series, most: int) -> dict[str, int]:
    counts = text.rename("word").value_counts().sort("count", "word", descending=[True, False])
    return dict(counts.head(most).rows())


def _held_as_text(column: Column, text: pl.Series, rows: int) -> Iterator[Hint]:
    misfits = text.filter(column.parse(text).is_null() & ~column.is_missing(text))
    if _has_amounts(misfits):
        return
    evidence = "a cast makes the column's type its own"
    if len(misfits):
        share, examples = of_cells(len(misfits), rows), quoted(_commonest(misfits))
        evidence = f"{share} do not fit, such as {examples}; a cast blanks them"
    yield _kind(column.type_name), evidence, [{"do": "cast", "to": column.type_name}]


def _has_amounts(text: pl.Series) -> bool:
    """Whether some cell is money or a percentage, which a cast to plain numbers would blank."""
    return any(map(amounts.is_unit, amounts.split(text)[1].drop_nulls().unique()))


def _kind(type_name: str) -> str:
    plural = {"integer": "numbers", "number": "numbers", "boolean": "booleans"}
    return f"{plural.get(type_name, 'dates')} as text"


def as_type(text: pl.Series) -> Hint | None:
    """Numbers or dates, perhaps all with one unit. Identifiers and what is unclear stay as they are."""
    text = text.head(20_000)
    marks = text.str.extract(f"({_UNITS})").str.strip_chars().drop_nulls()
    attempts: list[tuple[pl.Series, list[dict[str, Any]]]] = [(text, [])]
    # Where only some cells carry it, a mark changes their meaning: 85% beside 0.5.
    needing = len(text.filter(~text.str.contains(r"^0+([.,]0+)?$")))
    unit = marks[0] if marks.n_unique() == 1 and len(marks) >= 0.98 * needing else None
    if not unit and _has_amounts(text):
        return None
    attempts = attempts[bool(unit) :]
    if unit and unit not in MULTIPLIERS:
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
        if habit and {*map(convention, others)} - {None, habit}:
            return None
        cast = {"do": "cast", "to": best.type_name, **_ADVICE.get(habit, {})}
        examples = quoted(text.unique(maintain_order=True))
        evidence = f"{of_cells(most, tally.present)} fit, such as {examples}"
        evidence += f", without the {unit!r}" if rules else ""
        return _kind(best.type_name), evidence, [*rules, cast]
    return None


def variants(text: pl.Series) -> dict[str, str]:
    """Spellings of one category, each with the commonest of them."""
    if (distinct := text.n_unique()) > min(_MOST_WORDS, len(text) / 2):
        return {}
    # Among many words, two that are a mark or a slip apart may well both be meant.
    counts, are_few = _counts(text, distinct), distinct <= _MOST_CATEGORIES
    usual: dict[str, str] = {}
    mapping = {}
    for word, count in counts.items():
        is_usual_case = word in (word.lower(), word.upper(), word.title())
        key = _plain(word) if are_few else word.casefold() if is_usual_case else word
        if are_few and key not in usual and len(key) >= 5:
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
