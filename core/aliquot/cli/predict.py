"""`aliquot predict`"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import Overwrite, RuleFile, Source, check_output, reads_a_table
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
    rules: RuleFile = None,
    overwrite: Overwrite = False,
    read: dict[str, Any],
) -> None:
    """Predict for every row of a table, in its own order."""
    from aliquot import workspace
    from aliquot.api.models import load_model, write_predictions
    from aliquot.output import check_not_source
    from aliquot.quality.rulefile import Rules
    from aliquot.storage import locate

    if output:
        check_output(output, overwrite=overwrite)
        check_not_source(locate(output), [locate(model)])
    loaded = load_model(model, trust=trust or ())
    problems: list[Warning] = []
    # Printed rows cannot be taken back if a late cell changes a type, so they wait in a file.
    with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
        path = Path(scratch, "predictions.csv")
        with terminal.progress_bar() as progress:
            rows = write_predictions(
                loaded,
                source,
                output or path,
                keep=keep or (),
                rules=Rules.load(rules) if rules else None,
                overwrite=overwrite,
                progress=progress,
                warn=problems.append,
                **read,
            )
        terminal.notes(map(str, problems))
        if output:
            terminal.say(f"Wrote {counted(rows, 'prediction')} to {output}.")
        else:
            with path.open(encoding="utf-8", newline="") as file:
                shutil.copyfileobj(file, sys.stdout)
