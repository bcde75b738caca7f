"""One table beside another, and the gate that holds a table to a rule file."""
