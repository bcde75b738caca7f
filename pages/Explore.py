"""Linked charts of the rows that the user selects, and what is different about those rows."""

from aliquot.app import page
from aliquot.app.explore import board

with page.table_page("Explore") as table:
    board.show(table)
