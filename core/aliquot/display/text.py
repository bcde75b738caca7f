"""Documents as text, for a terminal or a repr. Users' text is never markup or a control code."""

import io
from collections.abc import Iterator

import rich.box
import rich.console
import rich.table
import rich.text

from aliquot.display.document import Code, Document, Notes, Part, Rows, Text, TextTable
from aliquot.display.formatting import cell_lines
from aliquot.engine.formatting import printable

_MOST_ALIGNED = 2000
"""Longer tables are printed with tabs, as aligning them is slow."""


def render(document: Document, *, width: int = 400, colours: bool = False) -> str:
    """Sentences follow each other line by line, and a blank line sets off a table or a heading."""
    text = "".join(_chunks(document, width, colours))
    return text.replace("\n\n\n", "\n\n").strip("\n")


def _chunks(part: Part, width: int, colours: bool) -> Iterator[str]:
    match part:
        case Text(text):
            yield f"{printable(text)}\n"
        case Notes(notes):
            yield from (f"Note: {printable(note)}\n" for note in notes)
        case Code(code):
            yield from (f"    {printable(line)}\n" for line in code.splitlines())
        case Rows(frame):
            yield from _chunks(TextTable(cell_lines(frame)), width, colours)
        case TextTable():
            yield f"\n{_table(part, width, colours)}\n\n"
            yield part.caption and f"{part.caption}\n"
        case Document(parts, title, subtitle):
            body = "".join(chunk for inner in parts for chunk in _chunks(inner, width, colours))
            if body and title:
                heading = f"{title} ({subtitle})" if subtitle else title
                body = f"\n{printable(heading)}\n" + body.lstrip("\n")
            yield body


def _table(table: TextTable, width: int, colours: bool) -> str:
    if not table.lines:
        return "(no rows)"
    headings, *lines = (
        list(map(printable, cells))
        for cells in (table.lines[0], *(line.values() for line in table.lines))
    )
    if len(lines) > _MOST_ALIGNED:
        return "\n".join(map("\t".join, [headings, *lines]))
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0)
    )
    for position, heading in enumerate(map(rich.text.Text, headings)):
        is_words = position < table.left
        grid.add_column(heading, justify="left" if is_words else "right", overflow="fold")
    for cells in lines:
        grid.add_row(*(rich.text.Text(c, "italic blue" if c[:1] == "≈" else "") for c in cells))
    page = io.StringIO()
    console = rich.console.Console(
        file=page, width=width, force_terminal=colours, force_jupyter=False
    )
    console.print(grid)
    return "\n".join(line.rstrip() for line in page.getvalue().rstrip("\n").split("\n"))
