"""The Split page's settings."""

from typing import Any

import streamlit as st

from aliquot.api.splitting import Split
from aliquot.storage import locate
from aliquot.ui import defaults, jobs, parts, splitting, widgets
from aliquot.ui.splitting import Request
from aliquot.ui.table import Table
from aliquot.ui.text import escape

ROWS, TIME, KEY, BLOCKS = KINDS = ("At random", "By time", "By a key's hash", "By whole blocks")
TWO, THREE, FOLDS = SHAPES = ("Train, test", "Train, validation, test", "Folds")
_FORMATS = {"Parquet": None, "CSV": "csv"}
_FEW_VALUES = 20


def ask(table: Table) -> Request:
    """The split that the settings describe. The button above them starts writing it."""
    is_clicked, key = st.button("Write the parts", type="primary", width="stretch"), table.version
    where = st.empty()
    kind = st.selectbox("Split", KINDS[:-1] if table.rules else KINDS, **widgets.kept("kind", key))
    options = _sizes(key) | (_at_random(table) if kind == ROWS else _otherwise(table, kind))
    seed, form = st.columns([2, 3])
    options["seed"] = seed.number_input(
        "Seed", 0, 2**31, disabled=kind == TIME, **widgets.kept("seed", key)
    )
    if kind != BLOCKS:
        options["format"] = _FORMATS[form.selectbox("Format", _FORMATS, **widgets.kept("as", key))]
    target, overwrite = widgets.destination(
        "Folder for the parts", defaults.output(table, "split"), **widgets.kept("folder", key)
    )
    where.caption(f"to the folder {escape(locate(target))}")
    request = Request(table, {name: own for name, own in options.items() if own}, target)
    if is_clicked:
        request.write(overwrite=overwrite)
        st.rerun()
    return request


def start_over(table: Table, written: Split) -> None:
    jobs.forget(splitting.checking(written))
    parts.forget(table.entry)


def _sizes(key: str) -> dict[str, Any]:
    shape = st.selectbox("Parts", SHAPES, **widgets.kept("parts", key))
    if shape == FOLDS:
        return {"folds": st.number_input("Folds", 2, 100, 5, **widgets.kept("folds", key))}
    names, usual = (["test"], 20) if shape == TWO else (["validation", "test"], 10)
    percents = {
        name: column.number_input(
            f"{name.capitalize()}, %", 1, 99, usual, **widgets.kept(name, usual, key)
        )
        for name, column in zip(names, st.columns(len(names)), strict=True)
    }
    percents = {"train": 100 - sum(percents.values())} | percents
    return {"sizes": {name: percent / 100 for name, percent in percents.items()}}


def _at_random(table: Table) -> dict[str, Any]:
    key, plain = table.version, table.layout.of_kind("number", "time", "boolean", "text")
    stratify = st.multiselect(
        "Keep the classes even in",
        plain,
        placeholder="the column to predict",
        **widgets.kept("stratify", key),
    )
    options: dict[str, Any] = {"stratify": stratify}
    ordered = [name for name in stratify if table.layout[name].kind in ("number", "time")]
    if defaults.with_values(table, ordered, _FEW_VALUES + 1, float("inf")):
        options["bins"] = st.number_input("Classes to cut a number into", 2, 100, 10)
    options["group"] = st.multiselect(
        "Keep each group in one part",
        plain,
        placeholder="such as a user's id",
        **widgets.kept("group", key),
    )
    options["duplicates_together"] = st.checkbox(
        "Keep identical rows together", **widgets.kept("together", key)
    )
    if stratify and not (options["group"] or options["duplicates_together"]):
        options["min_per_class"] = st.number_input("Fewest rows of a class in a part", 0)
    return options


def _otherwise(table: Table, kind: str) -> dict[str, Any]:
    layout, version = table.layout, table.version
    if kind == KEY:
        st.caption("A row keeps its part as the table grows. Sizes are near, not exact.")
        key = st.multiselect(
            "Key", layout.names, placeholder="Row position", **widgets.kept("key", version)
        )
        return {"key": key, "coin": not key}
    if kind == TIME:
        if not (times := layout.of_kind("time") + layout.of_kind("number")):
            st.info("This table has no dates or numbers to order its rows by.")
            st.stop()
        return {
            "time": st.selectbox("Time", times, **widgets.kept("time", version)),
            "gap": st.text_input("Gap before each cut", placeholder="12h, 7d, 2w").strip(),
        }
    st.caption("Instant at any size. Each part is a dataset, and sizes are in whole blocks.")
    return {"blocks": True}
