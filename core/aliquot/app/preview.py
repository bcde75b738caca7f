"""The first look at a table, drawn while its pass runs."""

import streamlit as st

from aliquot.app.widgets import draw
from aliquot.display.document import Document
from aliquot.display.preview import describe_preview
from aliquot.errors import AliquotError
from aliquot.io.table import Table
from aliquot.stats.preview import preview


def show(source: Table) -> None:
    draw(_document(f"{source.name} {source.address()}", source))


@st.cache_resource(ttl=60, max_entries=4, show_spinner=False)
def _document(key: str, _source: Table) -> Document | None:
    try:
        return describe_preview(preview(_source))
    except AliquotError:  # If the table cannot be read, the pass says why.
        return None
