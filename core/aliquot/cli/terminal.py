"""Writing to the terminal. Results go to standard output, progress and notes to standard error."""

import io
import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TextIO

from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import printable

if TYPE_CHECKING:
    import polars as pl

    from aliquot.display.document import Part


_RUN_OF_TEXT = re.compile("[^\t\n]+")
_csv_headers: ContextVar[set[tuple[str, ...]] | None] = ContextVar("csv_headers", default=None)
"""Those printed so far, if the user asked for CSV."""


class _Terminal(io.RawIOBase):
    """Shows the control characters in whatever is written, but for tabs and line ends."""

    name = "<terminal>"

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, data: Any) -> int:
        text = bytes(data).decode(errors="backslashreplace")
        self.stream.write(
            _RUN_OF_TEXT.sub(lambda run: printable(run[0]), text.replace("\r\n", "\n"))
        )
        self.stream.flush()
        return len(data)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.stream.fileno()


@contextmanager
def escaping() -> Iterator[None]:
    """Nothing that is printed inside can control a terminal. A pipe or file gets it unchanged."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream.isatty():
                text = io.TextIOWrapper(
                    _Terminal(stream), "utf-8", "backslashreplace", line_buffering=True
                )
                stack.enter_context(redirect(text))
                stack.callback(text.flush)
        yield


def _unescaped(stream: TextIO) -> TextIO:
    """For Rich, whose colours and progress bars are control codes."""
    buffer = getattr(stream, "buffer", None)
    return buffer.stream if isinstance(buffer, _Terminal) else stream


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        note(f"Note: {text}")


@contextmanager
def csv_for_json() -> Iterator[None]:
    """What would be printed as JSON inside is printed as CSV."""
    token = _csv_headers.set(set())
    try:
        yield
    finally:
        _csv_headers.reset(token)


def show(result: Any, as_json: bool = False, **options: Any) -> None:
    """Print a result as its Document, which takes the `options`, or as JSON."""
    if as_json:
        notes(getattr(result, "notes", ()))
        if _csv_headers.get() is None:
            print(result.to_json(), flush=True)
        else:
            print_json(result.to_frame())
    else:
        from aliquot.display.document import describe

        draw(describe(result, **options))


def show_rows(frame: "pl.DataFrame", as_json: bool) -> None:
    from aliquot.display.document import Rows

    if as_json:
        print_json(frame)
    else:
        draw(Rows(frame))


def print_json(value: object, *, rows: "pl.DataFrame | None" = None) -> None:
    """As CSV it is `rows`, or else the value itself: a frame, or the fields of one row."""
    import polars as pl

    from aliquot.engine.results import plain
    from aliquot.io.writers import spreadsheet_csv

    if (headers := _csv_headers.get()) is None:
        print(json.dumps(plain(value)))
        return
    if rows is None:
        rows = value if isinstance(value, pl.DataFrame) else pl.DataFrame([plain(value)])
    header = tuple(rows.columns)  # A command that prints after each step makes one table.
    print(spreadsheet_csv(rows, header=header not in headers), end="", flush=True)
    headers.add(header)


def draw(*parts: "Part") -> None:
    from aliquot.display.document import Document, Notes
    from aliquot.display.text import render

    document = Document(list(parts))
    notes(text for part in document.walk() if isinstance(part, Notes) for text in part.notes)
    answer = document.map(lambda part: Notes([]) if isinstance(part, Notes) else part)
    if sys.stdout.isatty():
        text = render(answer, width=shutil.get_terminal_size().columns, colours=True)
    else:
        text = render(answer)
    if not (sys.stdout.encoding or "utf").lower().startswith("utf"):
        text = text.replace("─", "-")
    print(text, file=_unescaped(sys.stdout), flush=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    console = Console(file=_unescaped(sys.stderr))
    # Rich takes over both streams while it draws, and would obey the codes in what they carry.
    with progress.Progress(console=console, transient=True) as bar, escaping():
        task = bar.add_task("Starting", total=1)
        yield lambda stage, done: bar.update(
            task, description=escape(printable(stage)), completed=done
        )
