"""`aliquot partition`"""

import json
from typing import Annotated, Any

from typer import Argument, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import Json, Overwrite, Seed, Source, reads_a_table
from aliquot.units import counted


@reads_a_table
def partition(
    source: Source,
    target: Annotated[str, Argument(help="The folder to write the dataset to.")],
    *,
    block_rows: Annotated[
        int | None, Option(help="Rows in a block; by default, what suits the table.")
    ] = None,
    seed: Seed = 0,
    memory: Annotated[str, Option(help="The memory budget.")] = "1GB",
    overwrite: Overwrite = False,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Shuffle a table into random blocks."""
    with terminal.progress_bar() as progress:
        dataset = aq.partition(
            source,
            target,
            block_rows=block_rows,
            seed=seed,
            memory=memory,
            overwrite=overwrite,
            progress=progress,
            **read,
        )
    terminal.notes(dataset.notes)
    if as_json:
        summary = {
            "path": str(dataset.path),
            "n_rows": dataset.n_rows,
            "n_blocks": dataset.n_blocks,
            "rejected_rows": dataset.blocks.manifest.rejected_rows,
            "columns": dataset.columns,
            "notes": dataset.notes,
        }
        print(json.dumps(summary))
    else:
        rows, blocks = counted(dataset.n_rows, "row"), counted(dataset.n_blocks, "block")
        terminal.say(f"Wrote {rows} in {blocks} to {target}.")
