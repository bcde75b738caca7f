"""`aliquot compare`"""

from typing import Annotated

from typer import Argument, Option

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import Json, Names, Overwrite, Reading, Seed, check_output, reads_a_table


@reads_a_table
def compare(
    before: Annotated[str, Argument(help="The earlier table: any that the other commands take.")],
    after: Annotated[str, Argument(help="The later one.")],
    *,
    rules: Annotated[
        str | None, Option(help="A rule file to clean both with. It learns from the earlier table.")
    ] = None,
    ignore: Annotated[Names, Option(help="A column to leave out. Repeatable.")] = None,
    every: Annotated[bool, Option("--all", help="List the unchanged columns too.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
    html: Annotated[str | None, Option(help="Also write a page with the charts.")] = None,
    identifiers: Annotated[
        bool, Option("--identifiers", help="Let that page show e-mail addresses and the like.")
    ] = False,
    overwrite: Overwrite = False,
    read: Reading,
) -> None:
    """Show how a table differs from an earlier one, the largest change first."""
    from aliquot.api.inputs import as_table
    from aliquot.display.compare import every_column
    from aliquot.io.storage import locate
    from aliquot.io.transaction import new_file

    if html:
        check_output(html, as_table(before, {}), as_table(after, {}), overwrite=overwrite)
    with terminal.progress_bar() as progress:
        found = aq.compare(
            before, after, rules=rules, ignore=ignore, seed=seed, progress=progress, **read
        )
    if html:
        with new_file(locate(html), overwrite=overwrite) as draft:
            draft.write_text(found.to_html(identifiers=identifiers), encoding="utf-8")
        terminal.note(f"Wrote {html}.")
    terminal.show(found, as_json)
    if every and not as_json:
        print()
        terminal.draw(every_column(found))
