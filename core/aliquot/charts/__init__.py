"""Results as charts and as words, shared by the app, the terminal, notebooks and the report."""
