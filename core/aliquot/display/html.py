"""Documents as HTML that needs no network: a notebook's view, a result's page, or the report."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import takewhile
from pathlib import PurePath

import jinja2

from aliquot.cleaning.quality import Quality
from aliquot.display import profile as profiles
from aliquot.display.charts import Chart
from aliquot.display.document import Code, Document, Plot, Step, Text, describe
from aliquot.display.identifiers import Redactor, in_report, in_result
from aliquot.engine.results import Result
from aliquot.io.storage import cache_folder
from aliquot.io.transaction import new_file
from aliquot.stats.profile import Profile

_NOTEBOOK_LINES, _PAGE_LINES, _MOST_COLUMNS = 30, 1000, 75
_WITHOUT_FILTERS = ("Cleaning", "Split", "Sparsity", "Model")
"""The steps whose code quotes no value but in its rules."""
_STATEMENT = re.compile(r"^rules = .*'''\n(?s:.*?)'''\)$|^.+", re.MULTILINE)
_OPENS = re.compile("import |ds = |rules = ")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("aliquot.display"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["kind"] = lambda part: type(part).__name__


def notebook(result: Result) -> str:
    """What someone asked for in their own notebook is shown with its identifiers.

    Live charts need a megabyte of script in every cell, so only a profile, which is the report, has
    them. A result that is mainly a chart gets it as a picture.
    """
    if isinstance(result, Profile):
        # A frame keeps the report's styles and scripts apart from the notebook's.
        settings = 'sandbox="allow-scripts" style="width: 100%; height: 700px; border: 0"'
        return f'<iframe {settings} srcdoc="{html.escape(report(result))}"></iframe>'
    document = describe(result).cut(_NOTEBOOK_LINES, _MOST_COLUMNS)
    return _TEMPLATES.get_template("parts.html").render(
        document=document, picture=_picture if result._shows_charts else None
    )


def _picture(chart: Chart) -> str:
    import vl_convert

    svg = vl_convert.vegalite_to_svg({"width": 560} | chart.spec(), allowed_base_urls=[])
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def page(result: Result, *, identifiers: bool = False) -> str:
    if isinstance(result, Profile):
        return report(result, identifiers=identifiers)
    document = describe(result).cut(_PAGE_LINES, _MOST_COLUMNS)
    if not identifiers:
        redactor = Redactor(in_result(result))
        document = Document.of(redactor.document(document), Text(redactor.notice))
    return _page(type(result).__name__, document)


def report(
    profile: Profile,
    quality: Quality | None = None,
    steps: Sequence[Step] = (),
    *,
    name: str | None = None,
    identifiers: bool = False,
    raw: Profile | None = None,
) -> str:
    """If the table was cleaned, `raw` is its profile before, as the steps may show either."""
    redactor = Redactor([])
    if not identifiers:
        redactor = Redactor(in_report(steps, profile, raw or profile))
        profile, steps = redactor.profile(profile), [_redacted(step, redactor) for step in steps]
    joint = profiles.associations(profile) | {"Missing values": profiles.missing_values(profile)}
    sections = Document.of(
        *(step.document for step in steps),
        Document([Code(script(steps))], "These steps in Python") if steps else None,
        Document([profiles.overview(profile)], "Overview"),
        Document.of(profiles.alerts(profile), title="Alerts"),
        replace(describe(quality), title="Quality") if quality else None,
        *(Document([plot], title) for title, plot in joint.items() if plot.chart),
        Document([profiles.column(own, profile) for own in profile.columns.values()], "Columns"),
    )
    opening = Document.of(
        Text(profiles.headline(profile)),
        Text(redactor.notice),
        *(Text(note, "caption") for note in profile.notes),
    )
    title = f"{'Report on' if steps else 'Profile of'} {name or PurePath(profile.source).name}"
    return _page(title, opening, sections.parts, has_contents=bool(steps))


def script(steps: Iterable[Step]) -> str:
    """The steps' code as one program, in which a step goes on with the table of the one before."""
    programs, done = [], list[str]()
    for code in (step.python for step in steps if step.python):
        statements = _STATEMENT.findall(code)
        opening = list(takewhile(_OPENS.match, statements))
        shared = len(done) if opening[: len(done)] == done else 1
        programs.append("\n".join(statements[shared:]))
        done = opening if len(opening) > 1 else done or opening
    return "\n\n".join(filter(None, programs))


def _redacted(step: Step, redactor: Redactor) -> Step:
    document = step.document
    has_filter = document.title not in _WITHOUT_FILTERS and redactor.named_in(document.quotes)
    return Step(redactor.document(document), "" if has_filter else redactor.code(step.python))


def _page(
    title: str, opening: Document, sections: Sequence[object] = (), *, has_contents: bool = False
) -> str:
    has_charts = bool(sections) or any(isinstance(part, Plot) for part in opening.walk())
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        opening=opening,
        sections=sections,
        has_contents=has_contents,
        vega=_vega() if has_charts else None,
    )


@cache
def _vega() -> str:
    """The script that draws the charts. Bundling it takes seconds, so it is kept."""
    path = cache_folder("assets") / f"vega-{version('vl-convert-python')}.js"
    if not path.exists():
        import vl_convert

        with new_file(path, overwrite=True) as draft:
            draft.write_text(vl_convert.javascript_bundle(), encoding="utf-8")  # type: ignore[call-arg]
    return path.read_text(encoding="utf-8")
