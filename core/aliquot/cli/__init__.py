"""The command line. Commands import the engine only when they run, so that `--help` is instant."""

import logging
import signal
import sys
import warnings

import typer

from aliquot.cli import compare, estimate, models, quality, sparse, split, store, tables
from aliquot.cli.options import with_csv
from aliquot.cli.terminal import escaping, note
from aliquot.errors import AliquotError, OutdatedDatasetWarning, RejectedRowsWarning

BAD_INPUT = 2

commands = typer.Typer(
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
    commands.command()(command)
commands.add_typer(store.commands, name="store")
for own in (*commands.registered_commands, *store.commands.registered_commands):
    own.callback = own.callback and with_csv(own.callback)


def main() -> None:
    # Being told to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Dask logs a traceback for each lost connection, which is reported as an error anyway.
    logging.getLogger("distributed.client").disabled = True
    with escaping(), warnings.catch_warnings(action="ignore", category=RejectedRowsWarning):
        warnings.simplefilter("once", OutdatedDatasetWarning)
        warnings.showwarning = lambda message, *_: note(str(message))
        try:
            commands(prog_name="aliquot")
        except AliquotError as error:
            note(f"Error: {error}")
            sys.exit(BAD_INPUT)
