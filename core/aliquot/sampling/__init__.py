"""A table as blocks that are each a random sample of it: writing them, and reading them."""
