"""`aliquot train` and `aliquot predict`"""

import json
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from aliquot.cli import terminal
from aliquot.cli.options import (
    Confidence,
    Group,
    Json,
    Names,
    Overwrite,
    Reading,
    RuleFile,
    Seed,
    Source,
    check_output,
    open_dataset,
    pairs,
    reads_a_table,
)
from aliquot.engine.formatting import counted

Threshold = Annotated[
    str | None, Option(help="Of two classes: a probability, f1, precision=0.9 or recall=0.9.")
]
_TRAINING = {
    "task": Annotated[str | None, Option(help="classification or regression.")],
    "positive": Annotated[str | None, Option(help="Of two classes, the one to find.")],
    "metric": Annotated[str | None, Option(help="Such as roc_auc, f1, r2 or rmse.")],
    "features": Annotated[Names, Option(help="Use only this column. Repeatable.")],
    "drop": Annotated[Names, Option(help="Leave this column out. Repeatable.")],
    "group": Annotated[str | None, Option(help="Hold out whole groups of this column.")],
    "time": Annotated[str | None, Option(help="Hold out the latest rows by this column.")],
    "member_rows": Annotated[
        int | None, Option(help="Rows for each member; by default they grow.")
    ],
    "batch": Annotated[int | None, Option(help="Members trained side by side; by default 2.")],
    "tolerance": Annotated[
        float | None, Option(help="Stop when less of the score is left to gain; by default 0.002.")
    ],
    "fraction": Annotated[float | None, Option(help="Train on at most this share of rows.")],
    "seconds": Annotated[float | None, Option(help="Start no batch that would end later.")],
    "memory": Annotated[str | None, Option(help="For members; by default half the machine's.")],
}


@reads_a_table
def train(
    source: Source,
    target: Annotated[str, Argument(help="The column to predict.")],
    output: Annotated[str | None, Argument(help="Save the model to this file.")] = None,
    *,
    model: Annotated[str, Option(help="boosting, linear, logistic, tree or forest.")] = "boosting",
    params: Annotated[Names, Option(help="NAME=VALUE for the estimator. Repeatable.")] = None,
    test: Annotated[str | None, Option(help="A table of test rows, such as out/test.")] = None,
    training: Annotated[Group, _TRAINING],
    confidence: Confidence = 0.95,
    threshold: Threshold = None,
    reference: Annotated[bool, Option(help="Also train one model on all the rows.")] = False,
    importance: Annotated[bool, Option(help="Also measure each feature's importance.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
    overwrite: Overwrite = False,
    read: Reading,
) -> None:
    """Train on random blocks, until neither more nor larger members improve the score."""
    from aliquot.api.inputs import as_table

    choice = _threshold(threshold)
    if output:
        inputs = [as_table(source, read), *([as_table(test, {})] if test else [])]
        check_output(output, *inputs, overwrite=overwrite)
    training |= {
        "model": model,
        "params": {name: _value(text) for name, text in pairs(params or [], "NAME=VALUE").items()},
        "test": as_table(test, {}) if test else None,
        "confidence": confidence,
        "seed": seed,
    }
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        trained = dataset.train(target, progress=progress, **training)
        trained = trained.with_threshold(**choice) if choice else trained
        trained = trained.with_reference(progress=progress) if reference else trained
        ranking = trained.importance(progress=progress) if importance else None
    if output:
        trained.save(output, overwrite=overwrite)
        terminal.note(f"Wrote {output}.")
    if as_json:
        terminal.notes(trained.notes)
        more = {"scores": trained.scores, "importance": ranking}
        terminal.print_json(json.loads(trained.to_json()) | more, rows=trained.scores)
        return
    terminal.show(trained)
    if ranking is not None:
        from aliquot.display.models import ranking_table

        print()
        terminal.draw(ranking_table(ranking))


def _threshold(text: str | None) -> dict[str, Any]:
    """The options of `with_threshold`, checked before the work starts."""
    if text is None:
        return {}
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if name in ("", "precision", "recall") and (text == "f1" or 0 < float(number) <= 1):
            return {name or "threshold": text if text == "f1" else float(number)}
    raise BadParameter(f"write the threshold as 0.3, f1, precision=0.9 or recall=0.9, not {text!r}")


def _value(text: str) -> Any:
    """A number, true, false or null as JSON spells them, and anything else as text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


@reads_a_table
def predict(
    model: Annotated[str, Argument(help="A file that `aliquot train` wrote.")],
    source: Source,
    output: Annotated[
        str | None, Argument(help="A .parquet or .csv file; by default, CSV is printed.")
    ] = None,
    *,
    keep: Annotated[Names, Option(help="Copy this column too. Repeatable.")] = None,
    trust: Annotated[
        Names, Option(help="A type in the model that may be loaded. Repeatable.")
    ] = None,
    threshold: Threshold = None,
    cleaned: Annotated[bool, Option(help="The rows have been through the model's rules.")] = False,
    rules: RuleFile = None,
    overwrite: Overwrite = False,
    read: Reading,
) -> None:
    """Predict for every row of a table, in its own order."""
    from aliquot.api.models import load_model, write_predictions
    from aliquot.cleaning.rule_file import Rules
    from aliquot.io.storage import cache_folder, locate
    from aliquot.io.transaction import check_not_source

    if output:
        check_output(output, overwrite=overwrite)
        check_not_source(locate(output), [locate(model)])
    loaded = load_model(model, trust=trust or ())
    loaded = loaded.with_threshold(**_threshold(threshold)) if threshold else loaded
    problems: list[Warning] = []
    # Printed rows cannot be taken back if a late cell changes a type, so they wait in a file.
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as scratch:
        path = Path(scratch, "predictions.csv")
        with terminal.progress_bar() as progress:
            rows = write_predictions(
                loaded,
                source,
                output or path,
                keep=keep or (),
                cleaned=cleaned,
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
