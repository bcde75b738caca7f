"""A model in words and charts: its scores, learning curve, features and mistakes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aliquot.display.charts import ACCENT, ESTIMATE, EXACT, MUTED, Chart, alt, bars
from aliquot.display.document import Document, Notes, Plot, Rows, Text, TextTable, beside, describes
from aliquot.display.formatting import interval, listing, show
from aliquot.engine.formatting import counted, format_confidence, format_number, format_share
from aliquot.engine.results import Figure
from aliquot.models.metrics import METRICS

if TYPE_CHECKING:
    from aliquot.api.models import Model, TrainedModel
    from aliquot.models.metrics import Curve, Reference


_MOST_FEATURES, _MOST_CLASSES, _MOST_POINTS = 15, 20, 2000
_RECALLS = (0.99, 0.9, 0.75, 0.5, 0.25, 0.1)
_SERIES = {"model": EXACT, "each member alone": MUTED, "one model on all rows": ACCENT}


@describes
def describe_model(model: Model) -> Document:
    summary = f"Predicting {model.target}. {headline(model)}"
    if leaks := model.report.leaks:
        summary += f" The score may be too good: see the note on {listing(leaks)}."
    return Document.of(
        Text(summary),
        Text(effort(model) + cleaning(model), "caption"),
        Text(reference(model)),
        Text(threshold(model)),
        Notes(model.notes, "warning" if leaks else "info"),
        summary=summary,
        quotes=model.target,
    )


@describes
def describe_trained(model: TrainedModel, ranking: pl.DataFrame | None = None) -> Document:
    """`ranking` is the features' importance, if that was measured."""
    opening = describe_model(model)
    charts = [Plot(learning_curve(model.curve)), None if ranking is None else features(ranking)]
    more = [beside(*charts), scores(model), *probabilities(model).parts]
    return replace(opening, parts=[*opening.parts, *more])


@describes
def describe_curve(curve: Curve) -> Document:
    return Document.of(Plot(learning_curve(curve)), Rows(curve.to_frame()))


def headline(model: Model) -> str:
    report, target = model.report, model.ensemble.target
    positive = f" for {target.positive!r}" if len(target.classes) == 2 else ""
    metric = f"{METRICS[model.metric].label}{positive}"
    if METRICS[model.metric].is_of_labels and model.threshold:
        metric += f" at a threshold of {report.score_threshold or 0.5:g}"
    rows = f"{counted(report.test_rows, 'test row')} {report.held_out}"
    if math.isnan(model.score.value):
        return f"{metric} cannot be measured on {rows}."
    return (
        f"{metric} {show(model.score)} ({format_confidence(report.confidence)} interval {interval(model.score)}) "
        f"on {rows}. Ignoring the features scores {show(model.baseline)}."
    )


def effort(model: Model) -> str:
    report, count = model.report, len(model.ensemble.members)
    return (
        f"{'One model' if count == 1 else counted(count, 'member')} ({report.estimator}) learnt from "
        f"{counted(model.rows_used, 'row')}, {format_share(model.rows_used / report.table_rows)} "
        f"of the table, in {report.seconds:.3g} s. Training ended as {report.stopped}."
    )


def reference(model: Model) -> str:
    if (single := model.report.reference) is None:
        return ""
    return (
        f"One model on all {single.rows:,} training rows scores {show(single.score)} "
        f"({interval(single.score)}), and took {single.seconds:.3g} s."
    )


def cleaning(model: Model) -> str:
    count = len(model.rules)
    return f" It takes raw rows, and cleans them by its {counted(count, 'rule')}." if count else ""


def threshold(model: Model) -> str:
    if model.threshold is None:
        return ""
    positive = model.ensemble.target.positive
    chosen = f"It predicts {positive!r} from a probability of {model.threshold:g}."
    return f"{chosen} {at_threshold(model)}" if model.probabilities else chosen


def at_threshold(model: Model) -> str:
    """A loaded model knows its test rows only at round thresholds."""
    frame, wanted = model.thresholds(), model.threshold or 0.5
    row = frame.row(int(np.abs(frame["threshold"].to_numpy() - wanted).argmin()), named=True)
    shares = [
        f"{name} {format_share(row[name])} "
        f"({format_share(row[f'{name}_low'])} to {format_share(row[f'{name}_high'])})"
        for name in ("precision", "recall")
        if row[name] is not None
    ]
    found = f", with {' and '.join(shares)}" if shares else ""
    return (
        f"At {row['threshold']:g} it flags {format_share(row['flagged'])} of the test rows{found}."
    )


