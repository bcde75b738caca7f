"""`aliquot predict`"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import Overwrite, Source, check_output, reads_a_table
from aliquot.errors import RejectedRowsWarning
from aliquot.units import counted


@reads_a_table
def predict(
    model: Annotated[str, Argument(help="A file that `aliquot train` wrote.")],
    source: Source,
    output: Annotated[
        str | None, Argument(help="A .parquet or .csv file; by default, CSV is printed.")
    ] = None,
    *,
    keep: Annotated[list[str] | None, Option(help="Copy this column too. Repeatable.")] = None,
    trust: Annotated[
        list[str] | None, Option(help="A type in the model that may be loaded. Repeatable.")
    ] = None,
    overwrite: Overwrite = False,
    read: dict[str, Any],
) -> None:
    """Predict for every row of a table, in its own order."""
    from aliquot import workspace
    from aliquot.api.models import load_model, write_predictions
    from aliquot.storage import locate

    if output:
        check_output(output, [locate(model)], overwrite=overwrite)
    loaded = load_model(model, trust=trust or ())
    # Printed rows cannot be taken back if a late cell changes a type, so they wait in a file.
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        path = Path(scratch, "predictions.csv")
        with (
            terminal.progress_bar() as progress,
            warnings.catch_warnings(
                record=True, action="always", category=RejectedRowsWarning
            ) as seen,
        ):
            rows = write_predictions(
                loaded,
                source,
                output or path,
                keep=keep or (),
                overwrite=overwrite,
                progress=progress,
                **read,
            )
        terminal.notes(str(warning.message) for warning in seen or ())
        if output:
            terminal.say(f"Wrote {counted(rows, 'prediction')} to {output}.")
        else:
            with path.open(encoding="utf-8", newline="") as file:
                shutil.copyfileobj(file, sys.stdout)
