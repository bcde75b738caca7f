"""The library's functions. Each takes any table, and the reading options as keywords."""
