"""`aliquot estimate`, `aliquot sql` and `aliquot bootstrap`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import Confidence, Json, Seed, Source, open_dataset, reads_a_table
from aliquot.errors import AliquotError

if TYPE_CHECKING:
    from aliquot.sql.estimate import Estimate, Stop

Statistic = Annotated[
    str,
    Argument(
        help="count sum mean ratio std skew kurtosis min max median quantile mad distinct pearson spearman"
    ),
]
Columns = Annotated[list[str] | None, Argument(help="Column names or SQL expressions.")]
Where = Annotated[str | None, Option(help="A SQL condition.")]
Level = Annotated[float | None, Option("--q", help="A quantile's level, from 0 to 1.")]
RelError = Annotated[
    float | None, Option(help="Stop within this share of the value. [default: 0.01]")
]
AbsError = Annotated[float | None, Option(help="Stop within this much of the value.")]
Fraction = Annotated[float | None, Option(help="Stop after this share of the rows; 1 is exact.")]
Seconds = Annotated[float | None, Option(help="Stop after about this long.")]


@reads_a_table
def estimate(
    source: Source,
    statistic: Statistic,
    columns: Columns = None,
    *,
    where: Where = None,
    by: Annotated[
        list[str] | None, Option(help="A column or expression to group by. Repeatable.")
    ] = None,
    q: Level = None,
    rel_error: RelError = None,
    abs_error: AbsError = None,
    fraction: Fraction = None,
    seconds: Seconds = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    steps: Annotated[bool, Option("--steps", help="Print the answer after every look.")] = False,
    difference: Annotated[
        tuple[str, str] | None, Option(help="Print one group minus another.")
    ] = None,
    per_block: Annotated[
        bool, Option("--per-block", help="Print the value in each block.")
    ] = False,
    compare: Annotated[
        bool, Option("--compare", help="Compare blocks with other samples.")
    ] = False,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Estimate a statistic, with an interval."""
    stop: Stop = {
        "rel_error": rel_error,
        "abs_error": abs_error,
        "fraction": fraction,
        "seconds": seconds,
    }
    with open_dataset(source, read) as dataset:
        question: dict[str, Any] = {
            "where": where,
            "by": by,
            "q": q,
            "confidence": confidence,
            "seed": seed,
            **stop,
        }
        if steps:
            for result in dataset.estimate_steps(statistic, *columns or (), **question):
                _print(result, as_json)
            return
        with terminal.progress_bar() as progress:
            result = dataset.estimate(statistic, *columns or (), progress=progress, **question)
        if difference:
            terminal.rows([_difference(result, difference)], as_json=as_json)
        elif per_block:
            values = result.block_values()
            flat = values.unnest("group", separator=".") if by else values.drop("group")
            terminal.rows(flat.to_dicts(), as_json=as_json)
        elif compare:
            terminal.rows(result.compare_methods(seed=seed).to_dicts(), as_json=as_json)
        else:
            _print(result, as_json)


@reads_a_table
def sql(
    source: Source,
    query: Annotated[str, Argument(help="One SELECT from the table called data.")],
    *,
    rel_error: RelError = None,
    abs_error: AbsError = None,
    fraction: Fraction = None,
    seconds: Seconds = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Run SQL: estimated if it is plain aggregates, else exact."""
    from aliquot.engine.results import records
    from aliquot.sql.planner import ExactRows

    stop: Stop = {
        "rel_error": rel_error,
        "abs_error": abs_error,
        "fraction": fraction,
        "seconds": seconds,
    }
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        result = dataset.sql(query, confidence=confidence, seed=seed, progress=progress, **stop)
    if not isinstance(result, ExactRows):
        _print(result, as_json)
        return
    terminal.notes(result.notes)
    if as_json:
        print(result.to_json())
    else:
        terminal.rows(records(result.rows), as_json=False)


@reads_a_table
def bootstrap(
    source: Source,
    statistic: Annotated[
        str, Argument(help="As for estimate, or regression, with the outcome first.")
    ],
    columns: Columns = None,
    *,
    where: Where = None,
    q: Level = None,
    blocks: Annotated[int | None, Option(help="How many blocks to read. [default: 10]")] = None,
    target: Annotated[
        str, Option(help="Whose value the interval is for: table or population.")
    ] = "table",
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Bootstrap a statistic, or the coefficients of a linear regression."""
    plan: dict[str, Any] = {
        "where": where,
        "blocks": blocks,
        "target": target,
        "confidence": confidence,
        "seed": seed,
    }
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        if statistic == "regression":
            result = dataset.regression(*columns or [""], progress=progress, **plan)
        else:
            result = dataset.bootstrap(statistic, *columns or (), q=q, progress=progress, **plan)
    terminal.notes(result.notes)
    if as_json:
        print(result.to_json())
    else:
        terminal.rows(result.to_frame().to_dicts(), as_json=False)


def _print(result: "Estimate", as_json: bool) -> None:
    from aliquot.display import formatting

    if as_json:
        print(result.to_json(), flush=True)
        return
    terminal.say(formatting.basis(result))
    terminal.table(formatting.estimate_lines(result))
    terminal.notes(result.notes)


def _difference(result: "Estimate", labels: tuple[str, str]) -> dict[str, Any]:
    from aliquot.display.formatting import group_label
    from aliquot.engine.results import scalars

    groups = (
        {group_label(key): tuple(key.values()) for key in scalars(result.by_group()["group"])}
        if result.is_grouped
        else {}
    )
    if unknown := [label for label in labels if label not in groups]:
        raise AliquotError(
            f"No group {unknown[0]!r} was seen. The first are: {'; '.join(list(groups)[:10])}."
        )
    figure = result.difference(*(groups[label] for label in labels))
    return {"groups": " minus ".join(labels), **vars(figure)}
