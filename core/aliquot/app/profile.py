"""The Profile page's tabs."""

import streamlit as st

from aliquot.app import widgets
from aliquot.app.table import PageTable
from aliquot.app.widgets import escape
from aliquot.display import formatting
from aliquot.display import profile as charts
from aliquot.engine.formatting import counted
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.profile import Profile

_SAMPLE_ROWS, _LONGEST = 200, 11


def overview(table: PageTable, profile: Profile) -> None:
    if profile.alerts:
        kinds = formatting.listing(list(dict.fromkeys(alert.kind for alert in profile.alerts)))
        st.caption(f"{counted(len(profile.alerts), 'alert')} ({escape(kinds)}): see Alerts.")

    def line(column: ColumnProfile) -> dict[str, object]:
        cells = formatting.overview(column, profile.n_rows)
        if column.type == "text":  # Long ends would push the last figures out of sight.
            cells |= {
                end: formatting.shorten(cells[end], _LONGEST) for end in ("Minimum", "Maximum")
            }
        return {"Column": column.name, "Shape": formatting.shape(column), **cells}

    widgets.lines(
        list(map(line, profile.columns.values())),
        column_config={"Shape": st.column_config.BarChartColumn(y_min=0, width=130)},
    )


def rows(table: PageTable, profile: Profile) -> None:
    dataset = table.dataset
    blocks = min(dataset.n_blocks, -(-_SAMPLE_ROWS // int(dataset.blocks.sizes.max(initial=1))))
    sample = table.result("rows", lambda _: dataset.sample(blocks=blocks).head(_SAMPLE_ROWS))
    st.caption(f"{counted(sample.height, 'row')}, drawn at random from the whole table.")
    widgets.preview(sample)


def detail(table: PageTable, profile: Profile) -> None:
    column = profile[st.selectbox("Column", profile.columns, key=f"column-{table.version}")]
    numbers, picture = st.columns(2, gap="large")
    with numbers:
        widths = {"Statistic": 150, "Value": 110, "Interval": 200}
        columns = {name: st.column_config.Column(width=width) for name, width in widths.items()}
        widgets.lines(
            formatting.details(column, profile.n_rows),
            column_config=columns | ({"Interval": None} if profile.exact else {}),
        )
    with picture:
        widgets.draw(
            charts.distribution(column), "There are no values to draw, or none that repeat."
        )


def alerts(table: PageTable, profile: Profile) -> None:
    if profile.alerts:
        widgets.lines([formatting.alert_line(alert) for alert in profile.alerts])
    else:
        st.success("Nothing stands out.")


def correlations(table: PageTable, profile: Profile) -> None:
    st.subheader("Between numbers", anchor=False)
    st.caption("From −1 (one falls as the other rises) to 1. A wide table shows its closest pairs.")
    widgets.draw(charts.heatmap(profile, "pearson"), "Fewer than two numeric columns vary.")
    st.subheader("Between categories", anchor=False)
    st.caption("From 0 (unrelated) to 1 (one gives the other away).")
    widgets.draw(charts.heatmap(profile, "cramers_v"), "Fewer than two columns have few values.")


def missing(table: PageTable, profile: Profile) -> None:
    st.caption("The commonest sets of columns that are missing in the same row.")
    widgets.draw(charts.missingness(profile), "No cell is missing.")


TABS = {
    "Overview": overview,
    "Rows": rows,
    "Column by column": detail,
    "Alerts": alerts,
    "Correlations": correlations,
    "Missing values": missing,
}
