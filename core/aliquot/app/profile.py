"""The Profile page's tabs."""

from dataclasses import replace

import streamlit as st

from aliquot.app import widgets
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw, escape
from aliquot.display import formatting
from aliquot.display import profile as display
from aliquot.display.document import (
    Document,
    Rows,
    Text,
)
from aliquot.display.formatting import Line
from aliquot.engine.formatting import counted
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.profile import Profile

_SAMPLE_ROWS, _LONGEST = 200, 11


def overview(table: PageTable, profile: Profile) -> None:
    if profile.alerts:
        kinds = formatting.listing(list(dict.fromkeys(alert.kind for alert in profile.alerts)))
        st.caption(f"{counted(len(profile.alerts), 'alert')} ({escape(kinds)}): see Alerts.")

    def with_bars(column: ColumnProfile, line: Line) -> dict[str, object]:
        if column.type == "text":  # Long ends would push the last figures out of sight.
            line |= {end: formatting.shorten(line[end], _LONGEST) for end in ("Minimum", "Maximum")}
        heights = [b.rows.value for b in column.histogram] or [
            t.rows.value for t in column.top_values
        ]
        return {"Column": column.name, "Shape": heights, **line}

    widgets.text_table(
        list(map(with_bars, profile.columns.values(), display.overview(profile).lines)),
        column_config={"Shape": st.column_config.BarChartColumn(y_min=0, width=130)},
    )


def rows(table: PageTable, profile: Profile) -> None:
    dataset = table.dataset
    blocks = min(dataset.n_blocks, -(-_SAMPLE_ROWS // int(dataset.blocks.sizes.max(initial=1))))
    sample = table.result("rows", lambda _: dataset.sample(blocks=blocks).head(_SAMPLE_ROWS))
    st.caption(f"{counted(sample.height, 'row')}, drawn at random from the whole table.")
    draw(Rows(sample))


def detail(table: PageTable, profile: Profile) -> None:
    column = profile[st.selectbox("Column", profile.columns, key=f"column-{table.version}")]
    draw(replace(display.column(column, profile), title=""))


def alerts(table: PageTable, profile: Profile) -> None:
    draw(display.alerts(profile) if profile.alerts else Text("Nothing stands out.", "success"))


def correlations(table: PageTable, profile: Profile) -> None:
    draw(*(Document([plot], title) for title, plot in display.associations(profile).items()))


def missing(table: PageTable, profile: Profile) -> None:
    draw(display.missing_values(profile))


TABS = {
    "Overview": overview,
    "Rows": rows,
    "Column by column": detail,
    "Alerts": alerts,
    "Correlations": correlations,
    "Missing values": missing,
}
