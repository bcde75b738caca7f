"""The library's functions. Each takes any table, and the reading options as keywords."""

from aliquot import display
from aliquot.engine.results import Result

# The features that make results lie below `display`, so it is handed to them from here.
Result._display = display
