"""Which character separates a text file's cells, and reading rows by it with care."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from aliquot.engine import limits
from aliquot.errors import LimitError, SourceError
from aliquot.io.header import is_empty
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.spellings import looks_typed

if TYPE_CHECKING:
    from _csv import Reader


_SAMPLE_ROWS = 200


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
