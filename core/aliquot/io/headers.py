"""Finding where a table starts, in text or on a sheet: under its titles, names and units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Self

import polars as pl

from aliquot.engine.columns import distinct_names
from aliquot.io.options import ReadOptions
from aliquot.io.schema import TYPED_PLACEHOLDERS
from aliquot.io.spellings import looks_dated, looks_typed

Row = Sequence[str]
REPEATED = "the header again (the option footer=False keeps it)"

_TELLING_COLUMNS, _TELLING_ROWS = 200, 20
_PREAMBLE_ROWS, _PREAMBLE_ROWS_LIKE_DATA, _DESCRIBING_ROWS = 100, 3, 4
_UNIT = re.compile(
    r"[(\[].+[)\]]|(?=.*[°%‰/²³µμΩ$€£^])\S{1,15}|-{3,}|([dD]eg(rees?)?|°)[ _]?[CF]?|[CFKL]"
    r"|[kMGhdcmun]?(m[23]?|g|s|l|Pa|bar|Hz|Wh?|V|A|J|N|mol|B)|mL|min|sec|h|hr|t|ha|ft|lbs?|oz|mph|psi"
    r"|rpm|pp[mb]|dB|lu?x|kcal|mmHg|pcs|count|percent|USD|EUR|GBP|UTC|TS|RN|(second|minute|hour|day|year)s?"
    r"|(?i:(kilo|centi|milli)?(met(er|re)|gram|lit(er|re))s?|celsius|fahrenheit|kelvin|knots|feet|volts)"
    r"|(?i:[ymdhs]+([-./: ][ymdhs]+)+)"
)
_NO_VALUE = re.compile(
    r"(?i)[-?.*\u2013\u2014]{1,2}|[<>~≤≥]? ?\d.*|n\.?[ad]\.?|unknown|missing|error|nil|#\w.*[!?]"
    r"|[$€£]\d.*|(?-i:[A-Z]+[-/]?\d[A-Z\d -]*)"
)
_KEY = re.compile(r"(?i)(.*[\W_])?(id|key|index|no|nr)\.?|(?-i:.*[a-z]I[dD])")


@dataclass(frozen=True)
class Header:
    titles: int
    """How many rows stand above the table."""
    height: int
    """How many rows hold its names and units. With none, the first row is data."""
    names: list[str]
    """One for each column. Rows may have further cells, which are empty."""
    notes: tuple[str, ...]
    repeatable: tuple[tuple[str, ...], ...]
    """The rows that come again where two exports were joined."""

    def is_repeated_by(self, row: Sequence[str | None]) -> bool:
        return _bare(row) in self.repeatable

    def repeats(self, text: pl.DataFrame) -> list[int]:
        """The rows that are the header again. One column tells which are worth a look."""
        suspects: set[int] = set()
        for row in self.repeatable:
            if 0 < len(row) <= text.width:
                suspects.update((text.to_series(len(row) - 1).alias("") == row[-1]).arg_true())
        return [i for i in sorted(suspects) if self.is_repeated_by(text.row(i))]


def _bare(row: Sequence[str | None]) -> tuple[str, ...]:
    """Without the empty cells at its end, and the byte order mark that a joined file brings."""
    cells = [cell or "" for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return (cells[0].lstrip("\ufeff").strip('"'), *cells[1:]) if cells else ()


@dataclass(frozen=True)
class _Body:
    """What a table's columns hold, judged by rows that are too far down to be anything but data."""

    width: int
    used: list[int]
    typed: list[int]
    """The columns of numbers or dates."""

    @classmethod
    def of(cls, rows: Sequence[Row], width: int) -> Self:
        full = [row for row in rows if len(row) == width]
        lower = full[len(full) // 2 :]
        used = [i for i in range(width) if any(row[i] for row in lower)]
        columns = {i: [row[i] for row in lower[-_TELLING_ROWS:]] for i in used[:_TELLING_COLUMNS]}
        return cls(width, used, [i for i, column in columns.items() if _is_typed(column)])

    def over_numbers(self, row: Row) -> list[str]:
        """A row's cells in the typed columns. The first column may go without a name."""
        if len(row) != self.width:
            return []
        return [row[i].strip() for i in self.typed if i or row[i].strip()]

    def is_named_by(self, row: Row) -> bool:
        cells = self.over_numbers(row)
        return bool(cells) and all(map(_is_word, cells)) and all(row[i] for i in self.used if i)

    def holds(self, row: Row) -> bool:
        cells = self.over_numbers(row)
        return any(map(looks_typed, cells)) and not any(map(_is_word, cells))

    def has_units_in(self, row: Row) -> bool:
        units = sum(bool(_UNIT.fullmatch(word)) for word in self.words_in(row))
        has_labels = any(not _UNIT.fullmatch(label) for label in self._labels(row))
        return 2 * units >= len(self.words_in(row)) and units > has_labels

    def is_described_by(self, row: Row) -> bool:
        """Whether a row under the names is no data. That would have a label, or some number."""
        words = set(self.words_in(row))
        is_unlabelled = len(words) > bool(row[0]) and not self._labels(row)
        has_phrases = len(words) > 2 and any(" " in word for word in words)
        is_dashes = bool(self.typed) and row.count("-") > 1 and set(row) <= {"", "-"}
        return self.has_units_in(row) or is_unlabelled or is_dashes or has_phrases

    def words_in(self, row: Row) -> list[str]:
        """Those over the numbers, unless there are numbers too."""
        cells = [cell for cell in self.over_numbers(row) if cell != "1"]
        words = (cell for cell in cells if _is_word(cell) and not _NO_VALUE.fullmatch(cell))
        return [] if any(map(looks_typed, cells)) else list(words)

    def _labels(self, row: Row) -> list[str]:
        texts = set(self.used[:_TELLING_COLUMNS]).difference(self.typed)
        return [cell.strip() for i, cell in enumerate(row) if i in texts and cell.strip(" -")]

    def has_groups_in(self, upper: Row, lower: Row) -> bool:
        """Whether a row names groups of the columns that the next row names."""
        names = list(filter(None, self.over_numbers(lower)))
        if len(upper) != self.width or len(set(names)) < 2:
            return False
        upper, lower = (row[: self.used[-1] + 1] for row in (upper, lower))
        groups = [cell for cell in upper[1:] if cell]
        spans = [a for a, b in pairwise(upper) if a and b in ("", a)]
        are_years = all(re.fullmatch("(19|20)[0-9]{2}", name) for name in names)
        if not (spans and groups and (are_years or all(map(_is_word, names)))):
            return False
        # A title may have a second cell too, but the names under it are complete without it.
        is_needed = len(set(lower)) < len(lower) or not lower[0]
        is_clear = len(set(groups) & set(spans)) > 1 or upper[0] == lower[0]
        return is_needed or (is_clear and not are_years)


def _is_word(cell: str) -> bool:
    return cell not in TYPED_PLACEHOLDERS and not looks_typed(cell)


def _is_typed(column: Row) -> bool:
    filled = [cell for cell in map(str.strip, column) if cell not in TYPED_PLACEHOLDERS]
    return 2 * sum(map(looks_typed, filled)) > len(filled)


def _joined(lower: Row, upper: Row) -> list[str]:
    """A group's name stands over the first of its columns, or over each."""
    names, group = [], ""
    for own, name in zip(map(str.strip, upper), map(str.strip, lower), strict=True):
        group = own or group
        names.append(" ".join(dict.fromkeys(filter(None, (group, name) if name else (own,)))))
    return names


def find_header(rows: Sequence[Row], width: int, options: ReadOptions) -> Header:
    """Read the top of a table from its first non-empty rows, most of which have `width` cells."""
    body, titles, notes = _Body.of(rows, width), 0, []
    if options.skip_lines is None:
        titles = _table_start(rows, body, options)
    if titles:
        notes.append(
            f"What stands above the table was skipped, starting with {_shown(rows[0])}. "
            "The option skip_lines says where the table starts."
        )
    table = rows[titles:]
    below = [row for row in table[1:] if len(row) == width]
    header, height = _names(table, body) if options.header is None else (list(table[0]), 1)
    if height > 1:
        notes.append(f"The names are joined from {height} rows. With header=True, only one is.")
    elif options.header is False or not (options.header or _is_header(table[0], below)):
        header, height = [""] * width, 0
        if options.header is None:
            notes.append("No header was found, so the first row is data. See the option header.")
    for row in table[height:-1][:_DESCRIBING_ROWS] if height and options.header is None else ():
        if not body.is_described_by(row) or table.count(row) > _copies(table[0], table):
            break
        notes.append(
            f"A row under the names was skipped: {_shown(row)}. With header=True it is data."
        )
        height += 1
    if len(header) == width - 1 and _has_row_names(header, below):
        header.insert(0, "")
    # A separator at the end of every line opens no column.
    while len(header) > 1 and not header[-1].strip():
        if any(len(row) >= len(header) and row[len(header) - 1] for row in rows[titles:]):
            break
        header.pop()
    may_repeat = height and options.footer is not False and (width > 1 or body.typed)
    repeatable = tuple(map(_bare, rows[: titles + height])) if may_repeat else ()
    return Header(titles, height, distinct_names(header), tuple(notes), repeatable)


def _copies(row: Row, rows: Sequence[Row]) -> int:
    return list(map(_bare, rows)).count(_bare(row))


def _shown(row: Row) -> str:
    return repr(" ".join(cell.strip() for cell in row if cell)[:80])


def _names(table: Sequence[Row], body: _Body) -> tuple[list[str], int]:
    """The names, and how many rows they take."""
    height = 1
    while height + 1 < len(table) and body.has_groups_in(table[height - 1], table[height]):
        height += 1
    names = reduce(_joined, reversed(table[: height - 1]), list(table[height - 1]))
    if height > 1 and not names[0] and not any(table[height][1:]):
        return [table[height][0], *names[1:]], height + 1  # pandas puts its index's name there.
    return names, height


def _has_row_names(header: Row, below: Sequence[Row]) -> bool:
    """R writes no name over its row names. Other writers end each row with a separator."""
    filled = sum(bool(row[-1]) for row in below)
    if 2 * filled > len(below):
        return True
    keys = [row[0] for row in below]
    is_counted = keys == [str(i + 1) for i in range(len(keys))]
    is_unique = len(set(keys)) == len(keys) and (is_counted or not _is_typed(keys))
    return filled > 0 and is_unique and not _KEY.fullmatch(header[0].strip())


def _table_start(rows: Sequence[Row], body: _Body, options: ReadOptions) -> int:
    top = _count_titles(rows, body.width)
    while top + 2 < len(rows) and _is_sentence(rows[top], rows[top + 1], body):
        top += 1
    top = _past_preamble(rows, top, body)
    while top and options.header is None and body.has_groups_in(rows[top - 1], rows[top]):
        top -= 1
    is_one_name = body.width == 2 and top > 0 and len(rows[top - 1]) == 1
    return top - (is_one_name and options.header is not False and _is_named_column(rows[top - 1 :]))


def _is_named_column(rows: Sequence[Row]) -> bool:
    """Whether a single word is no title, but names the column beside R's row names."""
    [name], first, *below = rows
    keys = [row[0] for row in (first, *below)]
    is_series = len({re.sub("[0-9]+", "0", key) for key in keys}) == 1
    has_names = _is_header(first, [row for row in below if len(row) == 2])
    is_a_name = is_series or not (has_names or " " in name.strip())
    return is_a_name and len(set(keys)) == len(keys) > 1 and not re.search("[#=]", name)


def _is_sentence(row: Row, following: Row, body: _Body) -> bool:
    """Whether a row is a title that its own commas cut into cells."""
    parts = [cell for cell in row[1:] if cell]
    if not parts or len(following) != body.width or any(c.startswith(" ") for c in following):
        return False
    if body.typed:
        is_above_names = body.is_named_by(following) and not body.has_units_in(following)
    else:
        # `first name, last name` is a header.
        is_title = row[0].count(" ") > 1 or any(looks_typed(part.strip()) for part in parts)
        is_above_names = len(row) != body.width or is_title
    return is_above_names and all(part.startswith(" ") for part in parts)


def _past_preamble(rows: Sequence[Row], top: int, body: _Body) -> int:
    """Lines that describe a file may be as wide as its table, or wider. The names come after them."""
    last = min(top + _PREAMBLE_ROWS, len(rows) - 1)
    start = next((i for i in range(top + 1, last) if body.is_named_by(rows[i])), top)
    start = start if start > top and _is_preamble(rows[top:start], rows[start:], body) else top
    above = rows[:start] if body.typed else rows[:1]
    if not body.used or not any(any(row[body.used[-1] + 1 :]) for row in above):
        return start
    # After a line that is too wide, the last row that could be the names is.
    while start < last - 1 and _is_superseded(rows[start], rows[start + 1], body):
        start += 1
    return start


def _is_superseded(row: Row, following: Row, body: _Body) -> bool:
    if not body.typed:
        return any(map(looks_typed, row))
    is_part = body.has_units_in(following) or body.has_groups_in(row, following)
    return body.is_named_by(following) and bool(body.words_in(following)) and not is_part


def _is_preamble(above: Sequence[Row], table: Sequence[Row], body: _Body) -> bool:
    """The other way to see it: the table starts above, and has a row of `unknown` or `refused`."""
    first, names = above[0], table[0]
    extent = max(len(_bare(row)) for row in table if len(row) == body.width)
    wider = [row for row in above if any(row[extent:])]
    if names == first or body.has_units_in(names) or (body.is_named_by(first) and not wider):
        return False
    below = [row for row in (*above[1:], *table) if len(row) == body.width]
    may_be_names = len(first) <= body.width and _is_header(first, below)
    like_data = sum(body.holds(row) for row in above if row not in wider)
    has_two_names = len(set(body.over_numbers(names))) > 1
    return (has_two_names or len(wider) > may_be_names) and like_data <= (
        0 if may_be_names else _PREAMBLE_ROWS_LIKE_DATA
    )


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
    is_over_numbers = len(used) > 2 and _is_word(rows[short][0]) and looks_typed(rows[padded][0])
    return padded if (all_text or is_over_numbers) and sum(map(bool, rows[short])) == 1 else short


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
    again = sum(
        any(cell in row[i : i + 1] for row in others) for i, cell in enumerate(first) if cell
    )
    return len(first) != len(below[0] if below else first) or 2 * again <= len(filled)


def _names_columns(first: Row, below: Sequence[Row]) -> bool:
    """Whether words stand over the columns of numbers or dates."""
    words = values = 0
    for name, *column in list(zip(first, *below[:_TELLING_ROWS], strict=False))[:_TELLING_COLUMNS]:
        if name.strip() not in TYPED_PLACEHOLDERS and _is_typed(column):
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
    under = [cell for row in below[:_TELLING_ROWS] for cell in row[-len(typed) :] if cell]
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
