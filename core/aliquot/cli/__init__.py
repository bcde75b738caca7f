"""The command line. Commands import the engine only when they run, so that `--help` is instant."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
import warnings
from copy import copy
from typing import Any

import typer
from typer.core import TyperGroup

from aliquot.cli import compare, estimate, models, quality, sparse, split, store, tables
from aliquot.cli.options import with_csv
from aliquot.cli.terminal import escaping, note
from aliquot.errors import AliquotError, OutdatedDatasetWarning, RejectedRowsWarning

BAD_INPUT = 2


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer's complaints repeat the argument, and a URL may hold a password."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = re.sub(r"://\S*[@?][^\s')]*", "://...", error.message)
            raise


commands = typer.Typer(
    cls=_Commands,
    help="Read a big table once, then explore it in moments, with error bars that hold.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    tables.app,
    tables.demo,
    tables.partition,
    tables.refresh,
    tables.profile,
    estimate.estimate,
    estimate.sql,
    estimate.bootstrap,
    quality.quality,
    quality.clean,
    compare.compare,
    split.split,
    sparse.sparse,
    models.train,
    models.predict,
):
    commands.command(command.__name__)(command)
commands.add_typer(store.commands, name="store")
for own in (*commands.registered_commands, *store.commands.registered_commands):
    own.callback = own.callback and with_csv(own.callback)


def _only(words: list[str]) -> typer.Typer:
    """Without the commands that were not named, as Typer would build every option of each."""
    if not (named := [c for c in commands.registered_commands if [c.name] == words[:1]]):
        return commands
    fewer = copy(commands)
    fewer.registered_commands, fewer.registered_groups = named, []
    fewer.callback()(lambda: None)  # Without one, a single command would lose its name.
    return fewer


def main() -> None:
    # Nearly all objects come from imports and last to the end. Searching them for garbage, now and
    # then and again on exit, would take a fifth of a short command's time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Pydantic would read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Being told to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Dask logs a traceback for each lost connection, which is reported as an error anyway.
    logging.getLogger("distributed.client").disabled = True
    with escaping(), warnings.catch_warnings(action="ignore", category=RejectedRowsWarning):
        warnings.simplefilter("once", OutdatedDatasetWarning)
        warnings.showwarning = lambda message, *_: note(str(message))
        try:
            _only(sys.argv[1:])(prog_name="aliquot")
        except AliquotError as error:
            note(f"Error: {error}")
            sys.exit(BAD_INPUT)
