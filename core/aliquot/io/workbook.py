"""One sheet of a workbook, as the text that a CSV export at full precision would hold."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from xml.etree.ElementTree import ParseError

import fastexcel
import polars as pl

from aliquot.engine import limits
from aliquot.errors import SourceError, first_line
from aliquot.io.footers import FOOTER, count_footer
from aliquot.io.headers import REPEATED, find_header
from aliquot.io.merged import Merge, merged_down
from aliquot.io.options import ReadOptions
from aliquot.io.streams import File
from aliquot.io.table import REJECTS, Fragment, RawBatch, SourceInfo

_SAMPLE_ROWS = 200
_YEAR = re.compile("(19|20)[0-9]{2}")
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}


class Workbook:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._origin = str(file)
        sheet, grid, notes = _read(file, options.sheet, options.decimal)
        lines = pl.int_range(1, grid.height + 1, eager=True)
        is_row = _is_filled(grid) & (lines > (options.skip_lines or 0))
        grid, lines = grid.filter(is_row), lines.filter(is_row)
        if grid.is_empty():
            raise SourceError(f"Sheet {sheet!r} of {file} holds no table.")
        rows = [[cell or "" for cell in row] for row in grid.head(_SAMPLE_ROWS).rows()]
        header = find_header(rows, grid.width, options)
        body = header.titles + header.height
        # A title may reach further than the table, and a late remark may stand beside it.
        names = header.names + [f"column_{i + 1}" for i in range(len(header.names), grid.width)]
        columns = zip(names, grid.slice(body), strict=True)
        text = pl.DataFrame({n: c for n, c in columns if n in header.names or c.count()})
        footer = count_footer(text, options, set((lines[body:].diff() > 1).arg_true()))
        reasons = dict.fromkeys(header.repeats(text), REPEATED)
        reasons |= dict.fromkeys(range(text.height - footer, text.height), FOOTER)
        self._text = text.filter(~pl.int_range(pl.len()).is_in(list(reasons)))
        self._rejects = pl.DataFrame(
            [
                (self._origin, lines[body + i], why, ",".join(cell or "" for cell in text.row(i)))
                for i, why in reasons.items()
            ],
            REJECTS,
            orient="row",
        )
        understood = {
            "sheet": sheet,
            "header": header.height > 0,
            "skip_lines": lines[header.titles] - 1,
        }
        self.info = SourceInfo(
            text.schema,
            rows=self._text.height,
            size=16 * text.width * text.height,
            untyped=None,
            options=options.model_copy(update=understood),
            notes=(*header.notes, *notes),
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        row_bytes = 16 * self._text.width
        for part in self._text.iter_slices(max(1, size // row_bytes)):
            yield Fragment(
                self._origin, part.height * row_bytes, partial(RawBatch, part.lazy()), True
            )
        yield Fragment(self._origin, 0, partial(RawBatch, self._text.clear().lazy(), self._rejects))


def _read(
    file: File, wanted: str | None, decimal: str | None
) -> tuple[str, pl.DataFrame, list[str]]:
    """A sheet's name and cells, and notes on them."""
    is_zip, merges, notes = file.head(2) == b"PK", [], []
    if is_zip:
        with file.archive() as archive:
            limits.check_unpacked(sum(m.file_size for m in archive.infolist()), str(file))
    try:
        book = fastexcel.read_excel(file.path.read_bytes())
        sheet, grid = _choose_sheet(book, wanted, str(file))
        if decimal == ",":
            grid = _with_commas(book, sheet.name, grid)
        if is_zip:
            with file.archive() as archive:
                merges = merged_down(archive, sheet.name)
    except (fastexcel.FastExcelError, ParseError, KeyError) as error:
        raise SourceError(f"Cannot read the workbook {file}: {first_line(error)}.") from error
    if merges and grid.width:
        grid = _fill_merged(grid, merges, sheet.selected_columns[0].absolute_index)
        notes.append("A label that is merged over several rows was given to each of them.")
    if wanted is None and len(book.sheet_names) > 1:
        listed = ", ".join(map(repr, book.sheet_names))
        notes.append(f"Sheet {sheet.name!r} was read. The option sheet takes any of {listed}.")
    return sheet.name, grid, notes


def _choose_sheet(
    book: fastexcel.ExcelReader, wanted: str | None, origin: str
) -> tuple[fastexcel.ExcelSheet, pl.DataFrame]:
    """The sheet asked for, or else the first visible one that holds more than a remark."""
    if wanted is not None and wanted not in book.sheet_names:
        listed = ", ".join(map(repr, book.sheet_names))
        raise SourceError(f"{origin} has no sheet {wanted!r}. Its sheets are {listed}.")
    found = []
    for name in [wanted] if wanted else book.sheet_names:
        load = partial(book.load_sheet, name, header_row=None, skip_rows=0, eager=False)
        sheet = load(dtypes="string")
        if wanted or sheet.visible == "visible":
            found.append((sheet, grid := _read_sheet(sheet, load)))
            if grid.width > 1 and grid.height > 1:
                return sheet, grid
    if not found:
        raise SourceError(f"Every sheet of {origin} is hidden. Name one with the option sheet.")
    return max(found, key=lambda item: item[1].height)


