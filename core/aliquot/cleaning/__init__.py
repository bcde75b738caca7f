"""Finding a table's dirt on a few blocks, and rules that clean all of it."""
