"""Finding where a table ends, in text or on a sheet: above its totals and remarks."""

import math
import re
from collections.abc import Collection, Sequence

import polars as pl

from aliquot.io import amounts
from aliquot.io.headers import Row
from aliquot.io.options import ReadOptions
from aliquot.io.spellings import any_number, looks_typed

FOOTER = "a footer or total under the table (the option footer=False keeps it)"
FOOTER_ROWS = 30

_TELLING_COLUMNS, _TELLING_ROWS, _TELLING_SUMS = 200, 100, 10
_SHORT_TABLE = 2000
"""A longer one may be read in several chunks, none of which holds all that was added up."""
_MAY_BE_TOTAL = re.compile(r"$|(all|overall|sum)\b|.*\b(total|gesamt)", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?( \(.*\))?|sum|summe|gesamt(summe)?|insgesamt|totaal|totale|totalt|suma"
    r"|razem|celkem|итого|всего|合計|合计|総計|总计|합계):?",
    re.IGNORECASE,
)
_COUNT = re.compile("[0-9]{1,18}")
_SUMMARY = re.compile(r"(average|mean|median|min(imum)?|max(imum)?|count):?", re.IGNORECASE)
_REMARK = re.compile(r"(sources?|notes?|(last )?updated|generated|exported)\b.*:|[*©†]+ ?\w", re.I)


def count_footer(text: pl.DataFrame, options: ReadOptions, gaps: Collection[int] = ()) -> int:
    """How many of a table's last rows are totals, or remarks padded to its width.

    `gaps` are the rows that follow an empty one.
    """
    least = min(text.height, int(options.footer or 0))
    if options.footer is False or text.width < 2:
        return least
    rows = [
        [(cell or "").strip() for cell in row]
        for row in text[-FOOTER_ROWS - _TELLING_ROWS :, :_TELLING_COLUMNS].rows()
    ]
    count = _count_from_totals(text, rows)
    if not count and len(rows) > 1:
        count = _count_remarks(text, rows, gaps)
        label = rows[-count - 1][0]
        if (count or _MAY_BE_TOTAL.match(label)) and _adds_up(text.head(text.height - count)):
            count += 1
    return max(least, count)


def _adds_up(text: pl.DataFrame) -> bool:
    """Whether most numbers in the last row of a short table are the sums of those above them."""
    if not 3 < text.height <= _SHORT_TABLE:
        return False
    verdicts = []
    for column in (each.alias("") for each in text[:, 1:_TELLING_SUMS]):
        bare, _ = amounts.split(column)
        readings = (any_number(mark, is_whole=False).parse(bare) for mark in ".,")
        numbers = max(readings, key=pl.Series.count)
        if (total := numbers[-1]) and ((above := numbers[:-1]) != 0).sum() > 2:
            verdicts.append(math.isclose(above.sum(), total, rel_tol=1e-6))
    return 2 * sum(verdicts) >= len(verdicts) > 0


def _count_from_totals(text: pl.DataFrame, rows: Sequence[Row]) -> int:
    """The rows from the highest total that has no data under it."""
    count = 0
    for depth in range(1, min(FOOTER_ROWS, len(rows) - 1) + 1):
        row = rows[-depth]
        position, label = next(((i, cell) for i, cell in enumerate(row) if cell), (0, ""))
        if not _TOTAL.fullmatch(label) or _is_ordinary(row, rows[:-depth]):
            continue
        above = text.to_series(position).alias("").head(-depth).str.strip_chars()
        under = rows[len(rows) - depth + 1 : len(rows) - count]
        if (above == label).any() or not all(_is_no_data(each, row) for each in under):
            break
        count = depth
    return count


def _is_ordinary(row: Row, above: Sequence[Row]) -> bool:
    """Whether a full row holds only words, and counts too small to be sums. Total is a name too."""

    def is_no_sum(i: int) -> bool:
        column = [other[i] for other in above if looks_typed(other[i])]
        if not looks_typed(row[i]):
            return not column
        are_counts = all(map(_COUNT.fullmatch, (row[i], *column)))
        return are_counts and int(row[i]) < max(map(int, column), default=0)

    return all(row) and not row[0].endswith(":") and all(map(is_no_sum, range(1, len(row))))


def _is_no_data(row: Row, total: Row) -> bool:
    sums = [i for i, cell in enumerate(total) if looks_typed(cell)]
    if not sums or _is_lone(row):
        return _is_lone(row)
    is_labelled = row[0].endswith(":") or bool(_SUMMARY.fullmatch(row[0]))
    return is_labelled or not any(looks_typed(row[i]) for i in sums)


def _is_lone(row: Row) -> bool:
    return bool(row[0]) and not any(row[1:])


def _count_remarks(text: pl.DataFrame, rows: Sequence[Row], gaps: Collection[int]) -> int:
    """The last rows with only a first cell, if none above is like that and they read as remarks."""
    count = next((i for i, row in enumerate(reversed(rows)) if not _is_lone(row)), 0)
    if not 0 < count <= FOOTER_ROWS:
        return 0
    labels = [row[0] for row in rows[:-count]]
    spaces = max(label.count(" ") for label in labels)
    is_numbered = all(map(looks_typed, labels))

    def is_remark(cell: str) -> bool:
        if _REMARK.match(cell) and not any(map(_REMARK.match, labels)):
            return True
        # A last row of data may lack all but its label, the more easily the fewer columns it has.
        more = 1 if not spaces and (is_numbered or (text.width > 2 and not cell.istitle())) else 3
        return cell.count(" ") >= spaces + more and not looks_typed(cell)

    remarks = [i for i in range(1, count + 1) if is_remark(rows[-i][0]) or text.height - i in gaps]
    is_lone = pl.all_horizontal(pl.nth(range(1, text.width)).is_null())
    if not remarks or text.head(-count).select(is_lone.any()).item():
        return 0
    return max(remarks)
