"""Finding the table in a text file or a sheet: its separator, its header and its footer."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aliquot.engine import limits
from aliquot.engine.columns import distinct_names
from aliquot.errors import LimitError, SourceError
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.schema import TYPED_PLACEHOLDERS
from aliquot.io.spellings import looks_dated, looks_typed

if TYPE_CHECKING:
    from _csv import Reader


_SAMPLE_ROWS = 200

Row = Sequence[str]
FOOTER = "a footer or total under the table (the option footer=False keeps it)"

_TELLING_COLUMNS = 200
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Record:
    start: int
    end: int
    """The record is `lines[start:end]`."""
    cells: list[str] | None
    """None if its quotes make no sense."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    padded: bool = False
    """Whether spaces follow each separator, as in `a, b` or in aligned columns."""

    def records(self, lines: Sequence[str]) -> Iterator[Record]:
        """Every record. A stray quote costs its own line only, never the lines after it."""
        if self.separator == " ":
            lines = [line.strip() + "\n" for line in lines]
        csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_BYTES))
        start = 0
        while start < len(lines):
            offset = start
            reader = self._reader((lines[i] for i in range(start, len(lines))), self.quote)
            try:
                for cells in reader:
                    yield Record(start, start := offset + reader.line_num, cells)
            except csv.Error as error:
                if len(lines[start]) > limits.CELL_BYTES:
                    raise LimitError("A cell is longer than the limit of 16 MiB.") from error
                is_closed = lines[start].count(self.quote) % 2 == 0
                literal = next(self._reader(iter([lines[start]]), "")) if is_closed else None
                yield Record(start, start := start + 1, literal)

    def _reader(self, lines: Iterator[str], quote: str) -> "Reader":
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=True,
        )

    def sample(self, lines: Sequence[str]) -> list[Record]:
        filled = (r for r in self.records(lines) if r.cells and not is_empty(r.cells))
        return list(islice(filled, _SAMPLE_ROWS))

    def has_stray_quote(self, data: bytes) -> bool:
        """Whether a lone quote stands amid a cell's text, where Polars may drop it."""
        if not self.quote or self.quote.encode() not in data:
            return False
        is_text = np.ones(256, bool)
        is_text[list(f"{self.separator}{self.quote}\r\n".encode())] = False
        codes = np.frombuffer(data, np.uint8)
        for start in range(0, len(codes), 2**18):
            part = codes[start : start + 2**18 + 2]
            before = np.flatnonzero(part[1:-1] == ord(self.quote))
            if (is_text.take(part.take(before)) & is_text.take(part[2:].take(before))).any():
                return True
        return False

    def record_end(self, data: bytes, start: int, end: int) -> int:
        """Just past the last line feed in `data[start:end]` that is not inside a quoted cell."""
        while (end := data.rfind(b"\n", start, end)) >= 0:
            opened = self._open_quote(data, start, end) if self.quote else None
            if opened is None:
                return end + 1
            end = opened
        return start

    def _open_quote(self, data: bytes, start: int, end: int) -> int | None:
        """Where the quoted cell that is still open at `end` began.

        An even run of quotes changes nothing. An odd run at the start of a cell opens or closes.
        After any other odd run no cell is open, whatever came before, so the search stops there.
        """
        quote, cell_starts = self.quote.encode(), f"{self.separator}\n\r".encode()
        toggles = []
        while (last := data.rfind(quote, start, end)) >= 0:
            end = last
            while end > start and data[end - 1] == quote[0]:
                end -= 1
            if (last - end) % 2:
                continue
            before = end
            while self.padded and self.separator != " " and data[before - 1 : before] == b" ":
                before -= 1
            if before > start and data[before - 1] not in cell_starts:
                break
            toggles.append(end)
        return toggles[0] if len(toggles) % 2 else None


def rows_of(records: Sequence[Record]) -> list[list[str]]:
    return [record.cells or [] for record in records]


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest number of cells, single cells aside. The earliest wins a tie."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=widths.__getitem__, default=1)


