"""`aliquot demo`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import Overwrite, Seed
from aliquot.errors import AliquotError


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
