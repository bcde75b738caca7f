"""How results look in a notebook, or as a page of their own."""

import html

from aliquot.charts.report import report
from aliquot.estimate.profile import Profile
from aliquot.results import Result


def page(result: Result) -> str:
    if isinstance(result, Profile):
        return report(result)
    frame = result.to_frame()
    # A result's own words, such as its score and its notes, stand around the table in its repr.
    words = repr(result).replace(str(frame), "").strip()
    return f"<pre>{html.escape(words)}</pre>{frame._repr_html_()}"


def view(result: Result) -> str:
    if not isinstance(result, Profile):
        return page(result)
    # A frame keeps the report's styles and scripts apart from the notebook's.
    settings = 'sandbox="allow-scripts" style="width: 100%; height: 700px; border: 0"'
    return f'<iframe {settings} srcdoc="{html.escape(page(result))}"></iframe>'