def sniff(lines: Sequence[str], options: ReadOptions, origin: str) -> Dialect:
    """The dialect that makes a table of a file's first lines."""
    if options.separator:
        return _with_padding(options.separator, options.quote, lines)
    single = Dialect(NO_SEPARATOR, options.quote)
    filled = [line.strip() for line in lines[:_SAMPLE_ROWS] if line.strip()]
    if len(filled) > 1 and _is_one_column_with_marks(filled):
        return single
    words = [len(line.split(maxsplit=limits.COLUMNS)) for line in filled]
    # Long prose under a short header would take ten times its size as cells.
    is_prose = bool(words) and words[0] <= limits.COLUMNS < words[-1]
    for separators in ("\t;|,", "" if is_prose else " "):
        found = (s for s in separators if any(s in line for line in filled))
        dialects = [_with_padding(s, options.quote, lines) for s in found]
        fits = {dialect: fit for dialect in dialects if (fit := _fit(dialect, lines))}
        if fits:
            most = max(fit.rows for fit in fits.values())
            return max(fits, key=lambda dialect: fits[dialect].rank(most))
    _refuse_hidden_columns(filled, options.quote, origin)
    return single


def _with_padding(separator: str, quote: str, lines: Sequence[str]) -> Dialect:
    is_padded = sum(
        0 < line.count(separator + " ") >= line.count(separator) - 1
        and line[line.find(separator) + 1] == " "
        for line in lines[:_SAMPLE_ROWS]
    ) > 0.8 * sum(separator in line for line in lines[:_SAMPLE_ROWS])
    return Dialect(separator, quote, is_padded or separator == " ")


@dataclass(frozen=True)
class _Fit:
    rows: int
    """How many rows have the usual number of cells."""
    is_perfect: bool
    typed_share: float

    def rank(self, most_rows: int) -> tuple[bool, bool, float, int]:
        # The wrong separator of `1,5;2,5` also gives even rows, but fewer numbers.
        return self.is_perfect, self.rows >= 0.8 * most_rows, self.typed_share, self.rows


def _fit(dialect: Dialect, lines: Sequence[str]) -> _Fit | None:
    rows = rows_of(dialect.sample(lines))
    width = usual_width(rows)
    regular = [row for row in rows if len(row) == width]
    if width == 1:
        return None
    above = next(i for i, row in enumerate(rows) if len(row) > 1)
    if 2 * len(regular) < len(rows) - above or (above and len(regular) < max(2, above)):
        return None
    last = [cell.strip() for row in regular[-10:] for cell in row[:50]]
    typed_share = sum(map(looks_typed, last)) / len(last)
    # Words in a single column have spaces between them too.
    if dialect.separator == " " and (
        len(regular) < 0.8 * (len(rows) - above)
        or (
            not all("  " in line for line in lines[-3:] if line.strip())
            and (typed_share == 0 or (above and typed_share < 1))
        )
    ):
        return None
    return _Fit(len(regular), len(regular) == len(rows), typed_share)


def _is_one_column_with_marks(lines: Sequence[str]) -> bool:
    """Whether the commas or spaces under a one-word header belong to numbers, dates or prose."""
    header, *cells = lines
    if re.search("[,;|\t]", header):
        return False
    is_prose = all(re.fullmatch(r"[^,;|\t0-9]+(, [^,;|\t0-9]+)+", cell) for cell in cells)
    return is_prose or all(looks_typed(cell) and not re.search(r"\d \d{3}", cell) for cell in cells)


def _refuse_hidden_columns(lines: Sequence[str], quote: str, origin: str) -> None:
    """A one-column table must not be a wider one whose separator went unrecognised."""
    bare = [re.sub(f"{re.escape(quote)}.*?{re.escape(quote)}", "", line) for line in lines]
    for mark in dict.fromkeys(re.findall(r"[^\w\s.()\[\]'\"-]|\t", "".join(bare[:1]))):
        counts = [line.count(mark) for line in bare]
        is_even = len(set(counts)) == 1 and len(lines) > 1 and not looks_typed(lines[0])
        if is_even or (mark in ",;|\t" and 2 * sum(map(bool, counts)) > len(counts)):
            raise SourceError(
                f"{origin} would read as one column, yet {mark!r} is in its first line and most "
                "others. Name the separator with the option separator, or set that to 'none'."
            )


@dataclass(frozen=True)
class Header:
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


def find_header(rows: Sequence[Row], width: int, options: ReadOptions) -> Header:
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
    return Header(titles, has_header, distinct_names(header))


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
