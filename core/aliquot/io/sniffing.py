"""How a text file cuts its lines into cells: its separator and its quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from aliquot.engine import limits
from aliquot.errors import LimitError, SourceError
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.spellings import looks_typed

if TYPE_CHECKING:
    from _csv import Reader


_SAMPLE_ROWS = 200
_SEPARATORS = "\x01\t;|,"
"""The first is Hive's."""
_CODE = "(?:[A-Z]{2}|EMEA|APAC|LATAM)"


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
    escaped: bool = False
    """Whether a backslash stands before a quote inside quotes, as MySQL writes it."""
    bare_na: bool = False
    """Whether `NA` is missing and `"NA"` a value, as R writes them."""

    def standard(self, data: bytes) -> bytes:
        """The same lines as RFC 4180 would have them."""
        if self.escaped:
            data = self._unescaped(data)
        return self._without_na(data) if self.bare_na and b"NA" in data else data

    def _unescaped(self, data: bytes) -> bytes:
        quote = self.quote.encode()
        return b"\\".join(
            part.replace(b"\\" + quote, 2 * quote).replace(b"\\\n", b"\n")
            for part in data.split(b"\\\\")
        )

    def _without_na(self, data: bytes) -> bytes:
        codes, is_end = np.frombuffer(bytearray(b"\n%b\n" % data), np.uint8), self._among("")
        at = np.flatnonzero(codes == ord("N"))
        at = at[codes[at + 1] == ord("A")]
        at = at[is_end[codes[at - 1]] & is_end[codes[at + 2]]]
        at = at[np.searchsorted(np.flatnonzero(codes == ord(self.quote)), at) % 2 == 0]
        codes[at] = codes[at + 1] = ord(self.quote)
        return codes[1:-1].tobytes()

    def _among(self, more: str) -> npt.NDArray[np.bool_]:
        """For each byte, whether it ends a cell or is one of `more`."""
        return np.isin(np.arange(256), list(f"{self.separator}\r\n{more}".encode()))

    def records(self, lines: Sequence[str]) -> Iterator[Record]:
        """Every record. A stray quote costs its own line only, never the lines after it."""
        if self.escaped or self.bare_na:
            data = self.standard("".join(lines).encode())
            lines = [line.decode() for line in data.splitlines(keepends=True)]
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
                yield Record(start, start + 1, self._salvage(lines[start]))
                start += 1

    def _salvage(self, line: str) -> list[str] | None:
        """A file's first escaped quote may come late. Other quotes that pair up are plain text."""
        is_late = not self.escaped and f"\\{self.quote}" in line
        if is_late and (cells := replace(self, escaped=True).cells(line)):
            return cells
        return None if line.count(self.quote) % 2 else next(self._reader(iter([line]), ""))

    def cells(self, line: str) -> list[str]:
        """Those of one line, or none if its quotes make no sense."""
        with suppress(csv.Error):
            return next(self._reader(iter([self.standard(line.encode()).decode()]), self.quote))
        return []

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
        records = list(islice(filled, _SAMPLE_ROWS))
        rows = rows_of(records)
        # Under a short header, only a last cell that is filled tells row names from a spare separator.
        if rows and all(len(row) == len(rows[0]) + 1 and not row[-1] for row in rows[1:]):
            records += islice((r for r in filled if r.cells and r.cells[-1]), 1)
        return records

    def has_stray_quote(self, data: bytes) -> bool:
        """Whether a lone quote stands amid a cell's text, where Polars may drop it."""
        if not self.quote or self.quote.encode() not in data:
            return False
        is_text = ~self._among(self.quote)
        codes = np.frombuffer(data, np.uint8)
        for start in range(0, len(codes), 2**18):
            part = codes[start : start + 2**18 + 2]
            before = np.flatnonzero(part[1:-1] == ord(self.quote))
            if (is_text.take(part.take(before)) & is_text.take(part[2:].take(before))).any():
                return True
        return False

    def record_end(self, data: bytes, start: int, end: int) -> int:
        """Just past the last line feed in `data[start:end]` that is not inside a quoted cell."""
        if self.escaped:
            data = data.replace(b"\\\\", b"__").replace(f"\\{self.quote}".encode(), b"__")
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
        dialect = _dialect(options.separator, options.quote, lines)
    else:
        dialect = _best_dialect(lines, options, origin)
    return replace(dialect, bare_na=options.missing is None and _quotes_codes(dialect, lines))


