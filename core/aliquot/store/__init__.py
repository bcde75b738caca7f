"""The sample store: partial upserts as immutable Parquet files, merged by key when read."""
