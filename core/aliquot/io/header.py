"""Finding the table among a file's rows: titles above it, its header, totals below it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from aliquot.engine.columns import distinct_names
from aliquot.io.options import ReadOptions
from aliquot.io.schema import TYPED_PLACEHOLDERS
from aliquot.io.spellings import looks_dated, looks_typed

Row = Sequence[str]
FOOTER = "a footer or total under the table (the option footer=False keeps it)"

_TELLING_COLUMNS = 200
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Top:
    titles: int
    """How many rows stand above the table."""
    has_header: bool
    names: list[str]
    """One for each column. Rows may have further cells, which are empty."""

    def notes(self, rows: Sequence[Row], options: ReadOptions) -> list[str]:
        notes = []
        if self.titles:
            title = " ".join(filter(None, rows[0]))[:80]
            notes.append(
                f"What stands above the table was skipped, starting with {title!r}. "
                "The option skip_lines says where the table starts."
            )
        if not self.has_header and options.header is None:
            notes.append("No header was found, so the first row is data. See the option header.")
        return notes


def is_empty(row: Row) -> bool:
    return not any(row) or (len(row) == 1 and not row[0].strip())


def find_top(rows: Sequence[Row], width: int, options: ReadOptions) -> Top:
    """Read the top of a table from its first non-empty rows, most of which have `width` cells."""
    titles = _count_titles(rows, width) if options.skip_lines is None else 0
    first, *below = rows[titles:]
    below = [row for row in below if len(row) == width]
    has_header = _is_header(first, below) if options.header is None else options.header
    header = list(first) if has_header else [""] * width
    if len(header) == width - 1 and 2 * sum(bool(row[-1]) for row in below) > len(below):
        header.insert(0, "")  # R writes no name over its row names.
    # A separator at the end of every line opens no column.
    while len(header) > 1 and not header[-1].strip():
        if any(len(row) >= len(header) and row[len(header) - 1] for row in rows[titles:]):
            break
        header.pop()
    return Top(titles, has_header, distinct_names(header))


def _count_titles(rows: Sequence[Row], width: int) -> int:
    comments = next((i for i, row in enumerate(rows) if not row[0].startswith("# ")), 0)
    if (
        comments
        and len(rows[comments]) == width
        and _names_columns(rows[comments], rows[comments + 1 :])
    ):
        return comments
    full = [row for row in rows if len(row) == width]
    used = [i for i in range(width) if any(row[i] for row in full)]

    def is_short(row: Row) -> bool:
        is_comment = row[0].startswith("#") and len(row) != width
        return is_comment or len(row) < min(max(2, width - 1), width)

    def is_odd(row: Row) -> bool:
        if any(row[width:]):
            return True
        filled = sum(map(bool, row))
        ends_early = bool(used) and not any(row[used[-1] :])
        return ends_early and filled <= max(2, len(used) // 2) and filled < len(used)

    short = next((i for i, row in enumerate(rows) if not is_short(row)), 0)
    padded = next((i for i, r in enumerate(rows) if not is_short(r) and not is_odd(r)), 0)
    if padded <= short:
        return short
    # Such a row is a title only above a header; elsewhere it is a sparse or a ragged row.
    over = [row for row in rows[padded + 1 :] if len(row) == width]
    is_wide = any(any(row[width:]) for row in rows[short:padded])
    if _names_columns(rows[padded], over) and not (is_wide and any(map(looks_typed, rows[padded]))):
        return padded
    all_text = not any(looks_typed(cell.strip()) for cell in rows[padded])
    return padded if all_text and sum(map(bool, rows[short])) == 1 else short


def _is_header(first: Row, below: Sequence[Row]) -> bool:
    if _names_columns(first, below):
        return True
    filled = [cell.strip() for cell in first[:_TELLING_COLUMNS] if cell.strip()]
    typed = [cell for cell in filled if looks_typed(cell)]
    if len(typed) > 1 and below and _are_dates_over_numbers(first, below[0]):
        return True
    if len(typed) > 1 and _is_a_scale(typed, below):
        return True
    if typed:
        return _counts_up(typed) and not any(_counts_up(row[-len(typed) :]) for row in below[:1])
    # Among words alone, a first row whose words come again in their columns is data.
    others = [row for row in below if row != first]
    again = sum(any(row[i] == cell for row in others) for i, cell in enumerate(first) if cell)
    return len(first) != len(below[0] if below else first) or 2 * again <= len(filled)


def _names_columns(first: Row, below: Sequence[Row]) -> bool:
    """Whether words stand over the columns of numbers or dates."""
    words = values = 0
    for name, *column in list(zip(first, *below[:20], strict=False))[:_TELLING_COLUMNS]:
        filled = [cell.strip() for cell in column if cell.strip() not in TYPED_PLACEHOLDERS]
        if name.strip() not in TYPED_PLACEHOLDERS and 2 * sum(map(looks_typed, filled)) > len(
            filled
        ):
            values += looks_typed(name.strip())
            words += not looks_typed(name.strip())
    return words > 0 and words >= values


def _are_dates_over_numbers(first: Row, second: Row) -> bool:
    """Whether a table has a column for each day."""
    under = [cell for name, cell in zip(first, second, strict=False) if cell and looks_dated(name)]
    return len(under) > 1 and all(looks_typed(cell) and not looks_dated(cell) for cell in under)


def _is_a_scale(typed: Row, below: Sequence[Row]) -> bool:
    """Whether whole numbers rise over columns of fractions, as wavelengths do over readings."""
    if len(below) < 3 or not all(cell.isascii() and cell.isdigit() for cell in typed):
        return False
    under = [cell for row in below[:20] for cell in row[-len(typed) :] if cell]
    is_rising = all(a < b for a, b in pairwise(map(int, typed)))
    return is_rising and bool(under) and all(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in under)


def _counts_up(row: Row) -> bool:
    """Whether cells are rising years, or the 0, 1, 2 that pandas writes for nameless columns."""
    if len(row) < 2 or not all(cell.isascii() and cell.isdigit() for cell in row):
        return False
    numbers = list(map(int, row))
    steps = {b - a for a, b in pairwise(numbers)}
    are_years = numbers[0] >= 1800 and numbers[-1] <= 2200 and min(steps) > 0
    return are_years or (len(row) > 2 and numbers[0] == 0 and steps == {1})


def count_footer(text: pl.DataFrame, options: ReadOptions) -> int:
    """How many of a table's last rows are totals, or remarks padded to its width."""
    if options.footer is False or text.width < 2:
        return 0
    count = 0
    for row in reversed(text.tail(min(5, max(text.height - 1, 0))).rows()):
        filled = [(i, cell) for i, cell in enumerate(row) if cell]
        above = text.head(text.height - count - 1)
        position, label = filled[0]
        if _TOTAL.fullmatch(label.strip()):
            if (above.to_series(position).alias("") == label).any():
                break
        elif len(filled) == 1 and position == 0 and text.width > 2 and " " in label.strip():
            is_lone = above.select(pl.all_horizontal(pl.nth(range(1, text.width)).is_null()))
            if is_lone.to_series().head(-4).any() or " " in (above.item(0, 0) or "").strip():
                break
        else:
            break
        count += 1
    return count
