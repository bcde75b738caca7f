"""Statistics of the whole table from a few of its blocks, each exact or with its interval."""
