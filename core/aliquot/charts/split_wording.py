"""A split and its report as the words and cells that every front end shows."""

import polars as pl

from aliquot.api.splitting import Split
from aliquot.charts.wording import listing, shorten, show
from aliquot.split.drift import Drift
from aliquot.split.leaks import Leak
from aliquot.split.report import SplitReport
from aliquot.units import counted, format_share

Lines = list[dict[str, str]]

MOST_CLASSES = 12
_LEAKS = {
    "identical rows": "with an identical row in another part",
    "shared groups": "whose group is in another part too",
    "overlapping time": "no later than the end of an earlier part",
}


def percent(share: float) -> str:
    """With enough digits to tell a near miss from a hit."""
    return f"{share:.2%}" if share >= 0.001 or not share else format_share(share)


def sizes(rows: dict[str, int]) -> Lines:
    total = sum(rows.values())
    return [{"Part": p, "Rows": f"{n:,}", "Share": percent(n / total)} for p, n in rows.items()]


def sizes_as_asked(split: Split) -> Lines:
    asked = map(percent, split.to_frame()["asked"])
    return [line | {"Asked": own} for line, own in zip(sizes(split.sizes), asked, strict=True)]


def recipe(split: Split) -> str:
    """How the rows were dealt, and how many each part got."""
    asked = split.manifest.recipe
    ways = {
        f"By {asked.time}": asked.time,
        f"By the hash of {listing(list(asked.key)) or 'row positions'}": asked.key or asked.coin,
        "By whole blocks": asked.blocks,
    }
    promises = {
        f"with even classes of {listing(list(asked.stratify))}": asked.stratify,
        f"with each {listing(list(asked.group))} in one part": asked.group,
        "with identical rows together": asked.duplicates_together,
    }
    way = next((words for words, is_so in ways.items() if is_so), "At random")
    how = ", ".join([way, *(words for words, is_so in promises.items() if is_so)])
    return f"{how}: {listing([f'{name} {rows:,}' for name, rows in split.sizes.items()])} rows."


def largest_classes(report: SplitReport) -> pl.DataFrame:
    """The balance of as many classes as can be shown, in their own order."""
    stratum = pl.int_range(pl.len()) // len(report.sizes)
    numbered = report.balance.with_columns(stratum=stratum)
    totals = numbered.group_by("stratum").agg(pl.sum("rows"))
    largest = totals.top_k(MOST_CLASSES, by=["rows", "stratum"], reverse=[False, True])
    return numbered.filter(pl.col("stratum").is_in(largest["stratum"].implode()))


def balance(report: SplitReport) -> Lines:
    return [
        {"Class ": shorten(own["class"][0])}  # No part's name has a space.
        | {part: f"{rows:,} ({percent(share)})" for _, part, rows, share, _ in own.iter_rows()}
        for own in largest_classes(report).iter_slices(len(report.sizes))
    ]


def hidden_classes(report: SplitReport) -> str:
    classes = report.balance.height // len(report.sizes)
    return f"The largest {MOST_CLASSES} of {classes:,} classes." if classes > MOST_CLASSES else ""


def leak_verdict(report: SplitReport) -> str:
    if report.passed:
        return f"No leaks: no {', no '.join(dict.fromkeys(c.kind for c in report.checks))}."
    return f"Leaks: {', '.join(dict.fromkeys(leak.kind for leak in report.leaks))}."


def leak_sentence(leak: Leak, report: SplitReport) -> str:
    share = format_share(leak.rows / report.sizes[leak.part])
    groups = f": {leak.shared:,} of its {leak.distinct:,}" if leak.kind == "shared groups" else ""
    return f"{leak.part} has {counted(leak.rows, 'row')} ({share}) {_LEAKS[leak.kind]}{groups}."


def drift_verdict(report: SplitReport) -> str:
    if not report.drift:
        return "There is nothing to measure drift on."
    if not report.drifting:
        return f"No drift: no column differs notably from {next(iter(report.sizes))}."
    return f"Drift in {counted(len(report.drifting), 'column')}: {listing(report.drifting)}."


def drift_line(drift: Drift) -> dict[str, str]:
    distance, p_value = drift.distance, drift.p_value
    return {
        "Column": shorten(drift.column),
        "Part": drift.part,
        "Distance": f"{'' if distance.exact else '≈ '}{distance.value:.3f}",
        "Interval": "exact" if distance.exact else f"{distance.low:.3f} to {distance.high:.3f}",
        "p": "" if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.2g}",
        "Drifts": "yes" if drift.drifts else "",
    }


def spans(report: SplitReport) -> Lines:
    return [{"Part": s.part, "From": _moment(s.first), "To": _moment(s.last)} for s in report.spans]


def _moment(value: object) -> str:
    return str(value) if isinstance(value, int | float) else show(value)
