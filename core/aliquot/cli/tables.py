"""`aliquot app`, `aliquot demo`, `aliquot partition`, `aliquot refresh` and `aliquot profile`"""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import aliquot as aq
from aliquot.bundled import app_folder
from aliquot.cli import terminal
from aliquot.cli.options import (
    Confidence,
    Json,
    Memory,
    Names,
    Overwrite,
    Reading,
    Scheduler,
    Seed,
    Source,
    check_output,
    open_dataset,
    reads_a_table,
)
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, OutdatedDatasetWarning

if TYPE_CHECKING:
    from aliquot.api.dataset import Dataset


def app(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="By default 8501, or the next free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open a browser tab.")] = True,
    scheduler: Scheduler = None,
) -> None:
    """Open the app. It listens on this machine only."""
    # As flags, these outrank any Streamlit settings in the environment.
    flags = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    flags += ["--server.enableCORS=true", "--server.enableXsrfProtection=true"]
    flags += [f"--server.port={port}"] if port else []
    flags += [] if browser else ["--server.headless=true"]
    os.environ |= {"ALIQUOT_SCHEDULER": scheduler} if scheduler else {}
    script = str(app_folder() / "app.py")
    # Without -P, a stray numpy.py in the user's folder would be imported.
    command = [sys.executable, "-P", "-m", "streamlit", "run", script, *flags]
    if sys.platform == "win32":
        # There execv splits arguments at spaces, and returns to the prompt while the app runs on.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def demo(
    name: Annotated[
        str, Argument(help="flights or weather (real); orders, numeric or customers (synthetic).")
    ],
    target: Annotated[Path | None, Argument(help="The Parquet file for a synthetic table.")] = None,
    *,
    rows: Annotated[int, Option(help="The size of a synthetic table.")] = 1_000_000,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Print the path of a demo table, generating it if it is synthetic."""
    from aliquot.demo import REAL, generate

    if name in REAL and target:
        raise AliquotError(f"{name} is not generated. Leave out the target to get its path.")
    if name in REAL:
        path = REAL[name]()
    else:
        with terminal.progress_bar() as progress:
            target = target or Path(f"synthetic-{name}.parquet")
            path = generate(
                name, target, rows=rows, seed=seed, overwrite=overwrite, progress=progress
            )
    terminal.say(str(path))


@reads_a_table
def partition(
    source: Source,
    target: Annotated[str, Argument(help="The folder to write the dataset to.")],
    *,
    keep: Annotated[
        int | None, Option(help="Keep only a random sample of this many rows; by default all.")
    ] = None,
    block_rows: Annotated[
        int | None, Option(help="Rows in a block; by default, what suits the table.")
    ] = None,
    seed: Seed = 0,
    memory: Memory = "1GB",
    overwrite: Overwrite = False,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Write a table, or a sample of it, as random blocks."""
    with terminal.progress_bar() as progress:
        dataset = aq.partition(
            source,
            target,
            keep=keep,
            block_rows=block_rows,
            seed=seed,
            memory=memory,
            overwrite=overwrite,
            progress=progress,
            **read,
        )
    _show_dataset(dataset, "Wrote", f"to {target}", as_json=as_json)


def refresh(
    source: Annotated[str, Argument(help="A dataset, or any table that was opened before.")],
    *,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Bring a dataset up to date. Of a sample's source, only new and changed files are read."""
    with (
        terminal.progress_bar() as progress,
        warnings.catch_warnings(action="ignore", category=OutdatedDatasetWarning),
    ):
        dataset = aq.open(source, scheduler=scheduler, progress=progress).refresh(progress=progress)
    _show_dataset(dataset, "Up to date:", f"of {dataset.blocks.manifest.source}", as_json=as_json)


def _show_dataset(dataset: "Dataset", start: str, end: str, *, as_json: bool) -> None:
    terminal.notes(dataset.notes)
    if as_json:
        summary = {
            "path": str(dataset.path),
            "n_rows": dataset.n_rows,
            "rows_kept": dataset.rows_kept,
            "n_blocks": dataset.n_blocks,
            "rejected_rows": dataset.blocks.manifest.rejected_rows,
            "columns": dataset.columns,
            "notes": dataset.notes,
        }
        terminal.print_json(summary)
    else:
        rows, blocks = counted(dataset.n_rows, "row"), counted(dataset.n_blocks, "block")
        sample = "" if dataset.blocks.is_complete else f"a sample of {dataset.rows_kept:,} of "
        terminal.say(f"{start} {sample}{rows} in {blocks} {end}.")


@reads_a_table
def profile(
    source: Source,
    *,
    column: Annotated[Names, Option(help="Show this column in full. Repeatable.")] = None,
    fraction: Annotated[
        float | None, Option(help="The share of a large table to read; 1 is exact.")
    ] = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    html: Annotated[str | None, Option(help="Also write a report that opens offline.")] = None,
    identifiers: Annotated[
        bool,
        Option("--identifiers", help="Let the report show e-mail addresses, names and the like."),
    ] = False,
    overwrite: Overwrite = False,
    read: Reading,
) -> None:
    """Summarise every column of a table."""
    from aliquot.api.inputs import as_table
    from aliquot.display import profile as profiles
    from aliquot.display.document import Notes, Text, describe
    from aliquot.io.storage import locate
    from aliquot.io.transaction import new_file

    if html:
        check_output(html, as_table(source, read), overwrite=overwrite)
    with terminal.progress_bar() as progress:
        result = aq.profile(
            source, fraction=fraction, seed=seed, confidence=confidence, progress=progress, **read
        )
    if html:
        from aliquot.display.html import report

        with (
            open_dataset(source, read, quiet=True) as dataset,
            new_file(locate(html), overwrite=overwrite) as draft,
        ):
            quality = dataset.quality(fraction=fraction, confidence=confidence, seed=seed)
            draft.write_text(report(result, quality, identifiers=identifiers), encoding="utf-8")
        terminal.note(f"Wrote {html}.")
    if as_json:
        terminal.show(result, as_json)
    elif column:
        columns = [profiles.column(result[name], result, top_values=True) for name in column]
        terminal.draw(Text(profiles.headline(result)), Notes(result.notes), *columns)
    else:
        hint = "--column NAME shows one column in full; --json and --html hold everything."
        terminal.draw(describe(result), Text(hint))
