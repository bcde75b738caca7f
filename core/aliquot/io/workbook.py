"""One sheet of a workbook, as the text that a CSV export at full precision would hold."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import fastexcel
import polars as pl

from aliquot.engine import limits
from aliquot.errors import SourceError, first_line
from aliquot.io.options import ReadOptions
from aliquot.io.sniffing import FOOTER, count_footer, find_header
from aliquot.io.streams import File
from aliquot.io.table import REJECTS, Fragment, RawBatch, SourceInfo

_SAMPLE_ROWS = 200
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}


class Workbook:
    def __init__(self, file: File, options: ReadOptions) -> None:
        path = file.path
        self._origin = str(path)
        if file.head(2) == b"PK":
            with file.archive() as archive:
                limits.check_unpacked(sum(m.file_size for m in archive.infolist()), str(path))
        try:
            book = fastexcel.read_excel(path.read_bytes())
            sheet, grid = _choose_sheet(book, options.sheet, self._origin)
        except fastexcel.FastExcelError as error:
            raise SourceError(f"Cannot read the workbook {path}: {first_line(error)}.") from error

        lines = pl.int_range(1, grid.height + 1, eager=True)
        is_row = _is_filled(grid) & (lines > (options.skip_lines or 0))
        grid, lines = grid.filter(is_row), lines.filter(is_row)
        if grid.is_empty():
            raise SourceError(f"Sheet {sheet!r} of {path} holds no table.")
        rows = [[cell or "" for cell in row] for row in grid.head(_SAMPLE_ROWS).rows()]
        header = find_header(rows, grid.width, options)
        body = header.titles + header.has_header
        # A title may reach further than the table, and a late remark may stand beside it.
        names = header.names + [f"column_{i + 1}" for i in range(len(header.names), grid.width)]
        columns = zip(names, grid.slice(body), strict=True)
        text = pl.DataFrame({n: c for n, c in columns if n in header.names or c.count()})
        footer = count_footer(text, options)
        self._text = text.head(text.height - footer)
        self._rejects = pl.DataFrame(
            [
                (self._origin, line, FOOTER, ",".join(cell or "" for cell in row))
                for line, row in zip(lines.tail(footer), text.tail(footer).rows(), strict=True)
            ],
            REJECTS,
            orient="row",
        )
        notes = header.notes(rows, options)
        if options.sheet is None and len(book.sheet_names) > 1:
            listed = ", ".join(map(repr, book.sheet_names))
            notes.append(f"Sheet {sheet!r} was read. The option sheet takes any of {listed}.")
        understood = {
            "sheet": sheet,
            "header": header.has_header,
            "skip_lines": lines[header.titles] - 1,
        }
        self.info = SourceInfo(
            text.schema,
            rows=self._text.height,
            size=16 * text.width * text.height,
            untyped=None,
            options=options.model_copy(update=understood),
            notes=tuple(notes),
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        row_bytes = 16 * self._text.width
        for part in self._text.iter_slices(max(1, size // row_bytes)):
            yield Fragment(
                self._origin, part.height * row_bytes, partial(RawBatch, part.lazy()), True
            )
        yield Fragment(self._origin, 0, partial(RawBatch, self._text.clear().lazy(), self._rejects))


def _choose_sheet(
    book: fastexcel.ExcelReader, wanted: str | None, origin: str
) -> tuple[str, pl.DataFrame]:
    """The sheet asked for, or else the first that holds more than a remark."""
    if wanted is not None and wanted not in book.sheet_names:
        listed = ", ".join(map(repr, book.sheet_names))
        raise SourceError(f"{origin} has no sheet {wanted!r}. Its sheets are {listed}.")
    grids = {}
    for name in [wanted] if wanted else book.sheet_names:
        grid = grids[name] = _read_sheet(book, name)
        if grid.width > 1 and grid.height > 1:
            return name, grid
    return max(grids.items(), key=lambda item: item[1].height)


def _read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0, eager=False)
    texts, numbers = _texts(load(dtypes="string")), load(dtypes="float").to_polars()
    texts = [_with_durations(load, position, text) for position, text in enumerate(texts)]
    # As text, fastexcel rounds a number to nine decimals, gives a date a time and a time a date.
    return pl.DataFrame(
        number.cast(pl.String)
        .zip_with(
            (text.cast(pl.Float64, strict=False) != number).fill_null(False),
            text.str.replace(r"^1899-12-31 (\d\d:)", "$1")
            .str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
            .replace("", None),
        )
        .alias(text.name)
        for text, number in zip(texts, numbers, strict=True)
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
    """A sheet's columns, with each failed formula as Excel shows it rather than as a blank."""
    batch, failures = sheet.to_arrow_with_errors()
    shown: dict[int, dict[int, str]] = {}
    for failure in failures.errors if failures else []:
        if kind := re.search(r"Error\((\w+)\)", failure.detail):
            row, column = failure.offset_position
            shown.setdefault(column, {})[row] = _ERRORS.get(kind[1], f"#{kind[1].upper()}!")
    columns = pl.DataFrame(batch).get_columns()
    for column, cells in shown.items():
        columns[column].scatter(list(cells), list(cells.values()))
    return columns


def _is_filled(grid: pl.DataFrame) -> pl.Series:
    if not grid.width:
        return pl.Series(dtype=pl.Boolean)
    return grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
