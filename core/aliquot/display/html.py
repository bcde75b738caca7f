"""Results as HTML that needs no network: a report, or a notebook's view."""

import html
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import PurePath

import jinja2
import polars as pl

from aliquot.api import workspace
from aliquot.cleaning.effect import Effect
from aliquot.cleaning.export import Cleaning
from aliquot.cleaning.quality import Quality
from aliquot.cleaning.suggestions import Suggestions
from aliquot.display import formatting
from aliquot.display import profile as charts
from aliquot.display.document import Section, quoted_in, redacted, script
from aliquot.display.identifiers import (
    LEFT_OUT,
    Redactor,
    in_blocks,
    in_frame,
    in_profiles,
    is_identifier,
    is_named_as_one,
)
from aliquot.display.quality import ratios
from aliquot.engine.results import Result
from aliquot.io.transaction import new_file
from aliquot.sparse.report import Sparsity
from aliquot.sparse.spy import Spy
from aliquot.sparse.vocabulary import OneHot
from aliquot.sql.estimate import Estimate
from aliquot.sql.planner import ExactRows
from aliquot.stats.profile import Profile

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("aliquot.display"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report(
    profile: Profile,
    quality: Quality | None = None,
    sections: Sequence[Section] = (),
    *,
    name: str | None = None,
    identifiers: bool = False,
    raw: Profile | None = None,
) -> str:
    """If the table was cleaned, `raw` is its profile before, as the steps may show either."""
    redactor = Redactor([])
    if not identifiers:
        redactor = Redactor(in_profiles(profile, raw or profile))
        profile, sections = redactor.profile(profile), [redacted(s, redactor) for s in sections]
    return _TEMPLATES.get_template("report.html").render(
        name=name or PurePath(profile.source).name,
        notice=redactor.notice if redactor.columns else None,
        sections=sections,
        script=script(sections),
        profile=profile,
        overview=[
            formatting.overview(column, profile.n_rows) for column in profile.columns.values()
        ],
        alerts=[formatting.alert_line(alert) for alert in profile.alerts],
        joint={
            "Correlations between numbers": charts.heatmap(profile, "pearson"),
            "Associations between categories": charts.heatmap(profile, "cramers_v"),
            "Columns that are missing together": charts.missingness(profile),
        },
        quality=quality,
        ratios=quality and ratios(quality, zoom=True),
        charts=charts,
        wording=formatting,
        vega=_vega(),
    )


def _vega() -> str:
    """The script that draws the charts. Bundling it takes seconds, so it is kept."""
    path = workspace.folder("assets") / f"vega-{version('vl-convert-python')}.js"
    if not path.exists():
        import vl_convert

        with new_file(path, overwrite=True) as draft:
            draft.write_text(vl_convert.javascript_bundle(), encoding="utf-8")  # type: ignore[call-arg]
    return path.read_text(encoding="utf-8")


def page(result: Result, *, identifiers: bool = False) -> str:
    if isinstance(result, Profile):
        return report(result, identifiers=identifiers)
    frame = result.to_frame()
    # A result's own words, such as its score and its notes, stand around the table in its repr.
    words = "" if isinstance(result, Suggestions) else repr(result).replace(str(frame), "").strip()
    if not identifiers:
        redactor = Redactor(_identifiers(result, frame))
        frame = _redacted(result, frame, redactor)
        lines = [*map(redactor.note, words.splitlines())]
        words = "\n".join(lines + [redactor.notice] * bool(redactor.columns))
    return f"<pre>{html.escape(words)}</pre>{frame._repr_html_()}"


def view(result: Result) -> str:
    """What someone asked for in their own notebook is shown whole. A profile is the report."""
    if not isinstance(result, Profile):
        return page(result, identifiers=True)
    # A frame keeps the report's styles and scripts apart from the notebook's.
    settings = 'sandbox="allow-scripts" style="width: 100%; height: 700px; border: 0"'
    return f'<iframe {settings} srcdoc="{html.escape(page(result))}"></iframe>'


def _identifiers(result: Result, frame: pl.DataFrame) -> list[str]:
    """The identifier-like columns whose values a result may show."""
    match result:
        case Estimate():
            return Redactor(in_blocks(result.answer.sample.blocks)).named_in(quoted_in(result))
        case ExactRows():
            return in_frame(frame)
        case Suggestions():
            return [name for name in in_blocks(result.blocks) if name in frame["column"]]
        case Effect():
            return Redactor(in_blocks(result.view.base)).named_in("\n".join(frame["description"]))
        case Cleaning():
            names = (name for rule in result.rules for name in getattr(rule, "columns", ()))
            return list(filter(is_named_as_one, dict.fromkeys(names)))
        case Spy():
            names = (name.partition("=")[0] for name in frame["first_name"] if "=" in name)
            return list(filter(is_named_as_one, dict.fromkeys(names)))
        case Sparsity():
            parts = [part for part in result.vocabulary.parts if isinstance(part, OneHot)]
            return [
                part.column
                for part in parts
                if is_identifier(part.column, part.categories[:100], part.width, result.rows_read)
            ]
    return []


def _redacted(result: Result, frame: pl.DataFrame, redactor: Redactor) -> pl.DataFrame:
    def each(values: pl.Series, change: Callable[[str], str]) -> pl.Series:
        texts = values.alias("").cast(pl.String)
        changes = {text: change(text) for text in texts.drop_nulls().unique()}
        return texts.replace(changes).alias(values.name)

    def redacted(values: pl.Series) -> pl.Series:
        is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
        # A computed column of text may come from any of them.
        is_derived = isinstance(result, Estimate) and is_text and redactor.columns
        if values.name in redactor.columns or is_derived:
            return pl.Series(values.name, [LEFT_OUT] * len(values), pl.String)
        if isinstance(result, Suggestions) and values.name == "evidence":
            pairs = zip(frame["column"], values, strict=True)
            texts = [LEFT_OUT if n in redactor.columns else redactor.text(t) for n, t in pairs]
            return pl.Series(values.name, texts, pl.String)
        change = redactor.rule if isinstance(result, Effect | Cleaning) else redactor.text
        return each(values, change) if is_text else values

    return pl.DataFrame([redacted(values) for values in frame])
