"""`aliquot sparse`"""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.cleaning import cleaned
from aliquot.cli.options import (
    Group,
    Json,
    Names,
    Overwrite,
    Reading,
    RuleFile,
    Seed,
    Source,
    check_output,
    pairs,
    reads_a_table,
)

if TYPE_CHECKING:
    from aliquot.sparse.report import Sparsity
    from aliquot.sparse.table import SparseTable


_MATRIX = {
    "columns": Annotated[Names, Option(help="Use only this column. Repeatable.")],
    "target": Annotated[str | None, Option(help="The column to keep apart as labels.")],
    "one_hot": Annotated[Names, Option(help="Encode this column. Repeatable.")],
    "one_hot_text": Annotated[bool, Option("--one-hot-text", help="Encode every text column.")],
    "max_categories": Annotated[int | None, Option(help="Pool a column's rarer ones.")],
    "vocabulary": Annotated[
        str | None, Option(help="Repeat the columns of this .npz or saved vocabulary.")
    ],
}


@reads_a_table
def sparse(
    source: Source,
    output: Annotated[
        str | None, Argument(help="Convert the table to this .npz, .mtx or .svm file.")
    ] = None,
    *,
    matrix: Annotated[Group, _MATRIX],
    save_vocabulary: Annotated[str | None, Option(help="Write the vocabulary as JSON.")] = None,
    dtype: Annotated[str, Option(help="The type of the values written.")] = "float64",
    rounding: Annotated[bool, Option("--rounding", help="Let a float dtype round.")] = False,
    missing_as: Annotated[str, Option(help="nan, zero or error.")] = "nan",
    split: Annotated[
        Names,
        Option(help="Size a split's parts too: its folder, or NAME=SHARE for each part."),
    ] = None,
    time_training: Annotated[
        float | None, Option(help="Spend these seconds timing dense against CSR. Needs labels.")
    ] = None,
    fraction: Annotated[float, Option(help="Read only this share of the rows.")] = 1,
    rules: RuleFile = None,
    seed: Seed = 0,
    as_json: Json = False,
    overwrite: Overwrite = False,
    read: Reading,
) -> None:
    """Say whether a sparse format pays for a table, or convert it to one."""
    from aliquot.api.inputs import as_table
    from aliquot.io.storage import locate
    from aliquot.sparse.writers import writer_for

    is_converting = output is not None or time_training is not None
    if matrix.pop("one_hot_text", False):
        if "one_hot" in matrix:
            raise BadParameter("give --one-hot or --one-hot-text, not both")
        matrix["one_hot"] = True
    if split and is_converting:
        raise BadParameter("--split only compares sizes; convert each part by itself")
    if output:
        writer_for(locate(output))
        check_output(output, as_table(source, read), overwrite=overwrite)
    if save_vocabulary:
        check_output(save_vocabulary, as_table(source, read), overwrite=overwrite, beside=output)
    result: Sparsity | SparseTable
    with cleaned(source, rules, read) as (table, read):
        options: Group = read | matrix | {"fraction": fraction, "seed": seed}
        if is_converting:
            options |= {"dtype": dtype, "rounding": rounding, "missing_as": missing_as}
            with terminal.progress_bar() as progress:
                result = aq.to_sparse(table, progress=progress, **options)
                if output:
                    result.save(output, overwrite=overwrite)
            _print_matrix(result, time_training, seed, as_json)
        else:
            with terminal.progress_bar() as progress:
                result = aq.sparsity(table, split=_split(split), progress=progress, **options)
            terminal.show(result, as_json)
    if save_vocabulary:
        result.vocabulary.save(save_vocabulary, overwrite=overwrite)


def _split(words: Names) -> str | dict[str, float] | None:
    if not words or (len(words) == 1 and not re.fullmatch(r"\w+=[\d.]+", words[0])):
        return words[0] if words else None
    try:
        return {name: float(share) for name, share in pairs(words, "NAME=SHARE").items()}
    except ValueError:
        raise BadParameter(f"the shares in {words} must be numbers, as in test=0.2") from None


def _print_matrix(table: "SparseTable", seconds: float | None, seed: int, as_json: bool) -> None:
    trial = None
    if seconds is not None:
        with terminal.progress_bar() as progress:
            trial = table.time_training(seconds=seconds, seed=seed, progress=progress)
    if as_json:
        summary = {"shape": table.matrix.shape, "stored": table.matrix.nnz, "bytes": table.n_bytes}
        timings = trial.to_frame().to_dicts() if trial else None
        terminal.notes(table.notes)
        rows = trial.to_frame() if trial else table.to_frame()
        terminal.print_json(summary | {"notes": table.notes, "training": timings}, rows=rows)
        return
    terminal.show(table)
    if trial:
        terminal.show(trial)
