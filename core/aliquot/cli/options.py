"""The options that several commands share, above all those for reading a file."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.engine.executor import cluster

if TYPE_CHECKING:
    from aliquot.api.dataset import Dataset
    from aliquot.io.table import Table

Source = Annotated[str, Argument(help="A file, folder, quoted pattern or dataset, local or s3://.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Confidence = Annotated[float, Option(help="The level of the intervals.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]

RuleFile = Annotated[str | None, Option(help="A rule file to clean the table with first.")]
Scheduler = Annotated[
    str | None,
    Option(envvar="ALIQUOT_SCHEDULER", help="The address of a Dask scheduler to work on."),
]
_READING: dict[str, Any] = {
    "separator": Annotated[str | None, Option(help="A character, tab, spaces or none.")],
    "quote": Annotated[str | None, Option(help="The quote character; '' for none.")],
    "encoding": Annotated[str | None, Option(help="Such as utf-8, utf-16 or cp1252.")],
    "header": Annotated[bool | None, Option(help="Whether the first row holds names.")],
    "skip_lines": Annotated[int | None, Option(help="The lines above the table.")],
    "footer": Annotated[bool | None, Option(help="--no-footer keeps a last row of totals.")],
    "sheet": Annotated[str | None, Option(help="The name of a workbook's sheet.")],
    "decimal": Annotated[str | None, Option(help="The decimal mark: '.' or ','.")],
    "day_first": Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ],
    "date_format": Annotated[str | None, Option(help="Such as %d/%m/%y.")],
    "missing": Annotated[list[str] | None, Option(help="Text that means missing. Repeatable.")],
    "types": Annotated[
        list[str] | None, Option("--types", help="COLUMN=TYPE, as in zip=text. Repeatable.")
    ],
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--scheduler` and the reading options to a command, which gets those as the dict `read`.

    Unless the command has a use of its own for `--rules`, that makes its source a cleaned dataset.
    """

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "read"]
    takes_rules = any(parameter.name == "rules" for parameter in own)
    extra = {"scheduler": Scheduler} | ({} if takes_rules else {"rules": RuleFile}) | _READING

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        read = {name: value for name in extra if (value := arguments.pop(name)) is not None}
        if "types" in read:
            read["types"] = pairs(read["types"], "COLUMN=TYPE")
        with cluster(read.pop("scheduler", None)):
            if "rules" not in read:
                return command(**arguments, read=read)
            rules = aq.Rules.load(read.pop("rules"))
            with open_dataset(arguments.pop("source"), read) as dataset:
                return command(source=dataset.clean(rules), **arguments, read={})

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in extra.items()
    ]
    with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in own + added}
    return with_options


@contextmanager
def open_dataset(source: str, read: dict[str, Any], *, quiet: bool = False) -> Iterator["Dataset"]:
    """Any table as blocks. A file is shuffled into the workspace the first time."""
    from aliquot.api import workspace
    from aliquot.api.dataset import Dataset
    from aliquot.api.inputs import as_table

    with ExitStack() as stack:
        with terminal.progress_bar() as progress:
            blocks = stack.enter_context(workspace.blocks_of(as_table(source, read), progress))
        terminal.notes(blocks.manifest.notes if isinstance(source, str) and not quiet else [])
        yield Dataset(blocks)


def check_output(target: str, *inputs: "Table", overwrite: bool) -> None:
    """Refuse an output before the work for it starts."""
    from aliquot.io.storage import locate
    from aliquot.io.transaction import check_absent

    check_absent(locate(target), overwrite=overwrite)
    for table in inputs:
        table.check_apart(locate(target))


def pairs(items: list[str], form: str) -> dict[str, str]:
    """Options such as `zip=text`, as a dict. The name may hold an equals sign itself."""
    for item in items:
        if "=" not in item:
            raise BadParameter(f"write {item!r} as {form}")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}
