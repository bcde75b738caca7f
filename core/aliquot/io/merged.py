"""The merged cells of an .xlsx or .ods sheet, which fastexcel does not report."""

import posixpath
import re
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)([0-9]+):[A-Z]+([0-9]+)["']""")


class Merge(NamedTuple):
    """A cell that reaches down over several rows. All count from zero."""

    column: int
    rows: range


def merged_down(archive: ZipFile, sheet: str) -> list[Merge]:
    names = archive.namelist()
    if "xl/workbook.xml" in names:
        merges = _in_xlsx(archive, sheet)
    else:
        merges = _in_ods(archive, sheet) if "content.xml" in names else iter(())
    return [merge for merge in merges if len(merge.rows) > 1]


def _in_xlsx(archive: ZipFile, sheet: str) -> Iterator[Merge]:
    book, relations = (
        ElementTree.fromstring(archive.read(name))
        for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    wanted = {s.get(_RELATION) for s in book.iterfind(".//{*}sheet") if s.get("name") == sheet}
    for target in (link.get("Target", "") for link in relations if link.get("Id") in wanted):
        for letters, first, last in _MERGE.findall(archive.read(posixpath.join("/xl", target)[1:])):
            column = reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)
            yield Merge(column - 1, range(int(first) - 1, int(last)))


def _in_ods(archive: ZipFile, sheet: str) -> Iterator[Merge]:
    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    if not re.search(rb'rows-spanned="(?!1")', content := archive.read("content.xml")):
        return
    for table in ElementTree.fromstring(content).iter(f"{_TABLE}table"):
        top = 0
        for row in table.iter(f"{_TABLE}table-row") if table.get(f"{_TABLE}name") == sheet else ():
            column = 0
            for cell in row:
                yield Merge(column, range(top, top + count(cell, "rows-spanned")))
                column += count(cell, "columns-repeated")
            top += count(row, "rows-repeated")
