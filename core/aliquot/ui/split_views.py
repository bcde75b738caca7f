"""A split and its check, as the Split page shows them."""

import streamlit as st

from aliquot.api.splitting import Split
from aliquot.charts import split as charts
from aliquot.charts import split_wording as wording
from aliquot.split.keys import PARTITION_ROWS
from aliquot.split.report import SplitReport
from aliquot.ui import widgets
from aliquot.ui.splitting import Outcome
from aliquot.ui.text import escape

_MOST_LEAKS, _MOST_LINES = 10, 10_000


def verdicts(outcome: Outcome) -> None:
    report = outcome.report
    # A sample that shows no leak does not clear the table, and its parts differ more by chance.
    basis, good = ("", "green") if outcome.scale == 1 else ("In the sample: ", "gray")
    leaks, drift = wording.leak_verdict(report), escape(wording.drift_verdict(report))
    st.markdown(
        f":{good if report.passed else 'red'}-background[{basis}{leaks}] "
        f":{'orange' if report.drifting else good}-background[{drift}]"
    )
    widgets.notes(outcome.split.notes, st.info)
    views = {"Drift": _drift, "Class balance": _balance, "Leaks": _leaks}
    exact = {"Apportioning": _apportioning} if outcome.scale == 1 else {}
    widgets.tabs("view", views | exact, outcome.split, report)


def _drift(split: Split, report: SplitReport) -> None:
    st.caption(
        "How far a column's values differ between the parts, from 0 (alike) to 1 (apart). A dot "
        "turns red if it is beyond the dashes and chance does not explain that. Lines are 95% "
        "bounds where a sample was read."
    )
    widgets.draw(charts.drift(report), "There is nothing to compare.")
    if columns := list(dict.fromkeys(own.column for own in report.drift)):
        widgets.draw(charts.spread(report, st.selectbox("Look closer at", columns)))


def _balance(split: Split, report: SplitReport) -> None:
    widgets.draw(charts.balance(report), "Choose a column whose classes to keep even.")
    if lines := wording.balance(report):
        st.caption(wording.hidden_classes(report))
        widgets.lines(lines)


def _leaks(split: Split, report: SplitReport) -> None:
    st.caption("A leak lets a model see in training what it is later tested on.")
    if report.passed:
        st.write(wording.leak_verdict(report))
    else:
        widgets.draw(charts.leaks(report))
    for leak in report.leaks[:_MOST_LEAKS]:
        st.write(escape(wording.leak_sentence(leak, report)))
    if report.spans:
        widgets.lines(wording.spans(report))


def _apportioning(split: Split, report: SplitReport) -> None:
    if not split.manifest.partitions:
        st.caption("Whole blocks were dealt, so no rows were apportioned.")
        return
    st.caption(
        f"Rows are dealt in partitions of {PARTITION_ROWS:,}. In a plain split each gives a part "
        "its quota, rounded at random so that the totals are exact."
    )
    if len(split.manifest.partitions) > 1:
        widgets.draw(charts.apportioning(split))
    widgets.preview(split.apportioning().head(_MOST_LINES))
