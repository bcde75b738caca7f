"""Showing results. Each describes itself once, as a Document, which four renderers can draw.

The renderers are `text` for terminals, `html` for notebooks and for saved pages, and the app's
`widgets.draw`. Nothing here is imported until a result is shown.
"""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aliquot.engine.results import Result

_MOST_LINES = 20


def as_text(result: "Result") -> str:
    from aliquot.display import document, text

    return text.render(document.describe(result).cut(_MOST_LINES))


def as_notebook(result: "Result") -> str:
    from aliquot.display import html

    return html.notebook(result)


def as_page(result: "Result", *, identifiers: bool) -> str:
    from aliquot.display import html

    return html.page(result, identifiers=identifiers)


def as_file(result: "Result", path: str | PathLike[str], overwrite: bool) -> None:
    from aliquot.io.storage import locate
    from aliquot.io.writers import write_csv

    write_csv(result.to_frame(), locate(path), overwrite=overwrite)
