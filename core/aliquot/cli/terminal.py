"""Writing to the terminal. Users' text stays text: no markup, and no control characters."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from aliquot.tasks import Progress, silent

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPE_WIDTH = 400
_MOST_ALIGNED = 2000
"""Longer tables are printed with tabs, as aligning them is slow."""


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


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
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(grid)


def rows(records: Iterable[dict[str, Any]], *, as_json: bool) -> None:
    """Print plain values, as a table or as JSON."""
    from aliquot.results import plain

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

    with progress.Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)
