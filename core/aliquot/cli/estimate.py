"""`aliquot estimate`, `aliquot sql` and `aliquot bootstrap`"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from aliquot.cli import terminal
from aliquot.cli.options import (
    Confidence,
    Group,
    Json,
    Names,
    Reading,
    Seed,
    Source,
    open_dataset,
    reads_a_table,
)
from aliquot.errors import AliquotError

if TYPE_CHECKING:
    import polars as pl

    from aliquot.sql.estimate import Estimate

Statistic = Annotated[
    str,
    Argument(
        help="count sum mean ratio std skew kurtosis min max median quantile mad distinct pearson spearman"
    ),
]
Columns = Annotated[Names, Argument(help="Column names or SQL expressions.")]
Where = Annotated[str | None, Option(help="A SQL condition.")]
Level = Annotated[float | None, Option("--q", help="A quantile's level, from 0 to 1.")]


_STOPPING = {
    "rel_error": Annotated[
        float | None, Option(help="Stop within this share of the value. [default: 0.01]")
    ],
    "abs_error": Annotated[float | None, Option(help="Stop within this much of the value.")],
    "fraction": Annotated[
        float | None, Option(help="Stop after this share of the rows; 1 is exact.")
    ],
    "seconds": Annotated[float | None, Option(help="Stop after about this long.")],
}
Stopping = Annotated[Group, _STOPPING]


@reads_a_table
def estimate(
    source: Source,
    statistic: Statistic,
    columns: Columns = None,
    *,
    where: Where = None,
    by: Annotated[Names, Option(help="A column or expression to group by. Repeatable.")] = None,
    q: Level = None,
    stop: Stopping,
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
    read: Reading,
) -> None:
    """Estimate a statistic, with an interval."""
    question: Group = {
        "where": where,
        "by": by,
        "q": q,
        "confidence": confidence,
        "seed": seed,
    } | stop
    with open_dataset(source, read) as dataset:
        if steps:
            for result in dataset.estimate_steps(statistic, *columns or (), **question):
                _print(result, as_json)
            return
        with terminal.progress_bar() as progress:
            result = dataset.estimate(statistic, *columns or (), progress=progress, **question)
        if difference:
            terminal.show_rows(_difference(result, difference), as_json)
        elif per_block:
            values = result.block_values()
            flat = values.unnest("group", separator=".") if by else values.drop("group")
            terminal.show_rows(flat, as_json)
        elif compare:
            terminal.show_rows(result.compare_methods(seed=seed), as_json)
        else:
            _print(result, as_json)


@reads_a_table
def sql(
    source: Source,
    query: Annotated[str, Argument(help="One SELECT from the table called data.")],
    *,
    table: Annotated[
        Names, Option(metavar="NAME=PATH", help="Another table for the query. Repeatable.")
    ] = None,
    stop: Stopping,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Run SQL: estimated if it aggregates, else exact."""
    from aliquot.sql.exact_rows import ExactRows

    tables = _named(table or [])
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        result = dataset.sql(
            query, tables=tables, confidence=confidence, seed=seed, progress=progress, **stop
        )
    if isinstance(result, ExactRows):
        terminal.show(result, as_json)
    else:
        _print(result, as_json)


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
    read: Reading,
) -> None:
    """Bootstrap a statistic, or the coefficients of a linear regression."""
    plan: Group = {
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
    terminal.show(result, as_json)


def _print(result: "Estimate", as_json: bool) -> None:
    terminal.show(result, as_json, most=sys.maxsize)


def _named(options: Sequence[str]) -> dict[str, str]:
    tables: dict[str, str] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not name or not path or name in tables:
            raise AliquotError(f"--table is {option!r}; give NAME=PATH, and each name once.")
        tables[name] = path
    return tables


def _difference(result: "Estimate", labels: tuple[str, str]) -> "pl.DataFrame":
    import polars as pl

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
    return pl.DataFrame([{"groups": " minus ".join(labels), **vars(figure)}])