def _quotes_codes(dialect: Dialect, lines: Sequence[str]) -> bool:
    """Whether a file has codes among which NA could be a value, and all of them in quotes."""
    if not dialect.quote or dialect.separator == NO_SEPARATOR:
        return False
    text, quote = "".join(lines[1:_SAMPLE_ROWS]), re.escape(dialect.quote)
    inside = f"[^{re.escape(dialect.separator)}\r\n]"
    bare = re.sub(f"{quote}[^{quote}]*{quote}", "_", text)
    has_bare = re.search(f"(?<!{inside})(?!NA){_CODE}(?!{inside})", bare)
    return not has_bare and bool(re.search(f"(?<!{inside}){quote}{_CODE}{quote}", text))


def _best_dialect(lines: Sequence[str], options: ReadOptions, origin: str) -> Dialect:
    single = _dialect(NO_SEPARATOR, options.quote, lines)
    filled = [line.strip() for line in lines[:_SAMPLE_ROWS] if line.strip()]
    if len(filled) > 1 and _is_one_column_with_marks(filled):
        return single
    words = [len(line.split(maxsplit=limits.COLUMNS)) for line in filled]
    # Long prose under a short header would take ten times its size as cells.
    is_prose = bool(words) and words[0] <= limits.COLUMNS < words[-1]
    for separators in (_SEPARATORS, "" if is_prose else " "):
        found = (s for s in separators if any(s in line for line in filled))
        dialects = [_dialect(s, options.quote, lines) for s in found]
        fits = {dialect: fit for dialect in dialects if (fit := _fit(dialect, lines))}
        if fits:
            most = max(fit.rows for fit in fits.values())
            return max(fits, key=lambda dialect: fits[dialect].rank(most))
    _refuse_hidden_columns(filled, options.quote, origin)
    return single


def _dialect(separator: str, quote: str, lines: Sequence[str]) -> Dialect:
    def has_spaces(line: str) -> bool:
        """A quoted cell may go without, and the separators inside it say nothing."""
        if quote and separator != " ":
            mark, escaped = re.escape(separator), re.escape(quote)
            line = re.sub(f"({mark}(?={escaped}))?{escaped}.*?{escaped}", "_", line)
        spaced = line.count(f"{separator} ")
        return 0 < spaced >= line.count(separator) - 1 and line.partition(separator)[2][:1] == " "

    sample = [line for line in lines[:_SAMPLE_ROWS] if separator in line]
    is_padded = sum(map(has_spaces, sample)) > 0.8 * len(sample)
    plain = Dialect(separator, quote, is_padded or separator == " ")
    telling = [line for line in lines if quote and f"\\{quote}" in line][:_SAMPLE_ROWS]

    def sense(dialect: Dialect) -> tuple[int, int]:
        rows = list(filter(None, map(dialect.cells, telling)))
        return len(rows), -sum(map(len, rows))

    return max(plain, replace(plain, escaped=True), key=sense)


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
    if dialect.separator == " ":
        ends = [line for line in lines[-3:] if line.strip()]
        is_laid_out = all("  " in line or re.match('"[^"]*" ', line) for line in ends)
        is_typed = typed_share == 1 or (typed_share > 0 and not above)
        if len(regular) < 0.8 * (len(rows) - above) or not (is_laid_out or is_typed):
            return None
    return _Fit(len(regular), len(regular) == len(rows), typed_share)


def _is_one_column_with_marks(lines: Sequence[str]) -> bool:
    """Whether the commas or spaces under a one-word header belong to numbers, dates or prose."""
    header, *cells = lines
    if re.search(f"[{_SEPARATORS}]", header):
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


def is_empty(row: Sequence[str]) -> bool:
    return not any(row) or (len(row) == 1 and not row[0].strip())
