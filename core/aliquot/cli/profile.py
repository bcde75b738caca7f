"""`aliquot profile`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import (
    Confidence,
    Json,
    Overwrite,
    Seed,
    Source,
    check_output,
    open_dataset,
    reads_a_table,
)

if TYPE_CHECKING:
    from aliquot.estimate.profile import Profile

_MOST_LINES = 20


@reads_a_table
def profile(
    source: Source,
    *,
    column: Annotated[
        list[str] | None, Option(help="Show this column in full. Repeatable.")
    ] = None,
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
    read: dict[str, Any],
) -> None:
    """Summarise every column of a table."""
    from aliquot.inputs import as_source
    from aliquot.output import new_file
    from aliquot.storage import locate

    if html:
        check_output(html, as_source(source, read), overwrite=overwrite)
    with terminal.progress_bar() as progress:
        result = aq.profile(
            source, fraction=fraction, seed=seed, confidence=confidence, progress=progress, **read
        )
    terminal.notes(result.notes)
    if html:
        from aliquot.charts.report import report

        with (
            open_dataset(source, read, quiet=True) as dataset,
            new_file(locate(html), overwrite=overwrite) as draft,
        ):
            quality = dataset.quality(confidence=confidence, seed=seed)
            draft.write_text(report(result, quality, identifiers=identifiers), encoding="utf-8")
        terminal.note(f"Wrote {html}.")
    if as_json:
        print(result.to_json())
    elif column:
        _print_columns(result, column)
    else:
        _print_overview(result)


def _print_overview(result: "Profile") -> None:
    from aliquot.charts import wording

    terminal.say(wording.headline(result))
    terminal.say()
    terminal.table([wording.overview(c, result.n_rows) for c in result.columns.values()], left=2)
    if result.alerts:
        terminal.say()
        terminal.table([wording.alert_line(alert) for alert in result.alerts[:_MOST_LINES]], left=3)
    if len(result.alerts) > _MOST_LINES:
        terminal.say(
            f"... and {len(result.alerts) - _MOST_LINES:,} more, which --json and --html list."
        )
    terminal.say()
    terminal.say("--column NAME shows one column's quantiles, commonest values and intervals.")


def _print_columns(result: "Profile", names: list[str]) -> None:
    from aliquot.charts import wording

    columns = [result[name] for name in names]
    terminal.say(wording.headline(result))
    for column in columns:
        top = [
            wording.line(f"Rows of {wording.shorten(t.value)!r}", t.rows) for t in column.top_values
        ]
        terminal.say()
        terminal.say(f"{column.name} ({column.type})")
        terminal.table(wording.details(column, result.n_rows) + top)
