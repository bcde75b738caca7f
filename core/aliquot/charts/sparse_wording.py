"""Sparsity in the words and cells that the app and the command line share."""

from typing import TYPE_CHECKING

from aliquot.sparse.report import WHOLE, Sparsity
from aliquot.units import counted, format_bytes, format_share

if TYPE_CHECKING:
    from aliquot.sparse.trial import Race, Trial

_BARELY = 0.9


def headline(result: Sparsity) -> str:
    about = "" if result.exact else "≈ "
    text = (
        f"{counted(result.n_rows, 'row')} × {counted(result.n_columns, 'column')}: "
        f"{about}{format_share(result.zeros)} of the cells are zero, and "
        f"{about + format_share(result.missing) if result.missing else 'none are'} missing."
    )
    if result.exact:
        return text
    return f"{text} Read {format_share(result.rows_read / result.n_rows)} of the rows."


def verdict(result: Sparsity) -> str:
    dense, csr = result.shape.dense, result.shape.csr
    size = f"CSR takes {'' if result.exact else '≈ '}{format_bytes(csr)}"
    comparison = (
        f"Sparse {'barely ' * (csr > _BARELY * dense)}pays: {size}, {format_share(csr / dense)} of"
        if result.pays
        else f"Sparse does not pay: {size}, no less than"
    )
    return (
        f"{comparison} the dense array's {format_bytes(dense)}. It stores "
        f"{format_share(result.density)} of the cells, and breaks even at "
        f"{format_share(result.break_even)}."
    )


def narrowing(result: Sparsity) -> str:
    values = "every value" if result.exact else "every value that was read"
    if result.narrowest == "float64":
        return (
            f"No type narrower than float64 holds {values} exactly. Rounded to float32, CSR would "
            f"take {format_bytes(result.shape.csr - 4 * result.shape.stored)}."
        )
    return f"The type {result.narrowest} holds {values} exactly."


def memory_lines(result: Sparsity) -> list[dict[str, str]]:
    """A line for each form, and a column for each part."""

    def size(amount: int | None, exact: bool) -> str:
        return "" if amount is None else ("" if exact else "≈ ") + format_bytes(amount)

    narrow = [] if result.narrowest == "float64" else [f"As {result.narrowest}"]
    parts = {WHOLE: "Whole table", **{name: f"Part {name}" for name in result.parts}}
    blank = dict.fromkeys(["Whole table", *narrow, *parts.values()], "")
    lines: dict[str, dict[str, str]] = {}
    for part, form, amount, narrow_amount, exact, suits in result.memory().rows():
        line = lines.setdefault(form, {"Form": form, "Suits": suits or "", **blank})
        line[parts[part]] = size(amount, exact)
        if narrow and part == WHOLE:
            line[narrow[0]] = size(narrow_amount, exact)
    return list(lines.values())


def outcome(race: "Race") -> str:
    ratio = race.dense_seconds / race.csr_seconds
    return {
        "CSR": f"CSR is {ratio:.1f} times as fast",
        "dense": f"CSR loses: dense is {1 / ratio:.1f} times as fast",
        "neither": "no real difference",
    }[race.winner]


def trial_lines(trial: "Trial") -> list[dict[str, str]]:
    return [
        {
            "Model": race.model,
            "Outcome": outcome(race),
            "Rows": f"{race.rows:,}",
            "Dense": f"{race.dense_seconds:.3g} s",
            "CSR": f"{race.csr_seconds:.3g} s",
            f"Dense {trial.metric}": f"{race.dense_score:.4f}",
            f"CSR {trial.metric}": f"{race.csr_score:.4f}",
        }
        for race in trial.races
    ]
