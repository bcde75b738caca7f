"""A first look in words, rows and rough charts, none of which claims to be an estimate."""

import numpy as np

from aliquot.display import bins as charts
from aliquot.display.document import Document, Plot, Rows, Text, beside
from aliquot.engine.formatting import counted, format_share, shorten
from aliquot.engine.results import Intervals
from aliquot.stats.preview import Preview

_IN_A_ROW, _MOST_ROWS = 4, 100


def describe_preview(preview: Preview) -> Document:
    rows, columns = preview.rows, counted(len(preview.schema), "column")
    read = f"the first {counted(rows.height, 'row')}"
    if preview.places > 1:
        read = f"{counted(rows.height, 'row')} from {preview.places} places"
    roughly = round(float(f"{preview.table_rows:.2g}"))
    look = charts.Look(height=130, ticks=4, is_share=True)
    plots = [
        Plot(
            charts.chart(bins, _rough(shares), look=look),
            f"{shorten(bins.column.name, 30)} · {bins.column.type_name}",
        )
        for bins, shares in preview.shapes
    ]
    headings = {column.name: f"{column.name} ({column.type_name})" for column in preview.schema}
    return Document.of(
        Text(
            f"A preview of {read}, of roughly {roughly:,} rows × {columns}. These rows are not a "
            "random sample, so the charts are rough and have no intervals, and a type may yet change.",
            "info",
        ),
        *(beside(*plots[i : i + _IN_A_ROW]) for i in range(0, len(plots), _IN_A_ROW)),
        Rows(rows.gather_every(rows.height // _MOST_ROWS + 1).rename(headings)),
        title="Preview",
    )


def _rough(shares: np.ndarray) -> charts.Layer:
    unknown = np.full(len(shares), np.nan)
    return charts.Layer("Of these rows", Intervals(shares, unknown, unknown), show=format_share)
