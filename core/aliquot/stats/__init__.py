"""Statistics of a whole table from some of its rows, each exact or with its interval."""
