"""Any input becomes typed Polars batches, with every row accounted for."""
