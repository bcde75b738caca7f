"""`aliquot quality` and `aliquot clean`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import (
    Confidence,
    Group,
    Json,
    Names,
    Overwrite,
    Reading,
    Seed,
    Source,
    check_output,
    open_dataset,
    reads_a_table,
)
from aliquot.errors import NoFilesError

if TYPE_CHECKING:
    from aliquot.cleaning.flaws import Flaws
    from aliquot.comparing.gate import Verdict

FAILED_CHECK = 1

Threshold = Annotated[float | None, Option(help="A threshold for the gate, from 0 to 1.")]
_LIMITS: dict[str, object] = dict.fromkeys(
    ("max_missing", "max_error", "max_outlier", "min_valid_rows"), Threshold
)
_LIMITS |= {
    "min_rows": Annotated[int | None, Option(help="The fewest rows that pass the gate.")],
    "max_rows": Annotated[int | None, Option(help="The most.")],
    "unique_key": Annotated[Names, Option(help="A column of the key. Repeatable.")],
    "max_duplicates": Threshold,
    "min_distinct": Annotated[int | None, Option(help="The fewest values in each column.")],
    "max_drift": Threshold,
    "max_ratio": Annotated[float | None, Option(help="The most that a share may multiply by.")],
}


@reads_a_table
def quality(
    source: Source,
    *,
    rules: Annotated[
        str | None, Option(help="A rule file with checks, and perhaps thresholds.")
    ] = None,
    limits: Annotated[Group, _LIMITS],
    reference: Annotated[
        str | None, Option(help="The table that drift is measured from, in place of the file's.")
    ] = None,
    outliers: Annotated[str, Option(help="The outlier bounds: default, tukey or mad.")] = "default",
    fraction: Annotated[
        float | None, Option(help="The share of the rows to read; 1 is exact.")
    ] = None,
    examples: Annotated[str | None, Option(help="Print this column's errors and outliers.")] = None,
    flaws: Annotated[
        bool,
        Option(
            "--flaws", help="Print each flaw with example rows. It counts duplicates in a pass."
        ),
    ] = False,
    suggest: Annotated[
        bool, Option("--suggest", help="Print a rule file of suggested rules and thresholds.")
    ] = False,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Show how dirty each column is. With thresholds, exit with 1 if the data fail them."""
    checks = aq.Rules.load(rules) if rules else aq.Rules()
    checks += aq.Rules([], [limits] if limits else [])
    options: dict[str, Any] = {"outliers": outliers}
    if reference and all(own.max_drift is None for own in checks.thresholds):
        raise BadParameter("--reference needs --max-drift, or a max_drift in the rules")
    if limits and (examples or flaws):
        raise BadParameter("--examples and --flaws check no thresholds; run them by themselves")
    if suggest and as_json:
        raise BadParameter("--suggest prints a rule file, not JSON or CSV")
    if checks.thresholds and not (suggest or examples or flaws):
        verdict = _gate(source, read, checks, options | {"reference": reference})
        terminal.show(verdict, as_json)
        raise Exit(0 if verdict.passed else FAILED_CHECK)
    options |= {"fraction": fraction, "confidence": confidence, "seed": seed}
    with open_dataset(source, read) as dataset:
        if suggest:
            _suggest(dataset, checks)
            return
        with terminal.progress_bar() as progress:
            result = dataset.quality(checks, progress=progress, **options)
            found = result.flaws(duplicates=True, progress=progress) if flaws else None
        if found is not None:
            _print_flaws(found, as_json)
            return
        if not examples:
            terminal.show(result, as_json)
            return
        rows = [
            {"class": kind, **row}
            for kind in ("error", "outlier")
            for row in result.examples(examples, kind).to_dicts()
        ]
    if as_json:
        import polars as pl

        terminal.print_json(rows, rows=pl.DataFrame(rows, ["class", "source_row", "value"]))
    else:
        from aliquot.display.document import TextTable

        terminal.draw(TextTable([{name: str(cell) for name, cell in row.items()} for row in rows]))


def _print_flaws(found: "Flaws", as_json: bool) -> None:
    from aliquot.display.document import Document, Rows
    from aliquot.display.quality import flaw_examples

    terminal.show(found, as_json)
    if not as_json:
        for flaw in found:
            title = f"{flaw.kind.capitalize()} in {flaw.column or 'the table'}"
            print()
            terminal.draw(Document([Rows(flaw_examples(flaw))], title, flaw.remedy))


def _suggest(dataset: "aq.Dataset", checks: "aq.Rules") -> None:
    with terminal.progress_bar() as progress:
        cleaned = dataset.clean(checks) if checks else dataset
        found = cleaned.suggestions(duplicates=True, progress=progress)
        drafted = checks + found.rules
        drafted = dataset.expectations(drafted, progress=progress) if dataset.n_rows else drafted
    terminal.notes(f"{s.kind} in {s.column or 'the table'}: {s.evidence}" for s in found)
    print(drafted.to_toml(), end="")


def _gate(
    source: str, read: dict[str, Any], rules: "aq.Rules", options: dict[str, Any]
) -> "Verdict":
    from aliquot.api.inputs import as_table
    from aliquot.comparing.gate import no_rows_verdict

    try:
        if as_table(source, {}).is_blank():
            return no_rows_verdict()
    except NoFilesError as error:
        terminal.notes([str(error)])
        return no_rows_verdict()
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        return dataset.gate(rules, progress=progress, **options)


@reads_a_table
def clean(
    source: Source,
    target: Annotated[
        str | None, Argument(help="A .parquet, .csv, .tsv or .aq. Without it, a preview.")
    ] = None,
    *,
    rules: Annotated[str, Option(help="The rule file.")],
    save_rules: Annotated[
        str | None, Option(help="Write the rules with what they learned, for other tables.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Apply rules to every row, or preview what they would do."""
    from aliquot.api.inputs import as_table

    loaded = aq.Rules.load(rules)
    if save_rules:
        check_output(save_rules, as_table(source, read), overwrite=overwrite, beside=target)
    if target is None:
        with open_dataset(source, read) as dataset:
            cleaned = dataset.clean(loaded)
            fitted, effect = cleaned.rules, cleaned.effect()
        terminal.note("Estimated from a few blocks. Give a target to clean every row.")
        if as_json:
            terminal.print_json(effect.to_frame())
        else:
            terminal.show(effect)
    else:
        with terminal.progress_bar() as progress:
            report = aq.clean(
                source, target, loaded, overwrite=overwrite, progress=progress, **read
            )
        fitted = report.rules
        terminal.show(report, as_json)
    if save_rules:
        fitted.save(save_rules, overwrite=overwrite)