def _with_commas(book: fastexcel.ExcelReader, name: str, grid: pl.DataFrame) -> pl.DataFrame:
    """Spell stored numbers as the sheet's text does, where `1.234` would be thousands."""
    # fastexcel makes a boolean of any stored number, and of no text.
    stored = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    return pl.DataFrame(
        text.str.replace(r"^(-?[0-9]+)\.", "$1,").zip_with(own.is_not_null(), text)
        for text, own in zip(grid, stored, strict=True)
    )


def _fill_merged(grid: pl.DataFrame, merges: list[Merge], left: int) -> pl.DataFrame:
    """A merged number is a label only if it comes first or is a year. Others would be added twice."""
    by_column = defaultdict(list)
    for column, rows in merges:
        if 0 <= column - left < grid.width and rows.start < grid.height:
            by_column[column - left].append(rows[: grid.height - rows.start])
    columns = grid.get_columns()
    for position, spans in by_column.items():
        cells = columns[position].to_list()
        is_label = columns[position].cast(pl.Float64, strict=False).is_null()
        for rows in spans:
            if not position or is_label[rows.start] or _YEAR.fullmatch(cells[rows.start]):
                cells[rows.start : rows.stop] = [cells[rows.start]] * len(rows)
        columns[position] = pl.Series(columns[position].name, cells, pl.String)
    return pl.DataFrame(columns)


def _read_sheet(
    sheet: fastexcel.ExcelSheet, load: Callable[..., fastexcel.ExcelSheet]
) -> pl.DataFrame:
    numbers = load(dtypes="float").to_polars()
    texts = [_with_durations(load, position, text) for position, text in enumerate(_texts(sheet))]
    # As text, fastexcel rounds a number to nine decimals.
    return pl.DataFrame(
        number.cast(pl.String)
        .zip_with((text.cast(pl.Float64, strict=False) != number).fill_null(False), _as_shown(text))
        .alias(text.name)
        for text, number in zip(texts, numbers, strict=True)
    )


def _as_shown(text: pl.Series) -> pl.Series:
    """fastexcel gives a date a time, and a time the day from which its workbook counts."""
    days = text.filter(text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:")).str.head(10)
    day_zero = "1904-01-01" if (days == "1904-01-01").all() else "1899-12-31"
    return (
        text.str.replace(rf"^{day_zero} (\d\d:)", "$1")
        .str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        .replace("", None)
    )


def _with_durations(
    load: Callable[..., fastexcel.ExcelSheet], position: int, text: pl.Series
) -> pl.Series:
    """As text, fastexcel makes a date in 1900 of `30:00:00`. One cell's own type tells."""
    is_early = text.str.contains(r"^19[0-2]\d-\d\d-\d\d \d\d:").fill_null(False)
    if not is_early.any():
        return text
    first = load(skip_rows=is_early.arg_max(), n_rows=1).to_polars().to_series(position)
    if first.dtype != pl.Duration:
        return text
    seconds = load(dtypes="duration").to_polars().to_series(position).dt.total_seconds()
    hours, minutes, rest = (
        part.cast(pl.String).str.zfill(2)
        for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)
    )
    return (hours + ":" + minutes + ":" + rest).zip_with(is_early, text).alias(text.name)


def _texts(sheet: fastexcel.ExcelSheet) -> list[pl.Series]:
    """A sheet's columns, with failed formulas and OpenDocument's times as shown, not as blanks."""
    batch, failures = sheet.to_arrow_with_errors()
    shown: dict[int, dict[int, str]] = {}
    for failure in failures.errors if failures else []:
        row, column = failure.offset_position
        if clock := re.search(r'DurationIso\("(-?)PT(\d+)H(\d+)M([\d.]+)S', failure.detail):
            shown.setdefault(column, {})[row] = clock.expand(r"\1\2:\3:\4")
        elif kind := re.search(r"Error\((\w+)\)", failure.detail):
            shown.setdefault(column, {})[row] = _ERRORS.get(kind[1], f"#{kind[1].upper()}!")
    columns = pl.DataFrame(batch).get_columns()
    for column, cells in shown.items():
        columns[column].scatter(list(cells), list(cells.values()))
    return columns


def _is_filled(grid: pl.DataFrame) -> pl.Series:
    if not grid.width:
        return pl.Series(dtype=pl.Boolean)
    return grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
