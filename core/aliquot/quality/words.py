"""What is amiss in a column of text: placeholders, stray spaces, variants, numbers in disguise."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from aliquot.sources.evidence import examine
from aliquot.sources.inference import MOSTLY
from aliquot.sources.layout import TYPED_PLACEHOLDERS, Column
from aliquot.sources.spellings import SPELLINGS, convention, named
from aliquot.units import format_share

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


def quoted(values: Iterable[object], most: int = 3) -> str:
    return ", ".join(repr(str(value)[:40]) for value in list(values)[:most])


def hints(column: Column, stored: pl.Series) -> Iterator[Hint]:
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
