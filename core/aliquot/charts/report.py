"""A table's profile, its quality and the work done on it, as one HTML file that needs no network."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import PurePath

import jinja2

from aliquot import workspace
from aliquot.charts import profile as charts
from aliquot.charts import wording
from aliquot.charts.identifiers import Redactor, in_profiles
from aliquot.charts.quality import ratios
from aliquot.charts.sections import Section, redacted, script
from aliquot.estimate.profile import Profile
from aliquot.output import new_file
from aliquot.quality.assessment import Quality

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("aliquot.charts"),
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
        overview=[wording.overview(column, profile.n_rows) for column in profile.columns.values()],
        alerts=[wording.alert_line(alert) for alert in profile.alerts],
        joint={
            "Correlations between numbers": charts.heatmap(profile, "pearson"),
            "Associations between categories": charts.heatmap(profile, "cramers_v"),
            "Columns that are missing together": charts.missingness(profile),
        },
        quality=quality,
        ratios=quality and ratios(quality, zoom=True),
        charts=charts,
        wording=wording,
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
