"""The Quality page's look inside one column."""

from typing import Any

import polars as pl
import streamlit as st

from aliquot.app import jobs, widgets
from aliquot.app.settings import Settings
from aliquot.app.widgets import draw
from aliquot.cleaning.quality import FAULTS, Quality
from aliquot.display import quality as display
from aliquot.display.document import Plot

_MOST_EXAMPLES, _LONGEST = 8, 200


def inside(quality: Quality, kept: Settings, key: object) -> None:
    ranked = quality.to_frame().sort(
        -pl.col("error") - pl.col("outlier"), "valid", maintain_order=True
    )
    name = kept.selectbox("column", "Look inside", ranked["column"], ranked["column"][0])
    shares = ranked.filter(column=name).row(0, named=True)
    kind: Any = st.segmented_control(
        "Cells",
        FAULTS,
        default=next((kind for kind in ("error", "outlier") if shares[kind]), "missing"),
        required=True,
        label_visibility="collapsed",
        key=f"fault-{name}",
    )
    examples = jobs.result(
        ("examples", key, name, kind), lambda _: quality.examples(name, kind, _MOST_EXAMPLES)
    )
    if examples.is_empty():
        st.caption("None was found.")
    else:
        widgets.text_table(
            [
                {"Source row, from 0": f"{row:,}", "Value": _spelled(value)}
                for row, value in examples.rows()
            ],
            examples,
        )
    has_faults = any(shares[kind] for kind in FAULTS)
    if has_faults and not quality.exact and (curves := display.ratio_convergence(quality, name)):
        draw(Plot(curves, "This column's shares and their intervals, as more rows were read."))


def _spelled(value: object) -> str:
    """Text is quoted, so that stray spaces show."""
    if value is None:
        return "(no value)"
    return (repr(value) if isinstance(value, str) else str(value))[:_LONGEST]
