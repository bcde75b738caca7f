"""A model's results in the words and cells that the app and the command line share."""

import math
from typing import TYPE_CHECKING

from aliquot.charts.wording import interval, show
from aliquot.models.metrics import METRICS
from aliquot.results import Figure
from aliquot.units import counted, format_share

if TYPE_CHECKING:  # They bring scikit-learn, which the app loads only once it trains.
    from aliquot.models.model import Model
    from aliquot.models.trained import TrainedModel

IMPORTANCE = (
    "How much of the score is lost when a feature is shuffled, on validation rows. Features that "
    "say the same thing cover for each other."
)


def headline(model: "Model") -> str:
    report, target = model.report, model.ensemble.target
    about = f" for {target.positive!r}" if len(target.classes) == 2 else ""
    metric = f"{METRICS[model.metric].label}{about}"
    rows = f"{counted(report.test_rows, 'test row')} {report.held_out}"
    if math.isnan(model.score.value):
        return f"{metric} cannot be measured on {rows}."
    return (
        f"{metric} {show(model.score)} ({report.confidence:.0%} interval {interval(model.score)}) "
        f"on {rows}. Ignoring the features scores {show(model.baseline)}."
    )


def effort(model: "Model") -> str:
    report = model.report
    return (
        f"{counted(len(model.ensemble.members), 'member')} ({report.estimator}) learnt from "
        f"{counted(model.rows_used, 'row')}, {format_share(model.rows_used / report.table_rows)} "
        f"of the table, in {report.seconds:.3g} s. Training ended as {report.stopped}."
    )


def reference(model: "Model") -> str | None:
    if (single := model.report.reference) is None:
        return None
    return (
        f"One model on all {single.rows:,} training rows scores {show(single.score)} "
        f"({interval(single.score)}), and took {single.seconds:.3g} s."
    )


def score_lines(model: "TrainedModel") -> list[dict[str, str]]:
    return [
        {
            "Metric": METRICS[name].label,
            "Test score": show(Figure(value, low, high)),
            "Interval": interval(Figure(value, low, high)),
            "Baseline": show(baseline),
        }
        for name, value, low, high, baseline in model.scores.rows()
    ]
