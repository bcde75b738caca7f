"""`aliquot train` and `aliquot predict`"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import (
    Json,
    Overwrite,
    RuleFile,
    Seed,
    Source,
    check_output,
    open_dataset,
    pairs,
    reads_a_table,
)
from aliquot.engine.formatting import counted

if TYPE_CHECKING:
    import polars as pl

    from aliquot.models.trained import TrainedModel


_MOST_FEATURES = 15


@reads_a_table
def train(
    source: Source,
    target: Annotated[str, Argument(help="The column to predict.")],
    output: Annotated[str | None, Argument(help="Save the model to this file.")] = None,
    *,
    model: Annotated[str, Option(help="boosting, linear, logistic, tree or forest.")] = "boosting",
    params: Annotated[
        list[str] | None, Option(help="NAME=VALUE for the estimator. Repeatable.")
    ] = None,
    task: Annotated[str | None, Option(help="classification or regression.")] = None,
    metric: Annotated[str | None, Option(help="Such as roc_auc, f1, r2 or rmse.")] = None,
    features: Annotated[list[str] | None, Option(help="Use only this column. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(help="Leave this column out. Repeatable.")] = None,
    test: Annotated[str | None, Option(help="A table of test rows, such as out/test.")] = None,
    group: Annotated[str | None, Option(help="Hold out whole groups of this column.")] = None,
    time: Annotated[str | None, Option(help="Hold out the latest rows by this column.")] = None,
    member_rows: Annotated[int | None, Option(help="The least rows for one member.")] = None,
    batch: Annotated[int | None, Option(help="Members trained side by side; by default 2.")] = None,
    tolerance: Annotated[
        float | None, Option(help="Stop when less of the score is left to gain; by default 0.002.")
    ] = None,
    fraction: Annotated[float | None, Option(help="Train on at most this share of rows.")] = None,
    seconds: Annotated[float | None, Option(help="Start no batch that would end later.")] = None,
    confidence: Annotated[float, Option(help="The level of the intervals.")] = 0.95,
    reference: Annotated[bool, Option(help="Also train one model on all the rows.")] = False,
    importance: Annotated[bool, Option(help="Also measure each feature's importance.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
    overwrite: Overwrite = False,
    read: dict[str, Any],
) -> None:
    """Train an ensemble on random blocks, until its score stops improving."""
    from aliquot.api.inputs import as_table
    from aliquot.engine.results import plain

    if output:
        inputs = [as_table(source, read), *([as_table(test, {})] if test else [])]
        check_output(output, *inputs, overwrite=overwrite)
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        trained = dataset.train(
            target,
            model=model,
            params={k: _value(v) for k, v in pairs(params or [], "NAME=VALUE").items()},
            task=task,  # type: ignore[arg-type]
            metric=metric,
            features=features,
            drop=drop,
            test=as_table(test, {}) if test else None,
            group=group,
            time=time,
            member_rows=member_rows,
            batch=batch,
            tolerance=tolerance,
            fraction=fraction,
            seconds=seconds,
            confidence=confidence,
            seed=seed,
            progress=progress,
        )
        trained = trained.with_reference(progress=progress) if reference else trained
        ranking = trained.importance(progress=progress) if importance else None
    terminal.notes(trained.notes)
    if output:
        trained.save(output, overwrite=overwrite)
        terminal.note(f"Wrote {output}.")
    if as_json:
        more = plain({"scores": trained.scores, "importance": ranking})
        print(json.dumps(json.loads(trained.to_json()) | more))
    else:
        _print(trained, ranking)


def _value(text: str) -> Any:
    """A number, true, false or null as JSON spells them, and anything else as text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _print(model: "TrainedModel", ranking: "pl.DataFrame | None") -> None:
    from aliquot.display import models as wording

    for sentence in (wording.headline(model), wording.effort(model), wording.reference(model)):
        if sentence:
            terminal.say(sentence)
    terminal.say()
    terminal.table(wording.score_lines(model))
    if ranking is not None:
        terminal.say()
        top = ranking.head(_MOST_FEATURES).rows()
        terminal.table([{"Feature": name, "Score lost": f"{loss:.4f}"} for name, loss in top])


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
    from aliquot.api import workspace
    from aliquot.api.models import load_model, write_predictions
    from aliquot.cleaning.rule_file import Rules
    from aliquot.io.storage import locate
    from aliquot.io.transaction import check_not_source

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
