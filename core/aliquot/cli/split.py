"""`aliquot split`"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import Json, Overwrite, RuleFile, Seed, open_dataset, pairs, reads_a_table

if TYPE_CHECKING:
    from aliquot.splitting.report import SplitReport

Columns = list[str] | None

LEAKS_FOUND = 1
_STDIN = "-"
_MOST_LINES = 10
_CHECKED = ("stratify", "bins", "group", "time")
_STREAMED = ("sizes", "folds", "key", "coin", "seed")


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
    sizes: Annotated[
        Columns, Option(help="NAME=SHARE, by default train=0.8,test=0.2. Repeatable.")
    ] = None,
    folds: Annotated[int | None, Option(help="This many equal parts instead.")] = None,
    stratify: Annotated[
        Columns, Option(help="Keep this column's classes even. Repeatable.")
    ] = None,
    bins: Annotated[int | None, Option(help="Cut stratified numbers into classes.")] = None,
    min_per_class: Annotated[int, Option(help="The fewest rows of a class in a part.")] = 0,
    group: Annotated[Columns, Option(help="Keep equal values in one part. Repeatable.")] = None,
    duplicates_together: Annotated[
        bool, Option("--duplicates-together", help="Keep identical rows in one part.")
    ] = False,
    time: Annotated[str | None, Option(help="Order the parts by this column.")] = None,
    gap: Annotated[str | None, Option(help="Leave this out before each cut, as in 7d.")] = None,
    blocks: Annotated[bool, Option("--blocks", help="Deal a dataset's whole blocks.")] = False,
    key: Annotated[
        Columns, Option(help="Hash this column: rows keep their parts as data grow. Repeatable.")
    ] = None,
    coin: Annotated[bool, Option("--coin", help="A coin for each row, as for a stream.")] = False,
    seed: Seed = 0,
    format: Annotated[str | None, Option(help="parquet, or csv, the default for -.")] = None,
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
    memory: Annotated[str, Option(help="The memory budget.")] = "1GB",
    overwrite: Overwrite = False,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Split a table into exact, reproducible parts, or check parts for leaks."""
    options: dict[str, Any] = {
        "sizes": sizes and _shares(sizes),
        "folds": folds,
        "stratify": stratify,
        "bins": bins,
        "min_per_class": min_per_class,
        "group": group,
        "duplicates_together": duplicates_together,
        "time": time,
        "gap": gap,
        "blocks": blocks,
        "key": key,
        "coin": coin,
        "seed": seed,
        "format": format,
    }
    unset = {"min_per_class": 0, "seed": 0}
    given = {n: v for n, v in options.items() if v is not False and v != unset.get(n)}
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
            if rules:
                cleaning = aq.Rules.load(rules)
                table, read = stack.enter_context(open_dataset(source, read)).clean(cleaning), {}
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
    from aliquot.display import split as wording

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
    terminal.notes(report.notes)
    if as_json:
        print(report.to_json())
    else:
        terminal.table(wording.size_lines(report.sizes))
        _print_report(report)
    if not report.passed:
        raise Exit(LEAKS_FOUND)


def _print_part(paths: list[str], part: str, options: dict[str, Any], read: dict[str, Any]) -> None:
    from aliquot.io.delimited import CsvPipe
    from aliquot.io.options import ReadOptions
    from aliquot.splitting.config import SplitConfig
    from aliquot.splitting.parts import csv_lines, csv_options, label

    if paths != [_STDIN]:
        raise BadParameter("--part reads standard input: give - alone")
    recipe = SplitConfig.of(**options)
    if part not in (parts := list(recipe.shares)):
        raise BadParameter(f"there is no part {part!r}; the parts are {', '.join(parts)}")
    pipe = CsvPipe(sys.stdin.buffer, ReadOptions.of(read))
    csv = csv_options(pipe.info.options)
    for index, (rows, labels) in enumerate(label(pipe, recipe)):
        sys.stdout.buffer.write(csv_lines(rows.filter(labels == parts.index(part)), csv, not index))
        sys.stdout.buffer.flush()
    terminal.notes(pipe.notes)


def _print_split(result: "aq.Split", report: "SplitReport | None", as_json: bool) -> None:
    from aliquot.display import split as wording

    terminal.notes(result.notes)
    if as_json:
        found = report and json.loads(report.to_json())
        print(json.dumps({**json.loads(result.to_json()), "report": found}))
        return
    terminal.say(f"Wrote {len(result.sizes):,} parts to {result.path}.")
    terminal.say()
    terminal.table(wording.sizes_as_asked(result))
    if report:
        _print_report(report)


def _print_report(report: "SplitReport") -> None:
    from aliquot.display import split as wording

    for lines in filter(None, (wording.balance_lines(report), wording.spans(report))):
        terminal.say()
        terminal.table(lines)
    if hidden := wording.hidden_classes(report):
        terminal.say(hidden)
    terminal.say()
    terminal.say(wording.leak_verdict(report))
    for leak in report.leaks[:_MOST_LINES]:
        terminal.say(f"  {wording.leak_sentence(leak, report)}")
    terminal.say(wording.drift_verdict(report))
    if drifts := [wording.drift_line(drift) for drift in report.drift if drift.drifts]:
        terminal.say()
        terminal.table(drifts[:_MOST_LINES], left=2)
