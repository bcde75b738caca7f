"""`aliquot split`"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.cleaning import cleaned
from aliquot.cli.options import (
    Group,
    Json,
    Memory,
    Names,
    Overwrite,
    Reading,
    RuleFile,
    Seed,
    pairs,
    reads_a_table,
)

if TYPE_CHECKING:
    from aliquot.splitting.report import SplitReport


LEAKS_FOUND = 1
_STDIN = "-"

_CHECKED = ("stratify", "bins", "group", "time")
_STREAMED = ("sizes", "folds", "key", "coin", "seed")


_SPLITTING = {
    "sizes": Annotated[
        Names, Option(help="NAME=SHARE, by default train=0.8,test=0.2. Repeatable.")
    ],
    "folds": Annotated[int | None, Option(help="This many equal parts instead.")],
    "stratify": Annotated[Names, Option(help="Keep this column's classes even. Repeatable.")],
    "bins": Annotated[int | None, Option(help="Cut stratified numbers into classes.")],
    "min_per_class": Annotated[int, Option(help="The fewest rows of a class in a part.")],
    "group": Annotated[Names, Option(help="Keep equal values in one part. Repeatable.")],
    "duplicates_together": Annotated[
        bool, Option("--duplicates-together", help="Keep identical rows in one part.")
    ],
    "time": Annotated[str | None, Option(help="Order the parts by this column.")],
    "gap": Annotated[str | None, Option(help="Leave this out before each cut, as in 7d.")],
    "blocks": Annotated[bool, Option("--blocks", help="Assign a dataset's whole blocks.")],
    "key": Annotated[
        Names, Option(help="Hash this column: rows keep their parts as data grow. Repeatable.")
    ],
    "coin": Annotated[bool, Option("--coin", help="Assign each row at random, as for a stream.")],
    "seed": Seed,
    "format": Annotated[str | None, Option(help="parquet, or csv, the default for -.")],
}


@reads_a_table
def split(
    paths: Annotated[
        list[str],
        Argument(
            metavar="SOURCE TARGET",
            help="A table, or - for CSV on standard input, and the folder for its parts.",
        ),
    ],
    *,
    given: Annotated[Group, _SPLITTING],
    rules: RuleFile = None,
    part: Annotated[
        str | None, Option(help="With - and no TARGET: print this part as the rows arrive.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Compare the tables given, and exit with 1 if they leak.")
    ] = False,
    repeat: Annotated[
        bool, Option("--repeat", help="SOURCE is an earlier split's folder: make it again.")
    ] = False,
    report: Annotated[bool, Option(help="Read the parts for their drift and leaks.")] = True,
    memory: Memory = "1GB",
    overwrite: Overwrite = False,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Split a table into exact, reproducible parts, or check parts for leaks."""
    if "sizes" in given:
        given["sizes"] = _shares(given["sizes"])
    if rules and (check or repeat or _STDIN in paths):
        raise BadParameter("--rules does not apply with --check, --repeat or standard input")
    if check:
        _check(paths, _only(given, _CHECKED, "--check") | read, memory, as_json)
    elif part is not None:
        _print_part(paths, part, _only(given, _STREAMED, "--part"), read)
    elif len(paths) != 2:
        raise BadParameter("give a SOURCE and a TARGET, and put a pattern in quotes")
    else:
        source, target = paths
        with ExitStack() as stack:
            table: Any = sys.stdin.buffer if source == _STDIN else source
            table, read = stack.enter_context(cleaned(table, rules, read))
            progress = stack.enter_context(terminal.progress_bar())
            how: dict[str, Any] = {
                "memory": memory,
                "overwrite": overwrite,
                "progress": progress,
                **read,
            }
            if repeat:
                result = aq.open_split(source).repeat(target, **_only(given, (), "--repeat"), **how)
            else:
                result = aq.split(table, target, **given, **how)
            found = result.check(memory=memory, progress=progress) if report else None
        _print_split(result, found, as_json)


def _shares(sizes: list[str]) -> dict[str, str]:
    items = [item.strip() for own in sizes for item in own.split(",")]
    if len(shares := pairs(items, "NAME=SHARE")) < len(items):
        raise BadParameter("--sizes names a part twice")
    return shares


def _only(given: dict[str, Any], allowed: tuple[str, ...], mode: str) -> dict[str, Any]:
    for name in given:
        if name not in allowed:
            raise BadParameter(f"--{name.replace('_', '-')} does not apply with {mode}")
    return given


def _check(paths: list[str], options: dict[str, Any], memory: str, as_json: bool) -> None:
    if len(paths) == 1 and options:
        raise BadParameter("a split's folder is checked as it was made; for more, name its parts")
    if len(set(paths)) < len(paths):
        raise BadParameter("a table is given twice")
    stems = [Path(path).name.partition(".")[0] for path in paths]
    names = stems if all(stems) and len(set(stems)) == len(paths) else paths
    with terminal.progress_bar() as progress:
        if len(paths) == 1:
            report = aq.open_split(paths[0]).check(memory=memory, progress=progress)
        else:
            parts = dict(zip(names, paths, strict=True))
            report = aq.check_split(parts, memory=memory, progress=progress, **options)
    terminal.show(report, as_json)
    if not report.passed:
        raise Exit(LEAKS_FOUND)


def _print_part(paths: list[str], part: str, options: dict[str, Any], read: dict[str, Any]) -> None:
    from aliquot.io.delimited import CsvPipe
    from aliquot.io.options import ReadOptions
    from aliquot.splitting.assignment import assign_stream
    from aliquot.splitting.config import SplitConfig
    from aliquot.splitting.parts import csv_lines, csv_options

    if paths != [_STDIN]:
        raise BadParameter("--part reads standard input: give - alone")
    config = SplitConfig.of(**options)
    if part not in (parts := list(config.shares)):
        raise BadParameter(f"there is no part {part!r}; the parts are {', '.join(parts)}")
    pipe = CsvPipe(sys.stdin.buffer, ReadOptions.of(**read))
    csv = csv_options(pipe.info.options)
    for index, (rows, labels) in enumerate(assign_stream(pipe, config)):
        sys.stdout.buffer.write(csv_lines(rows.filter(labels == parts.index(part)), csv, not index))
        sys.stdout.buffer.flush()
    terminal.notes(pipe.notes)


def _print_split(result: "aq.Split", report: "SplitReport | None", as_json: bool) -> None:
    if as_json:
        terminal.notes(result.notes)
        found = report and json.loads(report.to_json())
        terminal.print_json(
            json.loads(result.to_json()) | {"report": found}, rows=result.to_frame()
        )
    else:
        terminal.say(f"Wrote {len(result.sizes):,} parts to {result.path}.")
        terminal.show(result, report=report)
