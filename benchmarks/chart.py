"""`python -m benchmarks.chart` draws docs/benchmarks.png from the first table of that page."""

import re
from pathlib import Path

import altair as alt

from aliquot.display.charts import ESTIMATE, MUTED

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def headlines():
    """Each line that compares speeds, with how many times as fast Aliquot is."""
    first_table = re.search(r"(^\|.*\n)+", PAGE.read_text(), re.MULTILINE)[0]
    for work, times in re.findall(
        r"^\| (.+?) \|.*\| ([\d,.]+)x as fast", first_table, re.MULTILINE
    ):
        yield {"work": work, "times": float(times.replace(",", "")), "label": f"{times}x"}


def chart():
    title = "times as fast as the peer (log scale)"
    ticks = alt.Axis(values=[0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000], format="~g")
    rows = alt.Chart(alt.Data(values=list(headlines()))).encode(
        alt.Y("work:N", sort=None, title=None, axis=alt.Axis(labelLimit=420, labelFontSize=12)),
        alt.X(
            "times:Q", title=title, scale=alt.Scale(type="log", nice=False, padding=40), axis=ticks
        ),
    )
    colour = alt.when(alt.datum.times >= 1).then(alt.value(ESTIMATE)).otherwise(alt.value(MUTED))
    bars = rows.mark_bar().encode(alt.X2(datum=1), color=colour)
    labels = rows.transform_calculate(times="max(datum.times, 1)").mark_text(align="left", dx=4)
    labels = labels.encode(text="label:N")
    return (bars + labels).properties(width=420, height=alt.Step(26))


if __name__ == "__main__":
    chart().save(PAGE.with_suffix(".png"), scale_factor=2)
