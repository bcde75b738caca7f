"""Results as words and charts, shared by the app, the terminal, notebooks and the report."""
