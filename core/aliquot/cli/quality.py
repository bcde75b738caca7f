"""`aliquot quality` and `aliquot clean`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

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
from aliquot.engine.formatting import counted, format_share

if TYPE_CHECKING:
    from aliquot.cleaning.gate import Verdict

FAILED_CHECK = 1
_BLANK_BYTES, _BLANKS = 4096, "\ufeff \t\r\n".encode()
Share = Annotated[float | None, Option(help="A threshold for the gate, from 0 to 1.")]


@reads_a_table
def quality(
    source: Source,
    *,
    rules: Annotated[
        str | None, Option(help="A rule file with checks, and perhaps thresholds.")
    ] = None,
    max_missing: Share = None,
    max_error: Share = None,
    max_outlier: Share = None,
    min_valid_rows: Share = None,
    outliers: Annotated[str, Option(help="The fences: default, tukey or mad.")] = "default",
    fraction: Annotated[
        float | None, Option(help="The share of the rows to read; 1 is exact.")
    ] = None,
    examples: Annotated[str | None, Option(help="Print this column's errors and outliers.")] = None,
    suggest: Annotated[
        bool, Option("--suggest", help="Print suggested rules as a rule file.")
    ] = False,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
    read: dict[str, Any],
) -> None:
    """Show how dirty each column is. With thresholds, exit with 1 if the data fail them."""
    from aliquot.display import formatting

    limits = {
        "max_missing": max_missing,
        "max_error": max_error,
        "max_outlier": max_outlier,
        "min_valid_rows": min_valid_rows,
    }
    given = {name: limit for name, limit in limits.items() if limit is not None}
    checks = (aq.Rules.load(rules) if rules else aq.Rules()) + aq.Rules(
        [], [given] if given else []
    )
    options: dict[str, Any] = {"outliers": outliers}
    if checks.thresholds and not (suggest or examples):
        _print_verdict(_gate(source, read, checks, options), as_json)
        return
    with open_dataset(source, read) as dataset:
        with terminal.progress_bar() as progress:
            if suggest:
                found = (dataset.clean(checks) if checks else dataset).suggestions(
                    duplicates=True, progress=progress
                )
            else:
                result = dataset.quality(
                    checks,
                    fraction=fraction,
                    confidence=confidence,
                    seed=seed,
                    progress=progress,
                    **options,
                )
        if suggest:
            terminal.notes(f"{s.kind} in {s.column or 'the table'}: {s.evidence}" for s in found)
            print((checks + found.rules).to_toml(), end="")
        elif examples:
            rows = [
                {"class": kind, **row}
                for kind in ("error", "outlier")
                for row in result.examples(examples, kind).to_dicts()
            ]
            terminal.rows(rows, as_json=as_json)
        elif as_json:
            print(result.to_json())
        else:
            terminal.say(formatting.quality_headline(result))
            terminal.table(formatting.quality_lines(result))


def _gate(
    source: str, read: dict[str, Any], rules: "aq.Rules", options: dict[str, Any]
) -> "Verdict":
    from aliquot.cleaning.gate import Verdict

    if _is_blank(source):
        return Verdict.without_rows()
    with open_dataset(source, read) as dataset, terminal.progress_bar() as progress:
        # Without rows the columns have no types, and a check on numbers would be refused.
        if not dataset.n_rows:
            return Verdict.without_rows()
        return dataset.gate(rules, progress=progress, **options)


def _is_blank(source: str) -> bool:
    """Whether the source is files with nothing in them, not even a header."""
    from aliquot.api.inputs import as_table
    from aliquot.io.files import FileTable
    from aliquot.io.streams import File, reading

    if not isinstance(table := as_table(source, {}), FileTable):
        return False
    with reading(source):
        heads = (File(path).head(_BLANK_BYTES) for path in table.paths)
        return all(len(head) < _BLANK_BYTES and not head.strip(_BLANKS) for head in heads)


def _print_verdict(verdict: "Verdict", as_json: bool) -> None:
    from aliquot.cleaning.gate import NO_ROWS

    if as_json:
        print(verdict.to_json())
    elif NO_ROWS in verdict.findings["fault"]:
        terminal.say("Failed: there are no rows to judge.")
    else:
        terminal.say(
            f"{'Passed' if verdict.passed else 'Failed'}, certain after {counted(verdict.rows_read, 'row')}."
        )
        for column, fault, limit, least, _, _ in verdict.findings.filter(passed=False).rows():
            terminal.say(
                f"{column or 'Rows'}: at least {format_share(least)} {fault}; the limit is {format_share(limit)}."
            )
    if not verdict.passed:
        raise Exit(FAILED_CHECK)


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
    read: dict[str, Any],
) -> None:
    """Apply rules to every row, or preview what they would do."""
    loaded = aq.Rules.load(rules)
    if save_rules:
        check_output(save_rules, overwrite=overwrite)
    if target is None:
        with open_dataset(source, read) as dataset:
            cleaned = dataset.clean(loaded)
            fitted, counts = cleaned.rules, cleaned.effect().to_frame()
        terminal.note("Estimated from a few blocks. Give a target to clean every row.")
        terminal.rows(counts.to_dicts(), as_json=as_json)
    else:
        with terminal.progress_bar() as progress:
            report = aq.clean(
                source, target, loaded, overwrite=overwrite, progress=progress, **read
            )
        fitted = report.rules
        terminal.notes(report.notes)
        if as_json:
            print(report.to_json())
        else:
            terminal.say(
                f"Wrote {report.rows_out:,} of {counted(report.rows_in, 'row')} to {target}."
            )
            terminal.rows(report.to_frame().to_dicts(), as_json=False)
    if save_rules:
        fitted.save(save_rules, overwrite=overwrite)