def probabilities(model: Model) -> Document:
    """Precision and recall by threshold, and the calibration. Nothing unless there are two classes."""
    if model.probabilities is None:
        return Document([])
    frame, positive = model.thresholds(), model.ensemble.target.positive
    return Document.of(
        beside(
            Plot(
                precision_and_recall(frame, model.threshold or 0.5),
                f"Precision is the share of flagged rows that are {positive!r}, and recall the "
                "share of those that are flagged. The dashes mark the model's threshold.",
            ),
            Plot(
                Chart(_calibration, model.calibration().to_dicts()),
                "Calibration: on the diagonal, the probabilities can be taken at their word.",
            ),
        ),
        threshold_table(frame),
    )


def threshold_table(frame: pl.DataFrame) -> TextTable:
    """The highest threshold that reaches each of some recalls."""
    reaching = (frame.filter(pl.col("recall") >= least)[-1:] for least in _RECALLS)
    lines = [
        {"Threshold": f"{row['threshold']:g}"}
        | {
            name.capitalize(): format_share(row[name])
            for name in ("precision", "recall", "flagged")
        }
        | {"F1": f"{row['f1']:.3f}"}
        for row in pl.concat(reaching).unique("threshold", maintain_order=True).to_dicts()
    ]
    return TextTable(lines, left=0)


def precision_and_recall(frame: pl.DataFrame, chosen: float) -> Chart:
    useful = frame.filter((pl.col("flagged") > 0) & (pl.col("recall").shift(-1, fill_value=0) < 1))
    rows = [
        {"series": name, "threshold": row["threshold"], "share": row[name]}
        | {"low": row[f"{name}_low"], "high": row[f"{name}_high"]}
        for row in useful.to_dicts()
        for name in ("precision", "recall")
    ]
    return Chart(_precision_and_recall, [*rows, {"series": "chosen", "threshold": chosen}])


def _precision_and_recall() -> Any:
    scale = alt.Scale(domain=["precision", "recall"], range=[EXACT, ESTIMATE])
    base = alt.Chart().encode(alt.X("threshold:Q", axis=alt.Axis(tickCount=6)))
    series = base.transform_filter(alt.datum.series != "chosen").encode(
        alt.Color(
            "series:N", title=None, scale=scale, legend=alt.Legend(orient="top", symbolOpacity=1)
        )
    )
    y = alt.Y(
        "share:Q", title="test rows", axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1])
    )
    tooltip = ["threshold:Q", "series:N", alt.Tooltip("share:Q", format=".1%")]
    layers = [
        series.mark_line().encode(y, tooltip=tooltip),
        series.mark_area(opacity=0.2).encode(alt.Y("low:Q", title="test rows"), alt.Y2("high:Q")),
        base.transform_filter(alt.datum.series == "chosen").mark_rule(
            color=ACCENT, strokeDash=[6, 4], strokeWidth=2
        ),
    ]
    return alt.LayerChart(layer=layers, height=340)


def _calibration() -> Any:
    percent, title = alt.Axis(format="%", tickCount=6), "observed share"
    base = alt.Chart().encode(alt.X("predicted:Q", title="predicted probability", axis=percent))
    tooltip = [*(alt.Tooltip(f"{n}:Q", format=".2%") for n in ("predicted", "observed")), "rows:Q"]
    layers = [
        base.mark_line(color=MUTED, strokeDash=[6, 4]).encode(
            alt.Y("predicted:Q", title=title, axis=percent)
        ),
        base.mark_rule(color=EXACT).encode(
            alt.Y("observed_low:Q", title=title), alt.Y2("observed_high:Q")
        ),
        base.mark_circle(color=EXACT, size=55, opacity=1).encode(
            alt.Y("observed:Q", title=title), tooltip=tooltip
        ),
    ]
    return alt.LayerChart(layer=layers, height=340)


def scores(model: TrainedModel) -> TextTable:
    lines = [
        {
            "Metric": METRICS[name].label,
            "Test score": show(Figure(value, low, high)),
            "Interval": interval(Figure(value, low, high)),
            "Baseline": show(baseline),
        }
        for name, value, low, high, baseline in model.scores.rows()
    ]
    return TextTable(lines)


def features(ranking: pl.DataFrame) -> Plot:
    return Plot(
        importance(ranking),
        "How much of the score is lost when a feature is shuffled, on validation rows. Features "
        "that say the same thing cover for each other.",
    )


def ranking_table(ranking: pl.DataFrame) -> TextTable:
    """What `features` draws, for a terminal."""
    top = ranking.head(_MOST_FEATURES).rows()
    return TextTable([{"Feature": name, "Score lost": f"{loss:.4f}"} for name, loss in top])


