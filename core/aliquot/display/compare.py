"""Two tables side by side, and a gate's verdict, in words and charts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aliquot.comparing import comparison as ways
from aliquot.display.document import Document, Notes, Plot, Text, TextTable, describes
from aliquot.display.explore import in_rows, in_words, overlay
from aliquot.display.formatting import Line, about, listing, show
from aliquot.display.split import distance_cells, distances
from aliquot.engine.formatting import counted, format_share, shorten

if TYPE_CHECKING:
    from aliquot.comparing.comparison import ColumnComparison, TableComparison, Unshared
    from aliquot.comparing.gate import Verdict
    from aliquot.engine.results import Figure

_MOST_PICTURES, _MOST_VALUES = 12, 5
_HOW, _WHICH = "How", "Values"


@describes
def describe_comparison(found: TableComparison) -> Document:
    return Document.of(
        Text(headline(found)),
        Text(basis(found), "caption"),
        changes(found),
        pictures(found),
        categories(found),
        Notes(found.notes, "caption"),
        summary=headline(found),
    )


def headline(found: TableComparison) -> str:
    before, after = found.rows_before, found.rows_after
    growth = f" ({after.value / before.value - 1:+.1%})" if before.value else ""
    rows = f"Rows went from {show(before)} to {show(after)}{growth}."
    rows = f"Rows stayed at {show(after)}." if before == after else rows
    every, changed = counted(len(found.columns), "column"), found.changed
    if not (before.value and after.value):
        return f"{rows} Without rows there are no values to compare."
    if not changed:
        return f"None of {every} changed, but for what chance explains or is slight. {rows}"
    return f"{len(changed):,} of {every} changed: {listing(changed)}. {rows}"


def basis(found: TableComparison) -> str:
    if found.exact:
        return "Every row of both was compared."
    before, after = (own.parsed.height for own in found.samples)
    return f"Values were compared in {before:,} and {after:,} random rows, with 95% intervals."


def changes(found: TableComparison) -> TextTable:
    lines = [
        {"Column": shorten(column.name), _HOW: how(column)} | _distance(column)
        for column in map(found.columns.__getitem__, found.changed)
    ]
    return TextTable(lines, left=2, quoting=_HOW)


def how(column: ColumnComparison) -> str:
    before, after, found = column.before, column.after, column.changes
    if before is None or after is None or ways.NO_ROWS in found:
        return ", ".join(found)
    words = {
        ways.TYPE: f"{before.type} → {after.type}",
        ways.SHARES: listing(
            [f"{own.subject} {_shares(own.before, own.after)}" for own in column.shares], 3
        ),
        ways.MISSING: f"missing {_shares(before.missing, after.missing)}",
        ways.ERRORS: f"errors {_shares(before.errors, after.errors)}",
        ways.NEW: f"new: {_values(column.new)}",
        ways.VANISHED: f"gone: {_values(column.vanished)}",
    }
    phrases = [words[way] for way in found if way in words]
    if column.difference and ways.VALUES in found:
        phrase = in_words(column.difference, "{rest} → {own}")
        is_said = not phrase.startswith("median") and set(found) - {ways.VALUES, ways.TYPE}
        phrases += [] if is_said else [phrase]
    return "; ".join(phrases)


def _values(found: Unshared) -> str:
    return listing([shorten(value, 20) for value in found.significant], 3)


def _share(figure: Figure) -> str:
    return about(figure.exact) + format_share(figure.value)


def _shares(before: Figure, after: Figure) -> str:
    return f"{_share(before)} → {_share(after)}"


def _distance(column: ColumnComparison) -> Line:
    if column.difference is None:
        return {"Distance": "", "Interval": ""}
    return distance_cells(column.difference.drift.distance)


def pictures(found: TableComparison) -> Document:
    """Of the columns that changed most."""
    drawn = [own for own in found.columns.values() if own.changes and own.difference]
    charts = [picture(own, has_legend=own is drawn[0]) for own in drawn[:_MOST_PICTURES]]
    return Document.of(*in_rows(charts))


def picture(column: ColumnComparison, *, has_legend: bool = True) -> Document:
    chart = overlay(column.difference, "After", "Before") if column.difference else None
    caption = f"{column.name}: {how(column) or 'no notable change'}"
    caption += ". Before is in grey." * has_legend
    return Document([Plot(chart, caption, "There are no values to compare.")], quotes=column.name)


def categories(found: TableComparison) -> TextTable:
    """Also those too rare to count as a change."""

    def line(name: str, change: str, own: Unshared) -> Line:
        values = [f"{shorten(one.value, 30)} ({_share(one.share)})" for one in own.listed]
        count = f"{'' if own.are_all else 'at least '}{len(values):,} {change}"
        return {"Column": shorten(name), "Categories": count, _WHICH: listing(values, _MOST_VALUES)}

    lines = [
        line(column.name, change, own)
        for column in found.columns.values()
        for change, own in (("new", column.new), ("vanished", column.vanished))
        if own.listed
    ]
    return TextTable(lines, left=3, quoting=_WHICH)


def every_column(found: TableComparison) -> TextTable:
    def line(column: ColumnComparison) -> Line:
        sides = [side for side in (column.before, column.after) if side]
        cells = {
            "Type": [side.type for side in sides],
            "Missing": [_share(side.missing) for side in sides],
            "Errors": [_share(side.errors) for side in sides],
        }
        return (
            {"Column": shorten(column.name), "Changes": ", ".join(column.changes)}
            | {heading: " → ".join(dict.fromkeys(own)) for heading, own in cells.items()}
            | _distance(column)
        )

    return TextTable(list(map(line, found.columns.values())), left=3)


def ranking(found: TableComparison) -> Plot:
    drifts = [own.difference.drift for own in found.columns.values() if own.difference]
    return distances(drifts, "tables", "gap from the earlier table")


@describes
def describe_verdict(verdict: Verdict) -> Document:
    if ways.NO_ROWS in verdict.findings["fault"]:
        return Document([Text("Failed: there are no rows to judge.", "warning")])
    checks = counted(verdict.findings.height, "check")
    if verdict.passed:
        return Document([Text(f"Passed {checks}.", "success")])
    failed = Text(f"Failed {len(verdict.breaches):,} of {checks}.", "warning")
    return Document([failed, *map(Text, verdict.breaches)])
