"""Users' SQL in a sandboxed DuckDB, and the estimates of the queries that it can express."""
