"""The Profile page: its tabs, and correcting how a file was read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import streamlit as st

from aliquot.api.workspace import Entry, find
from aliquot.app import current, widgets
from aliquot.app.markdown import escape
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.display import formatting
from aliquot.display import profile as display
from aliquot.display.document import Document, Rows, Text
from aliquot.display.formatting import Line
from aliquot.engine.formatting import counted, shorten
from aliquot.io.options import SEPARATOR_NAMES, ReadOptions, TypeName
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.profile import Profile

_SAMPLE_ROWS, _LONGEST = 200, 11

_SEPARATORS = {mark: name for name, mark in SEPARATOR_NAMES.items()}
_AS_FOUND = "as found"


def overview(table: PageTable, profile: Profile) -> None:
    if profile.alerts:
        kinds = formatting.listing(list(dict.fromkeys(alert.kind for alert in profile.alerts)))
        st.caption(f"{counted(len(profile.alerts), 'alert')} ({escape(kinds)}): see Alerts.")

    def with_bars(column: ColumnProfile, line: Line) -> dict[str, object]:
        if column.type == "text":  # Long ends would push the last figures out of sight.
            line |= {end: shorten(line[end], _LONGEST) for end in ("Minimum", "Maximum")}
        heights = [b.rows.value for b in column.histogram] or [
            t.rows.value for t in column.top_values
        ]
        return {"Column": column.name, "Shape": heights, **line}

    widgets.text_table(
        list(map(with_bars, profile.columns.values(), display.overview(profile).lines)),
        profile.to_frame,
        column_config={"Shape": st.column_config.BarChartColumn(y_min=0, width=130)},
    )


def rows(table: PageTable, profile: Profile) -> None:
    dataset = table.dataset
    sample = table.result("rows", lambda _: dataset.head(_SAMPLE_ROWS))
    st.caption(f"{counted(sample.height, 'row')}, drawn at random from the whole table.")
    draw(Rows(sample))


def detail(table: PageTable, profile: Profile) -> None:
    names = list(profile.columns)
    column = profile[table.settings("profile").selectbox("column", "Column", names, names[0])]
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


def reading_panel(table: PageTable) -> None:
    """What was understood, with the rejected lines. It loads when it is opened."""
    expander = st.expander(
        "How the table was read, and how to correct it", key="reading", on_change="rerun"
    )
    if not expander.open:
        return
    dataset = table.dataset
    with expander:
        if rejected := dataset.blocks.manifest.rejected_rows:
            st.caption(f"{counted(rejected, 'line')} that did not fit the table")
            draw(Rows(dataset.rejects()))
        if table.is_gone:
            st.caption("Without its source, the table cannot be read again.")
        elif table.is_ours:
            reading_form(table.entry, table)
        else:
            st.caption("This dataset was read when it was made. To correct it, partition it again.")


def reading_form(entry: Entry, table: PageTable | None) -> None:
    given = entry.options
    found = table.dataset.blocks.manifest.read_options if table else given
    options: dict[str, Any] = given.model_dump()
    with st.form(f"reading-{entry.key}", border=table is None):
        if table is None or found.encoding or found.sheet:
            options |= _text_options(given, found)
        if given.file_column or (table and len(table.in_order.versions()) > 1):
            label = "A name for a column that says which file each row is from"
            options["file_column"] = st.text_input(label, given.file_column or "").strip() or None
        options["types"] = _types(given, table)
        if st.form_submit_button("Read it again", type="primary"):
            current.choose(Entry.of(entry.location, ReadOptions.of(**options)))
            st.rerun()
    if table is None and (working := find(entry.key)) and working != entry:
        st.button("Read it as before", on_click=current.choose, args=(working,))


def _text_options(given: ReadOptions, found: ReadOptions) -> dict[str, Any]:
    def pick(label: str, name: str, choices: Mapping[Any, str]) -> Any:
        value, guess = getattr(given, name), getattr(found, name)
        automatic = (
            "automatic"
            if guess is None or value is not None
            else f"found: {choices.get(guess, guess)}"
        )
        labels = {
            None: automatic,
            **choices,
            **({} if value in (None, *choices) else {value: value}),
        }
        return st.selectbox(
            label, list(labels), list(labels).index(value), format_func=labels.__getitem__
        )

    def write(label: str, name: str, example: str) -> str | None:
        guess = getattr(found, name)
        hint = f"found: {guess}" if guess is not None else example
        return st.text_input(label, getattr(given, name) or "", placeholder=hint).strip() or None

    options: dict[str, Any] = {}
    first, second, third, fourth = st.columns(4)
    with first:
        options["separator"] = pick("Separator", "separator", _SEPARATORS)
        options["encoding"] = write("Encoding", "encoding", "such as cp1252")
        options["quote"] = st.text_input("Quote character", given.quote, max_chars=1)
    with second:
        options["header"] = pick("First row", "header", {True: "names", False: "data"})
        hint = None if found.skip_lines is None else f"found: {found.skip_lines}"
        options["skip_lines"] = st.number_input(
            "Lines above the table", 0, value=given.skip_lines, placeholder=hint
        )
        options["footer"] = pick(
            "A last row of totals", "footer", {True: "is there", False: "is data"}
        )
    with third:
        options["decimal"] = pick(
            "Decimal mark", "decimal", {".": "point: 1,234.5", ",": "comma: 1.234,5"}
        )
        options["day_first"] = pick(
            "01/02/2024 is", "day_first", {True: "1 February", False: "2 January"}
        )
        options["date_format"] = write("Date format", "date_format", "such as %d/%m/%y")
    with fourth:
        options["sheet"] = write("Sheet", "sheet", "a sheet, or a list in JSON")
        words = st.text_input(
            "Text that means missing", ", ".join(given.missing or ()), placeholder="NA, null, ?"
        )
        options["missing"] = [word.strip() for word in words.split(",")] if words.strip() else None
    return options


def _types(given: ReadOptions, table: PageTable | None) -> dict[str, TypeName]:
    """Every correction is listed, so that none is lost, even if the table could not be read."""
    found = {
        column.name: column.type_name + (", stored as text" if column.is_stored_as_text else "")
        for column in (table.stored.schema if table else ())
        if column.spelling or column.kind == "text" or column.name in given.types
    }
    rows = [
        {"Column": name, "Type": found.get(name, ""), "Read as": given.types.get(name, _AS_FOUND)}
        for name in found | dict(given.types)
    ]
    if not rows:
        return {}
    choice = st.column_config.SelectboxColumn(
        options=[_AS_FOUND, *get_args(TypeName)], required=True
    )
    edited = st.data_editor(
        rows, disabled=["Column", "Type"], column_config={"Read as": choice}, hide_index=True
    )
    return {row["Column"]: row["Read as"] for row in edited if row["Read as"] != _AS_FOUND}  # type: ignore[misc]
