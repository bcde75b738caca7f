"""The options that several commands share, and opening the table that a command reads."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, BadParameter, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.engine.executor import cluster

if TYPE_CHECKING:
    from aliquot.api.dataset import Dataset
    from aliquot.io.table import Table

Source = Annotated[
    str, Argument(help="A file, folder, quoted pattern, dataset or URL, or a JSON list of files.")
]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Confidence = Annotated[float, Option(help="The level of the intervals.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Csv = Annotated[bool, Option("--csv", help="Print its rows as CSV that is safe in a spreadsheet.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]

Memory = Annotated[str, Option(help="The memory budget.")]
Names = list[str] | None
Group = dict[str, Any]
"""`Annotated[Group, {name: option}]` stands for several options, and holds those that were given."""

RuleFile = Annotated[str | None, Option(help="A rule file to clean the table with first.")]
Scheduler = Annotated[
    str | None,
    Option(envvar="ALIQUOT_SCHEDULER", help="The address of a Dask scheduler to work on."),
]
_READING = {
    "separator": Annotated[str | None, Option(help="A character, tab, spaces or none.")],
    "quote": Annotated[str | None, Option(help="The quote character; '' for none.")],
    "encoding": Annotated[str | None, Option(help="Such as utf-8, utf-16 or cp1252.")],
    "header": Annotated[bool | None, Option(help="Whether the first row holds names.")],
    "skip_lines": Annotated[int | None, Option(help="The lines above the table.")],
    "footer": Annotated[bool | None, Option(help="Whether the last row holds totals.")],
    "sheet": Annotated[str | None, Option(help="The name of a workbook's sheet.")],
    "decimal": Annotated[str | None, Option(help="The decimal mark: '.' or ','.")],
    "day_first": Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ],
    "date_format": Annotated[str | None, Option(help="Such as %d/%m/%y.")],
    "missing": Annotated[Names, Option(help="Text that means missing. Repeatable.")],
    "file_column": Annotated[
        str | None, Option(help="Add a column of this name with each row's file.")
    ],
    "types": Annotated[Names, Option("--types", help="COLUMN=TYPE, as in zip=text. Repeatable.")],
}


Reading = Annotated[Group, _READING]


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out a command's groups of options, and add `--scheduler`. It must take `read: Reading`.

    Unless the command has a use of its own for `--rules`, that makes its source a cleaned dataset.
    """
    parameters = inspect.signature(command).parameters
    groups = {name: group for name, own in parameters.items() if (group := _group(own))}
    added = {"scheduler": Scheduler} | ({} if "rules" in parameters else {"rules": RuleFile})
    groups["read"] = added | groups["read"]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        for name, group in groups.items():
            values = {option: arguments.pop(option) for option in group}
            arguments[name] = {n: v for n, v in values.items() if v != _default(group[n])}
        read = arguments["read"]
        if "types" in read:
            read["types"] = pairs(read["types"], "COLUMN=TYPE")
        with cluster(read.pop("scheduler", None)):
            if "rules" not in read:
                return command(**arguments)
            if arguments["source"] is None:
                raise BadParameter("--rules needs a table to clean")
            rules = aq.Rules.load(read.pop("rules"))
            with open_dataset(arguments["source"], read) as dataset:
                return command(**arguments | {"source": dataset.clean(rules), "read": {}})

    spelled: list[inspect.Parameter] = []
    for name, own in parameters.items():
        spelled += [
            own.replace(name=option, annotation=annotation, default=_default(annotation))
            for option, annotation in groups.get(name, {}).items()
        ] or [own]
    return _with_parameters(with_options, spelled)


def with_csv(command: Callable[..., None]) -> Callable[..., None]:
    """A command that has `--json` gets `--csv` too."""
    parameters = list(inspect.signature(command).parameters.values())
    if "as_json" not in (names := [own.name for own in parameters]):
        return command

    @wraps(command)
    def either(*, as_csv: bool, **arguments: Any) -> None:
        if not as_csv:
            return command(**arguments)
        if arguments["as_json"]:
            raise BadParameter("give either --json or --csv")
        with terminal.csv_for_json():
            return command(**arguments | {"as_json": True})

    place = names.index("as_json")
    parameters.insert(place + 1, parameters[place].replace(name="as_csv", annotation=Csv))
    return _with_parameters(either, parameters)


def _with_parameters(
    command: Callable[..., None], parameters: list[inspect.Parameter]
) -> Callable[..., None]:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {own.name: own.annotation for own in parameters}
    return command


def _group(parameter: inspect.Parameter) -> dict[str, Any]:
    parts = get_args(parameter.annotation)
    return parts[1] if parts[:1] == (Group,) else {}


def _default(option: Any) -> object:
    """That of an option in a group."""
    return {bool: False, int: 0}.get(get_args(option)[0])


@contextmanager
def open_dataset(source: str, read: dict[str, Any], *, quiet: bool = False) -> Iterator["Dataset"]:
    """Any table as blocks. A file is sampled into the cache the first time."""
    from aliquot.api import workspace
    from aliquot.api.dataset import Dataset
    from aliquot.api.inputs import as_table

    with ExitStack() as stack:
        with terminal.progress_bar() as progress:
            blocks = stack.enter_context(workspace.blocks_of(as_table(source, read), progress))
        terminal.notes(blocks.manifest.notes if isinstance(source, str) and not quiet else [])
        yield Dataset(blocks)


def check_output(target: str, *inputs: "Table", overwrite: bool, beside: str | None = None) -> None:
    """Refuse an output before the work for it starts. `beside` is the command's other output."""
    from aliquot.io.storage import is_within, locate
    from aliquot.io.transaction import check_absent

    if beside and is_within(locate(target), locate(beside)):
        raise BadParameter(f"{target} would overwrite part or all of the other output, {beside}")
    check_absent(locate(target), overwrite=overwrite)
    for table in inputs:
        table.check_apart(locate(target))


def pairs(items: list[str], form: str) -> dict[str, str]:
    """Options such as `zip=text`, as a dict. The name may hold an equals sign itself."""
    for item in items:
        if "=" not in item:
            raise BadParameter(f"write {item!r} as {form}")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}