def mistakes(model: TrainedModel) -> Document:
    if model.ensemble.target.is_classes:
        given = (
            f"that at a threshold of {model.threshold:g}"
            if model.threshold
            else "the likeliest one"
        )
        errors = Plot(confusion(model.confusion()), f"Test rows by their class and {given}.")
    else:
        errors = Plot(residuals(model.residuals()), "Residuals of test rows drawn at random.")
    baseline = Text("The baseline is the score of a model that ignores the features.", "caption")
    return beside(errors, Document([baseline, scores(model)]))


def learning_curve(curve: Curve, reference: Reference | None = None) -> Chart | None:
    if len(curve.steps) < 2:
        return None
    ensemble, alone, single = _SERIES
    rows = [
        {"series": series, "rows": step.rows, "members": step.members, "score": score}
        for step in curve.steps
        for series, score in ((ensemble, step.score), (alone, step.member_score))
    ]
    if len(curve.ensembles) == len(curve.steps):
        rows = [row for row in rows if row["series"] != alone]
    if reference:
        rows.append({"series": single, "score": reference.validation_score})
    names = tuple(dict.fromkeys(row["series"] for row in rows))
    return Chart(_learning_curve, rows, (METRICS[curve.metric].label, names))


def _learning_curve(label: str, names: tuple[str, ...]) -> Any:
    scale = alt.Scale(domain=list(names), range=[_SERIES[name] for name in names])
    base = alt.Chart().encode(
        alt.Y(
            "score:Q", title=f"{label}, validation rows", scale=alt.Scale(zero=False, padding=20)
        ),
        alt.Color("series:N", title=None, scale=scale, legend=alt.Legend(orient="top")),
    )
    steps = base.encode(
        alt.X(
            "rows:Q",
            title="rows used",
            scale=alt.Scale(type="log", nice=False, padding=20),
            axis=alt.Axis(format="~s", tickCount=6),
        ),
        tooltip=[
            "members:Q",
            alt.Tooltip("rows:Q", format=","),
            alt.Tooltip("score:Q", format=".4~r"),
        ],
    )
    ensemble, alone, single = (alt.datum.series == name for name in _SERIES)
    layers = [
        steps.transform_filter(alone).mark_circle(size=45),
        steps.transform_filter(ensemble).mark_line(point=True),
        base.transform_filter(single).mark_rule(strokeDash=[6, 4], strokeWidth=2),
    ]
    return alt.LayerChart(layer=layers, height=340)


def importance(ranking: pl.DataFrame) -> Chart:
    top = ranking.head(_MOST_FEATURES).rows()
    return bars(
        (name, max(loss, 0), f"{loss:z.3f}" if abs(loss) < 1 else format_number(loss), ESTIMATE)
        for name, loss in top
    )


def confusion(counts: pl.DataFrame) -> Chart:
    """Shaded by the share of each true class. Of many classes, the commonest are drawn."""
    counts = counts.with_columns(total=pl.sum("rows").over("actual"))
    common = counts.unique("actual", maintain_order=True).top_k(_MOST_CLASSES, by="total")["actual"]
    shown = counts.filter(pl.all_horizontal(pl.col("actual", "predicted").is_in(common.to_list())))
    rows = shown.with_columns(share=pl.col("rows") / pl.col("total").clip(1))
    return Chart(_confusion, rows.to_dicts())


def _confusion() -> Any:
    base = alt.Chart().encode(
        alt.X("predicted:N", sort=None, axis=alt.Axis(orient="top", labelAngle=0)),
        alt.Y("actual:N", sort=None),
        tooltip=["actual:N", "predicted:N", "rows:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    shade = alt.Color("share:Q", scale=alt.Scale(domain=[0, 1], scheme="teals"), legend=None)
    ink = alt.when("datum.share > 0.5").then(alt.value("white")).otherwise(alt.value("black"))
    text = base.mark_text().encode(alt.Text("rows:Q", format=","), color=ink)
    return alt.LayerChart(layer=[base.mark_rect().encode(shade), text], height=340)


def residuals(frame: pl.DataFrame) -> Chart:
    drawn = np.random.default_rng(0).permutation(frame.height)[:_MOST_POINTS]
    return Chart(_residuals, frame[drawn].to_dicts())


def _residuals() -> Any:
    points = (
        alt.Chart()
        .mark_circle(size=16, opacity=0.4, color=EXACT)
        .encode(
            alt.X("predicted:Q", scale=alt.Scale(zero=False)),
            alt.Y("residual:Q", title="actual − predicted"),
            tooltip=[alt.Tooltip(f"{name}:Q", format=",.4~r") for name in ("actual", "predicted")],
        )
    )
    zero = alt.Chart().transform_sample(1).mark_rule(color=ACCENT).encode(y=alt.datum(0))
    return alt.LayerChart(layer=[points, zero], height=340)
