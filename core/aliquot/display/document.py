"""Each step's result as a section of the report: plain data, which can wait on disk."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import BaseModel

from aliquot.api.splitting import Split
from aliquot.cleaning.effect import Effect
from aliquot.cleaning.quality import Quality
from aliquot.cleaning.rules import describe
from aliquot.display import estimate as estimate_charts
from aliquot.display import formatting, models, sparse
from aliquot.display import models as models_wording
from aliquot.display import sparse as sparse_charts
from aliquot.display import split as split_charts
from aliquot.display import split as split_wording
from aliquot.display.charts import Chart
from aliquot.display.identifiers import Redactor
from aliquot.engine.formatting import counted
from aliquot.engine.results import records
from aliquot.sparse.report import Sparsity
from aliquot.splitting.report import SplitReport
from aliquot.sql.answer import COUNTING
from aliquot.sql.estimate import Estimate
from aliquot.sql.planner import ExactRows

if TYPE_CHECKING:
    from aliquot.models.trained import TrainedModel


_MOST_LINES, _MOST_COLUMNS, _MOST_NOTES = 50, 12, 8


class Section(BaseModel, frozen=True):
    title: str
    sentences: list[str]
    """The first one stands for the section in the summary."""
    charts: list[dict[str, Any]] = []
    lines: list[dict[str, str]] = []
    rule_file: str = ""
    table: str = ""
    """What the step worked on."""
    python: str = ""
    quotes: str | None = None
    """Text that names the columns whose values it shows. If None, any column that it mentions."""


def redacted(section: Section, redactor: Redactor) -> Section:
    """A step that shows identifiers is left out whole; of the rules, only those that may."""
    changes: dict[str, Any] = {}
    said = [section.python, *section.sentences, *(section.lines[0] if section.lines else ())]
    if section.rule_file:
        tables = [
            f"# Here stood {redactor.rule(table)}\n" if redactor.named_in(table) else table
            for table in re.split(r"\n(?=\[\[)", section.rule_file)
        ]
        lines = [line | {"Rule": redactor.rule(line["Rule"])} for line in section.lines]
        changes = {"rule_file": "\n".join(tables), "lines": lines}
    elif names := redactor.named_in("\n".join(said) if section.quotes is None else section.quotes):
        sentence = f"Left out, as it shows values of {formatting.listing(names)}."
        changes = {"sentences": [sentence], "charts": [], "lines": []}
        if section.title in ("Estimate", "Query"):  # Their code holds the filter.
            changes["python"] = ""
    return Section(**redactor.tree(section.model_dump() | changes))


def quoted_in(answer: Estimate) -> str:
    """The parts of a question whose values show in it or in its answer. A count shows none."""
    query = answer.answer.query
    shown = [a for m in query.measures if m.statistic not in COUNTING for a in m.arguments]
    shown += [a for a in query.arguments if not a.column]
    parts = [*query.keys, *shown, *filter(None, [query.where])]
    return "\n".join(name for part in parts for name in part.columns)


def script(sections: Iterable[Section]) -> str:
    """The sections' code as one program, which opens and cleans each table only once."""
    lines: list[str] = []
    for section in sections:
        own = [line for line in section.python.splitlines() if line]
        lines += [n for n in own if n not in lines or not n.startswith(("import ", "ds = "))]
        lines.append("")
    return "\n".join(lines).strip()


def estimate(answer: Estimate | ExactRows, condition: str) -> Section:
    """`condition` is the filter or the query, which the answer itself does not spell out."""
    if isinstance(answer, ExactRows):
        rows = records(answer.rows[:_MOST_LINES, :_MOST_COLUMNS])
        size = counted(answer.rows.height, "row")
        return Section(
            title="Query",
            sentences=[f"{condition}: {size}, exact."]
            if answer.exact
            else [f"{condition}: {size}.", *answer.notes],
            lines=[{name: formatting.show(cell) for name, cell in row.items()} for row in rows],
        )
    last = answer.measure_names[-1]
    groups, bound = answer.by_group(column=last), answer.bounds.get(last)
    asked = formatting.question(answer) + (f" ({condition})" if condition else "")
    return Section(
        title="Estimate",
        sentences=[
            f"{asked}: {formatting.first_values(answer)}. {formatting.basis(answer)}",
            *answer.notes,
        ],
        charts=_specs(
            estimate_charts.intervals(groups, is_exact=answer.exact, bound=bound)
            if answer.is_grouped
            else None
        ),
        lines=formatting.estimate_lines(answer, _MOST_LINES),
        quotes=quoted_in(answer),
    )


def cleaning(effect: Effect, before: Quality, after: Quality) -> Section:
    rules = effect.view.rules
    return Section(
        title="Cleaning",
        sentences=[
            f"{counted(len(rules), 'rule')}. Rows kept: {effect.rows_kept}.",
            f"Before: {formatting.quality_cells(before)}",
            f"After: {formatting.quality_cells(after)}",
        ],
        lines=[
            {"Rule": describe(rule), "Effect": formatting.rule_count(rule, count)}
            for rule, count in zip(rules, effect.counts, strict=True)
        ],
        rule_file=effect.view.given.to_toml(),
    )


def split(parts: Split, report: SplitReport) -> Section:
    verdicts = f"{split_wording.leak_verdict(report)} {split_wording.drift_verdict(report)}"
    return Section(
        title="Split",
        sentences=[
            f"{split_wording.recipe(parts)} {verdicts}",
            *(split_wording.leak_sentence(leak, report) for leak in report.leaks[:_MOST_NOTES]),
            *parts.notes[:_MOST_NOTES],
        ],
        charts=_specs(split_charts.balance(report), split_charts.drift(report)),
        lines=split_wording.sizes_as_asked(parts),
        quotes="\n".join(parts.manifest.recipe.stratify),
    )


def sparsity(result: Sparsity) -> Section:
    return Section(
        title="Sparsity",
        sentences=[sparse.verdict(result), sparse.headline(result), *result.notes],
        charts=_specs(sparse_charts.by_column(result), sparse_charts.memory(result)),
        quotes="",
    )


def model(trained: "TrainedModel", ranking: pl.DataFrame | None = None) -> Section:
    leaks = trained.report.leaks
    doubt = f" The score may be too good: see the note on {formatting.listing(leaks)}." * bool(
        leaks
    )
    return Section(
        title="Model",
        sentences=[
            f"Predicting {trained.target}. {models_wording.headline(trained)}{doubt}",
            models_wording.effort(trained),
            *trained.notes[:_MOST_NOTES],
            *([] if ranking is None else [f"The bars: {models_wording.IMPORTANCE}"]),
        ],
        charts=_specs(
            models.learning_curve(trained.curve),
            None if ranking is None else models.importance(ranking),
        ),
        lines=models_wording.score_lines(trained),
        quotes=trained.target,
    )


def _specs(*drawings: Chart | None) -> list[dict[str, Any]]:
    return [drawing.spec() for drawing in drawings if drawing]
