"""Writing to the terminal. Users' text stays text: no markup, and no control characters."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from aliquot.engine.executor import Progress, silent

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_RUN_OF_TEXT = re.compile("[^\t\n]+")
_PIPE_WIDTH = 400
_MOST_ALIGNED = 2000
"""Longer tables are printed with tabs, as aligning them is slow."""


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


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


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        note(f"Note: {text}")


def table(lines: Sequence[Mapping[str, str]], *, left: int = 1) -> None:
    """Print lines under their keys. All but the first `left` columns are set to the right."""
    if not lines:
        say("(no rows)")
        return
    if len(lines) > _MOST_ALIGNED:
        for cells in (list(lines[0]), *(list(line.values()) for line in lines)):
            print("\t".join(map(printable, cells)))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for position, heading in enumerate(lines[0]):
        justify = "left" if position < left else "right"
        grid.add_column(Text(printable(heading)), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for line in lines:
        grid.add_row(
            *(Text(printable(c), "italic blue" if c[:1] == "≈" else "") for c in line.values())
        )
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    Console(file=_unescaped(sys.stdout), width=width).print(grid)


def rows(records: Iterable[dict[str, Any]], *, as_json: bool) -> None:
    """Print plain values, as a table or as JSON."""
    from aliquot.engine.results import plain

    def text(value: Any) -> str:
        return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)

    if as_json:
        print(json.dumps(plain(list(records))))
    else:
        table([{name: text(value) for name, value in record.items()} for record in records])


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
